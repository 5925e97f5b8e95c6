/* What the Go side needs beyond the public header. */
#ifndef GGMLCAP_BRIDGE_H
#define GGMLCAP_BRIDGE_H

#include "ggmlcap.h"

/* cgo cannot spell const. Through these names its prototypes agree with the header's, and the compiler checks it. */
typedef const char const_char;
typedef const void *const_data;
typedef const ggmlcap_config const_config;
typedef const ggmlcap_dense_op const_dense_op;
typedef const ggmlcap_batched_op const_batched_op;
typedef const ggmlcap_gate_up_op const_gate_up_op;
typedef const ggmlcap_gather_op const_gather_op;
typedef const ggmlcap_tensor const_tensor;
typedef const ggmlcap_norm_op const_norm_op;
typedef const ggmlcap_matmul_op const_matmul_op;
typedef const ggmlcap_request const_request;
typedef const ggmlcap_routed const_routed;
typedef const ggmlcap_projection const_projection;
typedef const ggmlcap_operand const_operand;
typedef const ggmlcap_kernel_spec const_kernel_spec;
typedef const ggmlcap_buffer const_buffer;

#pragma GCC visibility push(hidden)
void bridge_set_error(const char *message, size_t length);
ggmlcap_status bridge_queue(ggmlcap_queue_function queue, ggmlcap_stream stream, void *context);
void bridge_host(ggmlcap_host_function host, const uintptr_t *buffers, void *context);
#pragma GCC visibility pop

#endif
