// A bad id is reported in the stream's fault words, and nothing is read or written through it.
#pragma once
#include "common.h"

enum { FAULT_OUT_OF_RANGE = 0, FAULT_REPEATED = 1 };

INLINE void report_fault(device atomic_uint* faults, uint kind, uint token) {
  atomic_store_explicit(faults + kind, token + 1, memory_order_relaxed);
}
