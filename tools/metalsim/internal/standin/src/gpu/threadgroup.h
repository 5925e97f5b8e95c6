// Runs threadgroups, one at a time, on the calling thread.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "gpu/dispatch.h"
#include "gpu/fiber.h"

class Tracker;

enum class Waiting : uint8_t { no, for_simdgroup, for_threadgroup, finished };

struct Lane {
  void* stack_pointer;
  Waiting waiting;
  // The call that the lane waits in. A simdgroup function leaves its result in bits.
  metalsim::Simd operation;
  metalsim::Element element;
  int line;
  unsigned bits, argument;
  unsigned index;
};

class Threadgroup {
 public:
  // Sets up for the threadgroups of a dispatch. A tracker is given for a checked kernel.
  void begin(const Dispatch& dispatch, Tracker* tracker);
  // Returns false, and leaves the cause in `failure`, if a thread faults.
  bool run(std::array<unsigned, 3> position);

  // These are called on a lane's stack.
  void wait(Waiting reason);
  [[noreturn]] __attribute__((format(printf, 3, 4))) void fault(uintptr_t instruction, const char* pattern, ...);

  const Dispatch* dispatch;
  Tracker* tracker;
  // Null while no kernel code is running.
  Lane* lane = nullptr;
  std::string failure;
  uintptr_t failed_instruction;

  Stacks stacks;
  metalsim::Bindings bindings;
  std::array<metalsim::Thread, max_threadgroup_threads> threads;
  // The gap after each allocation lets a checked kernel's overrun be seen.
  static constexpr size_t memory_gap = 1024;
  alignas(64) std::array<uint8_t, max_threadgroup_memory + metalsim::threadgroup_slots * memory_gap> memory;

 private:
  [[noreturn]] static void lane_main();
  std::span<Lane> simdgroup(unsigned number);
  Lane* enter_simdgroup(unsigned number);
  Lane* next_lane();
  bool release_barrier();

  std::array<Lane, max_threadgroup_threads> lanes_;
  unsigned thread_count_, simdgroup_count_;
  size_t memory_used_;
  // The simdgroup in progress, the direction of its lanes, and the last of them.
  unsigned simdgroup_;
  int step_;
  Lane* last_lane_;
  void* host_stack_pointer_;
};

// The threadgroup of a worker thread.
inline thread_local Threadgroup* running;

// Completes the simdgroup function that lanes wait in. Returns false if none waits in one.
bool complete_simd_call(Threadgroup& group, std::span<Lane> lanes);
