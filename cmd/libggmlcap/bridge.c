//go:build cgo

#include "bridge.h"

#include <stdlib.h>
#include <string.h>

static thread_local char last_error[4096];

const char *ggmlcap_last_error() { return last_error; }

void ggmlcap_free(char *text) { free(text); }

void bridge_set_error(const char *message, size_t length) {
    if (length >= sizeof last_error) {
        length = sizeof last_error - 1;
        while (length > 0 && (message[length] & 0xC0) == 0x80) length--; /* whole UTF-8 characters only */
    }
    if (length > 0) memcpy(last_error, message, length);
    last_error[length] = 0;
}

ggmlcap_status bridge_queue(ggmlcap_queue_function queue, ggmlcap_stream stream, void *context) {
    return queue(stream, context);
}

void bridge_host(ggmlcap_host_function host, const uintptr_t *buffers, void *context) {
    host((void *const *)buffers, context);
}
