#include "converter/analysis/job_script.h"

#include "converter/analysis/survey.h"

namespace gpumemtrace {

ScriptEnd::ScriptEnd(const Trace& trace, const std::optional<DumpMarker>& dump, CallSites& sites)
    : state(dump ? RunSummary(trace.state_at(dump_window(trace, *dump).events.end)) : trace.summary()) {
  const bool may_be_fatal = ends_with_oom(trace) && judge_last_oom(trace, sites) != OomFate::survived &&
                            state.oom_count == trace.summary().oom_count;
  if (may_be_fatal || (dump && dump->is_of_oom())) oom = state.last_oom;
}

Script script_of(const Trace& trace, const ScriptEnd& end, int device, CallSites& sites) {
  ScriptRequest request{device, {trace.range().begin, std::min(trace.range().end, end.state.events)}};
  EventRange& events = request.events;
  request.ends_with_oom = end.oom.has_value();
  if (end.oom) {
    events.end = end.oom->at.index + 1;
  } else if (const auto peak = highest_peak(end.state, {Measure::allocated, device});
             peak && peak->events >= events.begin) {
    events.end =
        std::min(events.end, std::max(events.begin + kMaxScriptEvents, peak->events + kMarginEvents));
  }
  return categorised_script(trace, request, sites);
}

Script categorised_script(const Trace& trace, ScriptRequest request, CallSites& sites) {
  request.tagger = [&](const LifetimeTable& table, EventRange stretch) {
    return [categories = std::make_shared<Categories>(table, stretch, sites)](size_t row) {
      return static_cast<uint8_t>(categories->of(row));
    };
  };
  Script script = make_script(trace, request);
  // A request that failed has no row.
  for (const ScriptedBlock& block : script.blocks) {
    if (block.size == 0) script.kinds[block.kind].tag = static_cast<uint8_t>(Category::other);
  }
  return script;
}

}  // namespace gpumemtrace
