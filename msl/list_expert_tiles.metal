// Cuts the experts' lists into tiles of (expert, first, count), in one threadgroup. The host never learns the counts:
// it launches as many tiles as there can be, and those that are not needed get a count of 0.
#include "lists.h"

kernel void list_expert_tiles(device const uint* counts [[buffer(0)]], device uint4* tiles [[buffer(1)]],
                              constant ListArgs& args [[buffer(2)]], threadgroup uint* shared [[threadgroup(0)]],
                              uint3 threads [[threads_per_threadgroup]], uint index [[thread_index_in_threadgroup]]) {
  const Stretch stretch = own_stretch(args.experts, index, threads.x);
  const uint first = args.first_expert + stretch.first, end = args.first_expert + stretch.end;
  uint own = 0;
  for (uint expert = first; expert < end; expert++) own += groups_of(counts[expert], args.tile_tokens);
  const uint2 place = place_entries(own, shared, index, threads.x);

  uint tile = place.x;
  for (uint expert = first; expert < end; expert++) {
    const uint count = counts[expert];
    for (uint row = 0; row < count; row += args.tile_tokens) {
      tiles[tile++] = uint4(expert, row, min(count - row, args.tile_tokens), 0u);
    }
  }
  for (tile = place.y + index; tile < args.tiles; tile += threads.x) tiles[tile] = uint4(0u);
}
