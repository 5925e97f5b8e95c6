// The Macs that the stand-in can play.
#pragma once

#include <cstdint>
#include <string_view>

constexpr uint64_t gibibyte = 1ull << 30;
constexpr uint64_t max_threadgroup_memory = 32 << 10;
constexpr unsigned max_threadgroup_threads = 1024;

struct Profile {
  std::string_view key;
  std::string_view name;
  int macos;
  // The newest language version, as __METAL_VERSION__ spells it.
  int language;
  // The newest of the families Apple1, Apple2, ... that the device claims, or 0.
  int apple_family;
  bool claims_mac2;
  unsigned simd_width;
  bool has_matrices;
  unsigned constant_alignment;
  uint64_t max_buffer_length;
  uint64_t working_set;

  bool has_residency_sets() const { return apple_family >= 6; }
};

constexpr Profile profiles[] = {
    {"m4", "Apple M4", 15, 320, 9, true, 32, true, 4, 8 * gibibyte, 11 * gibibyte},
    {"m1", "Apple M1", 14, 310, 7, true, 32, true, 4, 4 * gibibyte, 5 * gibibyte},
    {"m5", "Apple M5", 26, 400, 10, true, 32, true, 4, 8 * gibibyte, 11 * gibibyte},
    {"intel", "Intel(R) Iris(TM) Plus Graphics", 13, 300, 0, true, 16, false, 32, 2 * gibibyte, 3 * gibibyte / 2},
    // It runs matrix kernels on the host's GPU, though it claims a family that has none.
    {"paravirtual", "Apple Paravirtual device", 15, 320, 5, false, 32, true, 32, 7 * gibibyte / 2, 0},
};
