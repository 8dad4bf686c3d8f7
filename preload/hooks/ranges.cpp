#include "preload/hooks/ranges.h"

#include "preload/record/lifecycle.h"

namespace gpumemtrace {

OpenRange begin_range(const void* owner, std::string name, uint64_t id) {
  Recorder* recorder = running_recorder();
  if (recorder) recorder->record({.address = id, .kind = Kind::range_begin}, Origin(name));
  return {owner, std::move(name), recorder != nullptr};
}

void end_range(const OpenRange& range, uint64_t id) {
  if (range.recorded)
    running_recorder()->record({.address = id, .kind = Kind::range_end}, Origin(range.name));
}

}  // namespace gpumemtrace
