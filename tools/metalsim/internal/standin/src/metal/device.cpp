// Finding the device, and what it says of itself.
#include <map>

#include "metal/objects.h"

Device* Device::current() {
  static std::mutex lock;
  static std::map<const Profile*, Device*> devices;
  std::lock_guard guard(lock);
  Device*& device = devices[settings.profile];
  return device ? static_cast<Device*>(device->revive()) : device = new Device(*settings.profile);
}

EXPORT Device* MTLCreateSystemDefaultDevice() { return injected("default-device") ? nullptr : Device::current(); }

EXPORT Array* MTLCopyAllDevices() {
  Array* devices = new Array;
  if (injected("all-devices")) return devices;
  devices->items.emplace_back(Device::current())->release();
  return devices;
}

String* Device::name() { return autoreleased(new String(std::string(profile.name) + " (simulated)")); }

Bool Device::supports_family(int64_t family) {
  constexpr int64_t apple0 = 1000, mac2 = 2002, common1 = 3001, common3 = 3003, metal3 = 5001, metal4 = 5002;
  if (family == mac2 || family == metal3) return profile.claims_mac2;
  if (family == metal4) return profile.apple_family >= 7 && profile.macos >= 26;
  return (family > apple0 && family <= apple0 + profile.apple_family) || (family >= common1 && family <= common3);
}

Class Device::objc_class(
    "MTLDevice", {
                     method<&Device::name>("name"),
                     method<&Device::supports_family>("supportsFamily:"),
                     method<&Device::has_unified_memory>("hasUnifiedMemory"),
                     method<&Device::max_buffer_length>("maxBufferLength"),
                     method<&Device::max_threadgroup_memory_length>("maxThreadgroupMemoryLength"),
                     method<&Device::working_set>("recommendedMaxWorkingSetSize"),
                     method<&Device::allocated_size>("currentAllocatedSize"),
                     method<&Device::new_queue>("newCommandQueue"),
                     method<&Device::new_buffer>("newBufferWithLength:options:"),
                     method<&Device::new_buffer_with_bytes>("newBufferWithBytes:length:options:"),
                     method<&Device::new_buffer_no_copy>("newBufferWithBytesNoCopy:length:options:deallocator:"),
                     method<&Device::new_library>("newLibraryWithSource:options:error:"),
                     method<&Device::new_pipeline>("newComputePipelineStateWithFunction:error:"),
                     method<&Device::new_residency_set>("newResidencySetWithDescriptor:error:", 15),
                 });
