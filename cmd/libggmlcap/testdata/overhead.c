/* Prints the nanoseconds of one call that queues a product. A recording takes the ops, so that no kernel runs. */
#include <ggmlcap.h>
#include <stdio.h>
#include <time.h>

enum { CALLS = 2000, ROUNDS = 100 };

static ggmlcap_status queue(ggmlcap_stream stream, void *op) {
    ggmlcap_status status = GGMLCAP_OK;
    for (int i = 0; i < CALLS && status == GGMLCAP_OK; i++) status = ggmlcap_dense(stream, op);
    return status;
}

int main() {
    static const float weights[32];
    ggmlcap_device device;
    ggmlcap_stream stream;
    ggmlcap_recording recording;
    ggmlcap_dense_op op = {.tokens = 1};
    const ggmlcap_shape shape = {.matrices = 1, .rows = 1, .cols = 32};
    if (ggmlcap_device_open(&(ggmlcap_config){.backend = "cpu"}, &device) || ggmlcap_stream_create(device, &stream) ||
        ggmlcap_weights_wrap(device, shape, weights, sizeof weights, &op.w) ||
        ggmlcap_buffer_allocate(device, sizeof weights, &op.x) || ggmlcap_buffer_allocate(device, 4, &op.y)) {
        return 1;
    }
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (ggmlcap_record(stream, queue, &op, &recording)) return 1;
        clock_gettime(CLOCK_MONOTONIC, &end);
        if (ggmlcap_recording_close(recording)) return 1;
        const double each = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / CALLS;
        if (each < best) best = each;
    }
    printf("%.0f\n", best);
    return 0;
}
