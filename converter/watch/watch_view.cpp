#include "converter/watch/watch_view.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>
#include <span>

#include "converter/output/json_text.h"
#include "converter/output/json_values.h"
#include "converter/traces/steps.h"
#include "converter/views/group_table.h"
#include "converter/views/text_lines.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr size_t kMaxLeaksWatched = 3;
constexpr uint64_t kLeastPinnedWatched = 1 << 20;  // PyTorch pins a few bytes to read a scalar
constexpr uint64_t kQuietSeconds = 10;
constexpr size_t kLeastDetailLines = 8;

std::string time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return fmt::format("{:02}:{:02}:{:02}", parts.tm_hour, parts.tm_min, parts.tm_sec);
}

std::string size_or_unknown(std::optional<uint64_t> bytes) { return bytes ? format_size(*bytes) : "unknown"; }

// Nothing before the first step, nor after the last of a job that finished. Until then, a step that is still
// provisional is taken for one.
std::optional<int64_t> step_of(const FollowedRank& rank) {
  const RunState& state = rank.state();
  const bool is_over = state.fact(fact::kExitStatus) == "0" && StepNames(state).is_tear_down(state.events);
  return state.step == kSetUp || is_over ? std::nullopt : std::optional(state.step);
}

// From the lowest to the highest, since a leak is small beside a model. Less than a hundredth looks flat.
std::string sparkline(const std::vector<uint64_t>& values, size_t width) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const auto shown = std::span(values).last(std::min(width, values.size()));
  if (shown.empty()) return {};
  const auto [lowest, highest] = std::ranges::minmax(shown);
  const auto span = static_cast<double>(std::max(highest - lowest, highest / 100 + 1));
  std::string text;
  for (const uint64_t value : shown)
    text += kBars[std::lround(static_cast<double>(value - lowest) / span * (kBars.size() - 1))];
  return text;
}

std::vector<const Leak*> leaks_of(const WatchRow& row) {
  std::vector<const Leak*> leaks;
  for (const Leak& leak : row.rank->leaks()) {
    if (row.device && (leak.device == row.device->device || leak.device == kHost)) leaks.push_back(&leak);
  }
  return leaks;
}

std::string leak_line(const Leak& leak) {
  return fmt::format("{}{}: {}{}", leak.rate_name(), leak.device == kHost ? " of pinned host memory" : "",
                     leak.site->line, leak.holder.empty() ? "" : ", held by " + leak.holder);
}

std::pair<GroupKey, std::vector<NamedGroup>> groups_of(const FollowedJob& job, const FollowedRank& rank,
                                                       int device, std::optional<GroupKey> key) {
  const GroupKey first = key.value_or(GroupKey::module);
  std::vector<NamedGroup> groups = rank.groups(device, first, job.sites());
  if (key || names_any(groups)) return {first, std::move(groups)};
  return {GroupKey::line, rank.groups(device, GroupKey::line, job.sites())};
}

std::string row_name(const WatchRow& row) {
  return row.rank->name() + (row.device ? fmt::format(", device {}", row.device->device) : "");
}

// The flags at the end of a row.
std::string remarks_on(const WatchRow& row) {
  const RunState& state = row.rank->state();
  std::string text;
  if (state.oom_count != 0) text += fmt::format(" {} OOM", state.oom_count);
  if (!leaks_of(row).empty()) text += " growing";
  return text;
}

void add_table(const std::vector<WatchRow>& rows, size_t chosen, size_t first, size_t count, size_t columns,
               TextLines& out) {
  const auto label = [](const WatchRow& row) {
    const ListedTrace& source = row.rank->source();
    return source.has_twin ? source.process : std::to_string(source.rank);
  };
  size_t label_width = 4, remark_width = 0;
  for (const WatchRow& row : rows) {
    label_width = std::max(label_width, label(row).size());
    if (row.device) remark_width = std::max(remark_width, remarks_on(row).size());
  }
  const std::string head = fmt::format("  {:<{}} GPU {:<7} {:>6} {:>10} {:>10} {:>10}  ", "RANK", label_width,
                                       "STATE", "STEP", "LIVE", "RESERVED", "HEADROOM");
  const size_t room = columns - std::min(columns, head.size() + remark_width);
  const std::optional<DeviceGlance>& shown = rows[chosen].device;
  out.line("{}PEAKS BY {}", head, shown && shown->history_is_by_step ? "STEP" : "SECOND");
  for (size_t i = first; i < first + count; ++i) {
    const auto& [rank, device] = rows[i];
    const std::string start =
        fmt::format("{} {:<{}} {:>3} {:<7}", i == chosen && rows.size() > 1 ? '>' : ' ', label(rows[i]),
                    label_width, device ? std::to_string(device->device) : "-", rank->status());
    if (!device) {
      out.line("{}", start);
      continue;
    }
    const std::optional<int64_t> step = step_of(*rank);
    out.line("{} {:>6} {:>10} {:>10} {:>10}  {}{}", start, step ? std::to_string(*step) : "-",
             format_size(device->live), format_size(device->reserved), size_or_unknown(device->headroom),
             sparkline(device->history, room), remarks_on(rows[i]));
  }
}

// The most urgent first, since a small screen cuts it off.
void add_details(const FollowedJob& job, const WatchRow& row, const WatchChoice& choice, TextLines& out) {
  const FollowedRank& rank = *row.rank;
  if (!rank.error().empty()) return out.line("{}", rank.error());
  for (const std::string& loss : rank.losses()) out.line("{}", loss);
  if (!row.device) return out.line("{} has taken no device memory", rank.name());

  const RunState& state = rank.state();
  out.line("{}: recent peak {}, free {} of {}", row_name(row), format_size(row.device->recent_peak),
           size_or_unknown(row.device->free), size_or_unknown(row.device->capacity));
  if (row.device->asleep != 0) out.line("Asleep, and so not counted: {}", format_size(row.device->asleep));
  if (const uint64_t pinned = state.host.current[Measure::device]; pinned >= kLeastPinnedWatched)
    out.line("Pinned host memory: {}", format_size(pinned));
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const int64_t quiet = std::chrono::duration_cast<std::chrono::seconds>(now).count() -
                        static_cast<int64_t>(state.time_us / 1'000'000);
  if (!rank.has_ended() && std::cmp_greater_equal(quiet, kQuietSeconds))
    out.line("Nothing new for {} s", quiet);
  if (const std::optional<Oom>& oom = state.last_oom) {
    out.line("Last failed request{}: {} asked for {}",
             oom->at.step == kSetUp ? "" : fmt::format(", in step {}", oom->at.step),
             job.sites().of(oom->at.site).line, format_size(oom->size));
  }
  const std::vector<const Leak*> leaks = leaks_of(row);
  for (size_t i = 0; i < std::min(leaks.size(), kMaxLeaksWatched); ++i)
    out.line("Growing by {}", leak_line(*leaks[i]));

  auto [key, groups] = groups_of(job, rank, row.device->device, choice.key);
  if (key == GroupKey::module) groups = fold_groups(groups);
  if (groups.empty() || choice.top == 0) return;
  out.line("");
  out.line("{:>12} {:>7}  {}", "Alive", "Blocks", fmt::format("By {}", group_key_name(key)));
  for (size_t i = 0; i < std::min(groups.size(), choice.top); ++i)
    out.line("{:>12} {:>7}  {}", format_size(groups[i].amount.bytes), groups[i].amount.blocks,
             groups[i].name);
}

json describe_device(const FollowedJob& job, const FollowedRank& rank, const DeviceGlance& glance,
                     const WatchChoice& choice) {
  const auto [key, groups] = groups_of(job, rank, glance.device, choice.key);
  json listed = json::array();
  for (size_t i = 0; i < std::min(groups.size(), choice.top); ++i)
    listed.push_back(
        {{"name", groups[i].name}, {"bytes", groups[i].amount.bytes}, {"blocks", groups[i].amount.blocks}});
  return {{"device", glance.device},           {"live", glance.live},
          {"reserved", glance.reserved},       {"asleep", glance.asleep},
          {"recent_peak", glance.recent_peak}, {"headroom", or_null(glance.headroom)},
          {"free", or_null(glance.free)},      {"capacity", or_null(glance.capacity)},
          {"history", glance.history},         {"history_by", glance.history_is_by_step ? "step" : "second"},
          {"by", group_key_name(key)},         {"groups", listed}};
}

json describe_rank(const FollowedJob& job, const FollowedRank& rank, const WatchChoice& choice) {
  json out = {{"trace", rank.source().folder.string()},
              {"rank", rank.source().rank},
              {"state", rank.status()},
              {"losses", rank.losses()}};
  out["errors"] = out["devices"] = out["growing"] = json::array();
  if (!rank.error().empty()) {
    out["errors"].push_back(rank.error());
    return out;
  }
  const RunState& state = rank.state();
  const std::optional<int64_t> step = step_of(rank);
  out.update({{"step", or_null(step)},
              {"events", state.events},
              {"time_us", state.time_us},
              {"pinned", state.host.current[Measure::device]},
              {"ooms", state.oom_count}});
  for (const DeviceGlance& glance : rank.devices())
    out["devices"].push_back(describe_device(job, rank, glance, choice));
  for (const Leak& leak : rank.leaks()) {
    out["growing"].push_back({{"line", leak.site->line},
                              {"device", leak.device == kHost ? json() : json(leak.device)},
                              {"holder", leak.holder.empty() ? json() : json(leak.holder)},
                              {"clock", clock_name(leak.clock)},
                              {"bytes_per_tick", leak.bytes_per_tick}});
  }
  return out;
}

}  // namespace

std::vector<WatchRow> watch_rows(const FollowedJob& job) {
  std::vector<WatchRow> rows;
  for (const auto& rank : job.ranks()) {
    const auto devices = rank->error().empty() ? rank->devices() : std::vector<DeviceGlance>();
    for (const DeviceGlance& device : devices) rows.push_back({rank.get(), device});
    if (devices.empty()) rows.push_back({rank.get()});
  }
  return rows;
}

size_t tightest_row(const std::vector<WatchRow>& rows) {
  const auto ease = [](const WatchRow& row) {
    const DeviceGlance glance = row.device.value_or(DeviceGlance());
    return std::pair(glance.headroom.value_or(UINT64_MAX), UINT64_MAX - glance.recent_peak);
  };
  return std::ranges::min_element(rows, {}, ease) - rows.begin();
}

std::string watch_screen(const FollowedJob& job, const WatchChoice& choice, ScreenSize size) {
  const std::vector<WatchRow> rows = watch_rows(job);
  const size_t chosen = std::min(choice.row.value_or(tightest_row(rows)), rows.size() - 1);
  constexpr size_t kFrameLines = 3;  // the title, the table's head, and the line after the table
  const size_t room = size.lines - std::min(size.lines, kFrameLines + kLeastDetailLines);
  const size_t count = std::clamp<size_t>(room, 1, rows.size());
  const size_t first = std::min(chosen - std::min(chosen, count / 2), rows.size() - count);

  TextLines out;
  out.line(
      "{} at {}{}", job.path().string(), time_of_day(),
      count < rows.size() ? fmt::format(", rows {}-{} of {}", first + 1, first + count, rows.size()) : "");
  add_table(rows, chosen, first, count, size.columns, out);
  out.line("");
  add_details(job, rows[chosen], choice, out);
  std::string text = out.take();
  size_t end = 0;
  for (size_t line = 0; line < size.lines && end < text.size(); ++line) end = text.find('\n', end) + 1;
  return text.erase(end);
}

std::string watch_log_lines(const FollowedJob& job) {
  TextLines out;
  for (const WatchRow& row : watch_rows(job)) {
    std::string text = row.rank->status();
    if (const std::optional<DeviceGlance>& device = row.device) {
      const RunState& state = row.rank->state();
      if (const auto step = step_of(*row.rank)) text += fmt::format(", step {}", *step);
      text += fmt::format(", live {}, reserved {}, headroom {}", format_size(device->live),
                          format_size(device->reserved), size_or_unknown(device->headroom));
      if (device->asleep != 0) text += ", asleep " + format_size(device->asleep);
      if (state.oom_count != 0) text += fmt::format(", {} OOM", state.oom_count);
      if (const auto leaks = leaks_of(row); !leaks.empty())
        text += ", growing by " + leak_line(*leaks.front());
    }
    out.line("{} {}: {}", time_of_day(), row_name(row), text);
  }
  return out.take();
}

std::string watch_json(const FollowedJob& job, const WatchChoice& choice, int indent) {
  json traces = json::array();
  for (const auto& rank : job.ranks()) traces.push_back(describe_rank(job, *rank, choice));
  return json_text({{"traces", traces}, {"notes", job.notes()}}, indent) + "\n";
}

}  // namespace gpumemtrace
