// The compute encoder, which holds each dispatch against its kernel's signature.
#include "metal/objects.h"

using metalsim::Space;

// MTLDispatchType and MTLBarrierScope
constexpr uint64_t dispatch_serial = 0, dispatch_concurrent = 1;
constexpr uint64_t scope_buffers = 1;
constexpr uint64_t max_inline_bytes = 4096;

struct Encoder : Resource {
  static Class objc_class;
  Encoder(CommandBuffer* commands, bool is_concurrent)
      : Resource(objc_class, commands->owner), commands(commands), is_concurrent(is_concurrent) {}

  void dispose() override {
    if (!REQUIRE(has_ended, "an encoder was released before endEncoding")) commands->is_encoding = false;
    commands = {};
    Resource::dispose();
  }

  void set_pipeline(Pipeline* next) {
    Exclusive exclusive(this, in_use);
    if (!is_open() || !shares_device(next) || next == pipeline) return;
    commands->used.emplace_back(pipeline = next);
  }

  void set_buffer(Nullable<Buffer> given, uint64_t offset, uint64_t index) {
    Exclusive exclusive(this, in_use);
    Buffer* buffer = given.object;
    if (!is_open() || !is_slot(index)) return;
    if (buffer && (!shares_device(buffer) ||
                   !REQUIRE(offset < buffer->size, "offset %lu is past a buffer of %lu bytes", offset, buffer->size)))
      return;
    if (buffer && buffer != slots[index].buffer) commands->used.emplace_back(buffer);
    slots[index] = buffer ? Slot{buffer, buffer->bytes + offset, buffer->size - offset, offset} : Slot{};
  }

  void set_buffer_offset(uint64_t offset, uint64_t index) {
    if (is_slot(index) && REQUIRE(slots[index].buffer, "setBufferOffset needs a buffer at index %lu", index))
      set_buffer({slots[index].buffer}, offset, index);
  }

  struct IndexRange {
    uint64_t location, length;
  };

  void set_buffers(Buffer* const* buffers, const uint64_t* offsets, IndexRange range) {
    static const Selector* selector = intern_selector("setBuffers:offsets:withRange:");
    for (uint64_t i = 0; i < range.length && is_slot(range.location + i); i++) {
      if (is_valid_argument(selector, Nullable<Buffer>{buffers[i]}))
        set_buffer({buffers[i]}, offsets[i], range.location + i);
    }
  }

  void set_bytes(const uint8_t* bytes, uint64_t length, uint64_t index) {
    Exclusive exclusive(this, in_use);
    if (!is_open() || !is_slot(index) ||
        !REQUIRE(bytes && length > 0 && length <= max_inline_bytes, "setBytes takes 1 to 4096 bytes, not %lu", length))
      return;
    uint8_t* copy = nullptr;
    if (settings.execution != Execution::none)
      std::copy_n(bytes, length, copy = commands->copied_bytes.emplace_back(new uint8_t[length]).get());
    slots[index] = {nullptr, copy, length, 0};
  }

  void set_threadgroup_memory(uint64_t length, uint64_t index) {
    Exclusive exclusive(this, in_use);
    if (is_open() && is_slot(index) &&
        REQUIRE(length % 16 == 0, "threadgroup memory of %lu bytes is no multiple of 16", length) &&
        REQUIRE(length <= max_threadgroup_memory, "threadgroup memory of %lu bytes exceeds the limit of %lu", length,
                max_threadgroup_memory)) {
      threadgroup_total += length - std::exchange(threadgroup_lengths[index], length);
    }
  }

  void dispatch(Size grid, Size threads) {
    Exclusive exclusive(this, in_use);
    if (!is_open() || !REQUIRE(pipeline, "a dispatch has no pipeline") || !is_valid_geometry(grid, threads)) return;
    for (const Parameter& parameter : pipeline->kernel->parameters) {
      if (!is_bound(parameter)) return;
    }
    counters.dispatches.fetch_add(1, std::memory_order_relaxed);
    bool is_ordered = std::exchange(follows_barrier, false) || !is_concurrent;
    if (settings.execution == Execution::none) return;
    auto narrow = [](Size size) {
      return std::array{unsigned(size.width), unsigned(size.height), unsigned(size.depth)};
    };
    commands->passes.back().push_back({pipeline->kernel, narrow(grid), narrow(threads), owner->profile.simd_width,
                                       regions(), threadgroup_lengths, is_ordered});
  }

  void barrier(uint64_t scope) {
    Exclusive exclusive(this, in_use);
    if (!is_open() || !REQUIRE(scope == scope_buffers, "barrier scope %lu is not MTLBarrierScopeBuffers", scope))
      return;
    counters.barriers.fetch_add(1, std::memory_order_relaxed);
    follows_barrier = true;
  }

  void end() {
    Exclusive exclusive(this, in_use);
    if (!is_open()) return;
    has_ended = true;
    commands->is_encoding = false;
  }

 private:
  // Bytes from setBytes have no buffer.
  struct Slot {
    Buffer* buffer;
    uint8_t* bytes;
    uint64_t length, offset;
  };

  bool is_open() const { return REQUIRE(!has_ended, "an encoder was used after endEncoding"); }
  static bool is_slot(uint64_t index) {
    return REQUIRE(index < metalsim::buffer_slots, "index %lu is past the last slot", index);
  }

  bool is_valid_geometry(Size grid, Size threads) const {
    const char* kernel = pipeline->kernel->name.c_str();
    for (auto [groups, lanes] : {std::pair(grid.width, threads.width), std::pair(grid.height, threads.height),
                                 std::pair(grid.depth, threads.depth)}) {
      if (!REQUIRE(groups > 0 && lanes > 0, "kernel %s: a dimension of the dispatch is 0", kernel) ||
          !REQUIRE(groups <= UINT32_MAX && lanes <= UINT32_MAX / groups,
                   "kernel %s: %lu threadgroups of %lu threads exceed 32 bits", kernel, groups, lanes)) {
        return false;
      }
    }
    double count = double(threads.width) * threads.height * threads.depth;
    return REQUIRE(count <= pipeline->thread_limit,
                   "kernel %s: %.0f threads exceed the pipeline's limit of %u, and Metal drops such a dispatch", kernel,
                   count, pipeline->thread_limit) &&
           REQUIRE(!pipeline->kernel->module->uses_matrices || uint64_t(count) % metalsim::matrix_lanes == 0,
                   "kernel %s: matrices need whole simdgroups", kernel) &&
           REQUIRE(threadgroup_total <= max_threadgroup_memory,
                   "kernel %s: %lu bytes of threadgroup memory exceed the limit", kernel, threadgroup_total);
  }

  bool is_bound(const Parameter& parameter) const {
    const char *kernel = pipeline->kernel->name.c_str(), *name = parameter.name.c_str();
    if (parameter.space == Space::threadgroup_memory) {
      return REQUIRE(threadgroup_lengths[parameter.index] >= parameter.size,
                     "kernel %s: %s has too little threadgroup memory", kernel, name);
    }
    const Slot& slot = slots[parameter.index];
    bool is_constant = parameter.space == Space::constant_pointer || parameter.space == Space::constant_reference;
    unsigned alignment =
        is_constant ? std::max(parameter.alignment, owner->profile.constant_alignment) : parameter.alignment;
    return REQUIRE(slot.length > 0, "kernel %s: nothing is bound to %s at index %u", kernel, name, parameter.index) &&
           REQUIRE(slot.length >= parameter.size, "kernel %s: %s needs %u bytes, and %lu are bound", kernel, name,
                   parameter.size, slot.length) &&
           REQUIRE((slot.offset & (alignment - 1)) == 0, "kernel %s: the offset %lu of %s is no multiple of %u", kernel,
                   slot.offset, name, alignment) &&
           REQUIRE(!slot.buffer || slot.buffer->is_tracked(),
                   "kernel %s: %s is untracked, so nothing orders the encoders that use it", kernel, name) &&
           REQUIRE(slot.buffer || parameter.space != Space::device_writable,
                   "kernel %s: %s is writable, so setBytes cannot bind it", kernel, name) &&
           REQUIRE(slot.buffer || parameter.space != Space::constant_reference || slot.length == parameter.size,
                   "kernel %s: %s has %u bytes, and setBytes gave %lu", kernel, name, parameter.size, slot.length);
  }

  std::vector<Region> regions() const {
    std::vector<Region> bound;
    for (const Parameter& parameter : pipeline->kernel->parameters) {
      if (parameter.space == Space::threadgroup_memory) continue;
      const Slot& slot = slots[parameter.index];
      uint32_t* loads =
          slot.buffer && pipeline->kernel->module->checked ? slot.buffer->load_counts() + slot.offset : nullptr;
      bound.push_back({&parameter, {uintptr_t(slot.bytes), uintptr_t(slot.bytes) + slot.length}, loads});
    }
    return bound;
  }

  Held<CommandBuffer> commands;
  bool is_concurrent, follows_barrier = false, has_ended = false;
  std::atomic_flag in_use;
  Pipeline* pipeline = nullptr;
  std::array<Slot, metalsim::buffer_slots> slots{};
  std::array<unsigned, metalsim::threadgroup_slots> threadgroup_lengths{};
  uint64_t threadgroup_total = 0;
};

Encoder* CommandBuffer::serial_encoder() { return encoder(dispatch_serial); }

Encoder* CommandBuffer::encoder(uint64_t dispatch_type) {
  if (!REQUIRE(dispatch_type <= dispatch_concurrent, "%lu is no MTLDispatchType", dispatch_type) ||
      !REQUIRE(status == Status::not_enqueued, "a committed command buffer cannot make an encoder") ||
      !REQUIRE(!is_encoding, "a command buffer has one encoder at a time") || injected("encoder")) {
    return nullptr;
  }
  is_encoding = true;
  passes.emplace_back();
  return autoreleased(new Encoder(this, dispatch_type == dispatch_concurrent));
}

Class Encoder::objc_class("MTLComputeCommandEncoder",
                          {
                              method<&Encoder::set_pipeline>("setComputePipelineState:"),
                              method<&Encoder::set_buffer>("setBuffer:offset:atIndex:"),
                              method<&Encoder::set_buffer_offset>("setBufferOffset:atIndex:"),
                              method<&Encoder::set_buffers>("setBuffers:offsets:withRange:"),
                              method<&Encoder::set_bytes>("setBytes:length:atIndex:"),
                              method<&Encoder::set_threadgroup_memory>("setThreadgroupMemoryLength:atIndex:"),
                              method<&Encoder::dispatch>("dispatchThreadgroups:threadsPerThreadgroup:"),
                              method<&Encoder::barrier>("memoryBarrierWithScope:"),
                              method<&Encoder::end>("endEncoding"),
                              method<&Resource::device>("device"),
                              method<&Resource::set_label>("setLabel:"),
                          });
