// `gpumemtrace export`
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "converter/analysis/survey.h"
#include "converter/cli/command.h"
#include "converter/cli/trace_options.h"
#include "converter/export/exporter.h"
#include "converter/output/messages.h"
#include "converter/views/description.h"

namespace gpumemtrace {
namespace {

using MakeExporter = std::unique_ptr<Exporter> (*)(OutputFile&, CallSites&);

std::optional<MakeExporter> parse_export_format(std::string_view text) {
  if (keyword(text) == "csv") return block_table_exporter;
  if (keyword(text) == "perfetto") return perfetto_exporter;
  return std::nullopt;
}

struct ExportOptions : OptionList {
  TraceOptions traces{*this};
  JsonOption json{*this};
  OwnOption own{*this};
  RedactOption redact{*this};
  WindowOptions window{*this};
  ValueOption<MakeExporter> format{
      *this,
      {"--format", "FORMAT", "csv or perfetto (default: perfetto for a .pftrace file, else csv)"},
      {parse_export_format, "csv or perfetto"}};
  PathOption output{*this, {"--output", "FILE", "The file to write, for all ranks", "-o"}};
};

ExitStatus run_export(const ExportOptions& options) {
  options.redact.take_effect();
  const WindowRequest request = options.window.request();
  const std::filesystem::path path = options.output.value().value_or("");
  if (path.empty()) throw UsageError("name the file to write with -o, or give it /dev/stdout");
  const MakeExporter make_exporter = options.format.value().value_or(
      path.extension() == ".pftrace" ? perfetto_exporter : block_table_exporter);
  const TraceSelection selection = options.traces.select(request);
  for (const ListedTrace& source : selection.sources) {
    if (std::error_code absent; std::filesystem::equivalent(path, source.folder, absent))
      throw std::runtime_error(path.string() + " is what is being read; give -o another place");
  }

  const PrintMode print_mode = is_standard_output(path) ? PrintMode::log : options.json.print_mode();
  Symbolizer symbolizer(options.own.value());
  CallSites sites(symbolizer);
  OutputFile file(path, SpecialFilePolicy::write_through);
  const std::unique_ptr<Exporter> exporter = make_exporter(file, sites);
  DeviceFilter filter(request.device, selection);
  size_t ranks_begun = 0, ranks_written = 0;
  const auto add = [&](const OpenTrace& trace, TraceResult& result) {
    if (filter.passes_over(trace, result)) return;
    const Window window = request.part == WindowRequest::Part::automatic ? analysis_window(trace, request)
                                                                         : choose_window(trace, request);
    ++ranks_begun;
    const uint64_t items = exporter->add(trace, {window.events, request.device});
    ++ranks_written;
    result.data.update(
        {{"path", path.string()}, {"window", describe_window(window)}, {exporter->item_name(), items}});
    result.text = fmt::format("{}: {} {} of {} ({})\n", path.string(), items, exporter->item_name(),
                              trace.source().name(), window.title);
    result.notes = window.notes;
    if (trace.summary().sleeps_end != 0) {
      result.notes.emplace_back(
          "its pools slept, and their blocks count as alive meanwhile, as they do for PyTorch; "
          "`gpumemtrace report` shows what was on the device");
    }
  };
  const ExitStatus status = for_each_trace(selection, print_mode, add, TraceOrder::by_rank);
  // A rank may be missing, as its error says, but none may be there in part.
  if (ranks_written == 0 || ranks_written != ranks_begun)
    throw std::runtime_error(path.string() + " was not written");
  if (const auto earlier = file.publish()) say(moved_aside_note(path, *earlier));
  return status;
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .summary = "Write every block's lifetime as a CSV table, or a trace for Perfetto",
          .example = "gpumemtrace export gpumemtrace-out --format csv -o blocks.csv",
          .action = CommandAction(run_export)};
}

}  // namespace gpumemtrace
