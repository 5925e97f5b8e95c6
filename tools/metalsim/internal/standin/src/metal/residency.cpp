// Residency sets. They change no result, so only their ownership and their limits are modelled.
#include "metal/objects.h"

constexpr size_t max_residency_sets_per_queue = 32;

Class ResidencySetDescriptor::objc_class("MTLResidencySetDescriptor",
                                         {method<&ResidencySetDescriptor::set_initial_capacity>("setInitialCapacity:")},
                                         make_object<ResidencySetDescriptor>, 15);

ResidencySet* Device::new_residency_set(ResidencySetDescriptor*, Error** error) {
  if (!REQUIRE(profile.has_residency_sets(),
               "the validation layer aborts when a GPU before Apple6 is asked for a residency set") ||
      injected("residency-set")) {
    return fail_with(error, 1, "no residency set");
  }
  counters.residency_sets++;
  return new ResidencySet(this);
}

void ResidencySet::dispose() {
  allocations.clear();
  removed.clear();
  Resource::dispose();
}

void ResidencySet::add(Buffer* allocation) {
  Exclusive exclusive(this, in_use);
  if (!shares_device(allocation) || std::find(allocations.begin(), allocations.end(), allocation) != allocations.end())
    return;
  allocations.emplace_back(allocation);
  has_uncommitted_changes = true;
}

void ResidencySet::remove(Buffer* allocation) {
  Exclusive exclusive(this, in_use);
  auto found = std::find(allocations.begin(), allocations.end(), allocation);
  if (found == allocations.end()) return;
  removed.push_back(std::move(*found));
  allocations.erase(found);
}

void ResidencySet::remove_all() {
  while (!allocations.empty()) remove(allocations.back());
}

void ResidencySet::commit() {
  Exclusive exclusive(this, in_use);
  removed.clear();
  has_uncommitted_changes = false;
}

void ResidencySet::request_residency() {
  REQUIRE(!has_uncommitted_changes, "requestResidency does nothing for allocations that are not committed");
}

Class ResidencySet::objc_class("MTLResidencySet", {
                                                      method<&ResidencySet::add>("addAllocation:"),
                                                      method<&ResidencySet::remove>("removeAllocation:"),
                                                      method<&ResidencySet::remove_all>("removeAllAllocations"),
                                                      method<&ResidencySet::commit>("commit"),
                                                      method<&ResidencySet::request_residency>("requestResidency"),
                                                      method<&ResidencySet::end_residency>("endResidency"),
                                                  });

void Queue::add_residency_set(ResidencySet* set) {
  std::lock_guard guard(lock);
  if (shares_device(set) &&
      REQUIRE(residency_sets.size() < max_residency_sets_per_queue, "a queue takes at most 32 residency sets")) {
    residency_sets.emplace_back(set);
  }
}

void Queue::remove_residency_set(ResidencySet* set) {
  std::lock_guard guard(lock);
  std::erase(residency_sets, set);
}
