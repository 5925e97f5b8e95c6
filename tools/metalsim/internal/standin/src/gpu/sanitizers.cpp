// Answers the calls that clang's ASan and UBSan instrumentation makes. Their own runtimes would have to be
// preloaded into the Go process, would end it on a report, and know nothing of a buffer's bound range.
#include <sys/mman.h>

#include <cstring>

#include "control/control.h"
#include "gpu/tracker.h"

// A shadow byte stands for 8 bytes of stack: 0 if all are valid, 1 to 7 if the first so many are.
extern "C" {
__attribute__((visibility("default"))) uintptr_t __asan_shadow_memory_dynamic_address;
}

void reset_stack_shadow(const Stacks& stacks) {
  constexpr size_t shadow_bytes = max_threadgroup_threads * stack_bytes / 8;
  static void* shadow = reserve_memory(shadow_bytes);
  // A thread that faulted has left its frames marked.
  madvise(shadow, shadow_bytes, MADV_DONTNEED);
  __asan_shadow_memory_dynamic_address = uintptr_t(shadow) - stacks.of(0).begin / 8;
}

bool is_poisoned(uintptr_t address, size_t size) {
  for (uintptr_t granule = address / 8, last = address + size - 1; granule <= last / 8; granule++) {
    int valid = *reinterpret_cast<int8_t*>(__asan_shadow_memory_dynamic_address + granule);
    if (valid != 0 && (granule < last / 8 || int(last % 8) >= valid)) return true;
  }
  return false;
}

static void track(const void* address, size_t size, Access access, uintptr_t caller) {
  running->tracker->record(uintptr_t(address), size, access, caller);
}

#define SIZED_ACCESS(size)                                                                           \
  EXPORT void __asan_load##size(const void* address) { track(address, size, Access::read, CALLER); } \
  EXPORT void __asan_store##size(const void* address) { track(address, size, Access::write, CALLER); }
SIZED_ACCESS(1)
SIZED_ACCESS(2)
SIZED_ACCESS(4)
SIZED_ACCESS(8)
SIZED_ACCESS(16)

EXPORT void __asan_loadN(const void* address, size_t size) { track(address, size, Access::read, CALLER); }
EXPORT void __asan_storeN(const void* address, size_t size) { track(address, size, Access::write, CALLER); }

void metalsim::metalsim_atomic_access(Address address, bool writes) {
  running->tracker->record(address, 4, writes ? Access::atomic_write : Access::atomic_read, CALLER);
}

EXPORT void* __asan_memset(void* destination, int value, size_t size) {
  track(destination, size, Access::write, CALLER);
  return memset(destination, value, size);
}

EXPORT void* __asan_memmove(void* destination, const void* source, size_t size) {
  track(source, size, Access::read, CALLER);
  track(destination, size, Access::write, CALLER);
  return memmove(destination, source, size);
}
EXPORT void* __asan_memcpy(void*, const void*, size_t) __attribute__((alias("__asan_memmove")));

#define SET_SHADOW(value) \
  EXPORT void __asan_set_shadow_##value(void* shadow, size_t size) { memset(shadow, 0x##value, size); }
SET_SHADOW(00)
SET_SHADOW(f1)
SET_SHADOW(f2)
SET_SHADOW(f3)

EXPORT void __asan_init() {}
EXPORT void __asan_unregister_globals() {}
EXPORT void __asan_handle_no_return() {}

// The data of each UBSan check starts with its place.
struct SourcePlace {
  const char* file;
  unsigned line, column;
};

#define UNDEFINED(handler, cause)                                                    \
  EXPORT void __ubsan_handle_##handler(const SourcePlace* place) {                   \
    running->fault(CALLER, "%s (%s:%u)", cause, basename(place->file), place->line); \
  }
UNDEFINED(add_overflow_abort, "signed integer overflow")
UNDEFINED(sub_overflow_abort, "signed integer overflow")
UNDEFINED(mul_overflow_abort, "signed integer overflow")
UNDEFINED(negate_overflow_abort, "signed integer overflow")
UNDEFINED(divrem_overflow_abort, "integer division by zero, or overflow")
UNDEFINED(shift_out_of_bounds_abort, "shift out of range")
UNDEFINED(out_of_bounds_abort, "index out of bounds")
UNDEFINED(type_mismatch_v1_abort, "misaligned access")
UNDEFINED(float_cast_overflow_abort, "a floating-point value does not fit its integer type")
UNDEFINED(load_invalid_value_abort, "load of an invalid bool or enum")
UNDEFINED(invalid_builtin_abort, "invalid argument of a builtin")
UNDEFINED(missing_return, "a function ends with no return")
UNDEFINED(builtin_unreachable, "unreachable code is reached")
