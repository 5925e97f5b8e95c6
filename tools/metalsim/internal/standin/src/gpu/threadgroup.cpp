// A lane runs until it waits. A simdgroup runs until all of its lanes are at a threadgroup barrier or done,
// so simdgroups are as far out of step as Metal allows.
#include "gpu/threadgroup.h"

#include <cstdarg>
#include <cstring>

#include "control/control.h"
#include "gpu/tracker.h"

using metalsim::Position;

void Threadgroup::begin(const Dispatch& next, Tracker* next_tracker) {
  dispatch = &next;
  tracker = next_tracker;
  for (const Region& region : next.regions) bindings.buffers[region.parameter->index] = region.range.begin;
  memory_used_ = 0;
  for (int slot = 0; slot < metalsim::threadgroup_slots; slot++) {
    bindings.threadgroup_memory[slot] = uintptr_t(memory.data()) + memory_used_;
    if (next.threadgroup_lengths[slot]) memory_used_ += next.threadgroup_lengths[slot] + memory_gap;
  }

  thread_count_ = next.threads[0] * next.threads[1] * next.threads[2];
  simdgroup_count_ = (thread_count_ + next.simd_width - 1) / next.simd_width;
  step_ = settings.reversed ? -1 : 1;
  for (unsigned index = 0; index < thread_count_; index++) {
    lanes_[index].index = index;
    lanes_[index].stack_pointer = stacks.prepare(index, lane_main);
    threads[index].bindings = &bindings;
    auto& positions = threads[index].positions;
    for (unsigned axis = 0, rest = index; axis < 3; rest /= next.threads[axis++]) {
      positions[Position::threadgroups_per_grid][axis] = next.grid[axis];
      positions[Position::threads_per_threadgroup][axis] = next.threads[axis];
      positions[Position::threads_per_grid][axis] = next.grid[axis] * next.threads[axis];
      positions[Position::thread_position_in_threadgroup][axis] = rest % next.threads[axis];
    }
    positions[Position::simdgroups_per_threadgroup][0] = simdgroup_count_;
    positions[Position::threads_per_simdgroup][0] = next.simd_width;
    positions[Position::thread_index_in_threadgroup][0] = index;
    positions[Position::thread_index_in_simdgroup][0] = index % next.simd_width;
    positions[Position::simdgroup_index_in_threadgroup][0] = index / next.simd_width;
  }
}

bool Threadgroup::run(std::array<unsigned, 3> position) {
  // All ones is a NaN in each floating-point type.
  memset(memory.data(), 0xff, memory_used_);
  for (unsigned index = 0; index < thread_count_; index++) {
    lanes_[index].waiting = Waiting::no;
    auto& positions = threads[index].positions;
    for (int axis = 0; axis < 3; axis++) {
      positions[Position::threadgroup_position_in_grid][axis] = position[axis];
      positions[Position::thread_position_in_grid][axis] =
          position[axis] * dispatch->threads[axis] + positions[Position::thread_position_in_threadgroup][axis];
    }
  }
  if (tracker) tracker->begin_threadgroup();
  failure.clear();
  lane = enter_simdgroup(step_ > 0 ? 0 : simdgroup_count_ - 1);
  metalsim_switch(&host_stack_pointer_, lane->stack_pointer);
  lane = nullptr;
  return failure.empty();
}

// A lane that has finished is resumed here for the next threadgroup.
void Threadgroup::lane_main() {
  Threadgroup& group = *running;
  const metalsim::Thread* thread = &group.threads[group.lane->index];
  for (;;) {
    group.dispatch->kernel->entry(thread);
    group.wait(Waiting::finished);
  }
}

void Threadgroup::wait(Waiting reason) {
  Lane* waiter = lane;
  waiter->waiting = reason;
  Lane* next = waiter != last_lane_ && waiter[step_].waiting == Waiting::no ? waiter + step_ : next_lane();
  if (next == waiter) return;
  lane = next;
  metalsim_switch(&waiter->stack_pointer, next ? next->stack_pointer : host_stack_pointer_);
}

std::span<Lane> Threadgroup::simdgroup(unsigned number) {
  unsigned first = number * dispatch->simd_width;
  return {&lanes_[first], std::min(dispatch->simd_width, thread_count_ - first)};
}

Lane* Threadgroup::enter_simdgroup(unsigned number) {
  simdgroup_ = number;
  std::span<Lane> lanes = simdgroup(number);
  last_lane_ = step_ > 0 ? &lanes.back() : &lanes.front();
  return step_ > 0 ? &lanes.front() : &lanes.back();
}

// Returns null when every lane has finished.
Lane* Threadgroup::next_lane() {
  for (Lane* candidate = lane;;) {
    if (candidate->waiting == Waiting::no) return candidate;
    if (candidate != last_lane_) candidate += step_;
    else if (complete_simd_call(*this, simdgroup(simdgroup_))) candidate = enter_simdgroup(simdgroup_);
    else if (simdgroup_ + step_ < simdgroup_count_) candidate = enter_simdgroup(simdgroup_ + step_);
    else if (release_barrier()) candidate = enter_simdgroup(step_ > 0 ? 0 : simdgroup_count_ - 1);
    else return nullptr;
  }
}

bool Threadgroup::release_barrier() {
  const Lane first = lanes_[0];
  for (Lane& other : std::span(lanes_.data(), thread_count_)) {
    if (other.waiting != first.waiting) {
      fault(0, "some threads returned while others wait at the threadgroup_barrier of line %d",
            first.waiting == Waiting::finished ? other.line : first.line);
    }
    if (first.waiting == Waiting::finished) continue;
    if (other.line != first.line)
      fault(0, "threads wait at different threadgroup_barrier calls, on lines %d and %d", first.line, other.line);
    other.waiting = Waiting::no;
  }
  if (first.waiting == Waiting::finished) return false;
  if (tracker) tracker->fence_threadgroup(first.argument);
  return true;
}

void Threadgroup::fault(uintptr_t instruction, const char* pattern, ...) {
  char cause[512];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(cause, sizeof(cause), pattern, arguments);
  va_end(arguments);
  const unsigned* position = threads[0].positions[Position::threadgroup_position_in_grid];
  failure = format("kernel %s, threadgroup (%u, %u, %u), thread %u: %s", dispatch->kernel->name.c_str(), position[0],
                   position[1], position[2], lane->index, cause);
  failed_instruction = instruction;
  void* abandoned;
  metalsim_switch(&abandoned, host_stack_pointer_);
  __builtin_unreachable();
}

void metalsim::metalsim_threadgroup_barrier(unsigned fences, int line) {
  Threadgroup& group = *running;
  group.lane->line = line;
  group.lane->argument = fences;
  group.wait(Waiting::for_threadgroup);
}
