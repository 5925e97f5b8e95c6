// Finds the memory that an access belongs to, and faults if there is none.
#include "control/control.h"
#include "gpu/tracker.h"

void Tracker::record(uintptr_t address, size_t size, Access access, uintptr_t instruction) {
  Use use{address, size, access, instruction};
  if (size > 0 && !record_stack(use) && !record_threadgroup(use) && !record_device(use) && !record_table(use))
    report_stray(use);
}

bool Tracker::record_stack(const Use& use) {
  if (!group_.stacks.of(group_.lane->index).holds(use.address, use.size)) return false;
  if (is_poisoned(use.address, use.size))
    group_.fault(use.instruction, "%s of %zu bytes outside a thread variable", use.verb(), use.size);
  return true;
}

bool Tracker::record_threadgroup(const Use& use) {
  uintptr_t offset = use.address - uintptr_t(group_.memory.data());
  if (offset >= group_.memory.size()) return false;
  for (const Parameter& parameter : group_.dispatch->kernel->parameters) {
    uintptr_t begin = group_.bindings.threadgroup_memory[parameter.index];
    Range range{begin, begin + group_.dispatch->threadgroup_lengths[parameter.index]};
    if (parameter.space != metalsim::Space::threadgroup_memory || !range.holds(use.address, use.size)) continue;
    for (size_t i = 0; i < use.size; i++)
      order(threadgroup_histories_[offset + i], threadgroup_fences_, use, parameter.name.c_str());
    return true;
  }
  group_.fault(use.instruction, "%s of %zu bytes at offset %lu, past the threadgroup memory that was set", use.verb(),
               use.size, offset);
}

bool Tracker::record_device(const Use& use) {
  for (const Region& region : group_.dispatch->regions) {
    if (!region.range.holds(use.address, use.size) || (use.writes() && !region.is_writable())) continue;
    for (size_t i = 0; region.loads && !use.writes() && i < use.size; i++)
      region.loads[use.address - region.range.begin + i]++;
    if (std::any_of(writable_.begin(), writable_.end(),
                    [&](Range range) { return range.meets(use.address, use.size); })) {
      for (size_t i = 0; i < use.size; i++)
        order(device_history(use.address + i), device_fences_, use, region.parameter->name.c_str());
    }
    return true;
  }
  return false;
}

// Tables are the constants of a source, and what the entry point reads to find its arguments.
bool Tracker::record_table(const Use& use) {
  if (use.writes()) return false;
  if (Range{uintptr_t(&group_.bindings), uintptr_t(group_.threads.end())}.holds(use.address, use.size)) return true;
  const Module& module = *group_.dispatch->kernel->module;
  for (const Table& table : module.tables) {
    if (table.redzone.meets(use.address, use.size))
      group_.fault(use.instruction, "read of %zu bytes past the table %s", use.size, table.name);
  }
  return module.image.holds(use.address, use.size);
}

void Tracker::report_stray(const Use& use) {
  auto distance = [&](const Region& region) {
    return use.address < region.range.begin ? region.range.begin - use.address
                                            : use.address - std::min(use.address, region.range.end);
  };
  const std::vector<Region>& regions = group_.dispatch->regions;
  auto nearest = std::min_element(regions.begin(), regions.end(),
                                  [&](const Region& a, const Region& b) { return distance(a) < distance(b); });
  if (nearest == regions.end()) group_.fault(use.instruction, "%s of %zu bytes out of bounds", use.verb(), use.size);
  group_.fault(use.instruction, "%s of %zu bytes out of bounds, at offset %ld of %s, which has %lu %s bytes",
               use.verb(), use.size, long(use.address - nearest->range.begin), nearest->parameter->name.c_str(),
               nearest->range.end - nearest->range.begin, nearest->is_writable() ? "writable" : "read-only");
}
