#include "converter/views/description.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

const char* ending_name(const OpenTrace& trace) {
  if (trace.marker()) return "dump";
  if (trace.source().is_snapshot()) return "snapshot";
  if (trace.stoppage() && trace.ending() != TraceEnding::exited) return "stopped";
  constexpr const char* kNames[] = {"exited", "running", "killed", "out_of_reach", "cut_short"};
  return kNames[static_cast<size_t>(trace.ending())];
}

json describe_range(EventRange range) { return {{"begin", range.begin}, {"end", range.end}}; }

}  // namespace

std::vector<std::string> layers(const RunSummary& state) {
  std::vector<std::string> names;
  const bool has_xla =
      std::ranges::any_of(state.heaps, [](const auto& heap) { return heap && heap->name == kXlaHeap; });
  if ((highest_peak(state, Measure::allocated) && !has_xla) || state.fact(fact::kTorchLayer))
    names.emplace_back("torch");
  if (has_xla) names.emplace_back(kXlaHeap);
  const bool is_of_torch_alone = state.fact(kSnapshotFact) == kPyTorchSnapshot;
  if (highest_peak(state, Measure::device) && !is_of_torch_alone) names.emplace_back("cuda");
  return names;
}

json describe_process(const OpenTrace& trace) {
  const RunSummary& state = trace.summary();
  json facts = json::object();
  for (const auto& [name, value] : state.facts) {
    if (!name.starts_with(fact::kNotice)) facts[name] = value;
  }
  json gaps = json::array();
  for (const EventRange gap : trace.gaps()) gaps.push_back(describe_range(gap));
  return {{"trace", trace.folder()},
          {"rank", trace.source().rank},
          {"run", trace.source().run},
          {"restart", trace.source().restart},
          {"facts", facts},
          {"notices", notices(state)},
          {"layers", layers(state)},
          {"ending", ending_name(trace)},
          {"events", state.events},
          {"held", describe_range(trace.range())},
          {"lost_events", state.lost_events},
          {"gaps", gaps},
          {"losses", trace.losses()}};
}

json describe_window(const Window& window) {
  json description = describe_range(window.events);
  description["title"] = window.title;
  description["notes"] = window.notes;
  return description;
}

nlohmann::json step_or_null(int64_t step) { return step == kSetUp ? nlohmann::json() : nlohmann::json(step); }

}  // namespace gpumemtrace
