#include "converter/pickle/annotations.h"

namespace gpumemtrace {

using Stage = SnapshotWriter::Stage;

namespace {

constexpr int kNoDevice = kHost - 1;

// Of the event's heap, if it names one, or else kNoDevice. Some events come for every device, and so do not
// say where the job works.
int device_of(const Event& event, const RunSummary& state) {
  int device = kNoDevice;
  if (event.is<CacheEmptied, SettingsChanged, BlockDescribed, BlockHeld, GpuContextChanged>()) return device;
  event.visit([&](const auto& body) {
    if constexpr (requires { body.block.heap; }) device = state.heap(body.block.heap).device;
    if constexpr (requires { body.heap; }) device = state.heap(body.heap).device;
    if constexpr (requires { body.device; }) device = body.device;
  });
  return device;
}

}  // namespace

void Annotations::open(const RunSummary& state) {
  opened_us_ = state.time_us;
  under_way_ = state.spans.open;
}

void Annotations::start_those_under_way() {
  for (const Span& span : std::exchange(under_way_, {})) {
    if (span.region) {
      start({Track::Kind::region, span.begin.thread}, *span.region, span.begin.time_us);
    } else {
      begin_step(span.begin.step, span.begin.index, span.begin.time_us);
    }
  }
}

void Annotations::apply(const Event& event, const Definitions& definitions, const RunSummary& state) {
  if (!under_way_.empty()) {
    // A window that opens with a step holds nothing of the step before.
    if (event.is<StepBegan>()) std::erase_if(under_way_, [](const Span& span) { return span.is_step(); });
    start_those_under_way();
  }
  const int device = device_of(event, state);
  if (device >= 0) device_ = device;
  if (const auto* failed = event.as<RequestFailed>(); failed && device == kHost) {
    const std::string name = "out of pinned host memory: asked for " + format_size(failed->size);
    for (const Stage stage : {Stage::start, Stage::end}) out_.annotation(stage, name, device_, event.time_us);
  }
  if (event.is_marker()) apply_marker(event, definitions, state.events);
}

void Annotations::apply_marker(const Event& event, const Definitions& definitions, uint64_t index) {
  // A range with an id may end on another thread.
  const auto range_track = [&](uint64_t id) {
    return Track{Track::Kind::range, id == 0 ? event.thread : 0, id};
  };
  if (const auto* step = event.as<StepBegan>()) {
    begin_step(step->number, index, event.time_us);
  } else if (const auto* region = event.as<RegionBegan>()) {
    start({Track::Kind::region, event.thread}, definitions[region->name], event.time_us);
  } else if (event.is<RegionEnded>()) {
    end_innermost({Track::Kind::region, event.thread}, event.time_us);
  } else if (const auto* began = event.as<RangeBegan>()) {
    start(range_track(began->id), definitions[began->name], event.time_us);
  } else if (const auto* ended = event.as<RangeEnded>()) {
    // No state keeps ranges, so one that began before the window comes to light only here.
    if (end_innermost(range_track(ended->id), event.time_us) || opened_us_ == 0) return;
    out_.annotation(Stage::start, definitions[ended->name], device_, std::min(opened_us_, event.time_us));
    out_.annotation(Stage::end, definitions[ended->name], device_, event.time_us);
  }
}

void Annotations::close(uint64_t time_us) {
  start_those_under_way();
  while (!started_.empty()) end_innermost(started_.rbegin()->first, time_us);
}

void Annotations::begin_step(int64_t number, uint64_t index, uint64_t time_us) {
  end_innermost({Track::Kind::step}, time_us);
  if (!steps_.is_tear_down(index)) start({Track::Kind::step}, steps_.name(number, index), time_us);
}

void Annotations::start(const Track& track, std::string name, uint64_t time_us) {
  out_.annotation(Stage::start, name, device_, time_us);
  started_.emplace(track, Started{std::move(name), device_});
}

bool Annotations::end_innermost(const Track& track, uint64_t time_us) {
  auto innermost = started_.upper_bound(track);
  if (innermost == started_.begin() || (--innermost)->first != track) return false;
  out_.annotation(Stage::end, innermost->second.name, innermost->second.device, time_us);
  started_.erase(innermost);
  return true;
}

}  // namespace gpumemtrace
