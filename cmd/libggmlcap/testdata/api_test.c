/* Calls the library as a C program would. Its arguments are the golden file of blocks, and a file to write. */
#include <ggmlcap.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 11, ROWS = 13, COLS = 768 };

#define EXPECT(condition)                                                                       \
    do {                                                                                        \
        if (!(condition)) {                                                                     \
            fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, ggmlcap_last_error()); \
            exit(1);                                                                            \
        }                                                                                       \
    } while (0)
#define OK(call) EXPECT((call) == GGMLCAP_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(ggmlcap_last_error(), words))

static const char request_text[] =
    "{\"schema_version\":1,\"invocation\":{\"entrypoint\":\"dense_auto\",\"m\":11,\"n\":13,\"k\":768},"
    "\"ggml_type\":\"Q4_K\",\"workload\":\"prompt\",\"options\":{\"exact\":true},\"routing\":{"
    "\"dense_decode_mvn\":true,\"dense_decode_mv_ext\":false,\"dense_q6k_mv_nr2\":true,\"dense_q8_0_mv_nr2\":true,"
    "\"dense_tensor_mm\":\"auto_probe\",\"allow_dense_large_tile_mm\":true,\"expert_mm_threshold\":32,"
    "\"expert_q6k_mv_nr2\":true,\"expert_q8_0_mv_nr2\":false,\"expert_tensor_mm\":\"auto_probe\"}}";

static ggmlcap_device device;
static ggmlcap_model model;
static ggmlcap_stream stream;
static ggmlcap_dense_op dense;
/* Row 0 of the weights and of the input is Gaussian, so their product suits a relative comparison. */
static float product;

static const void *tensor(const char *name) {
    const void *data;
    size_t size;
    OK(ggmlcap_model_data(model, name, &data, &size));
    return data;
}

static ggmlcap_buffer upload(const void *data, size_t size) {
    ggmlcap_buffer buffer;
    OK(ggmlcap_buffer_allocate(device, size, &buffer));
    OK(ggmlcap_buffer_write(buffer, data, size));
    return buffer;
}

/* Checks the first output, then wipes it. */
static void expect_first(ggmlcap_stream on, ggmlcap_buffer y, float want) {
    float got, wiped = NAN;
    OK(ggmlcap_stream_wait(on));
    OK(ggmlcap_buffer_read(y, &got, sizeof got));
    EXPECT(fabsf(got - want) <= 1e-3f * fabsf(want));
    OK(ggmlcap_buffer_write(y, &wiped, sizeof wiped));
}

static void expect_text(char *text, const char *words) {
    EXPECT(strstr(text, words));
    ggmlcap_free(text);
}

static float silu(float x) { return x / (1 + expf(-x)); }

static void test_descriptions() {
    char *text;
    double number;
    OK(ggmlcap_query(request_text, "metal-m1", &text));
    expect_text(text, "\"target\":\"metal-m1\"");
    OK(ggmlcap_device_describe(device, &text));
    expect_text(text, "\"weights\":5616");
    OK(ggmlcap_model_tensors(model, &text));
    expect_text(text, "{\"bytes\":5616,\"name\":\"Q4_K.w\",\"shape\":[768,13],\"type\":\"Q4_K\"}");
    OK(ggmlcap_weights_cpu_fallback(dense.w, &text));
    EXPECT(text[0] == 0);
    ggmlcap_free(text);
    FAILS(ggmlcap_model_number(model, "absent", &number), GGMLCAP_INVALID, "absent");
    FAILS(ggmlcap_model_text(model, "absent", &text), GGMLCAP_INVALID, "absent");
}

static void test_ops() {
    const ggmlcap_weights w = dense.w;
    const ggmlcap_buffer x = dense.x, y = dense.y;
    const uint32_t zero = 0;
    const float two = 2, biases[ROWS] = {3};
    const ggmlcap_buffer bias = upload(biases, sizeof biases), y2 = upload(biases, sizeof biases);
    const ggmlcap_routed routed = {.ids = upload(&zero, sizeof zero), .tokens = 1, .top_k = 1};
    const ggmlcap_projection plain = {.w = w, .y = y2}, scaled = {w, y, bias, upload(&two, sizeof two)};

    OK(ggmlcap_dense(stream, &dense));
    expect_first(stream, y, product);
    OK(ggmlcap_batched(stream, &(ggmlcap_batched_op){.w = w, .x = x, .y = y, .bias = bias, .tokens = 2}));
    expect_first(stream, y, product + 3);
    OK(ggmlcap_gate_up(stream, &(ggmlcap_gate_up_op){.gate = w, .up = w, .x = x, .y = y, .tokens = 1}));
    expect_first(stream, y, silu(product) * product);
    OK(ggmlcap_gather(stream, &(ggmlcap_gather_op){.table = w, .ids = routed.ids, .y = y, .tokens = 1}));
    expect_first(stream, y, *(const float *)tensor("Q4_K.dequant"));
    OK(ggmlcap_experts(stream, &routed, &scaled, x, true));
    expect_first(stream, y, 2 * product + 3);
    OK(ggmlcap_expert_pair(stream, &routed, &(ggmlcap_projection){.w = w, .y = y}, &plain, x));
    expect_first(stream, y2, product);

    float gate[COLS];
    for (int i = 0; i < COLS; i++) gate[i] = 1;
    OK(ggmlcap_swiglu_down(stream, &routed, &plain, upload(gate, sizeof gate), x));
    expect_first(stream, y2, silu(1) * product);

    ggmlcap_request request;
    char *plan;
    OK(ggmlcap_request_parse(request_text, &request));
    OK(ggmlcap_device_prepare(device, &request, 1));
    OK(ggmlcap_device_plan(device, request, &plan));
    expect_text(plan, "\"executable\":true");
    ggmlcap_operand operands[] = {{.name = "w", .weights = w}, {.name = "x", .buffer = x}, {.name = "y", .buffer = y}};
    OK(ggmlcap_run(stream, request, operands, 3));
    expect_first(stream, y, product);
    operands[2].name = "z";
    FAILS(ggmlcap_run(stream, request, operands, 3), GGMLCAP_INVALID, "\"z\"");
    OK(ggmlcap_request_close(request));

    const uint32_t past = ROWS;
    OK(ggmlcap_gather(stream, &(ggmlcap_gather_op){.table = w, .ids = upload(&past, 4), .y = y, .tokens = 1}));
    FAILS(ggmlcap_stream_wait(stream), GGMLCAP_BAD_ID, "token 0");
}

static void test_rows_of_weights() {
    ggmlcap_dense_op op = dense;
    ggmlcap_shape shape;
    OK(ggmlcap_weights_load(device, model, "Q4_K.w", 1, 0, &op.w));
    OK(ggmlcap_weights_shape(op.w, &shape));
    EXPECT(shape.type == 12 && shape.rows == ROWS - 1 && shape.cols == COLS && shape.matrices == 1);
    OK(ggmlcap_dense(stream, &op));
    expect_first(stream, op.y, ((const float *)tensor("Q4_K.y"))[1]);
    OK(ggmlcap_weights_close(op.w));

    FAILS(ggmlcap_weights_wrap(device, shape, tensor("Q4_K.w"), 1, &op.w), GGMLCAP_INVALID, "bytes");
    OK(ggmlcap_weights_wrap(device, shape, tensor("Q4_K.w"), shape.stride, &op.w));
    OK(ggmlcap_dense(stream, &op));
    expect_first(stream, op.y, product);
}

static void test_norms_and_gemm() {
    const float values[] = {1, 3, 5, 11};
    const ggmlcap_tensor matrix = {.buffer = upload(values, sizeof values), .rank = 2, .shape = {2, 2}};
    const ggmlcap_tensor vector = {.buffer = matrix.buffer, .rank = 1, .shape = {2}};
    const ggmlcap_buffer y = dense.y;

    ggmlcap_norm_op norm = {.x = matrix, .scale = vector, .y = y};
    OK(ggmlcap_layer_norm(stream, &norm));
    expect_first(stream, y, -1);
    norm.skip = matrix, norm.epsilon = 5, norm.sum = upload(values, sizeof values);
    OK(ggmlcap_rms_norm(stream, &norm));
    expect_first(stream, y, 2 / sqrtf((4 + 36) / 2 + 5));
    expect_first(stream, norm.sum, 2);
    norm.x.rank = GGMLCAP_MAX_RANK + 1;
    FAILS(ggmlcap_rms_norm(stream, &norm), GGMLCAP_INVALID, "rank");

    ggmlcap_matmul_op matmul = {.a = matrix, .b = matrix, .bias = vector, .y = y, .trans_b = true};
    OK(ggmlcap_matmul(stream, &matmul));
    expect_first(stream, y, 1 + 9 + 1);
    matmul.a.strided = true, matmul.a.strides[0] = 1, matmul.a.strides[1] = 2;
    OK(ggmlcap_gemm(stream, &matmul, 2, 10, &vector));
    expect_first(stream, y, 2 * (1 + 15) + 10 + 1);
    matmul.activation = "relu";
    OK(ggmlcap_gemm(stream, &matmul, -1, 0, nullptr));
    expect_first(stream, y, 0);
}

static void multiply_first(void *const *buffers, void *factor) { *(float *)buffers[0] *= *(float *)factor; }

static ggmlcap_status queue_step(ggmlcap_stream on, void *kernel) {
    OK(ggmlcap_dense(on, &dense));
    return ggmlcap_launch(on, *(ggmlcap_kernel *)kernel, &dense.y, 1);
}

static void test_recording_with_own_kernel_and_memory() {
    static _Alignas(16) float own[TOKENS * ROWS];
    static float factor = 4;
    const ggmlcap_buffer y = dense.y;
    const ggmlcap_access writes = GGMLCAP_WRITES;
    const ggmlcap_kernel_spec spec = {.host = multiply_first, .host_context = &factor, .buffers = &writes, .buffer_count = 1};
    ggmlcap_kernel kernel;
    ggmlcap_recording recording;
    uintptr_t address;
    OK(ggmlcap_buffer_import(device, (uintptr_t)own, sizeof own, &dense.y));
    OK(ggmlcap_buffer_native(dense.y, &address));
    EXPECT(address == (uintptr_t)own);
    OK(ggmlcap_kernel_compile(device, &spec, &kernel));
    OK(ggmlcap_record(stream, queue_step, &kernel, &recording));
    EXPECT(own[0] == 0);
    OK(ggmlcap_replay(recording));
    expect_first(stream, dense.y, 4 * product);
    OK(ggmlcap_recording_close(recording));
    OK(ggmlcap_kernel_close(kernel));
    FAILS(ggmlcap_record(stream, queue_step, &kernel, &recording), GGMLCAP_CLOSED, "kernel");
    dense.y = y;
}

static void test_mistakes() {
    ggmlcap_dense_op op = dense;
    ggmlcap_device other;
    char *text = nullptr;
    FAILS(ggmlcap_dense((ggmlcap_stream){0}, &op), GGMLCAP_INVALID, "stream");
    FAILS(ggmlcap_dense((ggmlcap_stream){op.w.id}, &op), GGMLCAP_INVALID, "stream");
    FAILS(ggmlcap_dense((ggmlcap_stream){UINT64_MAX}, &op), GGMLCAP_CLOSED, "stale");
    FAILS(ggmlcap_dense(stream, nullptr), GGMLCAP_INVALID, "op is NULL");
    FAILS(ggmlcap_device_open(nullptr, nullptr), GGMLCAP_INVALID, "NULL");
    FAILS(ggmlcap_device_open(&(ggmlcap_config){.routing = "{\"fast\":1}"}, &other), GGMLCAP_INVALID, "fast");
    FAILS(ggmlcap_query("{", nullptr, &text), GGMLCAP_INVALID, "request 1");
    FAILS(ggmlcap_buffer_write(op.x, nullptr, 4), GGMLCAP_INVALID, "NULL");
    FAILS(ggmlcap_buffer_write(op.x, &op, SIZE_MAX), GGMLCAP_INVALID, "elements");
    FAILS(ggmlcap_buffer_allocate(device, UINT64_MAX, &op.y), GGMLCAP_OUT_OF_MEMORY, "buffer");
    FAILS(ggmlcap_stream_borrow(stream, 1), GGMLCAP_UNAVAILABLE, "cpu");
    EXPECT(text == nullptr);
    op.tokens = 0;
    FAILS(ggmlcap_dense(stream, &op), GGMLCAP_REFUSED, "invalid_dimensions");
    op = dense;
    op.x.offset = 16;
    FAILS(ggmlcap_dense(stream, &op), GGMLCAP_INVALID, "view");
    OK(ggmlcap_dense(stream, &dense));
    FAILS(ggmlcap_buffer_read(dense.y, &op, 4), GGMLCAP_BUSY, "wait");
    OK(ggmlcap_stream_wait(stream));
}

static void test_receipts(const char *path) {
    const ggmlcap_config cpu = {.backend = "cpu"};
    ggmlcap_request request;
    OK(ggmlcap_request_parse(request_text, &request));
    OK(ggmlcap_receipt_record(device, request, "{\"x\": {\"seed\": 7}}", path));
    OK(ggmlcap_receipt_replay(path, &cpu, nullptr, false));

    static char text[1 << 16];
    FILE *file = fopen(path, "r+");
    EXPECT(file && fread(text, 1, sizeof text - 1, file) > 0);
    const char *field = "\"weight_bytes\": ";
    EXPECT(strstr(text, field) && fseek(file, strstr(text, field) - text + strlen(field), SEEK_SET) == 0);
    EXPECT(fputc('9', file) != EOF && fclose(file) == 0);
    FAILS(ggmlcap_receipt_replay(path, nullptr, nullptr, true), GGMLCAP_DIFFERS, "weight_bytes");
}

static void *run_on_own_stream(void *unused) {
    ggmlcap_stream own;
    ggmlcap_dense_op op = dense;
    EXPECT(ggmlcap_last_error()[0] == 0);
    OK(ggmlcap_stream_create(device, &own));
    OK(ggmlcap_buffer_allocate(device, dense.y.size, &op.y));
    for (int i = 0; i < 50; i++) {
        OK(ggmlcap_dense(own, &op));
        expect_first(own, op.y, product);
    }
    OK(ggmlcap_buffer_close(op.y));
    OK(ggmlcap_stream_close(own));
    return unused;
}

static void test_threads() {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) EXPECT(pthread_create(&threads[i], nullptr, run_on_own_stream, nullptr) == 0);
    for (int i = 0; i < 4; i++) EXPECT(pthread_join(threads[i], nullptr) == 0);
}

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    OK(ggmlcap_device_open(&(ggmlcap_config){.backend = "cpu", .exact = true}, &device));
    OK(ggmlcap_model_open(argv[1], &model));
    OK(ggmlcap_stream_create(device, &stream));
    OK(ggmlcap_weights_load(device, model, "Q4_K.w", 0, 0, &dense.w));
    OK(ggmlcap_buffer_allocate(device, sizeof(float) * COLS, &dense.y));
    dense.x = upload(tensor("x"), sizeof(float) * TOKENS * COLS);
    dense.tokens = TOKENS;
    product = *(const float *)tensor("Q4_K.y");

    test_descriptions();
    test_ops();
    test_rows_of_weights();
    test_norms_and_gemm();
    test_recording_with_own_kernel_and_memory();
    test_mistakes();
    test_receipts(argv[2]);
    test_threads();

    OK(ggmlcap_model_close(model));
    OK(ggmlcap_device_close(device));
    FAILS(ggmlcap_stream_wait(stream), GGMLCAP_CLOSED, "stale");
    FAILS(ggmlcap_buffer_close(dense.x), GGMLCAP_CLOSED, "stale");
    FAILS(ggmlcap_device_close(device), GGMLCAP_CLOSED, "stale");
    return 0;
}
