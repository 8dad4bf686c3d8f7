#include "converter/traces/peaks.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

void keep_higher(std::optional<DevicePeak>& highest, const DevicePeak& candidate) {
  if (candidate.bytes > (highest ? highest->bytes : 0)) highest = candidate;
}

struct PeakFinder : ReplayVisitor {
  explicit PeakFinder(Measure measure) : measure(measure) {}

  void begin(const LiveState& state) override { look_at(state); }
  void applied(const Event& /*event*/, const LiveState& state) override { look_at(state); }
  void gap(const LiveState& /*before*/, const LiveState& after) override { look_at(after); }

  void look_at(const LiveState& state) {
    int device = 0;
    for (const DeviceUsage& usage : state.devices) {
      keep_higher(highest, {device++, usage.current[measure], state.events, state.step});
    }
  }

  Measure measure;
  std::optional<DevicePeak> highest;
};

bool is_stored(const Trace& trace, EventRange range, uint64_t events) {
  const auto hides = [&](EventRange gap) { return gap.begin < events && events < gap.end; };
  return range.begin <= events && events <= range.end &&
         std::none_of(trace.gaps().begin(), trace.gaps().end(), hides);
}

}  // namespace

const char* measure_name(Measure measure) {
  constexpr const char* kNames[] = {"allocated", "requested", "reserved", "device"};
  return kNames[static_cast<size_t>(measure)];
}

Measure default_measure(const LiveState& final_state) {
  return highest_peak(final_state, Measure::allocated) ? Measure::allocated : Measure::device;
}

std::optional<DevicePeak> highest_peak(const LiveState& state, Measure measure) {
  std::optional<DevicePeak> highest;
  int device = 0;
  for (const DeviceUsage& usage : state.devices) {
    const Peak& peak = usage.peak[measure];
    keep_higher(highest, {device++, peak.bytes, peak.index + 1, peak.step});
  }
  return highest;
}

std::optional<DevicePeak> highest_peak(const Trace& trace, EventRange range, Measure measure) {
  const auto of_all_time = highest_peak(trace.final_state(), measure);
  if (!of_all_time || is_stored(trace, range, of_all_time->events)) return of_all_time;
  PeakFinder finder(measure);
  trace.replay(range, finder);
  return finder.highest;
}

}  // namespace gpumemtrace
