// Asynchronous copies into shared memory: by the copy engine on HOPPER, else by cp.async.
#pragma once
#include "basics.cuh"

inline u32 sharedAddress(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// The block's dynamic shared memory. Its address passes through a shuffle, or loops would read it from a slow
// special register again and again.
template <class Shared>
inline Shared& sharedMemory() {
  extern __shared__ __align__(1024) u8 dynamicShared[];
  return *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(allLanes, sharedAddress(dynamicShared), 0)));
}

// A place in shared memory that all lanes agree on. Else its terms are added up again for each load from there.
inline const u8* inOneRegister(const u8* place) {
  u32 address = sharedAddress(place);
  asm volatile("" : "+r"(address));
  return static_cast<const u8*>(__cvta_shared_to_generic(address));
}

// Four 8 by 16-byte matrices. Each lane names one row, and gets one word of each matrix.
inline void loadMatrices(u32 (&words)[4], u32 rowAddress) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(rowAddress)
               : "memory");
}

// One thread copies 16 bytes, or stores zeros. No cache hint here: with one, ptxas can emit an invalid instruction.
inline void copyAsync(u32 destination, const void* source, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}

inline void awaitOwnCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Data that is read once should not push activations out of L2.
inline u64 cachePolicy(bool readOnce) {
  u64 first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return readOnce ? first : normal;
}

// True in one lane of the warp.
inline bool isElected() {
  if constexpr (!HOPPER) return threadIdx.x % 32 == 0;
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

// A barrier for the block's first `threads` threads.
template <int threads>
inline void meet() {
  asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

#if CLUSTER_BLOCKS > 1
#define CLUSTER __cluster_dims__(CLUSTER_BLOCKS)
#else
#define CLUSTER
#endif

inline u32 inBlock(u32 block, u32 ownAddress) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(ownAddress), "r"(block));
  return address;
}

// Relaxed: it orders nothing but the initialisation of barriers, which has its own fence.
inline void arriveInCluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
inline void awaitCluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// An mbarrier, by its shared address.
struct Barrier {
  u32 address;

  // How many arrivals one `fill` makes.
  static constexpr int fillArrivals = HOPPER ? 1 : 32;

  // Only an elected lane may call this: ptxas would take several lanes in turn, at 40 ns each.
  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  // Predicated, since a branch among wgmma instructions makes ptxas serialise them.
  void arriveIf(bool wanted) const {
    asm volatile(
        "{ .reg .pred wanted; .reg .b64 state; setp.ne.u32 wanted, %1, 0; @wanted mbarrier.arrive.shared.b64 state, [%0]; }" ::
            "r"(address),
        "r"(u32(wanted))
        : "memory");
  }

  // Lane b arrives in block b of the cluster.
  void arriveInBlocksIf(bool wanted, u32 lane) const {
    asm volatile(
        "{ .reg .pred wanted; setp.ne.u32 wanted, %1, 0; @wanted mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(
            inBlock(lane % CLUSTER_BLOCKS, address)),
        "r"(u32(wanted && lane < CLUSTER_BLOCKS))
        : "memory");
  }

  // The phase will also wait for this many bytes of asynchronous stores.
  void arriveExpecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // Returns once the phase of this parity is complete.
  void await(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again:\n"
#if HOPPER
        "mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
#else
        "mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
#endif
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  bool hasCompleted(u32 parity) const {
    u32 done;
    asm volatile("{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
                 : "=r"(done)
                 : "r"(address), "r"(parity)
                 : "memory");
    return done;
  }

  // A warp copies `count` pieces, at most `most`, and arrives when they have landed. They lie `stride` apart in
  // the source, and end up `pitch` apart.
  template <int most = 1, int pitch = 0>
  void fill(void* pieces, const u8* source, u32 bytes, u64 policy, u32 count = 1, u64 stride = 0) const {
    const u32 destination = sharedAddress(pieces);
#if HOPPER
    if (!isElected()) return;
    arriveExpecting(count * bytes);
#pragma unroll
    for (int piece = 0; piece < most; piece++, source += stride) {
      if (piece >= count) break;
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
              "r"(destination + piece * pitch),
          "l"(bulkSource(source)), "r"(bytes), "r"(address), "l"(policy)
          : "memory");
    }
#else
#pragma unroll 1
    for (int piece = 0; piece < count; piece++, source += stride) {
#pragma unroll 4
      for (u32 at = threadIdx.x % 32 * 16; at < bytes; at += 512)
        copyAsync(destination + piece * pitch + at, source + at);
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
#endif
  }

  // As fill, in every block of the cluster at once. Each block copies a share for all, so L2 is read once.
  void fillTogether(void* destination, const u8* source, u32 bytes) const {
    const u32 share = bytes / CLUSTER_BLOCKS, first = blockIdx.x % CLUSTER_BLOCKS * share;
    if (!isElected()) return;
    arriveExpecting(bytes);
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;" ::
            "r"(sharedAddress(destination) + first),
        "l"(bulkSource(source + first)), "r"(share), "r"(address), "h"(u16((1 << CLUSTER_BLOCKS) - 1))
        : "memory");
  }

  // These store to the same place in a block of the cluster. Bytes for another block count towards its barrier.
  void deliver(u32 block, const float4* place, float4 value) const {
    asm volatile(
        "{ .reg .pred own; setp.eq.u32 own, %6, %7; @own st.shared.v4.f32 [%8], {%2, %3, %4, %5};\n"
        "@!own st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1]; }" ::"r"(
            inBlock(block, sharedAddress(place))),
        "r"(inBlock(block, address)), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(block),
        "r"(blockIdx.x % CLUSTER_BLOCKS), "r"(sharedAddress(place))
        : "memory");
  }
  void send(u32 block, const float2* place, float2 value) const {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::"r"(
                     inBlock(block, sharedAddress(place))),
                 "r"(inBlock(block, address)), "f"(value.x), "f"(value.y)
                 : "memory");
  }
};

// The whole block calls this once its barriers are initialised.
inline void publishBarriers() {
  if constexpr (HOPPER) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

// A warp that filled must not exit before its cp.async copies land.
inline void finishFills() {
  if constexpr (!HOPPER) awaitOwnCopies();
}
