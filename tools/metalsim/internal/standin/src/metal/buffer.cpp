// Buffers, and the counts of loads from them.
#include <sys/mman.h>
#include <unistd.h>

#include <set>

#include "gpu/fiber.h"
#include "metal/objects.h"

// MTLResourceOptions
constexpr uint64_t storage_private = 32, hazard_untracked = 256, hazard_tracked = 512;
constexpr uint64_t buffer_alignment = 256;

static std::mutex counted_lock;
static std::set<Buffer*> counted_buffers;

static uint64_t round_up(uint64_t value, uint64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

static bool can_make_buffer(Device& device, uint64_t length, uint64_t options) {
  return REQUIRE(length > 0, "a buffer cannot be empty") &&
         REQUIRE(length <= device.max_buffer_length(), "a buffer of %lu bytes exceeds maxBufferLength, %lu", length,
                 device.max_buffer_length()) &&
         REQUIRE((options & ~(storage_private | hazard_untracked)) == 0, "resource options %#lx are not modelled",
                 options) &&
         !injected("buffer");
}

Buffer* Device::new_buffer(uint64_t length, uint64_t options) {
  if (!can_make_buffer(*this, length, options)) return nullptr;
  // The buffer ends as near to an unmapped page as its alignment allows.
  const uint64_t page = getpagesize(), pages = round_up(length, page);
  uint8_t* mapped = static_cast<uint8_t*>(reserve_memory(pages + 2 * page));
  if (!mapped) return nullptr;
  uint8_t* guard = mapped + page + pages;
  mprotect(mapped, page, PROT_NONE);
  mprotect(guard, page, PROT_NONE);
  return new Buffer(this, guard - round_up(length, buffer_alignment), length,
                    {uintptr_t(mapped), uintptr_t(guard + page)}, options);
}

Buffer* Device::new_buffer_with_bytes(const void* bytes, uint64_t length, uint64_t options) {
  if (!REQUIRE(bytes && !(options & storage_private),
               "newBufferWithBytes needs bytes, and storage that is not private"))
    return nullptr;
  Buffer* buffer = new_buffer(length, options);
  if (buffer) memcpy(buffer->bytes, bytes, length);
  return buffer;
}

Buffer* Device::new_buffer_no_copy(void* bytes, uint64_t length, uint64_t options, void* deallocator) {
  const uint64_t page = getpagesize();
  if (!REQUIRE(uintptr_t(bytes) % page == 0 && length % page == 0,
               "a no-copy buffer needs whole pages, not %lu bytes at %p", length, bytes) ||
      !REQUIRE(bytes && msync(bytes, length, MS_ASYNC) == 0, "the memory of a no-copy buffer is not all mapped") ||
      !REQUIRE(!(options & storage_private), "a no-copy buffer cannot be private") ||
      !REQUIRE(!deallocator, "deallocator blocks are not modelled") || !can_make_buffer(*this, length, options) ||
      injected("no-copy-buffer")) {
    return nullptr;
  }
  counters.shared_buffers++;
  return new Buffer(this, static_cast<uint8_t*>(bytes), length, {}, options);
}

Buffer::Buffer(Device* owner, uint8_t* bytes, uint64_t size, Range mapping, uint64_t options)
    : Resource(objc_class, owner), bytes(bytes), size(size), mapping(mapping), options(options) {
  owner->allocated += size;
}

void Buffer::dispose() {
  if (loads) {
    std::lock_guard guard(counted_lock);
    counted_buffers.erase(this);
    munmap(loads, size * sizeof(*loads));
  }
  if (mapping.begin) munmap(reinterpret_cast<void*>(mapping.begin), mapping.end - mapping.begin);
  else
    REQUIRE(msync(bytes, size, MS_ASYNC) == 0,
            "the memory of a no-copy buffer was unmapped before the buffer was freed");
  owner->allocated -= size;
  Resource::dispose();
}

bool Buffer::is_tracked() const { return !(options & hazard_untracked); }

uint64_t Buffer::resource_options() { return is_tracked() ? options | hazard_tracked : options; }

void* Buffer::contents() {
  return REQUIRE(!(options & storage_private), "a private buffer has no contents") ? bytes : nullptr;
}

uint32_t* Buffer::load_counts() {
  std::lock_guard guard(counted_lock);
  if (counted_buffers.insert(this).second) loads = static_cast<uint32_t*>(reserve_memory(size * sizeof(*loads)));
  return loads;
}

// Finds these bytes in the buffers that checked kernels have used, and moves their counts of loads to `counts`.
EXPORT bool metalsim_take_loads(const uint8_t* contents, uint64_t length, uint32_t* counts) {
  std::lock_guard guard(counted_lock);
  bool found = false;
  for (Buffer* buffer : counted_buffers) {
    auto start = static_cast<const uint8_t*>(memmem(buffer->bytes, buffer->size, contents, length));
    for (uint64_t i = 0; start && i < length; i++)
      counts[i] += std::exchange(buffer->loads[start - buffer->bytes + i], 0);
    found |= start != nullptr;
  }
  return found;
}

Class Buffer::objc_class("MTLBuffer", {
                                          method<&Buffer::contents>("contents"),
                                          method<&Buffer::length>("length"),
                                          method<&Buffer::resource_options>("resourceOptions"),
                                          method<&Resource::device>("device"),
                                          method<&Resource::set_label>("setLabel:"),
                                      });
