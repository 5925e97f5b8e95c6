// Finds accesses to the same byte, one of them a write, with no barrier between.
#include "control/control.h"
#include "gpu/tracker.h"

Tracker::Tracker(Threadgroup& group, const std::vector<Dispatch>& dispatches)
    : group_(group), threadgroup_histories_(group.memory.size()) {
  for (const Dispatch& dispatch : dispatches) {
    for (const Region& region : dispatch.regions) {
      auto covers = [&](Range known) { return known.holds(region.range.begin, region.range.end - region.range.begin); };
      if (region.is_writable() && std::none_of(writable_.begin(), writable_.end(), covers))
        writable_.push_back(region.range);
    }
  }
  reset_stack_shadow(group.stacks);
}

void Tracker::begin_dispatch(const Dispatch& dispatch) {
  dispatch_start_ = ++now_;
  if (dispatch.is_ordered) ordered_before_ = now_;
  started_.emplace_back(now_, dispatch.kernel);
}

void Tracker::begin_threadgroup() { threadgroup_start_ = threadgroup_fences_.threadgroup = ++now_; }

void Tracker::fence_threadgroup(unsigned fences) {
  ++now_;
  if (fences & metalsim::fence_device) device_fences_.threadgroup = now_;
  if (fences & metalsim::fence_threadgroup) threadgroup_fences_.threadgroup = now_;
}

void Tracker::fence_simdgroup(unsigned thread, unsigned fences) {
  unsigned simdgroup = thread / group_.dispatch->simd_width;
  ++now_;
  if (fences & metalsim::fence_device) device_fences_.simdgroups[simdgroup] = now_;
  if (fences & metalsim::fence_threadgroup) threadgroup_fences_.simdgroups[simdgroup] = now_;
}

Tracker::History& Tracker::device_history(uintptr_t address) {
  if (uintptr_t page = address / page_bytes; page != latest_page_) {
    std::unique_ptr<History[]>& histories = device_pages_[page];
    if (!histories) histories = std::make_unique<History[]>(page_bytes);
    latest_page_ = page;
    latest_histories_ = histories.get();
  }
  return latest_histories_[address % page_bytes];
}

bool Tracker::is_ordered(Stamp earlier, const Fences& fences) const {
  // Each threadgroup has threadgroup memory of its own.
  if (earlier.time < threadgroup_start_) return earlier.time < ordered_before_ || &fences == &threadgroup_fences_;
  if (earlier.time < fences.threadgroup || earlier.thread == group_.lane->index) return true;
  unsigned simdgroup = group_.lane->index / group_.dispatch->simd_width;
  return earlier.thread / group_.dispatch->simd_width == simdgroup && earlier.time < fences.simdgroups[simdgroup];
}

void Tracker::order(History& history, const Fences& fences, const Use& use, const char* memory) {
  const Stamp current{now_, uint16_t(group_.lane->index),
                      use.access == Access::atomic_read || use.access == Access::atomic_write};
  auto require_ordered = [&](Stamp earlier, const char* verb) {
    if (is_ordered(earlier, fences) || (earlier.is_atomic && current.is_atomic)) return;
    if (earlier.time >= threadgroup_start_) {
      group_.fault(use.instruction, "race: %s of %s after a %s by thread %u, with no barrier for that memory between",
                   use.verb(), memory, verb, earlier.thread);
    }
    if (earlier.time >= dispatch_start_)
      group_.fault(use.instruction, "race: %s of %s after a %s by another threadgroup", use.verb(), memory, verb);
    auto culprit =
        std::find_if(started_.rbegin(), started_.rend(), [&](auto start) { return start.first <= earlier.time; });
    group_.fault(use.instruction,
                 "hazard: %s of %s after a %s by kernel %s in a concurrent encoder, with no memory barrier between",
                 use.verb(), memory, verb, culprit->second->name.c_str());
  };
  require_ordered(history.write, "write");
  if (use.writes()) {
    require_ordered(history.oldest_read, "read");
    require_ordered(history.latest_read, "read");
    history.write = current;
    return;
  }
  if (is_ordered(history.oldest_read, fences)) history.oldest_read = current;
  history.latest_read = current;
}
