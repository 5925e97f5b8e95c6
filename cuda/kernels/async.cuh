// Asynchronous copies into shared memory: by the copy engine on HOPPER, else by cp.async.
#pragma once
#include "basics.cuh"

inline u32 sharedAddress(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Data that is read once should not push activations out of L2.
inline u64 cachePolicy(bool readOnce) {
  u64 first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return readOnce ? first : normal;
}

// An mbarrier, by its shared address.
struct Barrier {
  u32 address;

  // How many arrivals one `fill` makes.
  static constexpr int fillArrivals = HOPPER ? 1 : 32;

  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    if constexpr (HOPPER) asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  }

  void arrive() const { asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory"); }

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

  // A warp copies `count` pieces, which end up side by side, and arrives when they have landed.
  template <int count, int bytes, class Source>
  void fill(u32 destination, Source sourceOfPiece, u64 policy) const {
#if HOPPER
    u32 elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    if (!elected) return;
    arriveExpecting(count * bytes);
#pragma unroll
    for (int piece = 0; piece < count; piece++) {
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                   ::"r"(destination + piece * bytes), "l"(sourceOfPiece(piece)), "n"(bytes), "r"(address), "l"(policy)
                   : "memory");
    }
#else
    // No cache hint here: with one, ptxas can emit an invalid instruction.
    const int own = threadIdx.x % 32 * 16;
#pragma unroll 1
    for (int piece = 0; piece < count; piece++) {
      const u8* source = sourceOfPiece(piece) + own;
#pragma unroll 8
      for (int done = 0; done < bytes; done += 512) {
        if (done + 512 > bytes && done + own >= bytes) break;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(destination + piece * bytes + own + done), "l"(source + done) : "memory");
      }
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
#endif
  }
};

// A position in a ring of buffers, and the parity of their barriers on this lap.
template <int size>
struct RingCursor {
  u32 slot = 0, parity = 0;

  void advance() {
    if (++slot == size) slot = 0, parity ^= 1;
  }
};
