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
#define SWAP_LANES(value, mask) simd_shuffle_xor(value, ushort(mask))
#define ADMIT_NEXT_KERNEL()
#else
typedef unsigned uint;
extern __shared__ float shared[];
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#define IN(type, name, index) const type *__restrict__ name
#define OUT(type, name, index) type *__restrict__ name
#define PLACE
#define SHARED
#define group blockIdx
#define lane threadIdx
#define BARRIER() __syncthreads()
#define EXP expf
#define SWAP_LANES(value, mask) __shfl_xor_sync(~0u, value, mask)
// The engine's next product may then start to load its weights. It still waits for our output.
#if __CUDA_ARCH__ >= 900
#define ADMIT_NEXT_KERNEL() asm volatile("griddepcontrol.launch_dependents;")
#else
#define ADMIT_NEXT_KERNEL()
#endif
__device__ float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
#endif

#define LOWEST (-3e38f)

// Rotates the queries in place, and appends the rotated keys and the values to the cache. A group takes one head of
// one token, and a thread one pair. The cache is [head, position, dimension].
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
    const uint cached = (head * CONTEXT + position) * HEAD_SIZE;
    keys[cached + a] = k[at + a] * cosine - k[at + b] * sine;
    keys[cached + b] = k[at + a] * sine + k[at + b] * cosine;
    values[cached + a] = v[at + a];
    values[cached + b] = v[at + b];
}

#define QUADS (HEAD_SIZE / 4)
#define EACH_QUAD _Pragma("unroll") for (uint i = 0; i < QUADS / TEAM; i++)

// Causal attention for one head of one token. Each team of threads folds every TEAMS-th position into a running
// softmax, and the teams are merged at the end.
KERNEL attend(IN(uint, start, 0), IN(float4, q, 1), IN(float4, keys, 2), IN(float4, values, 3), OUT(float, out, 4)
              PLACE SHARED) {
    ADMIT_NEXT_KERNEL();
    const uint last = start[0] + group.y, row = group.y * HEADS + group.x, cache = group.x / (HEADS / KV_HEADS) * CONTEXT;
    const uint team = lane.x / TEAM, member = lane.x % TEAM;
    float4 query[QUADS / TEAM], sums[QUADS / TEAM];
    EACH_QUAD query[i] = q[row * QUADS + i * TEAM + member] * SCORE_SCALE, sums[i] = float4{0, 0, 0, 0};
    float peak = LOWEST, total = 0;
    for (uint first = 0; first <= last; first += TEAMS) {
        // A team past the end repeats the last position with no weight, since all lanes must join each swap.
        const uint at = (cache + min(first + team, last)) * QUADS + member;
        float4 key[QUADS / TEAM], value[QUADS / TEAM];
        EACH_QUAD key[i] = keys[at + i * TEAM], value[i] = values[at + i * TEAM];
        float score = 0;
        EACH_QUAD score += query[i].x * key[i].x + query[i].y * key[i].y + query[i].z * key[i].z + query[i].w * key[i].w;
        for (uint mask = 1; mask < TEAM; mask *= 2) score += SWAP_LANES(score, mask);
        const float next = max(peak, score), decay = EXP(peak - next), weight = first + team <= last ? EXP(score - next) : 0.0f;
        EACH_QUAD sums[i] = sums[i] * decay + value[i] * weight;
        peak = next, total = total * decay + weight;
    }

    // Shared memory holds each team's peak, then its total, then its sums.
    if (member == 0) shared[team] = peak;
    BARRIER();
    float highest = LOWEST;
    for (uint other = 0; other < TEAMS; other++) highest = max(highest, shared[other]);
    const float decay = EXP(peak - highest);
    if (member == 0) shared[TEAMS + team] = total * decay;
    EACH_QUAD {
        const float4 sum = sums[i] * decay;
        const uint at = 2 * TEAMS + team * HEAD_SIZE + 4 * (i * TEAM + member);
        shared[at] = sum.x, shared[at + 1] = sum.y, shared[at + 2] = sum.z, shared[at + 3] = sum.w;
    }
    BARRIER();
    for (uint dimension = lane.x; dimension < HEAD_SIZE; dimension += TEAMS * TEAM) {
        float sum = total = 0;
        for (uint other = 0; other < TEAMS; other++) {
            total += shared[TEAMS + other];
            sum += shared[2 * TEAMS + other * HEAD_SIZE + dimension];
        }
        out[row * HEAD_SIZE + dimension] = sum / total;
    }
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

// Finds the likeliest token, so that one word goes back to the host and not the logits. An id fits a float exactly.
KERNEL choose(IN(float, logits, 0), OUT(uint, token, 1) PLACE SHARED) {
    float best = LOWEST, bestId = 0;
    for (uint first = lane.x; first < VOCABULARY; first += 32 * THREADS) {
        _Pragma("unroll") for (uint i = 0; i < 32; i++) {
            const uint id = min(first + i * THREADS, VOCABULARY - 1);
            const float logit = logits[id];
            if (logit > best) best = logit, bestId = id;
        }
    }
    for (uint upper = THREADS / 2; upper > 0; upper /= 2) {
        if (lane.x >= upper && lane.x < 2 * upper) shared[lane.x] = best, shared[THREADS + lane.x] = bestId;
        BARRIER();
        if (lane.x < upper && shared[lane.x + upper] > best) best = shared[lane.x + upper], bestId = shared[THREADS + lane.x + upper];
    }
    if (lane.x == 0) token[0] = uint(bestId);
}
