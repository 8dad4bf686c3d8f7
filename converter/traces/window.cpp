#include "converter/traces/window.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "converter/traces/steps.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

[[noreturn]] void fail(const Trace& trace, const std::string& complaint) {
  throw std::runtime_error(trace.folder() + ": " + complaint);
}

EventRange ending_at(const Trace& trace, uint64_t end, uint64_t count = kRecentEvents) {
  return {end - std::min(count, end - trace.range().begin), end};
}

// " in step 3", or nothing.
std::string in_step(const Trace& trace, int64_t step, uint64_t index, uint64_t extra_call) {
  const std::string name = StepNames(trace.summary()).name(step, index, extra_call);
  return name.empty() ? name : " in " + name;
}

std::string peak_name(const Trace& trace, const DevicePeak& peak, Measure measure) {
  return fmt::format("{} {} on device {}{}", format_size(peak.bytes), measure_name(measure), peak.device,
                     in_step(trace, peak.step, peak.events - 1, peak.extra_call));
}

Window whole(const Trace& trace) {
  Window window{trace.range(), "all events"};
  // A snapshot's own notices say how its history begins.
  if (window.events.begin != 0 && !is_from_snapshot(trace.summary())) {
    window.notes.push_back(fmt::format(
        "the first {} events have left the ring; what they left allocated is shown", window.events.begin));
  }
  return window;
}

Window latest(const Trace& trace, uint64_t count) {
  return {ending_at(trace, trace.range().end, count), "the last events"};
}

std::optional<Window> up_to_peak(const Trace& trace, EventRange within, Gauge gauge) {
  const auto peak = highest_peak(trace, within, gauge);
  if (!peak) return std::nullopt;
  // What is at its highest from the start got there earlier.
  const uint64_t rise = peak->events == within.begin ? kRecentEvents : peak->events - within.begin;
  Window window{ending_at(trace, peak->events, std::min(kRecentEvents, rise)),
                "up to the peak of " + peak_name(trace, *peak, gauge.measure)};
  const auto of_all_time = highest_peak(trace.summary(), gauge);
  if (within == trace.range() && of_all_time && of_all_time->events != peak->events) {
    window.notes.push_back(
        fmt::format("the all-time peak, {}, has left the ring; using the highest still held",
                    peak_name(trace, *of_all_time, gauge.measure)));
  }
  return window;
}

Window up_to_oom(const Trace& trace, Gauge gauge, const std::optional<DumpMarker>& dump = {}) {
  if (!trace.summary().last_oom) fail(trace, "the process never ran out of memory; leave out --oom");
  const std::optional<Oom> oom =
      dump ? trace.state_at(dump_window(trace, *dump).events.end).last_oom : trace.summary().last_oom;
  if (!oom) fail(trace, "the process ran out of memory only after this dump; leave out --oom");
  if (gauge.device && trace.summary().heap(oom->heap).device != gauge.device)
    fail(trace, fmt::format("its last failed request was not on device {}", *gauge.device));
  const std::string name =
      fmt::format("failed request for {}{}{}", format_size(oom->size),
                  trace.summary().heap(oom->heap).device == kHost ? " of pinned host memory" : "",
                  in_step(trace, oom->at.step, oom->at.index, oom->extra_call));
  if (oom->at.index < trace.range().begin || oom->at.index >= trace.range().end) {
    fail(trace, "the " + name + " has left the ring; its dump, iteration_N_oom, may still be there");
  }
  return {ending_at(trace, oom->at.index + 1), "up to the " + name};
}

Window of_steps(const Trace& trace, NumberRange wanted) {
  const std::string asked = step_range_name({{wanted.first}, {wanted.last}});
  std::vector<Step> steps = list_steps(trace, wanted);
  const std::string seen = step_range_name(steps);
  const bool wrapped =
      std::erase_if(steps, [&](auto& s) { return s.events.end <= trace.range().begin; }) != 0;
  const auto is_wanted = [&](const Step& step) { return wanted.contains(step.number); };
  const auto last = std::find_if(steps.rbegin(), steps.rend(), is_wanted);
  if (last == steps.rend()) {
    fail(trace, fmt::format("it does not hold {}; the process had {}{}", asked, seen,
                            wrapped ? ", of which the ring still holds " + step_range_name(steps) : ""));
  }
  auto first = last;
  while (first + 1 != steps.rend() && is_wanted(first[1]) && first[1].number < first->number) ++first;

  Window window{{std::max(first->events.begin, trace.range().begin), last->events.end},
                step_range_name({*first, *last})};
  if (window.title != asked)
    window.notes.push_back(fmt::format("of {}, it holds only {}", asked, window.title));
  if (window.events.begin != first->events.begin) {
    window.notes.push_back(fmt::format("the beginning of step {} has left the ring", first->number));
  }
  if (std::any_of(first + 1, steps.rend(), is_wanted)) {
    window.notes.push_back(fmt::format("step numbers repeat; using the latest {}", window.title));
  }
  return window;
}

Window most_useful(const Trace& trace, Gauge gauge) {
  const EventRange held = trace.range();
  if (held.size() <= kRecentEvents) return whole(trace);
  Window window = ends_with_oom(trace, gauge)
                      ? up_to_oom(trace, gauge)
                      : up_to_peak(trace, held, gauge).value_or(latest(trace, kRecentEvents));
  window.notes.push_back(
      fmt::format("left out {} earlier and {} later events; --all, --last and --steps choose others",
                  window.events.begin - held.begin, held.end - window.events.end));
  return window;
}

}  // namespace

Gauge WindowRequest::gauge_for(const Trace& trace) const {
  const RunSummary& summary = trace.summary();
  if (device && !uses_device(summary, *device)) {
    std::vector<int> used;
    for (int other = 0; other < kMaxDevices; ++other) {
      if (uses_device(summary, other)) used.push_back(other);
    }
    fail(trace, fmt::format("the process did not use device {}; it used {}", *device,
                            used.empty() ? "none" : fmt::format("{}", fmt::join(used, ", "))));
  }
  return {measure.value_or(default_measure(summary)), device};
}

OomFate fate_of_last_oom(const Trace& trace) {
  const RunSummary& state = trace.summary();
  const Oom& oom = state.last_oom.value();
  const auto says_so = [](const DumpMarker& dump) { return dump.reason == DumpReason::fatal_oom; };
  if (std::any_of(state.dumps.begin(), state.dumps.end(), says_so)) return OomFate::fatal;
  if (oom.is_probe) return OomFate::survived;
  const auto status = state.fact(fact::kExitStatus);
  const bool moved_on = oom.at.step != state.step || state.events - oom.at.index > kRecentEvents;
  if (status == "0" || moved_on || trace.ending() == TraceEnding::running) return OomFate::survived;
  // Any other end is no evidence: a copy, or a trace on another node, looks killed while its process runs.
  return status && !stop_notice(state) ? OomFate::fatal : OomFate::unknown;
}

bool ends_with_oom(const Trace& trace, Gauge gauge) {
  const std::optional<Oom>& oom = trace.summary().last_oom;
  return oom && gauge.covers(trace.summary().heap(oom->heap).device) &&
         oom->at.index >= trace.range().begin && fate_of_last_oom(trace) != OomFate::survived;
}

Window dump_window(const Trace& trace, const DumpMarker& marker) {
  const EventRange held = trace.range();
  if (marker.window.end < held.begin) {
    fail(trace, "the events of the dump " + marker.folder + " have left the ring");
  }
  const uint64_t end = std::min(marker.window.end, held.end);
  Window window{{std::clamp(marker.window.begin, held.begin, end), end}, "the dump " + marker.folder};
  if (window.events != marker.window) {
    window.notes.push_back(fmt::format("the ring held only {} of the dump's {} events", window.events.size(),
                                       marker.window.size()));
  }
  return window;
}

Window choose_window(const OpenTrace& trace, const WindowRequest& request) {
  const Gauge gauge = request.gauge_for(trace);
  // A dump's copy of the ring may hold events on either side of the dump, with other peaks and OOMs.
  const std::optional<DumpMarker>& dump = trace.marker();
  switch (request.part) {
    case WindowRequest::Part::all:
      return whole(trace);
    case WindowRequest::Part::last:
      return latest(trace, request.last);
    case WindowRequest::Part::peak:
      if (auto window = up_to_peak(trace, dump ? dump_window(trace, *dump).events : trace.range(), gauge))
        return *window;
      fail(trace,
           fmt::format("it holds no {} memory, so there is no peak of it", measure_name(gauge.measure)));
    case WindowRequest::Part::oom:
      return up_to_oom(trace, gauge, dump);
    case WindowRequest::Part::steps:
      return of_steps(trace, request.steps);
    case WindowRequest::Part::automatic:
      break;
  }
  return dump ? dump_window(trace, *dump) : most_useful(trace, gauge);
}

}  // namespace gpumemtrace
