#include "converter/analysis/survey.h"

#include <fmt/core.h>

#include "converter/traces/steps.h"

namespace gpumemtrace {
namespace {

// Takes from the passing states what the table does not hold.
struct Onlooker : EventVisitor {
  void begin(const RunState& state) override { look_at(state); }
  void applied(const Event& /*event*/, const RunState& state) override { look_at(state); }
  void gap(const RunState& /*before*/, const RunState& after) override { look_at(after); }

  void look_at(const RunState& state) {
    if (peak_finder) peak_finder->look_at(state);
    if (state.events == window.begin + 1) window_start_us = state.time_us;
    if (wants_summary && state.events == window.end) summary = state;
  }

  EventRange window;
  bool wants_summary = false;
  std::optional<PeakFinder> peak_finder;
  std::optional<uint64_t> window_start_us;
  std::optional<RunSummary> summary;
};

// The driver's memory comes first, then PyTorch's segment in it, and then the block that it was for. Only
// after all three do the parts add up.
uint64_t settled_moment(const LifetimeTable& table, const DevicePeak& peak, Measure measure) {
  if (measure != Measure::device && measure != Measure::reserved) return peak.events;
  const size_t first = table.first_born_from(peak.events);
  if (first >= table.blocks.size() || peak.events == 0) return peak.events;
  const BlockLifetime& next = table.blocks[first];
  if (!next.in_nested_heap || next.device != peak.device) return peak.events;
  const auto at = [&](uint64_t events) { return table.usage_at(events, peak.device).current; };
  const auto after = at(next.born + 1);
  const bool is_its_segment = after[Measure::reserved] > at(peak.events - 1)[Measure::reserved];
  return is_its_segment && after[measure] == peak.bytes ? next.born + 1 : peak.events;
}

void name_moment(Moment& moment, const Trace& trace, Measure measure, uint64_t extra_call) {
  moment.measure = measure;
  moment.step_name = StepNames(trace.summary()).name(moment.step, moment.events - 1, extra_call);
}

}  // namespace

Survey Survey::of_peak(const Trace& trace, const Window& window, Gauge gauge, CallSites& sites) {
  const std::optional<DevicePeak> known = all_time_peak_within(trace, window.events, gauge);
  Onlooker onlooker;
  onlooker.window = window.events;
  if (!known) onlooker.peak_finder.emplace(window.events, gauge);

  TableScan scan(trace, known ? EventRange{known->events, known->events} : window.events, &onlooker);
  std::optional<Moment> moment;
  uint64_t extra_call = 0;
  std::optional<uint64_t> peak_events;
  while (scan.next()) {
    const std::optional<DevicePeak> peak = known ? known : onlooker.peak_finder->highest;
    const bool is_new = peak && peak_events != peak->events;
    if (is_new && peak->events <= scan.stretch().end) {
      peak_events = peak->events;
      moment =
          Moment::of(scan.table(), settled_moment(scan.table(), *peak, gauge.measure), peak->device, sites);
      extra_call = peak->extra_call;
    }
  }
  // A window in which nothing was allocated has an answer too: nothing.
  if (!moment) moment = Moment::of(scan.table(), window.events.end, gauge.device.value_or(0), sites);
  name_moment(*moment, trace, gauge.measure, extra_call);
  const auto walk = take_later_holders(trace, window.events, *moment);
  return {std::move(*moment), onlooker.window_start_us, walk};
}

Survey Survey::of_oom(const Trace& trace, const Window& window, CallSites& sites) {
  const uint64_t end = window.events.end;
  Onlooker onlooker;
  onlooker.window = window.events;
  onlooker.wants_summary = true;
  TableScan scan(trace, {end, end}, &onlooker);
  scan.next();

  if (!onlooker.summary || !onlooker.summary->last_oom)
    throw std::runtime_error(trace.folder() + ": the failed request is missing from it");
  const RunSummary& summary = *onlooker.summary;
  const Heap heap = summary.heap(summary.last_oom->heap);
  Survey survey{Moment::of(scan.table(), end, heap.device, sites)};
  name_moment(survey.moment, trace, default_measure(summary), summary.last_oom->extra_call);
  survey.holder_walk = take_later_holders(trace, window.events, survey.moment);
  survey.moment.oom = summary.last_oom;
  survey.moment.oom_heap = heap;
  survey.regrowth = find_regrowth(scan.table(), survey.moment, sites);
  survey.summary = std::move(onlooker.summary);
  return survey;
}

bool is_probe(const Oom& oom, CallSites& sites) {
  return oom.is_probe || is_in_plan_search(sites.of(oom.at.site));
}

OomFate judge_last_oom(const Trace& trace, CallSites& sites) {
  const OomFate fate = fate_of_last_oom(trace);
  const Oom& oom = trace.summary().last_oom.value();
  // When no plan fits at all, PyTorch raises an error of its own, and the thread allocates no more.
  return fate != OomFate::survived && oom.thread_went_on && is_probe(oom, sites) ? OomFate::survived : fate;
}

bool is_trial(const Trace& trace, const Oom& oom, CallSites& sites) {
  const std::optional<Oom>& last = trace.summary().last_oom;
  const bool is_last = last && last->at.index == oom.at.index;
  return is_probe(oom, sites) && (!is_last || judge_last_oom(trace, sites) != OomFate::fatal);
}

Window analysis_window(const OpenTrace& trace, WindowRequest request) {
  using Part = WindowRequest::Part;
  if (request.part == Part::automatic && !trace.marker()) request.part = Part::all;
  // A dump's copy of the ring may hold events on either side of the dump.
  if (request.part == Part::peak) request.part = trace.marker() ? Part::automatic : Part::all;
  Window window = choose_window(trace, request);
  const Gauge gauge = request.gauge_for(trace);
  const auto of_all_time = highest_peak(trace.summary(), gauge);
  if (request.part == Part::all && of_all_time && of_all_time->events < window.events.begin) {
    window.notes.push_back(
        fmt::format("the all-time peak, {} {}, has left the ring; using the highest still held",
                    format_size(of_all_time->bytes), measure_name(gauge.measure)));
  }
  return window;
}

}  // namespace gpumemtrace
