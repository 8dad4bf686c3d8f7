#include "converter/cli/convert.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/cli/command.h"
#include "converter/cli/dump_finisher.h"
#include "converter/cli/pickles.h"
#include "converter/cli/trace_options.h"
#include "converter/traces/saved_dumps.h"
#include "converter/views/description.h"
#include "format/codec/shared_memory.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;

// Or else it is a folder.
bool is_pickle(const std::optional<fs::path>& path) {
  std::error_code absent;
  return path && (path->extension() == ".pickle" || fs::is_other(*path, absent) ||
                  (fs::is_symlink(*path, absent) && fs::is_regular_file(*path, absent)));
}

bool dumped_at_exit(const RunSummary& state) {
  return std::any_of(state.dumps.begin(), state.dumps.end(),
                     [](const DumpMarker& dump) { return dump.reason == DumpReason::exit; });
}

// Does what the end of the process left undone.
void tidy_up(const OpenTrace& trace, PickleOutputs extras, Symbolizer& symbolizer, TraceResult& result) {
  if (trace.source().dump_index || trace.source().is_snapshot()) return;
  try {
    shared_memory::bring_home(trace.folder());
  } catch (const std::runtime_error& error) {
    result.notes.push_back(fmt::format("its staging file stays in /dev/shm: {}", error.what()));
  }
  // A dump gets its own pickle only once, so that one must be whole.
  if (!is_redacting()) DumpFinisher(trace.folder(), extras, symbolizer, result).finish_all(trace);
}

void convert_trace(const OpenTrace& trace, const ConvertRequest& conversion, Symbolizer& symbolizer,
                   TraceResult& result) {
  if (conversion.exit_dump_suffices && dumped_at_exit(trace.summary())) return;

  const ListedTrace& source = trace.source();
  const std::string name = conversion.extras.snapshot.layers == Layers::pinned
                               ? source.file_prefix() + "_pinned_host_memory.pickle"
                               : pickle_name(source);
  const fs::path path = is_pickle(conversion.output)
                            ? *conversion.output
                            : conversion.output.value_or(source.default_folder()) / name;
  Window window = choose_window(trace, conversion.window);
  if (conversion.extras.snapshot.layers == Layers::pinned)
    window.title = "pinned host memory, shown as device 0, " + window.title;
  PickleOutputs extras = conversion.extras;
  if (is_pickle(conversion.output)) extras.special_files = SpecialFilePolicy::write_through;
  write_pickle(trace, window, trace.marker(), path, extras, symbolizer, result);
  const bool is_own_pickle = !conversion.output && !is_redacting() &&
                             conversion.extras.snapshot.layers == Layers::all &&
                             conversion.window.part == WindowRequest::Part::automatic;
  if (source.dump_index && is_own_pickle) mark_converted(source.folder, path.filename());

  for (std::string& notice : notices(trace.summary())) result.notes.push_back(std::move(notice));
  if (trace.ending() == TraceEnding::out_of_reach) {
    result.notes.emplace_back("its last quarter second is out of reach, in the memory of its own node");
  }
}

std::optional<Layers> parse_layers(std::string_view text) {
  const auto found = std::find(std::begin(kLayerNames), std::end(kLayerNames), text);
  if (found == std::end(kLayerNames)) return std::nullopt;
  return static_cast<Layers>(found - std::begin(kLayerNames));
}

struct ConvertOptions : OptionList {
  TraceOptions traces{*this};
  JsonOption json{*this};
  WindowOptions window{*this};
  PathOption output{
      *this,
      {"--output", "OUT", "A folder, or a .pickle file for one rank (default: final/, or the dump's)", "-o"}};
  ValueOption<Layers> layers{
      *this,
      {"--layers", "WHICH", "all (default), torch (its allocator alone) or pinned (host memory alone)"},
      {parse_layers, "all, torch or pinned"}};
  FlagOption categories{*this, "--categories", "Colour the viewer's plot by category, instead of by block"};
  RedactOption redact{*this};
};

ExitStatus run_convert(const ConvertOptions& options) {
  options.redact.take_effect();
  ConvertRequest conversion{options.window.request(), options.output.value(), options.json.print_mode()};
  conversion.extras.snapshot.categories = options.categories.is_given();
  if (conversion.output && is_standard_output(*conversion.output)) conversion.print_mode = PrintMode::log;
  conversion.extras.snapshot.layers = options.layers.value().value_or(Layers::all);
  const TraceSelection selection = options.traces.select(conversion.window);
  if (is_pickle(conversion.output) && selection.sources.size() > 1) {
    throw UsageError(fmt::format("{} can hold one trace, not {}; choose with --rank, or give -o a folder",
                                 conversion.output->string(), selection.sources.size()));
  }
  return convert(selection, conversion);
}

}  // namespace

ExitStatus convert(const TraceSelection& selection, const ConvertRequest& conversion) {
  Symbolizer symbolizer;
  // These come first, so that the plain names go to the newest files. Their troubles are told, but the
  // status is that of the traces that were asked for.
  if (!selection.superseded.empty()) {
    const bool quiet = conversion.print_mode == PrintMode::troubles;
    for_each_trace({selection.superseded}, quiet ? PrintMode::troubles : PrintMode::log,
                   [&](const OpenTrace& trace, TraceResult& result) {
                     tidy_up(trace, conversion.extras, symbolizer, result);
                   });
  }
  DeviceFilter filter(conversion.window.device, selection);
  return for_each_trace(selection, conversion.print_mode, [&](const OpenTrace& trace, TraceResult& result) {
    tidy_up(trace, conversion.extras, symbolizer, result);
    if (!filter.passes_over(trace, result)) convert_trace(trace, conversion, symbolizer, result);
  });
}

Command convert_command() {
  return {.name = "convert",
          .summary = "Write pickles for https://pytorch.org/memory_viz",
          .example = "gpumemtrace convert gpumemtrace-out --steps 2-5 --rank 0 -o steps.pickle",
          .action = CommandAction(run_convert)};
}

}  // namespace gpumemtrace
