#include "gpu/fiber.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#if defined(__x86_64__)
// A new fiber pops six registers, returns into its function, and finds the stack aligned as after a call.
constexpr int saved_words = 8, resume_word = 6;
asm(R"(
  .text
  .p2align 4
metalsim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
#else
constexpr int saved_words = 20, resume_word = 11;
asm(R"(
  .text
  .p2align 2
metalsim_switch:
  stp x19, x20, [sp, #-160]!
  stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]; stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  ldp x19, x20, [sp], #160
  ret
)");
#endif

void* reserve_memory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

Stacks::Stacks() {
  constexpr size_t alignment = metalsim::matrix_lanes * stack_bytes,
                   bytes = max_threadgroup_threads * stack_bytes + alignment;
  void* memory = reserve_memory(bytes);
  if (!memory) abort();
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  base_ = (uintptr_t(memory) + alignment - 1) / alignment * alignment;
}

void* Stacks::prepare(unsigned thread, void (*start)()) const {
  // Staggered tops keep the stacks out of each other's cache sets.
  uintptr_t top = of(thread).end - 64 * (thread * 7 % 512);
  void** frame = reinterpret_cast<void**>(top) - saved_words;
  std::fill_n(frame, saved_words, nullptr);
  frame[resume_word] = reinterpret_cast<void*>(start);
  return frame;
}
