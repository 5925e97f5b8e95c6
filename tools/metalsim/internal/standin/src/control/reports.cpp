// Violations and counters.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "control/control.h"

static std::mutex violations_lock;
static std::string violations;

static std::string format_list(const char* pattern, va_list arguments) {
  char* text;
  if (vasprintf(&text, pattern, arguments) < 0) abort();
  std::string result = text;
  free(text);
  return result;
}

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void violation(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  if (!settings.collect_violations) {
    fprintf(stderr, "metalsim: %s\n", text.c_str());
    abort();
  }
  std::lock_guard guard(violations_lock);
  violations += text + "\n";
}

const char* hand_over(std::string text) {
  thread_local std::string held;
  held = std::move(text);
  return held.c_str();
}

// Returns the violations since the last call, one a line.
EXPORT const char* metalsim_take_violations() {
  std::lock_guard guard(violations_lock);
  return hand_over(std::exchange(violations, {}));
}

// Returns the counts since the last call, in JSON.
EXPORT const char* metalsim_take_counters() {
  return hand_over(format(
      R"({"Libraries":%lu,"CommandBuffers":%lu,"Dispatches":%lu,"Barriers":%lu,"Threadgroups":%lu,"SharedBuffers":%lu,"ResidencySets":%lu})",
      counters.libraries.exchange(0), counters.command_buffers.exchange(0), counters.dispatches.exchange(0),
      counters.barriers.exchange(0), counters.threadgroups.exchange(0), counters.shared_buffers.exchange(0),
      counters.residency_sets.exchange(0)));
}
