#include "converter/snapshots/step_finder.h"

#include <algorithm>

#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// "step 3", or "step 3, region query7".
std::optional<int64_t> step_named(std::string_view text) {
  constexpr std::string_view kPrefix = "step ";
  if (!text.starts_with(kPrefix)) return std::nullopt;
  text.remove_prefix(kPrefix.size());
  return parse_count(text.substr(0, text.find_first_not_of("0123456789")));
}

}  // namespace

SnapshotStepFinder::SnapshotStepFinder(const SnapshotContents& contents) : contents_(contents) {
  follows_optimizer_ = !contents.is_ours && std::ranges::any_of(contents.annotations, [&](const auto& edge) {
    return contents.texts[edge.name].starts_with(kOptimizerRange);
  });
}

EventBody SnapshotStepFinder::begin_step(int64_t number, bool provisional) {
  step_ = number;
  is_provisional_ = provisional;
  has_worked_ = false;
  return StepBegan{.number = number, .provisional = provisional};
}

std::optional<int64_t> SnapshotStepFinder::stated_step(const SnapshotEvent& event) const {
  return contents_.is_ours ? step_named(contents_.texts[event.metadata]) : std::nullopt;
}

bool SnapshotStepFinder::shows_step(const SnapshotAnnotation& annotation) const {
  return contents_.is_ours && step_named(contents_.texts[annotation.name]);
}

std::optional<EventBody> SnapshotStepFinder::at_start(const SnapshotEvent* first, bool is_under_way) {
  if (contents_.is_ours) return first ? before(*first) : std::nullopt;
  if (!follows_optimizer_ || (!is_under_way && contents_.has_event_in_model)) return std::nullopt;
  return begin_step(0, false);
}

std::optional<EventBody> SnapshotStepFinder::before(const SnapshotEvent& event) {
  if (contents_.is_ours) {
    if (const auto stated = stated_step(event); stated && stated != step_) return begin_step(*stated, false);
    if (!is_provisional_ && contents_.texts[event.metadata].starts_with("tear-down"))
      return begin_step(step_ + 1, true);
    return std::nullopt;
  }
  const bool fails = event.action == SnapshotEvent::Action::oom;
  if (!follows_optimizer_ || optimizer_depth_ != 0 ||
      (!fails && event.action != SnapshotEvent::Action::alloc))
    return std::nullopt;
  const bool is_in_model = contents_.stacks.meaning(event.stack).is_in_model;
  std::optional<EventBody> marker;
  if (step_ == kSetUp && is_in_model) marker = begin_step(0, false);
  if ((fails || is_in_model) && std::exchange(is_provisional_, false)) marker = StepConfirmed{};
  has_worked_ = true;
  return marker;
}

// Nested optimizers count once, and so do several with no work between them. One that runs a closure does the
// work itself, which is why its name counts too.
std::optional<EventBody> SnapshotStepFinder::after(const SnapshotAnnotation& annotation) {
  if (!follows_optimizer_ || !contents_.texts[annotation.name].starts_with(kOptimizerRange))
    return std::nullopt;
  if (annotation.is_start) {
    ++optimizer_depth_;
    return step_ == kSetUp ? std::optional(begin_step(0, false)) : std::nullopt;
  }
  if (optimizer_depth_ != 0) --optimizer_depth_;
  if (optimizer_depth_ != 0) return std::nullopt;
  if (first_optimizer_ == 0) first_optimizer_ = annotation.name;
  if (annotation.name != first_optimizer_ && !has_worked_) return std::nullopt;
  return begin_step(step_ + 1, true);
}

}  // namespace gpumemtrace
