// Each GPU thread runs on a stack of its own, so that it can wait for the others in mid-call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi.h"
#include "control/profile.h"
#include "gpu/module.h"

constexpr size_t stack_bytes = size_t(1) << metalsim::stack_bits;

// Saves the caller's registers and its stack pointer in `suspended`, and continues from `resumed`.
extern "C" void metalsim_switch(void** suspended, void* resumed);

// The stacks of one threadgroup.
class Stacks {
 public:
  Stacks();

  Range of(unsigned thread) const { return {base_ + thread * stack_bytes, base_ + (thread + 1) * stack_bytes}; }
  // Returns a stack pointer from which metalsim_switch enters `start`, which must not return.
  void* prepare(unsigned thread, void (*start)()) const;

 private:
  uintptr_t base_;
};

// Maps zeroed memory that costs nothing until it is touched. Returns null if there is no room.
void* reserve_memory(size_t bytes);
