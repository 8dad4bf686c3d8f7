// STEP_ON=auto: steps of an unmodified PyTorch script. It watches from outside Python, so that torch.compile
// has nothing to trace and no thread needs the GIL: optimizer steps are record_function ranges, and a forward
// or backward call shows in the Python frames of its allocations.
#pragma once

#include <string_view>

#include "preload/dumps/activity.h"
#include "preload/dumps/dump_schedule.h"
#include "preload/dumps/step_graphs.h"

namespace gpumemtrace::dumps {

// A part.
//
// A job alternates between work, which is a forward pass, a backward pass or the launch of a CUDA graph, and
// updates, which are calls of optimizers. The updates between two pieces of work end one step, at the last
// of them. Which is the last shows only afterwards, so each step is expected to have as many as the one
// before. The first step has no such guide, and ends when the loop allocates after the statement that
// updates. An update within a backward pass likewise waits for an allocation after that pass.
class AutoSteps {
 public:
  explicit AutoSteps(DumpSchedule& schedule) : schedule_(schedule) {}

  void start();
  void range_began(std::string_view name);
  void range_ended(std::string_view name);
  void backward_called();
  void capture_changed(bool capturing) { graphs_.capture_changed(capturing); }
  void graph_launched(uint64_t graph);
  // After the allocation's origin was captured. It may run inside shielded_routine().
  void before_allocation(const Activity* known);
  bool watches_frees() const {
    return ranges_.load(std::memory_order_relaxed) == Ranges::dropped && has_gradients_;
  }
  void before_free() {
    if (watches_frees()) look_for_zeroing();
  }
  void out_of_memory();
  void exiting();

 private:
  // torch.compile drops the range of an optimizer's step. Until one has shown, zero_grad() after a backward
  // pass stands in for it.
  enum class Ranges : uint8_t { unknown, shown, dropped };

  void look_for_zeroing();
  void updated();
  void allocated_after_update(Activity activity, bool in_backward);
  // These need the lock.
  void worked();
  void end_step();

  DumpSchedule& schedule_;
  StepGraphs graphs_;
  std::atomic<bool> counting_{false}, awaits_work_{true};
  std::atomic<bool> has_gradients_{false};  // a backward pass has run since the last update
  std::atomic<Ranges> ranges_{Ranges::unknown};
  std::atomic<bool> ran_out_{false};  // at the latest allocation

  std::mutex mutex_;
  bool in_steps_ = false;
  int updates_ = 0;  // since the last work
  int expected_updates_ = 0;
  bool ended_ = false;  // by those updates
  bool updated_in_backward_ = false;
  // Only the first step needs these.
  StackRef latest_work_;
  UpdateStatement statement_;
  uint32_t updating_thread_ = 0;
};

}  // namespace gpumemtrace::dumps
