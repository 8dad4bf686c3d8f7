// The words for one rank that the text, the JSON and the page share.
#pragma once

#include "converter/analysis/report.h"

namespace gpumemtrace {

// "peak of 1.50 GiB allocated on device 0 in step 3", or "out of memory on device 0 ...".
std::string headline(const RankReport& rank);

// One line of the split of a device.
struct DevicePart {
  std::string key;   // for --json, where parts with the same key add up
  std::string name;  // empty where only its key remains: for what is asleep, and at an OOM on the host
  std::optional<uint64_t> bytes;  // nothing: unknown
  std::string detail;
  bool matters_when_zero = false;
};
std::vector<DevicePart> list_parts(const RankReport& rank);

}  // namespace gpumemtrace
