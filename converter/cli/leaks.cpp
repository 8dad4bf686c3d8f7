// `gpumemtrace leaks`
#include <fmt/core.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "converter/analysis/report.h"
#include "converter/cli/command.h"
#include "converter/cli/each_trace.h"
#include "converter/cli/trace_options.h"
#include "converter/output/messages.h"
#include "converter/views/leaks_view.h"
#include "format/base/hints.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

struct LeaksOptions : OptionList {
  TraceOptions traces{*this};
  JsonOption json{*this};
  OwnOption own{*this};
  ValueOption<uint64_t> fail_above{
      *this,
      {"--fail-above", "SIZE", "Exit with 4 when a rank leaks more per step, or per hour without steps"},
      kSizeSyntax};
};

std::string next_step(const OpenTrace& trace, const Growth& growth, const std::string& path) {
  if (growth.leaks.empty()) return closing_hint(path);
  const Leak& leak = growth.leaks.front();
  const bool lacks_holders = leak.is_of_tensors && leak.device != kHost && leak.holder.empty() &&
                             !trace.summary().fact(fact::kHolderWalks) && !trace.source().is_snapshot();
  if (!lacks_holders) return closing_hint(path);
  if (trace.source().may_be_running && trace.source().output_folder())
    return "to find what holds them, run: gpumemtrace dump --holders " + shell_quoted(path);
  return "to find what holds them, run the job again under: gpumemtrace run --holders exit";
}

ExitStatus run_leaks(const LeaksOptions& options) {
  const auto limit = options.fail_above.value();
  const TraceSelection selection = options.traces.select();
  Symbolizer symbolizer(options.own.value());
  CallSites sites(symbolizer);
  std::atomic<bool> over_limit = false, has_hinted = false;
  std::string hint;
  const ExitStatus status =
      for_each_trace(selection, options.json.print_mode(), [&](const OpenTrace& trace, TraceResult& result) {
        const Growth growth = growth_of_run(trace, sites);
        result.data.update(describe_growth(growth));
        result.text = fmt::format("{}: {}", trace.source().name(), growth_text(growth));
        const bool has_next_step =
            !growth.leaks.empty() || (!growth.is_judged && trace.source().ran_out_of_memory);
        if (!options.json.is_given() && has_next_step && !has_hinted.exchange(true))
          hint = next_step(trace, growth, options.traces.place.path().string());
        if (!limit) return;
        // A check that could not have failed must not pass.
        if (!growth.is_judged)
          throw std::runtime_error(
              fmt::format("{}: the run is too short for --fail-above, which needs {} steps or more",
                          trace.folder(), History::kEnoughSamples));
        if (total_rate(growth) <= static_cast<double>(*limit)) return;
        over_limit = true;
        result.notes.push_back(
            fmt::format("its growth is above the limit of {} per {}", format_size(*limit), growth.unit()));
      });
  if (!hint.empty()) say(hint);
  return over_limit ? ExitStatus::over_limit : status;
}

}  // namespace

Command leaks_command() {
  return {.name = "leaks",
          .summary = "List the stacks whose live memory keeps growing, over the whole run",
          .example = "gpumemtrace leaks gpumemtrace-out --fail-above 1MiB",
          .action = CommandAction(run_leaks)};
}

}  // namespace gpumemtrace
