#include "converter/cli/analyze.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "converter/cli/command.h"
#include "converter/cli/trace_options.h"
#include "converter/views/csv.h"
#include "converter/views/description.h"
#include "converter/views/report_json.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

struct AnalyzeOptions : OptionList {
  TraceOptions traces{*this};
  JsonOption json{*this};
  OwnOption own{*this};
  WindowOptions window{*this};
  PathOption output{*this,
                    {"--output", "OUT", "Where each rank's folder goes (default: beside its pickle)", "-o"}};
};

ExitStatus run_analyze(const AnalyzeOptions& options) {
  const WindowRequest request = options.window.request();
  const TraceSelection selection = options.traces.select(request);
  const std::optional<fs::path> output = options.output.value();
  Symbolizer symbolizer(options.own.value());
  DeviceFilter filter(request.device, selection);
  return for_each_trace(
      selection, options.json.print_mode(), [&](const OpenTrace& trace, TraceResult& result) {
        if (filter.passes_over(trace, result)) return;
        const ListedTrace& source = trace.source();
        CsvRequest analysis = csv_request_beside(source, analysis_window(trace, request),
                                                 output.value_or(source.default_folder()), trace.marker());
        analysis.gauge = request.gauge_for(trace);
        if (request.part == WindowRequest::Part::oom) analysis.suffix = "oom";
        analyze(trace, analysis, symbolizer, result);
        result.notes = analysis.window.notes;
      });
}

}  // namespace

CsvRequest csv_request_beside(const ListedTrace& source, const Window& window, const fs::path& parent,
                              const std::optional<DumpMarker>& marker) {
  CsvRequest analysis{.window = window, .folder = parent / (source.file_prefix() + kAnalysisSuffix)};
  if (marker && marker->reason == DumpReason::weight) analysis.suffix = "weight";
  if (marker && marker->is_of_oom()) analysis.suffix = "oom";
  return analysis;
}

void analyze(const OpenTrace& trace, const CsvRequest& analysis, Symbolizer& symbolizer,
             TraceResult& result) {
  CallSites sites(symbolizer);
  const Survey survey = Survey::of_peak(trace, analysis.window,
                                        analysis.gauge.value_or(default_measure(trace.summary())), sites);
  const Moment& peak = survey.moment;
  const uint64_t start_us = survey.window_start_us ? *survey.window_start_us
                                                   : trace.state_at(analysis.window.events.begin + 1).time_us;
  nlohmann::json data = describe_moment(peak);
  for (const fs::path& path : write_csvs(peak, start_us, analysis.folder, analysis.suffix)) {
    data["files"].push_back(path.string());
  }
  data["blocks"] = peak.blocks.size();
  data["window"] = describe_window(analysis.window);
  result.data["analyses"].push_back(data);
  result.text += fmt::format(
      "{}: {} blocks at the peak of {} {} on device {} ({})\n", analysis.folder.string(), peak.blocks.size(),
      format_size(peak.bytes(peak.measure)), measure_name(peak.measure), peak.device, analysis.window.title);
}

Command analyze_command() {
  return {.name = "analyze",
          .summary = "List the blocks that are alive at the peak, as two CSVs",
          .example = "gpumemtrace analyze gpumemtrace-out --steps 2-5 -o tables",
          .action = CommandAction(run_analyze)};
}

}  // namespace gpumemtrace
