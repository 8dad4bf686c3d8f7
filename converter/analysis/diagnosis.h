// The likely causes, by their sizes alone. For the rank in focus, converter/remedies has the last word.
#pragma once

#include "converter/analysis/breakdown.h"
#include "converter/analysis/leaks.h"
#include "converter/analysis/regrowth.h"

namespace gpumemtrace {

struct Finding {
  std::string cause;  // a fixed word, for scripts
  uint64_t bytes = 0;
  std::string evidence;
  std::string advice;
};

constexpr const char* kAdviceForExports =
    "PyTorch keeps an exported block until a receiver has opened it and let go of it. Export only what will "
    "be received, once for each receiver, or reuse one exported buffer.";

// Likeliest first. An OOM always has one; a peak has none unless something leaks.
std::vector<Finding> diagnose(const Moment& moment, const Breakdown& parts, const Growth& growth,
                              const std::optional<Regrowth>& regrowth);

// In place of those, for an OOM that PyTorch catches by itself.
Finding plan_search_finding(const RequestFailed& request);

// One for each part of the device that is neither a tensor nor the default pool's cache, at an OOM.
std::vector<Finding> parts_beside_tensors(const Moment& moment, const Breakdown& parts);

Category largest_category(const BytesByCategory& bytes);

}  // namespace gpumemtrace
