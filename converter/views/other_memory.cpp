#include "converter/views/other_memory.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "converter/output/json_values.h"
#include "converter/views/report_json.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr size_t kSleepsShown = 8;

std::string growth_text(int64_t growth) { return growth == 0 ? "" : signed_size(growth); }

void write_sleeps(TextLines& out, const std::deque<Sleep>& sleeps, size_t count) {
  out.line("");
  out.line("{:<8} {:>11} {:>11} {:>12} {:>14}", "Sleeps", "asleep", "stayed", "growth", "device's least");
  for (const Sleep& sleep :
       sleeps | std::views::drop(sleeps.size() - std::min(sleeps.size(), kSleepsShown))) {
    out.line("  {:<6} {:>11} {:>11} {:>12} {:>14}  {}", sleep.number, format_size(sleep.asleep),
             format_size(sleep.resident), growth_text(sleep.growth.value_or(0)), format_size(sleep.lowest),
             sleep.has_ended ? "" : "never woke");
  }
  if (!sleeps.back().stacks.empty()) out.line("What stayed through sleep {}", sleeps.back().number);
  for (const Sleep::ResidentStack& stack : sleeps.back().stacks | std::views::take(count)) {
    out.line("  {:>11} {:>6}x {:>12}  {}", format_size(stack.amount.bytes), stack.amount.blocks,
             growth_text(stack.growth), stack.site->line);
  }
}

void write_pinned(TextLines& out, const PinnedPeak& pinned, size_t count) {
  out.line("");
  out.line("Pinned host memory peaked at {}{}", format_size(pinned.bytes),
           pinned.lines.empty() ? ""
                                : fmt::format(", with {} in use for {} requested", format_size(pinned.in_use),
                                              format_size(pinned.requested)));
  for (const PinnedPeak::PinningLine& line : pinned.lines | std::views::take(count)) {
    out.line("  {:>11} {:>6}x  for {:>11}  {}", format_size(line.amount.bytes), line.amount.blocks,
             format_size(line.requested), line.site->line);
  }
  if (pinned.in_use - std::min(pinned.in_use, pinned.requested) > pinned.bytes / 4) {
    out.line(
        "PyTorch rounds each up to a power of two. Pin one buffer and slice it, or set "
        "PYTORCH_ALLOC_CONF=pinned_max_round_threshold_mb:16 where PyTorch has that.");
  }
}

json describe_sleep(const Sleep& sleep, size_t count) {
  json stacks = json::array();
  for (const Sleep::ResidentStack& stack : sleep.stacks | std::views::take(count)) {
    stacks.emplace_back(describe_site(*stack.site))
        .update({{"bytes", stack.amount.bytes}, {"blocks", stack.amount.blocks}, {"growth", stack.growth}});
  }
  return {{"number", sleep.number},
          {"ended", sleep.has_ended},
          {"asleep", sleep.asleep},
          {"resident", sleep.resident},
          {"growth", or_null(sleep.growth)},
          {"lowest", sleep.lowest},
          {"stacks", stacks}};
}

json describe_pinned(const PinnedPeak& pinned, size_t count) {
  json lines = json::array();
  for (const PinnedPeak::PinningLine& line : pinned.lines | std::views::take(count)) {
    lines.emplace_back(describe_site(*line.site))
        .update(
            {{"bytes", line.amount.bytes}, {"blocks", line.amount.blocks}, {"requested", line.requested}});
  }
  const auto if_known = [&](uint64_t bytes) { return pinned.lines.empty() ? json() : json(bytes); };
  return {{"bytes", pinned.bytes},
          {"in_use", if_known(pinned.in_use)},
          {"requested", if_known(pinned.requested)},
          {"lines", lines}};
}

}  // namespace

void write_other_memory(TextLines& out, const RankReport& rank, size_t count) {
  if (!rank.sleeps.empty()) write_sleeps(out, rank.sleeps, count);
  if (rank.pinned_peak && !rank.moment.is_on_host()) write_pinned(out, *rank.pinned_peak, count);
}

json describe_other_memory(const RankReport& rank, size_t count) {
  json sleeps = json::array();
  for (const Sleep& sleep : rank.sleeps) sleeps.push_back(describe_sleep(sleep, count));
  return {{"asleep", rank.parts.asleep},
          {"sleeps", sleeps},
          {"pinned_peak", rank.pinned_peak ? describe_pinned(*rank.pinned_peak, count) : json()},
          {"contexts", describe_contexts(rank.contexts)}};
}

std::string context_text(const ContextUse& context) {
  return fmt::format("on device {}{}{}, made by {}", context.device, context.is_stray ? ", stray" : "",
                     context.bytes ? ", " + format_size(*context.bytes) + " with its kernels" : "",
                     context.site->line);
}

json describe_contexts(const std::vector<ContextUse>& contexts) {
  json list = json::array();
  for (const ContextUse& context : contexts) {
    list.emplace_back(describe_site(*context.site))
        .update({{"device", context.device}, {"bytes", or_null(context.bytes)}, {"stray", context.is_stray}});
  }
  return list;
}

}  // namespace gpumemtrace
