// A dispatch as the simulated GPU takes it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "gpu/module.h"

// The memory behind one buffer parameter, from the bound offset to the end of the buffer.
struct Region {
  const Parameter* parameter;
  Range range;
  // How often each byte from range.begin on has been loaded, where that is counted.
  uint32_t* loads;

  bool is_writable() const { return parameter->space == metalsim::Space::device_writable; }
};

struct Dispatch {
  const Kernel* kernel;
  std::array<unsigned, 3> grid, threads;
  unsigned simd_width;
  std::vector<Region> regions;
  std::array<unsigned, metalsim::threadgroup_slots> threadgroup_lengths;
  // Whether all earlier dispatches of the encoder have finished before this one starts.
  bool is_ordered;
};

// Runs the dispatches of one encoder, and returns what was wrong with the first that failed.
std::string execute(const std::vector<Dispatch>& dispatches);
