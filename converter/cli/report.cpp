// `gpumemtrace report`
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "converter/analysis/budget.h"
#include "converter/analysis/neighbours.h"
#include "converter/cli/command.h"
#include "converter/cli/each_trace.h"
#include "converter/cli/trace_options.h"
#include "converter/explorer/page.h"
#include "converter/output/messages.h"
#include "converter/output/output_file.h"
#include "converter/views/report_json.h"
#include "converter/views/report_text.h"

namespace gpumemtrace {
namespace {

void write_page(const std::string& page, const std::string& path) {
  OutputFile file(path, SpecialFilePolicy::write_through);
  file.write(page);
  if (const auto earlier = file.publish()) say(moved_aside_note(path, *earlier));
  say("wrote " + path + ", which any browser opens");
}

std::optional<GroupKey> parse_group_key(std::string_view text) {
  const auto* found = std::ranges::find(kGroupKeyNames, keyword(text));
  if (found == kGroupKeyNames.end()) return std::nullopt;
  return static_cast<GroupKey>(found - kGroupKeyNames.begin());
}

struct ReportOptions : OptionList {
  TraceOptions traces{*this};
  JsonOption json{*this};
  OwnOption own{*this};
  RedactOption redact{*this};
  WindowOptions window{*this};
  ValueOption<GroupKey> by{
      *this,
      {"--by", "KEY", "Group the live blocks by line, module, operator, shape, category, holder or birth"},
      {parse_group_key, "line, module, operator, shape, category, holder or birth"}};
  ValueOption<int64_t> top{*this, {"--top", "N", "List this many groups"}, kCountSyntax};
  PathOption beside{*this,
                    {"--beside", "PATH", "Another output folder, whose processes may share the device"}};
  PathOption html{*this, {"--html", "FILE", "Also write the explorer, a page that needs no network"}};
  ValueOption<int64_t> html_events{
      *this, {"--html-events", "N", "The page has single blocks for at most this many events"}, kCountSyntax};
  ValueOption<uint64_t> fail_above{
      *this, {"--fail-above", "SIZE", "Exit with 4 when a rank's peak is higher"}, kSizeSyntax};
};

ExitStatus run_report(const ReportOptions& options) {
  options.redact.take_effect();
  const WindowRequest request = options.window.request();
  const GroupChoice choice{options.by.value(), options.top.value()};
  const std::optional<uint64_t> limit = options.fail_above.value();
  if (options.html.value() == "") throw UsageError("--html takes a file name");
  if (options.html_events.is_given() && !options.html.is_given())
    throw UsageError("--html-events needs --html");
  PageLimits page_limits;
  page_limits.events =
      std::min<uint64_t>(page_limits.events, options.html_events.value().value_or(INT64_MAX));
  const TraceSelection selection = options.traces.select(request);
  const std::optional<std::filesystem::path> other_folder = options.beside.value();
  const std::vector<ListedTrace> beside =
      other_folder ? find_sources(*other_folder) : std::vector<ListedTrace>();
  Symbolizer symbolizer(options.own.value());
  CallSites sites(symbolizer);
  // Among several ranks, the one in focus is read again for its verdict.
  const bool is_alone = selection.sources.size() == 1;
  const GroupKey key = choice.key.value_or(GroupKey::line);
  Verdict verdict;
  DeviceFilter filter(request.device, selection);
  std::mutex mutex;
  std::map<std::filesystem::path, RankReport> by_folder;
  std::vector<std::string> losses;
  std::multimap<int64_t, std::string> excesses;  // by rank
  ExitStatus status =
      for_each_trace(selection, PrintMode::troubles, [&](const OpenTrace& trace, TraceResult& result) {
        if (filter.passes_over(trace, result)) return;
        RankReport rank(trace, request, sites, key);
        const uint64_t needed = limit ? bytes_against_budget(trace, request, rank) : 0;
        if (is_alone) meet_neighbours(trace, beside, sites, rank);
        if (is_alone) verdict = reach_verdict(trace, rank, sites);
        rank.forget_blocks();
        const std::lock_guard lock(mutex);
        if (limit && needed > *limit) {
          excesses.emplace(trace.source().rank,
                           fmt::format("{} needs {}, which is above the limit of {}", rank.name(),
                                       format_size(needed), format_size(*limit)));
        }
        by_folder.emplace(trace.source().folder, std::move(rank));
        for (std::string& loss : trace.losses()) losses.push_back(std::move(loss));
      });

  if (!excesses.empty()) status = ExitStatus::over_limit;
  std::vector<RankReport> ranks;
  for (const ListedTrace& source : selection.sources) {
    if (auto found = by_folder.extract(source.folder)) ranks.push_back(std::move(found.mapped()));
  }
  if (ranks.empty()) return ExitStatus::failed;
  Report report(std::move(ranks));
  if (!is_alone) {
    RankReport& focus = report.ranks[report.focus];
    const OpenTrace trace(focus.source);
    focus = RankReport(trace, request, sites, key);
    meet_neighbours(trace, beside, sites, focus);
    verdict = reach_verdict(trace, focus, sites);
    report.gather_findings();
  }
  const std::optional<std::filesystem::path> page = options.html.value();
  const bool page_takes_stdout = page && is_standard_output(*page);
  if (page) write_page(explorer_page(report, verdict, request, sites, page_limits), *page);
  if (!page_takes_stdout) {
    std::fputs((options.json.is_given() ? report_json(report, verdict, losses, choice.top)
                                        : report_text(report, verdict, choice))
                   .c_str(),
               stdout);
  }
  // Last, where the reader of a failed check's log looks.
  for (const auto& [rank, excess] : excesses) say(excess);
  return status;
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .summary = "Say what fills memory at the peak or the OOM, and why; compare the ranks",
          .example = "gpumemtrace report gpumemtrace-out --html report.html",
          .action = CommandAction(run_report)};
}

}  // namespace gpumemtrace
