#include "preload/dumps/dump_schedule.h"

#include <algorithm>

#include "preload/dumps/dump_names.h"
#include "preload/platform/log.h"
#include "preload/platform/per_thread.h"
#include "preload/platform/process.h"

namespace gpumemtrace::dumps {
namespace {

EventRange recent_events(uint64_t end) { return {end - std::min(end, kRecentEvents), end}; }

}  // namespace

DumpSchedule::DumpSchedule() : unreached_(settings().steps) {
  if (settings().dump_on.weight) windows_.push_back({DumpReason::weight, {kSetUp, kSetUp}});
}

void DumpSchedule::start(Recorder& recorder) {
  const std::lock_guard lock(mutex_);
  recorder_ = &recorder;
  if (step_ != kSetUp) record_step(false);
  for (OpenRegion& region : regions_) record_region(region);
}

void DumpSchedule::mark(bool provisional) {
  const std::lock_guard lock(mutex_);
  if (!is_explicit_) count_mark(provisional);
}

void DumpSchedule::confirm_step() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(provisional_, false)) record({StepConfirmed{keep_from()}});
}

void DumpSchedule::explicit_step(std::optional<int64_t> number) {
  const std::lock_guard lock(mutex_);
  const bool takes_over = !std::exchange(is_explicit_, true);
  if (takes_over && step_ != kSetUp) {
    // The automatic step may be only a warm-up call of the model, or the gap after an optimizer step. The
    // job's own first step then takes its number.
    const bool was_premature = provisional_ || marks_ == 1;
    marks_ = 0;
    if (was_premature && number.value_or(step_) == step_) {
      ++marks_;
      provisional_ = false;
      return record_step(false);
    }
  }
  if (!number) return count_mark(false);
  if (*number != step_) begin_step(*number, false);
}

void DumpSchedule::count_mark(bool provisional) {
  if (marks_++ % settings().marks_per_step != 0) return;
  begin_step(step_ == kSetUp ? settings().first_step : step_ + 1, provisional);
}

void DumpSchedule::begin_step(int64_t number, bool provisional) {
  count_step_as_seen();
  const bool wrapped_around = number < step_;
  for (const OpenWindow& window : windows_) {
    if (!wrapped_around || window.steps.last <= step_) continue;
    say(Level::quiet, "step numbers went back after " + std::to_string(step_) +
                          ", which ends the dump of steps " + range_text(window.steps));
  }
  step_ = number;
  provisional_ = provisional;
  record_step(wrapped_around);
}

void DumpSchedule::count_step_as_seen() {
  if (step_ == kSetUp) return;
  const NumberRange before = steps_seen_.value_or(NumberRange{step_, step_});
  steps_seen_ = {std::min(before.first, step_), std::max(before.last, step_)};
}

void DumpSchedule::record_step(bool wrapped_around) {
  if (!recorder_) return;
  const NumberRange only_this{step_, step_};
  const auto holds_step = [&](const NumberRange& steps) { return steps.contains(step_); };
  const bool periodic = settings().every > 0 && step_ > 0 && step_ % settings().every == 0;
  const bool opens_window = periodic || std::any_of(unreached_.begin(), unreached_.end(), holds_step);
  const auto needed = keep_from(opens_window ? std::optional(recorder_->events()) : std::nullopt);
  step_index_ = record({StepBegan{step_, needed, provisional_}});

  std::vector<OpenWindow> ended;
  std::erase_if(windows_, [&](const OpenWindow& window) {
    const bool ends = wrapped_around || !holds_step(window.steps);
    if (ends) ended.push_back(window);
    return ends;
  });
  std::erase_if(unreached_, [&](const NumberRange& steps) {
    if (holds_step(steps)) windows_.push_back({DumpReason::window, steps, step_index_});
    return holds_step(steps);
  });
  // One folder cannot take two dumps of the same step.
  if (periodic && std::none_of(windows_.begin(), windows_.end(),
                               [&](const OpenWindow& w) { return w.steps == only_this; })) {
    windows_.push_back({DumpReason::periodic, only_this, step_index_});
  }
  // Each stays listed until its own marker is recorded, so that the ring keeps its events.
  windows_.insert(windows_.end(), ended.begin(), ended.end());
  for (size_t left = ended.size(); left > 0; --left) {
    const OpenWindow window = windows_.back();
    windows_.pop_back();
    dump(window, step_index_);
  }
}

void DumpSchedule::begin_region(std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (regions_.size() + 1 >= Spans::kMaxOpen) {
    if (recorder_)
      recorder_->notice(
          "regions",
          "too many regions are open at once, so the oldest are dropped; check that the job ends each one");
    regions_.erase(regions_.begin());
  }
  OpenRegion& region = regions_.emplace_back(OpenRegion{std::string(name), thread_id()});
  if (recorder_) record_region(region);
}

void DumpSchedule::record_region(OpenRegion& region) {
  region.begin = recorder_->events();
  region.begin = record({.body = RegionBegan{keep_from()}, .thread = region.thread}, region.name);
}

void DumpSchedule::end_region() {
  const std::lock_guard lock(mutex_);
  const auto innermost = std::find_if(regions_.rbegin(), regions_.rend(),
                                      [](const OpenRegion& r) { return r.thread == thread_id(); });
  if (innermost == regions_.rend()) return;
  const OpenRegion region = std::move(*innermost);
  const uint64_t end = record({RegionEnded{keep_from()}}) + 1;
  regions_.erase(std::next(innermost).base());
  if (settings().dump_on.region) dump(DumpReason::region, {region.begin, end}, folder_for_name(region.name));
}

uint64_t DumpSchedule::dump_now(DumpReason reason, std::string_view folder) {
  const std::lock_guard lock(mutex_);
  if (!recorder_) return 0;
  const uint64_t end = recorder_->events();
  dump(reason, recent_events(end), folder);
  return end;
}

void DumpSchedule::out_of_memory(uint64_t index) {
  const std::lock_guard lock(mutex_);
  last_oom_ = {step_, index};
  if (!settings().dump_on.oom) return;
  dump(DumpReason::oom, recent_events(index + 1), folder_for_oom(step_, /*fatal=*/false));
}

bool DumpSchedule::is_in_step_of_oom() const {
  return last_oom_ && (step_ == last_oom_->step || (provisional_ && step_ == last_oom_->step + 1));
}

std::optional<uint64_t> DumpSchedule::oom_that_may_be_fatal() {
  const std::lock_guard lock(mutex_);
  return last_oom_ && is_in_step_of_oom() ? std::optional(last_oom_->index) : std::nullopt;
}

void DumpSchedule::exiting(int status) {
  const std::lock_guard lock(mutex_);
  close_windows_at_exit();
  if (status != 0 && settings().dump_on.oom && last_oom_ && is_in_step_of_oom()) {
    dump(DumpReason::fatal_oom, recent_events(last_oom_->index + 1),
         folder_for_oom(last_oom_->step, /*fatal=*/true));
  }
  if (settings().dump_on.exit) dump(DumpReason::exit, recent_events(recorder_->events()), kFinalFolder);
}

void DumpSchedule::close_windows_at_exit() {
  if (!provisional_) count_step_as_seen();
  const std::string seen = steps_seen_ ? "the steps seen were " + range_text(*steps_seen_)
                                       : "no steps were seen (see GPUMEMTRACE_STEP_ON)";
  const uint64_t end = provisional_ ? step_index_ : recorder_->events();
  while (!windows_.empty()) {
    const OpenWindow window = windows_.back();
    windows_.pop_back();
    if (window.begin == end) {  // it would hold only the tear-down
      if (window.reason == DumpReason::window) unreached_.push_back(window.steps);
      continue;
    }
    if (steps_seen_ && window.steps.last > steps_seen_->last) {
      say(Level::quiet, "the run ended within steps " + range_text(window.steps) + "; " + seen);
    }
    dump(window, end);
  }
  for (const NumberRange& steps : unreached_) {
    say(Level::quiet, "GPUMEMTRACE_STEPS=" + range_text(steps) + " was never reached; " + seen);
  }
}

void DumpSchedule::dump(OpenWindow window, uint64_t end) {
  dump(window.reason, {window.begin, end},
       window.reason == DumpReason::weight ? kWeightFolder : folder_for_steps(window.steps));
}

void DumpSchedule::dump(DumpReason reason, EventRange events, std::string_view folder) {
  if (settings().cycles != Settings::Cycles::only)
    record({DumpRequested{.window = events, .keep_from = keep_from(), .reason = reason}}, folder);
}

std::optional<uint64_t> DumpSchedule::keep_from(std::optional<uint64_t> also_needed) const {
  std::optional<uint64_t> oldest = also_needed;
  const auto need = [&](uint64_t event) { oldest = std::min(oldest.value_or(event), event); };
  for (const OpenWindow& window : windows_) need(window.begin);
  if (settings().dump_on.region && !regions_.empty()) need(regions_.front().begin);
  return oldest;
}

uint64_t DumpSchedule::record(const Event& marker, std::string_view name) {
  return recorder_ ? recorder_->record(marker, Origin(), {name}) : 0;
}

}  // namespace gpumemtrace::dumps
