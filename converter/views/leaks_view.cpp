#include "converter/views/leaks_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "converter/output/printable.h"
#include "converter/views/description.h"
#include "converter/views/report_json.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr size_t kMaxLeaksShown = 10;
constexpr size_t kMaxCallsOfLeak = 5;
constexpr size_t kMaxPartsOfLeak = 5;

std::string innermost_calls(const CallSite& site) {
  std::string text;
  const std::vector<std::string> path = call_path(site);
  for (size_t call = path.size() - std::min(path.size(), kMaxCallsOfLeak); call < path.size(); ++call) {
    text += fmt::format("      {}\n", printable(path[call]));
  }
  return text;
}

std::string cycles_text(const Growth& growth) {
  std::string text;
  for (size_t i = 0; i < std::min(kMaxLeaksShown, growth.cycles.size()); ++i) {
    const HeldByCycle& cycle = growth.cycles[i];
    text += fmt::format("  a reference cycle held {} in {} blocks: {}\n", format_size(cycle.freed.bytes),
                        cycle.freed.blocks, printable(cycle.site->line));
    if (!cycle.chain.empty()) text += fmt::format("    {}\n", printable(cycle.chain));
    text += innermost_calls(*cycle.site);
  }
  return text;
}

std::string leak_text(const Leak& leak) {
  std::string text = fmt::format(
      "  {}: {}\n    {}{}, now {} in {} blocks\n", leak.rate_name(),
      leak.parts.size() == 1
          ? printable(leak.site->line)
          : fmt::format("{} stacks{}", leak.parts.size(), leak.is_graph ? " of an autograd graph" : ""),
      leak.kind, leak.device == kHost ? "" : fmt::format(" on device {}", leak.device),
      format_size(leak.now.bytes), leak.now.blocks);
  if (!leak.holder.empty()) text += fmt::format("    held by {}\n", printable(leak.holder));
  if (leak.parts.size() == 1) {
    if (!leak.site->source.empty()) text += fmt::format("    {}\n", printable(leak.site->source));
    return text + innermost_calls(*leak.site);
  }
  for (size_t i = 0; i < std::min(kMaxPartsOfLeak, leak.parts.size()); ++i) {
    text += fmt::format("      {:>11}  {}\n", format_size(std::llround(leak.parts[i].bytes_per_tick)),
                        printable(leak.parts[i].site->line));
  }
  return leak.parts.size() > kMaxPartsOfLeak ? text + "      ... (--json lists more)\n" : text;
}

std::string leaks_text(const Growth& growth) {
  if (!growth.is_judged) {
    return fmt::format(
        "too short to tell: {} gave {} of the {} samples that it takes; let the job run for longer\n",
        growth.span_name(), growth.samples.size(), History::kEnoughSamples);
  }
  if (growth.leaks.empty()) return fmt::format("nothing keeps growing over {}\n", growth.span_name());
  std::string text =
      fmt::format("stacks that keep growing over {}: {}\n", growth.span_name(), growth.leaks.size());
  for (size_t i = 0; i < std::min(kMaxLeaksShown, growth.leaks.size()); ++i)
    text += leak_text(growth.leaks[i]);
  return growth.leaks.size() > kMaxLeaksShown ? text + "  ... (--json lists more)\n" : text;
}

}  // namespace

double total_rate(const Growth& growth) {
  double total = 0;
  for (const Leak& leak : growth.leaks) total += leak.bytes_per_unit;
  return total;
}

json describe_growth(const Growth& growth) {
  json out;
  out["judged"] = growth.is_judged;
  out["unit"] = growth.unit();
  out["bytes_per_unit"] = total_rate(growth);
  out["samples"] = out["leaks"] = out["cycles"] = json::array();
  for (const HeldByCycle& cycle : growth.cycles) {
    json& item = out["cycles"].emplace_back(describe_site(*cycle.site));
    item["chain"] = cycle.chain;
    item["bytes"] = cycle.freed.bytes;
    item["blocks"] = cycle.freed.blocks;
  }
  for (const History::Sample& sample : growth.samples) {
    out["samples"].push_back(
        {{"event", sample.index}, {"time_us", sample.time_us}, {"step", step_or_null(sample.step)}});
  }
  for (const Leak& leak : growth.leaks) {
    json& item = out["leaks"].emplace_back(describe_site(*leak.site));
    item["kind"] = leak.kind;
    item["device"] = leak.device == kHost ? json() : json(leak.device);
    item["bytes_per_unit"] = leak.bytes_per_unit;
    item["blocks_per_unit"] = leak.blocks_per_unit;
    item["grown"] = leak.grown;
    item["clock"] = clock_name(leak.clock);
    item["bytes_per_tick"] = leak.bytes_per_tick;
    item["now"] = {{"bytes", leak.now.bytes}, {"blocks", leak.now.blocks}};
    item["holder"] = leak.holder.empty() ? json() : json(leak.holder);
    item["graph"] = leak.is_graph;
    for (const Leak::Part& part : leak.parts)
      item["parts"].push_back({{"line", part.site->line}, {"bytes_per_tick", part.bytes_per_tick}});
    item["bytes"] = json::array();
    for (const Amount& amount : leak.amounts) item["bytes"].push_back(amount.bytes);
  }
  return out;
}

std::string growth_text(const Growth& growth) { return leaks_text(growth) + cycles_text(growth); }

}  // namespace gpumemtrace
