#include "converter/analysis/leaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "converter/model/label.h"
#include "converter/traces/source.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

constexpr double kMicrosecondsPerHour = 3600e6;
// A shorter rise may be one forward pass or the loading of a model.
constexpr uint64_t kLongRiseUs = 60'000'000;
// Loops over a data set collect small results, and a few samples prove little. There it takes either.
constexpr double kSizeableRate = 1 << 20;
constexpr uint64_t kSizeableGrowth = 64 << 20;
// Where the trace has no roles, so many stacks of a forward pass that grow together are taken for a graph.
constexpr size_t kStacksOfGraph = 3;

using Samples = std::vector<History::Sample>;

uint64_t span_us(const Samples& samples) {
  return samples.empty() ? 0 : samples.back().time_us - samples.front().time_us;
}
bool is_enough(const History& history) { return history.samples.size() >= History::kEnoughSamples; }

// A stack that rose on one clock.
struct Suspect {
  StackKey key;
  StackSeries series;
  LeakClock clock;
  Rise rise;
  bool is_steady;  // or else it rose only in the last few samples
  Holding holding;
};

class LeakFinder {
 public:
  LeakFinder(const RunSummary& state, CallSites& sites) : state_(state), sites_(sites) {}

  void find_suspects(const Growth::HoldingsSource& holdings_at) {
    for (const LeakClock clock : {LeakClock::step, LeakClock::model_call, LeakClock::hour}) suspect_on(clock);
    if (suspects_.empty()) return;
    const uint64_t now = ran_out() ? state_.events : state_.allocations_end;
    // A trace of version 1 does not say when its last allocation was.
    auto holdings = now != 0 ? holdings_at(now) : std::nullopt;
    has_roles_ = holdings && holdings->has_roles;
    for (Suspect& suspect : suspects_)
      suspect.holding = holdings ? holdings->by_stack[suspect.key] : Holding{suspect.series.amounts.back()};
    std::set<StackKey> told;
    std::erase_if(suspects_, [&](const Suspect& suspect) {
      return is_innocent(suspect, holdings.has_value()) || !told.insert(suspect.key).second;
    });
  }

  // With rates in that unit, which is steps or hours.
  std::vector<Leak> leaks(LeakClock unit) const {
    std::vector<Leak> leaks;
    if (suspects_.empty()) return leaks;
    const auto shown = series_by_stack(state_, history(unit), sites_);
    for (const std::vector<const Suspect*>& group : groups()) {
      Leak leak = sum_up(group, unit, shown);
      const bool needs_size = leak.clock == LeakClock::model_call ||
                              std::ranges::none_of(group, std::mem_fn(&Suspect::is_steady));
      if (!needs_size || leak.bytes_per_tick >= kSizeableRate || leak.grown >= kSizeableGrowth)
        leaks.push_back(std::move(leak));
    }
    std::sort(leaks.begin(), leaks.end(), [](const Leak& a, const Leak& b) {
      return std::tie(b.bytes_per_unit, a.site->line) < std::tie(a.bytes_per_unit, b.site->line);
    });
    return leaks;
  }

 private:
  bool ran_out() const {
    return state_.last_oom && !state_.last_oom->is_probe && state_.last_oom->at.index + 1 == state_.events;
  }

  const History& history(LeakClock clock) const {
    const LeakSampler& sampler = state_.leak_sampler;
    if (clock == LeakClock::hour) return sampler.over_time;
    return clock == LeakClock::step ? sampler.over_steps : sampler.over_calls;
  }

  // How far `clock` went during the rise, of which the samples must tell.
  double ticks(const Suspect& suspect, LeakClock clock) const {
    const Samples& samples = history(suspect.clock).samples;
    const History::Sample &from = samples[suspect.rise.from], &to = samples[suspect.rise.to];
    if (clock != LeakClock::hour) return static_cast<double>(to.ticks - from.ticks);
    return static_cast<double>(std::max<uint64_t>(to.time_us - from.time_us, 1)) / kMicrosecondsPerHour;
  }

  // Growth by model calls counts for as many of them as a step has. Growth by time is all within one step.
  double units(const Suspect& suspect, LeakClock unit) const {
    if (unit == LeakClock::hour || suspect.clock == LeakClock::step) return ticks(suspect, unit);
    if (suspect.clock == LeakClock::hour) return 1;
    return ticks(suspect, suspect.clock) /
           static_cast<double>(std::max<uint64_t>(state_.calls_in_step_before, 1));
  }

  void suspect_on(LeakClock clock) {
    const bool may_be_few = ran_out() && clock != LeakClock::hour;
    if (!may_be_few && !is_enough(history(clock))) return;
    for (auto& [key, series] : series_by_stack(state_, history(clock), sites_)) {
      const std::optional<Rise> steady = find_steady_rise(series.amounts);
      const std::optional<Rise> rise = steady || !may_be_few ? steady : find_final_rise(series.amounts);
      if (!rise) continue;
      Suspect suspect{key, std::move(series), clock, *rise, steady.has_value(), {}};
      if (ticks(suspect, clock) > 0) suspects_.push_back(std::move(suspect));
    }
  }

  bool is_innocent(const Suspect& suspect, bool knows_blocks) const {
    const Amounts& amounts = suspect.series.amounts;
    const Amount &from = amounts[suspect.rise.from], &to = amounts[suspect.rise.to];
    if (suspect.clock == LeakClock::step && suspect.is_steady) return false;
    if (suspect.holding.amount.bytes < to.bytes) return true;  // it has been let go of since
    if (suspect.clock != LeakClock::hour) {
      // A KV cache grows with each call by design.
      return to.blocks <= from.blocks && !ran_out();
    }
    if (!suspect.key.is_of_tensors()) return false;
    const Role role = suspect.series.site->role;
    if (role == Role::module_set_up && state_.steps_begun == 0) return true;
    if (span_us(history(suspect.clock).samples) >= kLongRiseUs) return false;
    const bool repeats_itself = !knows_blocks || suspect.holding.block_size != 0;
    return is_enough(history(LeakClock::model_call)) || role != Role::other || !repeats_itself;
  }

  bool is_saved(const Suspect& suspect) const {
    if (!has_roles_) return suspect.key.is_of_tensors() && suspect.series.site->role == Role::forward;
    return suspect.holding.saved_bytes > suspect.holding.amount.bytes / 2;
  }

  // By holder. What has none, and is part of a graph, joins a graph that has one or else makes its own.
  std::vector<std::vector<const Suspect*>> groups() const {
    using Place = std::pair<int, LeakClock>;
    std::map<Place, size_t> saved_stacks;
    std::map<Place, std::string> graph_roots;
    const auto root_of = [](const std::string& holder) {
      return holder.substr(0, holder.find(kGraphInHolder));
    };
    for (const Suspect& suspect : suspects_) {
      const Place place(suspect.key.device, suspect.clock);
      const std::string holder = suspect.holding.main_holder();
      if (holder.empty() && is_saved(suspect)) ++saved_stacks[place];
      if (root_of(holder) != holder) graph_roots.try_emplace(place, root_of(holder));
    }

    std::vector<std::vector<const Suspect*>> groups;
    std::map<std::pair<Place, std::string>, size_t> by_root;
    for (const Suspect& suspect : suspects_) {
      const Place place(suspect.key.device, suspect.clock);
      const std::string holder = suspect.holding.main_holder();
      const bool in_graph =
          saved_stacks[place] >= (has_roles_ ? 1 : kStacksOfGraph) &&
          (is_saved(suspect) || suspect.holding.fed_bytes > suspect.holding.amount.bytes / 2);
      size_t group = groups.size();
      if (!holder.empty() || in_graph) {
        const std::string root = holder.empty() ? graph_roots[place] : root_of(holder);
        group = by_root.try_emplace({place, root}, group).first->second;
      }
      if (group == groups.size()) groups.emplace_back();
      groups[group].push_back(&suspect);
    }
    return groups;
  }

  Leak sum_up(const std::vector<const Suspect*>& group, LeakClock unit,
              const std::map<StackKey, StackSeries>& shown) const {
    const Suspect& any = *group.front();
    Leak leak{.device = any.key.device,
              .kind = std::string(any.key.kind),
              .is_of_tensors = any.key.is_of_tensors(),
              .clock = any.clock,
              .amounts = Amounts(history(unit).samples.size())};
    Holding all;
    for (const Suspect* suspect : group) {
      const Amounts& amounts = suspect->series.amounts;
      const Amount &from = amounts[suspect->rise.from], &to = amounts[suspect->rise.to];
      const auto bytes = static_cast<double>(to.bytes - from.bytes);
      leak.parts.push_back({suspect->series.site, bytes / ticks(*suspect, leak.clock)});
      leak.bytes_per_tick += leak.parts.back().bytes_per_tick;
      leak.bytes_per_unit += bytes / units(*suspect, unit);
      leak.blocks_per_unit +=
          (static_cast<double>(to.blocks) - static_cast<double>(from.blocks)) / units(*suspect, unit);
      const uint64_t highest = std::max(amounts.back().bytes, suspect->holding.amount.bytes);
      leak.highest += highest;
      leak.grown += highest - amounts[suspect->rise.began].bytes;
      leak.now += suspect->holding.amount;
      for (const auto& [holder, held] : suspect->holding.bytes_by_holder) all.bytes_by_holder[holder] += held;
      if (const auto series = shown.find(suspect->key); series != shown.end()) {
        for (size_t i = 0; i < leak.amounts.size(); ++i) leak.amounts[i] += series->second.amounts[i];
      }
    }
    std::ranges::stable_sort(leak.parts, std::greater(), &Leak::Part::bytes_per_tick);
    leak.site = leak.parts.front().site;
    leak.holder = all.main_holder();
    leak.is_graph =
        leak.holder.empty() ? group.size() > 1 : leak.holder.find(kGraphInHolder) != std::string::npos;
    return leak;
  }

  const RunSummary& state_;
  CallSites& sites_;
  std::vector<Suspect> suspects_;
  bool has_roles_ = false;
};

// One for each stack and chain, and largest first.
std::vector<HeldByCycle> merged_cycles(const RunSummary& state, CallSites& sites) {
  std::vector<HeldByCycle> merged;
  for (const Cycle& cycle : state.cycle_tally.cycles) {
    const CallSite& site = sites.of(cycle.site);
    auto same = std::find_if(merged.begin(), merged.end(), [&](const HeldByCycle& known) {
      return known.chain == cycle.chain && known.site->identity == site.identity;
    });
    if (same == merged.end()) same = merged.insert(same, {&site, cycle.chain, {}});
    same->freed.bytes += cycle.freed.bytes;
    same->freed.blocks += cycle.freed.blocks;
  }
  std::stable_sort(merged.begin(), merged.end(),
                   [](auto& a, auto& b) { return a.freed.bytes > b.freed.bytes; });
  return merged;
}

}  // namespace

const char* clock_name(LeakClock clock) {
  constexpr const char* kNames[] = {"step", "model call", "hour"};
  return kNames[static_cast<size_t>(clock)];
}

std::string Leak::rate_name() const {
  return fmt::format("{} per {}", format_size(std::llround(std::ceil(bytes_per_tick))), clock_name(clock));
}

Growth::Growth(const Trace& trace, const RunSummary& state, CallSites& sites)
    : Growth(state, [&](uint64_t events) { return Holdings::at(trace, events, sites); }, sites) {}

Growth::Growth(const RunState& state, CallSites& sites)
    : Growth(state, [&](uint64_t /*events*/) { return Holdings::of(state.ledger, state, sites); }, sites) {}

Growth::Growth(const RunSummary& state, const HoldingsSource& holdings_at, CallSites& sites)
    : stopped(stop_notice(state).has_value()), cycles(merged_cycles(state, sites)) {
  const LeakSampler& sampler = state.leak_sampler;
  LeakFinder finder(state, sites);
  finder.find_suspects(holdings_at);
  leaks = finder.leaks(LeakClock::step);
  const auto is_on = [&](LeakClock clock) { return std::ranges::count(leaks, clock, &Leak::clock) != 0; };
  const bool has_steps = sampler.over_steps.samples.size() > 1;
  by_step = is_on(LeakClock::step) || (has_steps && !is_enough(sampler.over_time));
  if (!by_step) leaks = finder.leaks(LeakClock::hour);

  const History& history = by_step ? sampler.over_steps : sampler.over_time;
  samples = history.samples;
  if (is_enough(sampler.over_calls) || is_on(LeakClock::model_call)) judged_calls = state.calls_in_step;
  // A validation loop says nothing of the steps before it.
  is_judged = is_enough(history) || !leaks.empty() || (!has_steps && judged_calls != 0);
}

std::string Growth::span_name() const {
  const double seconds = static_cast<double>(span_us(samples)) / 1e6;
  std::string span = by_step          ? fmt::format("{} steps", samples.back().ticks - samples.front().ticks)
                     : seconds < 3600 ? fmt::format("{:.1f} s", seconds)
                                      : fmt::format("{:.1f} hours", seconds / 3600);
  if (judged_calls != 0)
    span += fmt::format(" and {} {}model calls", judged_calls, by_step ? "further " : "");
  return stopped ? "the " + span + " before recording stopped" : span;
}

}  // namespace gpumemtrace
