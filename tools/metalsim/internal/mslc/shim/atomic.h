// Integer atomics. Floating-point ones are left out: their order would change the bits of a result.
#pragma once

namespace metalsim {

// ASan would report an atomic as a plain access, which races.
template <class T> METALSIM_INLINE T* atomically(T* value, bool writes) {
#ifdef METALSIM_CHECKED
  metalsim_atomic_access(Address(value), writes);
#endif
  return value;
}

// Its option to pass atomics by does not cover these two.
#define METALSIM_UNSEEN inline __attribute__((noinline, nodebug, no_sanitize("address")))
template <class T> METALSIM_UNSEEN int load_unseen(T* value) { return __atomic_load_n(value, __ATOMIC_RELAXED); }
template <class T> METALSIM_UNSEEN void store_unseen(T* value, int bits) {
  __atomic_store_n(value, bits, __ATOMIC_RELAXED);
}

}  // namespace metalsim

#define METALSIM_FETCH(space, T, name)                                                                            \
  METALSIM_INLINE T atomic_fetch_##name##_explicit(volatile space atomic<T>* object, T operand, memory_order) {   \
    return __atomic_fetch_##name(metalsim::atomically(&object->metalsim_value, true), operand, __ATOMIC_RELAXED); \
  }

#define METALSIM_ATOMIC(space, T)                                                                       \
  METALSIM_INLINE T atomic_load_explicit(const volatile space atomic<T>* object, memory_order) {        \
    return metalsim::load_unseen(metalsim::atomically(&object->metalsim_value, false));                 \
  }                                                                                                     \
  METALSIM_INLINE void atomic_store_explicit(volatile space atomic<T>* object, T value, memory_order) { \
    metalsim::store_unseen(metalsim::atomically(&object->metalsim_value, true), value);                 \
  }                                                                                                     \
  METALSIM_FETCH(space, T, add)                                                                         \
  METALSIM_FETCH(space, T, sub)                                                                         \
  METALSIM_FETCH(space, T, or)                                                                          \
  METALSIM_FETCH(space, T, and)                                                                         \
  METALSIM_FETCH(space, T, min)                                                                         \
  METALSIM_FETCH(space, T, max)

namespace metal {

enum memory_order { memory_order_relaxed };

template <class T> struct atomic {
  T metalsim_value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;

METALSIM_ATOMIC(device, int)
METALSIM_ATOMIC(device, uint)
METALSIM_ATOMIC(threadgroup, int)
METALSIM_ATOMIC(threadgroup, uint)

}  // namespace metal
