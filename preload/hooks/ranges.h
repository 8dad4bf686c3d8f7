// Named ranges from NVTX and PyTorch, as events. Inside shielded().
#pragma once

#include "preload/record/thread_state.h"

namespace gpumemtrace {

// A range from before the first GPU event is not recorded, and then neither is its end.
// `id` pairs the two ends of a range that need not nest.
OpenRange begin_range(const void* owner, std::string name, uint64_t id = 0);
void end_range(const OpenRange& range, uint64_t id = 0);

// A job that never ends its ranges must not grow our memory.
constexpr size_t kMaxOpenRanges = 1024;

}  // namespace gpumemtrace
