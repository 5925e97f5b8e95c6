// Lists each expert's output rows in token order, an expert for each threadgroup.
#include "faults.h"
#include "lists.h"

// The first slot in which a token names the expert, or top_k. Later ones are faults, and are left out.
INLINE uint find_slot(constant ListArgs& args, device const uint* ids, uint token, uint expert, device atomic_uint* faults) {
  uint found = args.top_k;
  for (uint slot = 0; slot < args.top_k; slot++) {
    const uint id = ids[token * args.top_k + slot];
    if (id >= args.all_experts && expert == args.first_expert) report_fault(faults, FAULT_OUT_OF_RANGE, token);
    if (id == expert && found != args.top_k) report_fault(faults, FAULT_REPEATED, token);
    if (id == expert) found = min(found, slot);
  }
  return found;
}

kernel void list_expert_rows(device const uint* ids [[buffer(0)]], device uint* counts [[buffer(1)]],
                             device uint* rows [[buffer(2)]], device atomic_uint* faults [[buffer(3)]],
                             constant ListArgs& args [[buffer(4)]], threadgroup uint* shared [[threadgroup(0)]],
                             uint3 position [[threadgroup_position_in_grid]], uint3 threads [[threads_per_threadgroup]],
                             uint index [[thread_index_in_threadgroup]]) {
  const uint expert = args.first_expert + group_at(args.origin, position).x;
  const Stretch tokens = own_stretch(args.tokens, index, threads.x);
  uint own = 0;
  for (uint token = tokens.first; token < tokens.end; token++) {
    if (find_slot(args, ids, token, expert, faults) != args.top_k) own++;
  }
  const uint2 place = place_entries(own, shared, index, threads.x);
  if (index == 0) counts[expert] = place.y;

  device uint* list = rows + ulong(expert) * args.tokens + place.x;
  for (uint token = tokens.first, listed = 0; token < tokens.end && listed < own; token++) {
    const uint slot = find_slot(args, ids, token, expert, faults);
    if (slot != args.top_k) list[listed++] = token * args.top_k + slot;
  }
}
