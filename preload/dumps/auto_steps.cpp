#include "preload/dumps/auto_steps.h"

#include "preload/core/recording.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/stacks/capture.h"

namespace gpumemtrace::dumps {
namespace {

constexpr std::string_view kZeroGradRange = "Optimizer.zero_grad#";

bool runs_node() { return running_node_provider && running_node_provider(); }

// Of the calling thread, now.
Activity current_activity() {
  PythonStack& stack = thread_stacks().python;
  stack.capture();
  return per_thread<ThreadActivity>().known.of(stack);
}

}  // namespace

void AutoSteps::start() { counting_ = settings().step_on == Settings::StepOn::automatic; }

void AutoSteps::range_began(std::string_view name) {
  if (!name.starts_with(kOptimizerRange)) return;
  ThreadActivity& thread = per_thread<ThreadActivity>();
  if (thread.optimizer_depth++ == 0) thread.request_failed = false;
}

void AutoSteps::range_ended(std::string_view name) {
  ThreadActivity& thread = per_thread<ThreadActivity>();
  if (name.starts_with(kOptimizerRange)) {
    // A step without gradients only makes the optimizer's state, as for loading a checkpoint.
    if (has_gradients_.exchange(false)) ranges_ = Ranges::shown;
    // The range of a step that raises ends like any other.
    if (--thread.optimizer_depth == 0 && !thread.request_failed) updated();
  } else if (name.starts_with(kZeroGradRange) && ranges_ != Ranges::shown && thread.optimizer_depth == 0 &&
             has_gradients_.exchange(false)) {
    updated();
  }
}

// Module.zero_grad() has no range. Loops that only probe a model call it too, so it stands in for an update
// only where an optimizer is known to be compiled.
void AutoSteps::look_for_zeroing() {
  if (counting_ && current_activity().zeroes_gradients && has_gradients_.exchange(false)) updated();
}

void AutoSteps::updated() {
  per_thread<ThreadActivity>().called_modules.clear();
  if (!counting_) return;
  check_rank();
  graphs_.updated();
  const bool in_backward = current_activity().in_backward || runs_node();
  const std::lock_guard lock(mutex_);
  if (!in_steps_) return;
  ++updates_;
  updated_in_backward_ = in_backward;
  awaits_work_ = true;
  if (expected_updates_ == 0) {
    const StackRef update = in_backward ? nullptr : thread_stacks().python.resolve();
    statement_ = latest_work_ && update ? UpdateStatement(*latest_work_, *update) : UpdateStatement();
    updating_thread_ = thread_id();
  } else if (updates_ >= expected_updates_ && !in_backward) {
    end_step();
  }
}

void AutoSteps::backward_called() {
  has_gradients_ = true;
  if (!counting_ || runs_node()) return;
  const std::lock_guard lock(mutex_);
  if (!in_steps_) return;
  worked();
  if (expected_updates_ != 0) return;
  PythonStack& stack = thread_stacks().python;
  stack.capture();
  latest_work_ = stack.resolve();
}

// A replay runs no Python and allocates nothing.
void AutoSteps::graph_launched(uint64_t graph) {
  if (!counting_) return;
  const bool updates = graphs_.launch_updates(graph);
  if (per_thread<ThreadActivity>().optimizer_depth != 0) return;
  if (ranges_ == Ranges::dropped) has_gradients_ = !updates;
  if (awaits_work_ && !runs_node()) {
    const std::lock_guard lock(mutex_);
    if (in_steps_) worked();
  }
  if (!updates) return;
  updated();
  const std::lock_guard lock(mutex_);
  end_step();  // the graph has all of the step's updates
}

[[gnu::hot]] void AutoSteps::before_allocation(const Activity* known) {
  ThreadActivity& thread = per_thread<ThreadActivity>();
  thread.request_failed = false;  // whatever failed was caught
  if (ran_out_.load(std::memory_order_relaxed)) ran_out_ = false;
  const bool awaits_work = awaits_work_.load(std::memory_order_relaxed);
  const bool may_be_compiled = ranges_.load(std::memory_order_relaxed) != Ranges::shown;
  // Without Python stacks, a job that never updates must not pay for them at each allocation.
  const bool has_stack = settings().python_stacks;
  if (!counting_.load(std::memory_order_relaxed) || !(awaits_work || (may_be_compiled && has_stack))) return;

  const Activity activity = known ? *known : rarely([&] {
    return has_stack ? thread.known.of(thread_stacks().python) : current_activity();
  });
  if (activity.in_compiled_optimizer && thread.optimizer_depth == 0)
    ranges_.store(Ranges::dropped, std::memory_order_relaxed);
  // Compiled autograd does not run the engine.
  if (activity.in_backward && activity.runs_model) has_gradients_.store(true, std::memory_order_relaxed);
  if (awaits_work) rarely([&] { allocated_after_update(activity, activity.in_backward || runs_node()); });
}

void AutoSteps::allocated_after_update(Activity activity, bool in_backward) {
  const std::lock_guard lock(mutex_);
  if (in_backward && updated_in_backward_) return;
  const PythonStack& stack = thread_stacks().python;
  if (activity.runs_model) {
    if (!in_steps_) latest_work_ = stack.resolve();
    return worked();
  }
  if (updates_ == 0 || ended_ || updates_ < expected_updates_) return;
  if (activity.prepares_update || activity.in_compiled_optimizer) return;
  if (per_thread<ThreadActivity>().optimizer_depth != 0) return;
  if (!updated_in_backward_) {
    const StackRef frames = thread_id() == updating_thread_ ? stack.resolve() : nullptr;
    if (!frames || statement_.runs(*frames)) return;
  }
  end_step();
}

void AutoSteps::worked() {
  if (!awaits_work_.exchange(false)) return;
  end_step();
  if (std::exchange(in_steps_, true)) {
    schedule_.confirm_step();
  } else {
    schedule_.mark();
  }
  if (updates_ != 0) expected_updates_ = std::exchange(updates_, 0);
  ended_ = updated_in_backward_ = false;
}

void AutoSteps::out_of_memory() { per_thread<ThreadActivity>().request_failed = ran_out_ = true; }

void AutoSteps::exiting() {
  const std::lock_guard lock(mutex_);
  if (!ran_out_) end_step();  // else the job never got to the rest of its updates
}

void AutoSteps::end_step() {
  if (updates_ != 0 && !std::exchange(ended_, true)) schedule_.mark(/*provisional=*/true);
}

}  // namespace gpumemtrace::dumps
