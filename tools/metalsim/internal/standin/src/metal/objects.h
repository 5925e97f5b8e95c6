// Metal's objects. Each file beside this one gives a class its selectors and its rules.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/dispatch.h"
#include "objc/foundation.h"

struct Buffer;
struct CommandBuffer;
struct CompileOptions;
struct Encoder;
struct Function;
struct Library;
struct Pipeline;
struct Queue;
struct ResidencySet;
struct ResidencySetDescriptor;

// MTLSize
struct Size {
  uint64_t width, height, depth;
};

struct Device : Object {
  static Class objc_class;
  explicit Device(const Profile& profile) : Object(objc_class), profile(profile) {}
  // Returns a new reference to the one device of the current profile.
  static Device* current();
  bool is_permanent() const override { return true; }

  String* name();
  Bool supports_family(int64_t family);
  Bool has_unified_memory() { return true; }
  uint64_t max_buffer_length() {
    return settings.max_buffer_length ? settings.max_buffer_length : profile.max_buffer_length;
  }
  uint64_t max_threadgroup_memory_length() { return max_threadgroup_memory; }
  uint64_t working_set() {
    return settings.max_buffer_length > profile.max_buffer_length ? 2 * settings.max_buffer_length
                                                                  : profile.working_set;
  }
  uint64_t allocated_size() { return allocated; }

  Queue* new_queue();
  Buffer* new_buffer(uint64_t length, uint64_t options);
  Buffer* new_buffer_with_bytes(const void* bytes, uint64_t length, uint64_t options);
  Buffer* new_buffer_no_copy(void* bytes, uint64_t length, uint64_t options, void* deallocator);
  Library* new_library(String* source, Nullable<CompileOptions> options, Error** error);
  Pipeline* new_pipeline(Function* function, Error** error);
  ResidencySet* new_residency_set(ResidencySetDescriptor* descriptor, Error** error);

  const Profile& profile;
  std::atomic<uint64_t> allocated = 0;
};

// An object that belongs to a device, and keeps it alive.
struct Resource : Object {
  Resource(Class& type, Device* owner) : Object(type), owner(owner) {}
  void dispose() override { owner = {}; }

  Device* device() { return owner; }
  void set_label(Nullable<String>) {}
  bool shares_device(const Resource* other) const {
    return REQUIRE(other->owner == owner, "a %s was given a %s of another device", type().name, other->type().name);
  }

  Held<Device> owner;
};

struct Buffer : Resource {
  static Class objc_class;
  Buffer(Device* owner, uint8_t* bytes, uint64_t size, Range mapping, uint64_t options);
  void dispose() override;

  void* contents();
  uint64_t length() { return size; }
  uint64_t resource_options();
  bool is_tracked() const;
  // Returns the count of loads of each byte.
  uint32_t* load_counts();

  uint8_t* bytes;
  uint64_t size;
  // Empty where the memory is the host's.
  Range mapping;
  uint64_t options;
  uint32_t* loads = nullptr;
};

struct CompileOptions : Object {
  static Class objc_class;
  CompileOptions() : Object(objc_class) {}

  void set_language_version(uint64_t version) { language = (version >> 16) * 100 + (version & 0xffff) * 10; }
  void set_fast_math_enabled(uint8_t enabled) { fast_math = fast_functions = enabled; }
  void set_math_mode(int64_t mode);
  void set_math_functions(int64_t functions);

  int language = 0;
  std::optional<bool> fast_math;
  bool fast_functions = true;
};

struct Library : Resource {
  static Class objc_class;
  Library(Device* owner, const Module* module, std::string source)
      : Resource(objc_class, owner), module(module), source(std::move(source)) {}
  void dispose() override;

  Function* new_function(String* name);

  const Module* module;
  std::string source;
};

struct Function : Resource {
  static Class objc_class;
  Function(Library* library, const Kernel* kernel)
      : Resource(objc_class, library->owner), library(library), kernel(kernel) {}
  void dispose() override;

  Held<Library> library;
  const Kernel* kernel;
};

struct Pipeline : Resource {
  static Class objc_class;
  Pipeline(Device* owner, const Kernel* kernel, unsigned thread_limit)
      : Resource(objc_class, owner), kernel(kernel), thread_limit(thread_limit) {}

  uint64_t max_threads() { return thread_limit; }
  uint64_t execution_width() { return owner->profile.simd_width; }
  uint64_t static_threadgroup_memory() { return 0; }

  const Kernel* kernel;
  unsigned thread_limit;
};

struct Queue : Resource {
  static Class objc_class;
  explicit Queue(Device* owner) : Resource(objc_class, owner) {}
  void dispose() override;

  CommandBuffer* command_buffer();
  void add_residency_set(ResidencySet* set);
  void remove_residency_set(ResidencySet* set);
  // Runs committed command buffers, in order, until this one has finished.
  void run_through(CommandBuffer* last);

  std::recursive_mutex lock;
  std::deque<Held<CommandBuffer>> committed;
  std::atomic<unsigned> unfinished = 0;
  std::vector<Held<ResidencySet>> residency_sets;
};

// MTLCommandBufferStatus
enum class Status : uint64_t { not_enqueued = 0, committed = 2, completed = 4, error = 5 };

struct CommandBuffer : Resource {
  static Class objc_class;
  explicit CommandBuffer(Queue* queue) : Resource(objc_class, queue->owner), queue(queue) {}
  void dispose() override;

  Encoder* serial_encoder();
  Encoder* encoder(uint64_t dispatch_type);
  void commit();
  void wait();
  Status poll();
  Error* error() { return failure; }
  Queue* command_queue() { return queue; }
  double start_time() { return started; }
  double end_time() { return ended; }
  void run();
  void forget_work();

  Held<Queue> queue;
  std::atomic<Status> status = Status::not_enqueued;
  bool is_encoding = false, was_polled = false;
  // The dispatches of each encoder, and all that they refer to.
  std::vector<std::vector<Dispatch>> passes;
  std::vector<Held<Object>> used;
  std::vector<std::unique_ptr<uint8_t[]>> copied_bytes;
  Held<Error> failure;
  double started = 0, ended = 0;
};

struct ResidencySetDescriptor : Object {
  static Class objc_class;
  ResidencySetDescriptor() : Object(objc_class) {}

  void set_initial_capacity(uint64_t) {}
};

struct ResidencySet : Resource {
  static Class objc_class;
  explicit ResidencySet(Device* owner) : Resource(objc_class, owner) {}
  void dispose() override;

  void add(Buffer* allocation);
  void remove(Buffer* allocation);
  void remove_all();
  void commit();
  void request_residency();
  void end_residency() {}

  std::atomic_flag in_use;
  // A removed allocation is held until the next commit.
  std::vector<Held<Buffer>> allocations, removed;
  bool has_uncommitted_changes = false;
};

// Reports two threads inside an object that Metal does not make thread-safe.
class Exclusive {
 public:
  Exclusive(const Object* object, std::atomic_flag& in_use) : in_use_(in_use) {
    REQUIRE(!in_use_.test_and_set(std::memory_order_acquire), "two threads use one %s at once", object->type().name);
  }
  ~Exclusive() { in_use_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& in_use_;
};
