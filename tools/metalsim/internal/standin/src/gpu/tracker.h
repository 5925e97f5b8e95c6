// Judges each memory access of a checked kernel: its bounds, and whether a barrier orders it after the
// earlier accesses to the same bytes. Checked kernels run on one worker, so time is one counter.
#pragma once

#include <memory>
#include <unordered_map>

#include "gpu/threadgroup.h"

// The instruction in the kernel that made the current call.
#define CALLER (uintptr_t(__builtin_return_address(0)) - 1)

enum class Access : uint8_t { read, write, atomic_read, atomic_write };

class Tracker {
 public:
  // A tracker follows the dispatches of one encoder.
  Tracker(Threadgroup& group, const std::vector<Dispatch>& dispatches);

  void begin_dispatch(const Dispatch& dispatch);
  void begin_threadgroup();
  void fence_threadgroup(unsigned fences);
  void fence_simdgroup(unsigned thread, unsigned fences);

  void record(uintptr_t address, size_t size, Access access, uintptr_t instruction);

 private:
  struct Stamp {
    // Zero is before all else.
    uint32_t time;
    uint16_t thread;
    bool is_atomic;
  };
  struct History {
    // Of the reads that nothing has ordered yet, the oldest and the latest.
    Stamp write, oldest_read, latest_read;
  };
  // The times of the latest barriers for one address space.
  struct Fences {
    uint32_t threadgroup;
    std::array<uint32_t, max_threadgroup_threads> simdgroups;
  };
  struct Use {
    uintptr_t address;
    size_t size;
    Access access;
    uintptr_t instruction;

    bool writes() const { return access == Access::write || access == Access::atomic_write; }
    const char* verb() const { return writes() ? "write" : "read"; }
  };
  static constexpr size_t page_bytes = 4096;

  bool record_stack(const Use& use);
  bool record_threadgroup(const Use& use);
  bool record_device(const Use& use);
  bool record_table(const Use& use);
  [[noreturn]] void report_stray(const Use& use);

  bool is_ordered(Stamp earlier, const Fences& fences) const;
  void order(History& history, const Fences& fences, const Use& use, const char* memory);
  History& device_history(uintptr_t address);

  Threadgroup& group_;
  // Memory that no dispatch can write needs no history.
  std::vector<Range> writable_;
  std::unordered_map<uintptr_t, std::unique_ptr<History[]>> device_pages_;
  uintptr_t latest_page_ = 0;
  History* latest_histories_ = nullptr;
  std::vector<History> threadgroup_histories_;

  uint32_t now_ = 1, ordered_before_ = 1, dispatch_start_ = 1, threadgroup_start_ = 1;
  std::vector<std::pair<uint32_t, const Kernel*>> started_;
  Fences device_fences_{}, threadgroup_fences_{};
};

// Gives the stacks of the worker that runs checked kernels a clean ASan shadow.
void reset_stack_shadow(const Stacks& stacks);
// Says whether ASan has marked any of these stack bytes as lying between variables.
bool is_poisoned(uintptr_t address, size_t size);
