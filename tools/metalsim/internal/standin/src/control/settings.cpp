// Settings, from a test or from the variable METALSIM, and injected failures.
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <vector>

#include "control/control.h"

static bool apply_setting(const std::string& key, const std::string& value) {
  if (key == "device") {
    for (const Profile& profile : profiles) {
      if (profile.key != value) continue;
      settings.profile = &profile;
      return true;
    }
    return false;
  }
  if (key == "execute" && value == "all") settings.execution = Execution::all;
  else if (key == "execute" && value == "ends") settings.execution = Execution::ends;
  else if (key == "execute" && value == "none") settings.execution = Execution::none;
  else if (key == "broken" && value == "simd") settings.broken_simd = true;
  else if (key == "broken" && value == "matrices") settings.broken_matrices = true;
  else if (key == "broken" && value == "tensors") settings.broken_tensors = true;
  else if (key == "max-buffer-length") settings.max_buffer_length = strtoull(value.c_str(), nullptr, 10);
  else if (key == "max-pipeline-threads") settings.max_pipeline_threads = atoi(value.c_str());
  else if (!value.empty()) return false;
  else if (key == "checked") settings.checked = true;
  else if (key == "reversed") settings.reversed = true;
  else if (key == "collect") settings.collect_violations = true;
  else return false;
  return true;
}

// Replaces all settings by a list such as "device=m1,checked".
EXPORT void metalsim_configure(const char* list) {
  settings = {};
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    size_t equals = item.find('=');
    std::string value = equals == item.npos ? "" : item.substr(equals + 1);
    REQUIRE(apply_setting(item.substr(0, equals), value), "unknown setting \"%s\"", item.c_str());
  }
}

__attribute__((constructor)) static void configure_from_environment() {
  if (const char* list = getenv("METALSIM")) metalsim_configure(list);
}

struct Failure {
  std::string site, pattern;
  int64_t after, times;
};

static std::mutex failures_lock;
static std::vector<Failure> failures;

// Lets `after` matching calls at a site pass, then fails the next `times`.
EXPORT void metalsim_inject(const char* site, const char* pattern, int64_t after, int64_t times) {
  std::lock_guard guard(failures_lock);
  failures.push_back({site, pattern, after, times});
}

EXPORT void metalsim_heal() {
  std::lock_guard guard(failures_lock);
  failures.clear();
}

bool injected(std::string_view site, std::string_view subject) {
  std::lock_guard guard(failures_lock);
  for (Failure& failure : failures) {
    if (failure.site == site && subject.find(failure.pattern) != subject.npos && failure.after-- <= 0 &&
        failure.times-- > 0)
      return true;
  }
  return false;
}
