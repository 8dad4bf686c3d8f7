// preload/dumps: steps and regions, what asks for a dump, and saving it. It knows no source, and may include
// preload/core and what lies below that.
//
// This header has what the sources and the session tell it. All of that runs inside shielded().
#pragma once

#include "preload/dumps/auto_steps.h"
#include "preload/dumps/dump_schedule.h"

namespace gpumemtrace::dumps {

// A part.
class DumpTriggers {
 public:
  DumpTriggers(DumpSchedule& schedule, AutoSteps& auto_steps)
      : schedule_(schedule), auto_steps_(auto_steps) {}

  // Before the first GPU event is recorded.
  void recording_started(Recorder& recorder);
  // Between capturing the origin of an allocation and recording it.
  // A caller that knows the activity of the Python stack passes it on.
  void before_allocation(const Activity* activity = nullptr) {
    if (unresolved_oom_.load(std::memory_order_relaxed) != kNone) unresolved_oom_ = kNone;
    auto_steps_.before_allocation(activity);
  }
  // After the failure was recorded as event `index`.
  void out_of_memory(uint64_t index);
  // The same for one that its caller catches. It is dumped only if the job fails before it allocates again.
  void out_of_memory_in_search(uint64_t index);
  void exiting(int status);

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  DumpSchedule& schedule_;
  AutoSteps& auto_steps_;
  std::atomic<uint64_t> unresolved_oom_{kNone};  // one that was caught, until an allocation follows
};

}  // namespace gpumemtrace::dumps
