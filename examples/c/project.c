/* Looks up two tokens in a model's embedding table and projects them to logits, with one wait.
 *
 *   cc -std=c23 project.c $(pkg-config --cflags --libs ggmlcap) -o project && ./project MODEL.gguf
 */
#include <ggmlcap.h>
#include <stdio.h>
#include <stdlib.h>

constexpr uint32_t TOKENS = 2;

static void check(ggmlcap_status status) {
    if (status != GGMLCAP_OK) {
        fprintf(stderr, "%s\n", ggmlcap_last_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL.gguf\n", argv[0]);
        return 2;
    }
    ggmlcap_device device;
    ggmlcap_model model;
    ggmlcap_weights table;
    ggmlcap_shape shape;
    check(ggmlcap_device_open(nullptr, &device));
    check(ggmlcap_model_open(argv[1], &model));
    check(ggmlcap_weights_load(device, model, "token_embd.weight", 0, 0, &table));
    check(ggmlcap_weights_shape(table, &shape));
    check(ggmlcap_model_close(model));

    const uint32_t tokens[TOKENS] = {7, 42};
    const size_t logit_bytes = sizeof(float) * TOKENS * shape.rows;
    ggmlcap_buffer ids, hidden, logits;
    check(ggmlcap_buffer_allocate(device, sizeof tokens, &ids));
    check(ggmlcap_buffer_allocate(device, sizeof(float) * TOKENS * shape.cols, &hidden));
    check(ggmlcap_buffer_allocate(device, logit_bytes, &logits));
    check(ggmlcap_buffer_write(ids, tokens, sizeof tokens));

    ggmlcap_stream stream;
    check(ggmlcap_stream_create(device, &stream));
    check(ggmlcap_gather(stream, &(ggmlcap_gather_op){.table = table, .ids = ids, .y = hidden, .tokens = TOKENS}));
    check(ggmlcap_dense(stream, &(ggmlcap_dense_op){.w = table, .x = hidden, .y = logits, .tokens = TOKENS}));
    check(ggmlcap_stream_wait(stream));

    float *scores = malloc(logit_bytes);
    check(ggmlcap_buffer_read(logits, scores, logit_bytes));
    for (size_t token = 0; token < TOKENS; token++) {
        const float *row = scores + token * shape.rows;
        uint32_t best = 0;
        for (uint32_t id = 1; id < shape.rows; id++) {
            if (row[id] > row[best]) best = id;
        }
        printf("token %u is nearest to %u\n", tokens[token], best);
    }
    free(scores);
    check(ggmlcap_device_close(device));
    return 0;
}
