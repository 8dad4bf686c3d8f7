// The process as it was launched: its settings, and who it is.
#pragma once

#include <atomic>
#include <map>

#include "format/base/settings.h"

namespace gpumemtrace {

inline constinit std::atomic<const Settings*> known_settings{nullptr};
[[gnu::cold]] const Settings& look_up_settings();

// Read on first use, which is when the library is loaded at the latest. The folder is an absolute path.
inline const Settings& settings() {
  const Settings* known = known_settings.load(std::memory_order_acquire);
  return known ? *known : look_up_settings();
}
const std::vector<std::string>& settings_complaints();

// Whether `gpumemtrace run` started the job.
bool is_under_run();
// Forked, or spawned by Python's multiprocessing.
bool is_multiprocessing_worker();
std::string host_name();
std::map<std::string, std::string> process_facts();
uint64_t now_us();  // since the epoch, and never set back

}  // namespace gpumemtrace
