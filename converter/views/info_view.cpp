#include "converter/views/info_view.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "converter/output/json_values.h"
#include "converter/output/printable.h"
#include "converter/traces/steps.h"
#include "converter/views/card.h"
#include "converter/views/description.h"
#include "converter/views/other_memory.h"
#include "converter/views/report_json.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;
using SpanList = std::vector<const Span*>;

// A longer table shows this many rows of each end, and its highest.
constexpr size_t kRowsAtEachEnd = 10;

SpanList regions_of(const RunSummary& state) {
  SpanList regions;
  for (const auto* spans : {&state.spans.finished, &state.spans.open}) {
    for (const Span& span : *spans) {
      if (!span.is_step()) regions.push_back(&span);
    }
  }
  return regions;
}

bool is_used(const ByMeasure<uint64_t>& peaks) { return peaks != ByMeasure<uint64_t>{}; }

json describe_totals(const DeviceUsage& usage) {
  json description;
  for (const Measure measure : kMeasures) {
    const Peak& peak = usage.peak[measure];
    description["current"][measure_name(measure)] = usage.current[measure];
    description["peak"][measure_name(measure)] = {{"bytes", peak.bytes},
                                                  {"event", peak.index},
                                                  {"time_us", peak.time_us},
                                                  {"step", step_or_null(peak.step)}};
  }
  return description;
}

json describe_device_peaks(const RunSummary& state) {
  json devices = json::array();
  for (size_t device = 0; device < state.devices.size(); ++device) {
    json& description = devices.emplace_back(json{{"device", device}});
    description.update(describe_card(state, device));
    description.update(describe_totals(state.devices[device]));
  }
  return devices;
}

json describe_spans(const SpanList& spans, const RunSummary& state) {
  json list = json::array();
  for (const Span* span : spans) {
    json peaks = json::array();
    for (const ByMeasure<uint64_t>& bytes : span->peaks) {
      json& device = peaks.emplace_back();
      for (const Measure measure : kMeasures) device[measure_name(measure)] = bytes[measure];
    }
    list.push_back({span->is_step() ? json{"number", span->begin.step} : json{"name", *span->region},
                    {"begin", span->begin.index},
                    {"end", span->end_index != 0 ? span->end_index : state.events},
                    {"peaks", peaks}});
  }
  return list;
}

json describe_last_oom(const Trace& trace, OomFate fate) {
  const RunSummary& state = trace.summary();
  if (!state.last_oom) return nullptr;
  const Oom& oom = *state.last_oom;
  const std::optional<uint64_t> free = oom.device_free;
  const int device = state.heap(oom.heap).device;
  return {{"count", state.oom_count},     {"size", oom.size},
          {"device_free", or_null(free)}, {"device", device},
          {"host", device == kHost},      {"fatal", describe_fate(fate)},
          {"event", oom.at.index},        {"step", step_or_null(oom.at.step)}};
}

class InfoTextWriter {
 public:
  InfoTextWriter(const OpenTrace& trace, OomFate fate, std::string& out)
      : trace_(trace), state_(trace.summary()), step_names_(state_), fate_(fate), out_(out) {}

  void write(const std::vector<ContextUse>& contexts) {
    out_ += fmt::format("rank {}: {}\n", trace_.source().rank, trace_.folder());
    if (const auto writer = state_.fact(kSnapshotFact))
      line("snapshot", fmt::format("written by {}", *writer));
    if (!trace_.source().is_snapshot() || state_.fact(fact::kRecorderVersion)) write_process();
    for (const std::string& notice : notices(state_)) line("notice", notice);
    line("events", events());
    if (state_.model_calls != 0) line("calls", fmt::format("{} of a model", state_.model_calls));
    write_peaks();
    for (const ContextUse& context : contexts) line("context", context_text(context));
    write_oom();
    write_table("step", remembered_steps(state_));
    write_table("region", regions_of(state_));
  }

 private:
  void line(std::string_view label, std::string_view text) {
    out_ += fmt::format("  {:<10}{}\n", label, printable(text));
  }
  std::string_view fact(const char* name) const { return state_.fact(name).value_or("unknown"); }

  void write_process() {
    line("command", fact(fact::kCommand));
    line("process", fmt::format("pid {} on {}, run {}, restart {}", fact(fact::kPid), fact(fact::kHost),
                                shell_quoted(trace_.source().run), trace_.source().restart));
    if (!trace_.source().is_snapshot()) line("ending", ending());
    line("versions", versions());
    line("captured", fmt::format("layers: {}; stacks: {}", captured_layers(), fact(fact::kStacks)));
  }

  std::string ending() const {
    if (trace_.marker()) return "a saved dump, " + trace_.marker()->folder;
    if (const auto stoppage = trace_.stoppage()) return *stoppage;
    switch (trace_.ending()) {
      case TraceEnding::exited:
        return fmt::format("exited with status {}", fact(fact::kExitStatus));
      case TraceEnding::running:
        return "still running";
      case TraceEnding::killed:
        return "killed, or left by _exit(), unless it runs on elsewhere; its last events were recovered";
      case TraceEnding::out_of_reach:
        return "running or killed; its last quarter second is out of reach, in the memory of its own node";
      case TraceEnding::cut_short:
        break;
    }
    return "unknown: the end of the trace is missing";
  }

  std::string versions() const {
    std::string text = fmt::format("gpumemtrace {}", fact(fact::kRecorderVersion));
    if (const auto version = state_.fact(fact::kPythonVersion)) text += fmt::format(", Python {}", *version);
    if (const auto version = state_.fact(fact::kTorchVersion)) text += fmt::format(", PyTorch {}", *version);
    if (const auto version = state_.fact(fact::kJaxVersion)) text += fmt::format(", JAX {}", *version);
    if (const auto version = state_.fact(fact::kDriverVersion)) text += fmt::format(", driver {}", *version);
    return text;
  }

  std::string captured_layers() const {
    const std::vector<std::string> names = layers(state_);
    return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  }

  std::string events() const {
    const EventRange held = trace_.range();
    if (trace_.source().is_snapshot()) return std::to_string(held.size());
    std::string text = std::to_string(state_.events);
    if (held.begin != 0) text += fmt::format(", of which the ring holds the last {}", held.size());
    const std::string lost = trace_.stoppage() ? "all later ones" : std::to_string(state_.lost_events);
    return text + fmt::format(", {} lost, {} on disk", lost, format_size(trace_.stored_bytes()));
  }

  std::string when(int64_t step, uint64_t index, uint64_t extra_call) const {
    const std::string name = step_names_.name(step, index, extra_call);
    return name.empty() ? name : " in " + name;
  }

  // The first line takes the label.
  void write_totals(std::string& label, const DeviceUsage& usage, const char* name_of_all) {
    for (const Measure measure : kMeasures) {
      const Peak& peak = usage.peak[measure];
      if (peak.bytes == 0) continue;
      line(std::exchange(label, ""),
           fmt::format("peak {:<9} {:>11}{}; {} at the end",
                       measure == Measure::device ? name_of_all : measure_name(measure),
                       format_size(peak.bytes), when(peak.step, peak.index, peak.extra_call),
                       format_size(usage.current[measure])));
    }
  }

  void write_peaks() {
    for (size_t device = 0; device < state_.devices.size(); ++device) {
      std::string label = fmt::format("device {}", device);
      write_totals(label, state_.devices[device], measure_name(Measure::device));
      for (const std::string& text : card_lines(state_, device)) line(std::exchange(label, ""), text);
    }
    std::string label = "pinned";
    write_totals(label, state_.host, "in all");
  }

  void write_oom() {
    if (!state_.last_oom) return;
    const Oom& oom = *state_.last_oom;
    const int device = state_.heap(oom.heap).device;
    const std::string place = device == kHost ? "of pinned host memory" : fmt::format("on device {}", device);
    const char* outcome = fate_ == OomFate::fatal      ? ", and was fatal"
                          : fate_ == OomFate::survived ? ", and was not the end of the process"
                                                       : "; can't tell whether the job caught it";
    line("OOMs", fmt::format("{}; the last asked for {} {}{}{}", state_.oom_count, format_size(oom.size),
                             place, when(oom.at.step, oom.at.index, oom.extra_call), outcome));
  }

  void write_table(std::string_view label, const SpanList& spans) {
    const Measure measure = default_measure(state_);
    const auto peak_of = [&](const Span* span) {
      uint64_t bytes = 0;
      for (const ByMeasure<uint64_t>& peaks : span->peaks) bytes = std::max(bytes, peaks[measure]);
      return bytes;
    };
    const auto highest = std::max_element(spans.begin(), spans.end(),
                                          [&](auto* a, auto* b) { return peak_of(a) < peak_of(b); });
    bool skipping = false;
    for (size_t i = 0; i < spans.size(); ++i) {
      const bool shown = i < kRowsAtEachEnd || i + kRowsAtEachEnd >= spans.size() || spans[i] == *highest;
      if (shown) write_row(label, *spans[i], measure);
      if (!shown && !skipping) line(label, "... (--json lists more)");
      skipping = !shown;
    }
  }

  void write_row(std::string_view label, const Span& span, Measure measure) {
    std::string text = span.is_step() ? std::to_string(span.begin.step) : *span.region;
    const char* separator = ":";
    for (size_t device = 0; device < span.peaks.size(); ++device) {
      const ByMeasure<uint64_t>& peaks = span.peaks[device];
      if (!is_used(peaks)) continue;
      text += fmt::format("{} peak {} {}", std::exchange(separator, ";"), measure_name(measure),
                          format_size(peaks[measure]));
      if (measure == Measure::allocated) text += ", reserved " + format_size(peaks[Measure::reserved]);
      text += fmt::format(" on device {}", device);
    }
    line(label, text);
  }

  const OpenTrace& trace_;
  const RunSummary& state_;
  StepNames step_names_;
  OomFate fate_;
  std::string& out_;
};

}  // namespace

std::string info_text(const OpenTrace& trace, OomFate fate, const std::vector<ContextUse>& contexts) {
  std::string text;
  InfoTextWriter(trace, fate, text).write(contexts);
  return text;
}

json describe_info(const OpenTrace& trace, OomFate fate, const std::vector<ContextUse>& contexts) {
  const RunSummary& state = trace.summary();
  json info = describe_process(trace);
  info.update({{"stored_bytes", trace.stored_bytes()},
               {"devices", describe_device_peaks(state)},
               {"pinned", describe_totals(state.host)},
               {"contexts", describe_contexts(contexts)},
               {"oom", describe_last_oom(trace, fate)},
               {"model_calls", state.model_calls},
               {"steps", describe_spans(remembered_steps(state), state)},
               {"regions", describe_spans(regions_of(state), state)}});
  return info;
}

}  // namespace gpumemtrace
