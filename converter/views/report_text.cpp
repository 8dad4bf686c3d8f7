// A report as one screen of text.
#include "converter/views/report_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "converter/views/holder_table.h"
#include "converter/views/neighbour_view.h"
#include "converter/views/other_memory.h"
#include "converter/views/rank_view.h"
#include "converter/views/verdict_view.h"
#include "format/base/hints.h"

namespace gpumemtrace {
namespace {

constexpr size_t kTopLines = 8;
constexpr size_t kTopGroups = 20;
constexpr size_t kTopLinesInSummary = 3;
constexpr size_t kMaxRankRows = 16;
constexpr size_t kMaxCalls = 6;
constexpr size_t kTopRemedies = 4;

void write_top_lines(TextLines& out, std::span<const BlockGroup> lines, size_t count) {
  for (const BlockGroup& group : lines.first(std::min(count, lines.size()))) {
    out.line("  {:>11} {:>6}x  {:<16} {}", format_size(group.amount.bytes), group.amount.blocks,
             category_name(group.category), group.site->line);
    if (!group.site->source.empty()) out.line("{:41}{}", "", group.site->source);
  }
}

// Largest first. There are none where no block's purpose is known.
std::vector<std::pair<Category, uint64_t>> known_categories(const RankReport& rank) {
  std::vector<std::pair<Category, uint64_t>> list;
  BytesByCategory left = rank.categories;
  for (Category next = largest_category(left); left[static_cast<size_t>(next)] != 0;
       next = largest_category(left))
    list.emplace_back(next, std::exchange(left[static_cast<size_t>(next)], 0));
  if (list.size() == 1 && list.front().first == Category::other) list.clear();
  return list;
}

// A large model's weights top every list, and their lines are seldom the ones to change.
void write_summary_of_blocks(TextLines& out, const RankReport& rank) {
  std::vector<BlockGroup> lines = rank.lines;
  const auto categories = known_categories(rank);
  if (categories.size() > 1 && categories.front().first == Category::parameters) {
    std::vector<std::string> texts;
    for (const auto& [category, bytes] : categories | std::views::take(kTopLinesInSummary))
      texts.push_back(fmt::format("{} {}", category_name(category), format_size(bytes)));
    out.line("  mostly {}", fmt::format("{}", fmt::join(texts, ", ")));
    if (rank.failed_call->role != Role::module_set_up)
      std::erase_if(lines, [](const BlockGroup& group) { return group.category == Category::parameters; });
  }
  write_top_lines(out, lines, kTopLinesInSummary);
  write_holders_briefly(out, rank.holdings, kTopLinesInSummary);
}

void write_chosen_groups(TextLines& out, const RankReport& rank, GroupKey key, size_t count) {
  out.line("Live memory by {}", group_key_name(key));
  write_groups(out, key == GroupKey::module ? rank.modules : rank.groups, key, count);
  if (!rank.groups.empty() && !names_any(rank.groups))
    out.line("No block here has a known {}. {}", group_key_name(key), how_to_record(key));
}

// Which rows the headline's figure is made of, where it is not simply the live tensors.
void write_sum(TextLines& out, const RankReport& rank) {
  const Moment& moment = rank.moment;
  const Breakdown& parts = rank.parts;
  if (moment.oom) return;
  const uint64_t blocks = parts.live_tensors + parts.pending_frees,
                 reserved = moment.bytes(Measure::reserved);
  if (reserved == 0 || (parts.asleep != 0 && moment.measure != Measure::device)) return;
  if (moment.measure == Measure::requested) {
    out.line("The peak is the {} of blocks less {} of rounding.", format_size(blocks),
             format_size(blocks - std::min(blocks, rank.peak())));
  } else if (moment.measure == Measure::reserved) {
    out.line("The peak is the {} of blocks and {} that {} had free.", format_size(blocks),
             format_size(reserved - std::min(reserved, blocks)), moment.allocator_names());
  } else if (moment.measure == Measure::device) {
    out.line("The peak is the {} that {} had reserved and {} outside its allocator.",
             format_size(reserved - parts.asleep), moment.allocator_names(),
             format_size(parts.library_bytes()));
  }
}

void write_rank(TextLines& out, const RankReport& rank, size_t count) {
  const Breakdown& parts = rank.parts;
  const uint64_t whole = parts.capacity.value_or(parts.used() + parts.free.value_or(0));
  out.line("{}{}", rank.moment.is_on_host() ? "Host" : "Device",
           parts.capacity ? " of " + format_size(*parts.capacity) : "");
  for (const DevicePart& part : list_parts(rank)) {
    if (part.name.empty() || (part.bytes == 0 && !part.matters_when_zero)) continue;
    out.line("  {:>11} {:>5}  {}{}", part.bytes ? format_size(*part.bytes) : "unknown",
             part.bytes ? share(*part.bytes, whole) : "", part.name,
             part.detail.empty() ? "" : " (" + part.detail + ")");
  }
  if (parts.asleep != 0)
    out.line("  {:>11} {:>5}  asleep, and so not on the device", format_size(parts.asleep), "");
  write_sum(out, rank);
  write_neighbours(out, parts, count);
  if (rank.lines.empty()) return;

  if (const auto categories = known_categories(rank); !categories.empty()) {
    out.line("");
    out.line("Live memory by category");
    for (const auto& [category, bytes] : categories) {
      out.line("  {:>11} {:>5}  {}", format_size(bytes),
               share(bytes, parts.live_tensors + parts.library_bytes()), category_name(category));
    }
  }
  if (!rank.holdings.groups.empty()) {
    out.line("");
    out.line("Top holders");
    write_holders(out, rank.holdings, count);
  }
  if (names_any(rank.modules)) {
    out.line("");
    out.line("Top modules");
    write_groups(out, rank.modules, GroupKey::module, count);
  }
  out.line("");
  out.line("Top lines");
  write_top_lines(out, rank.lines, count);
}

void write_ranks(TextLines& out, const Report& report) {
  std::vector<const RankReport*> rows;
  for (const RankReport& rank : report.ranks) rows.push_back(&rank);
  const RankReport* focus = &report.ranks[report.focus];
  if (rows.size() > kMaxRankRows) {
    const auto order = [&](const RankReport* rank) { return std::pair(rank == focus, rank->peak()); };
    std::stable_sort(rows.begin(), rows.end(), [&](auto* a, auto* b) { return order(a) > order(b); });
    rows.resize(kMaxRankRows);
  }
  out.line("");
  out.line("{:<12} {:>11} {:>11} {:>11}  when", "Ranks", "allocated", "reserved", "device");
  for (const RankReport* rank : rows) {
    const Moment& moment = rank->moment;
    const bool stands_out = report.outlier && rank == &report.ranks[report.outlier->highest];
    const auto size = [&](Measure of) { return moment.is_on_host() ? "-" : format_size(moment.bytes(of)); };
    out.line("  {:<10} {:>11} {:>11} {:>11}  {}{}{}{}", rank->name(), size(Measure::allocated),
             size(Measure::reserved), size(Measure::device),
             moment.is_on_host() ? "host OOM"
             : moment.oom        ? "OOM"
                                 : "peak",
             moment.step_name.empty() ? "" : " in " + moment.step_name, stands_out ? "  <- outlier" : "",
             rank->missing ? "  <- incomplete" : "");
  }
  if (rows.size() < report.ranks.size())
    out.line("  ... and {} lower; --json lists all", report.ranks.size() - rows.size());
  const StackChange* gain = largest_gain(report.outlier_changes);
  if (!gain) return;

  out.line("The stack that adds most, {}:", signed_size(gain->bytes()));
  const std::vector<std::string> path = call_path(*gain->site);
  const auto innermost = std::span(path).last(std::min(path.size(), kMaxCalls));
  // A library's frames alone would not say where to look.
  const auto is_named = [&](const std::string& call) { return gain->site->line.find(call) != call.npos; };
  if (std::ranges::none_of(innermost, is_named)) {
    out.line("  {}", gain->site->line);
    out.line("  ...");
  }
  for (const std::string& call : innermost) out.line("  {}", call);
}

void write_finding(TextLines& out, std::string_view label, const Finding& finding) {
  out.line("{}: {}", label, finding.evidence);
  out.line("  Try: {}", finding.advice);
}

void write_remedies(TextLines& out, const Verdict& verdict, bool is_oom, size_t count) {
  for (const Remedy* remedy : remedies_to_show(verdict, is_oom, count)) {
    const bool is_first = remedy == &verdict.remedies.front();
    const bool is_way_out = remedy->is_enough();
    out.line("  {} {} {}",
             !is_oom      ? "-"
             : is_first   ? "Try:"
             : is_way_out ? "Or:"
                          : "In part:",
             remedy->change, worth_text(*remedy, is_oom));
  }
}

// The cause, what was missing and the remedies. The other findings follow only if no remedy speaks of them.
void write_oom_verdict(TextLines& out, const RankReport& rank, const Verdict& verdict, size_t count) {
  const Finding& cause = rank.findings.at(0);
  out.line("{}: {}", rank.ran_out() ? "Likely cause" : "Found", cause.evidence);
  if (verdict.remedies.empty() || cause.advice != verdict.remedies.front().change)
    out.line("  Try: {}", cause.advice);
  write_remedies(out, verdict, true, count);
  if (const std::string text = shortfall_text(rank, verdict); !text.empty()) out.line("{}", text);
}

void write_verdict(TextLines& out, const Report& report, const Verdict& verdict) {
  const RankReport& rank = report.ranks[report.focus];
  const bool is_oom = rank.moment.oom.has_value();
  if (is_oom) write_oom_verdict(out, rank, verdict, kTopRemedies);
  for (const Finding& finding : std::span(report.findings).subspan(is_oom ? 1 : 0)) {
    if (!is_oom || std::ranges::count(verdict.remedies, finding.advice, &Remedy::change) == 0)
      write_finding(out, rank.ran_out() ? "Also" : "Found", finding);
  }
  for (const auto* sentences : {&verdict.warnings, &verdict.caveats, &report.doubts}) {
    for (const std::string& sentence : *sentences) out.line("{}", sentence);
  }
  if (report.findings.empty() && report.doubts.empty() && verdict.warnings.empty())
    out.line("No fault found.");
  if (is_oom || verdict.remedies.empty()) return;
  out.line("For a lower peak:");
  write_remedies(out, verdict, false, kTopRemedies);
}

}  // namespace

std::string report_text(const Report& report, const Verdict& verdict, const GroupChoice& choice) {
  const RankReport& rank = report.ranks[report.focus];
  TextLines out;
  out.line("{}: {}", rank.name(), headline(rank));
  write_verdict(out, report, verdict);
  if (!rank.missing || rank.moment.events != 0) {
    out.line("");
    choice.key ? write_chosen_groups(out, rank, *choice.key, choice.top.value_or(kTopGroups))
               : write_rank(out, rank, choice.top.value_or(kTopLines));
  }
  if (!choice.key) write_other_memory(out, rank, choice.top.value_or(kTopLines));
  if (report.ranks.size() > 1) write_ranks(out, report);
  if (!rank.notes.empty()) out.line("");
  for (const std::string& note : rank.notes) out.line("Note: {}", note);
  return out.take();
}

std::string oom_summary(const RankReport& rank, const Verdict& verdict) {
  TextLines out;
  out.line("{}", headline(rank));
  std::vector<std::string> parts;
  for (const DevicePart& part : list_parts(rank)) {
    if (!part.name.empty() && part.bytes.value_or(0) != 0)
      parts.push_back(part.name + " " + format_size(*part.bytes));
  }
  if (rank.parts.asleep != 0) parts.push_back("asleep " + format_size(rank.parts.asleep));
  if (!parts.empty()) out.line("  {}", fmt::format("{}", fmt::join(parts, ", ")));
  write_summary_of_blocks(out, rank);
  write_oom_verdict(out, rank, verdict, 1);
  out.line("{}{}", kSummaryHint, shell_quoted(rank.source.folder.string()));
  return out.take();
}

}  // namespace gpumemtrace
