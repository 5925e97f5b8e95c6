// The runner's own kernels, written once as both MSL and CUDA C++. kernels.go defines the model's sizes, and
// host.go has the twins that the CPU runs.
#ifdef __METAL_VERSION__
#include <metal_stdlib>
using namespace metal;
#define KERNEL kernel void
#define IN(type, name, index) device const type *name [[buffer(index)]]
#define OUT(type, name, index) device type *name [[buffer(index)]]
#define PLACE , uint3 group [[threadgroup_position_in_grid]], uint3 lane [[thread_position_in_threadgroup]]
#define SHARED , threadgroup float *shared [[threadgroup(0)]]
#define BARRIER() threadgroup_barrier(mem_flags::mem_threadgroup)
#define EXP precise::exp
#define UNROLL
#else
typedef unsigned uint;
extern __shared__ float shared[];
#define KERNEL extern "C" __global__ void __launch_bounds__(1024)
#define IN(type, name, index) const type *__restrict__ name
#define OUT(type, name, index) type *__restrict__ name
#define PLACE
#define SHARED
#define group blockIdx
#define lane threadIdx
#define BARRIER() __syncthreads()
#define EXP expf
#define UNROLL _Pragma("unroll 32")
#endif

#define LOWEST (-3e38f)

// Rotates the queries in place, and appends the rotated keys and the values to the cache. A group takes one head of
// one token, and a thread one pair. Keys are kept as [head, dimension, position], so that lanes read neighbours.
KERNEL rotary(IN(uint, start, 0), IN(float, angles, 1), OUT(float, q, 2), IN(float, k, 3), IN(float, v, 4),
              OUT(float, keys, 5), OUT(float, values, 6) PLACE) {
    const uint token = group.y, position = start[0] + token;
    const uint a = ROTATE_HALVES ? lane.x : 2 * lane.x, b = a + (ROTATE_HALVES ? HEAD_SIZE / 2 : 1);
    const float cosine = angles[position * HEAD_SIZE + 2 * lane.x], sine = angles[position * HEAD_SIZE + 2 * lane.x + 1];
    if (group.x < HEADS) {
        const uint at = (token * HEADS + group.x) * HEAD_SIZE;
        const float first = q[at + a], second = q[at + b];
        q[at + a] = first * cosine - second * sine;
        q[at + b] = first * sine + second * cosine;
        return;
    }
    const uint head = group.x - HEADS, at = (token * KV_HEADS + head) * HEAD_SIZE;
    keys[(head * HEAD_SIZE + a) * CONTEXT + position] = k[at + a] * cosine - k[at + b] * sine;
    keys[(head * HEAD_SIZE + b) * CONTEXT + position] = k[at + a] * sine + k[at + b] * cosine;
    values[(head * CONTEXT + position) * HEAD_SIZE + a] = v[at + a];
    values[(head * CONTEXT + position) * HEAD_SIZE + b] = v[at + b];
}

// Causal attention for one head of one token. Each thread scores one position of a tile. Then each slice of
// HEAD_SIZE threads folds every SLICES-th position into a running softmax, and the slices are merged at the end.
KERNEL attend(IN(uint, start, 0), IN(float, q, 1), IN(float, keys, 2), IN(float, values, 3), OUT(float, out, 4)
              PLACE SHARED) {
    const uint tile = SLICES * HEAD_SIZE, length = start[0] + group.y + 1;
    const uint at = (group.y * HEADS + group.x) * HEAD_SIZE, cache = group.x / (HEADS / KV_HEADS) * HEAD_SIZE * CONTEXT;
    const uint slice = lane.x / HEAD_SIZE, dimension = lane.x % HEAD_SIZE;
    float peak = LOWEST, total = 0, sum = 0;
    for (uint first = 0; first < length; first += tile) {
        const uint count = min(tile, length - first);
        if (lane.x < count) {
            float score = 0;
            UNROLL for (uint i = 0; i < HEAD_SIZE; i++) score += q[at + i] * keys[cache + i * CONTEXT + first + lane.x];
            shared[lane.x] = score * SCORE_SCALE;
        }
        BARRIER();
        float next = peak;
        for (uint i = slice; i < count; i += SLICES) next = max(next, shared[i]);
        const float decay = EXP(peak - next);
        peak = next, total *= decay, sum *= decay;
        UNROLL for (uint i = slice; i < count; i += SLICES) {
            const float weight = EXP(shared[i] - peak);
            total += weight;
            sum += weight * values[cache + (first + i) * HEAD_SIZE + dimension];
        }
        BARRIER();
    }
    shared[lane.x] = sum;
    if (dimension == 0) shared[tile + slice] = peak, shared[tile + SLICES + slice] = total;
    BARRIER();
    if (slice > 0) return;
    for (uint i = 1; i < SLICES; i++) peak = max(peak, shared[tile + i]);
    total = sum = 0;
    for (uint i = 0; i < SLICES; i++) {
        const float weight = EXP(shared[tile + i] - peak);
        total += weight * shared[tile + SLICES + i];
        sum += weight * shared[i * HEAD_SIZE + dimension];
    }
    out[at + dimension] = sum / total;
}

// Picks a token's best experts, and gives them the softmax of their logits. Each thread finds one expert's rank.
KERNEL route(IN(float, logits, 0), OUT(uint, ids, 1), OUT(float, shares, 2) PLACE SHARED) {
    const float own = logits[group.y * EXPERTS + lane.x];
    uint rank = 0;
    for (uint i = 0; i < EXPERTS; i++) {
        const float other = logits[group.y * EXPERTS + i];
        rank += other > own || (!(other < own) && i < lane.x);
    }
    if (rank < TOP_K) ids[group.y * TOP_K + rank] = lane.x, shared[rank] = own;
    BARRIER();
    if (rank >= TOP_K) return;
    float total = 0;
    for (uint i = 0; i < TOP_K; i++) total += EXP(shared[i] - shared[0]);
    shares[group.y * TOP_K + rank] = EXP(own - shared[0]) / total;
}

// gate = silu(gate) * up, with a row of groups for each slot.
KERNEL activate(OUT(float, gate, 0), IN(float, up, 1) PLACE) {
    const uint at = group.y * HIDDEN + group.x * ROW_THREADS + lane.x;
    gate[at] = gate[at] / (1 + EXP(-gate[at])) * up[at];
}

// Sums a token's slots by their shares.
KERNEL combine(IN(float, slots, 0), IN(float, shares, 1), OUT(float, out, 2) PLACE) {
    const uint column = group.x * ROW_THREADS + lane.x;
    float sum = 0;
    for (uint slot = group.y * TOP_K; slot < (group.y + 1) * TOP_K; slot++) sum += shares[slot] * slots[slot * WIDTH + column];
    out[group.y * WIDTH + column] = sum;
}
