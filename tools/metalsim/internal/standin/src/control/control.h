// What tests set, count and learn of the stand-in.
#pragma once

#include <atomic>
#include <string>

#include "control/profile.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

enum class Execution { all, ends, none };

// Tests change these only while no other call is in progress.
struct Settings {
  const Profile* profile = &profiles[0];
  Execution execution = Execution::all;
  bool checked = false;
  bool reversed = false;
  bool collect_violations = false;
  // Each is the profile's own where it is 0.
  uint64_t max_buffer_length = 0;
  unsigned max_pipeline_threads = 0;
  // These features compile and run, but give wrong answers.
  bool broken_simd = false;
  bool broken_matrices = false;
  bool broken_tensors = false;
};

inline Settings settings;

struct Counters {
  std::atomic<uint64_t> libraries, command_buffers, dispatches, barriers, threadgroups, shared_buffers, residency_sets;
};

inline Counters counters;

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);

// Reports a broken rule. As Metal does, that ends the process, unless a test collects the reports.
__attribute__((format(printf, 1, 2), cold)) void violation(const char* pattern, ...);

// Reports a violation unless the condition holds, and yields the condition.
#define REQUIRE(condition, ...) ((condition) || (violation(__VA_ARGS__), false))

// Says whether a test has asked for this call to fail. The subject is what a test's pattern is sought in.
bool injected(std::string_view site, std::string_view subject = {});

// Returns text to the host. It stays valid until the thread's next call of this.
const char* hand_over(std::string text);
