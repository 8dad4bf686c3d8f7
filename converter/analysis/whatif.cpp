#include "converter/analysis/whatif.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "converter/analysis/batch_scaling.h"
#include "converter/output/progress.h"

namespace gpumemtrace {
namespace {

// Each is added to the job's own options. Garbage collection is not here: it frees only what a retry would.
const std::vector<ConfOption> kWorthTrying = {{"expandable_segments", "True"},
                                              {"roundup_power2_divisions", "4"},
                                              {"max_split_size_mb", "512"},
                                              {"max_split_size_mb", "128"}};

// One segment more or less depends on how ties fall.
constexpr uint64_t kChanceSaving = AllocatorSettings().large_segment_size;

bool places_blocks(const ConfOption& option) {
  return option.name == "expandable_segments" || option.name == "roundup_power2_divisions" ||
         option.name == "max_split_size_mb" || option.name == "max_non_split_rounding_mb" ||
         option.name == "large_segment_size_mb";
}

// Between a number that fits and one that does not, to within `precision` of itself. Fitting is only nearly
// monotonic, so a closer number may fit too.
uint64_t closest_that_fits(uint64_t good, uint64_t bad, double precision,
                           const std::function<bool(uint64_t)>& fits) {
  while (true) {
    const uint64_t low = std::min(good, bad), distance = std::max(good, bad) - low;
    if (distance <= 1 || static_cast<double>(distance) <= precision * static_cast<double>(low)) return good;
    const uint64_t middle = low + distance / 2;
    (fits(middle) ? good : bad) = middle;
  }
}

class Replays {
 public:
  Replays(const Script& script, const BatchScaling& scaling) : script_(script), scaling_(scaling) {}

  ReplayResult of(Scenario scenario, double batch_factor = 1) {
    show_activity(fmt::format("replay {}", ++count_));
    if (batch_factor != 1) scenario.edit = scaling_.edit_for(batch_factor);
    return replay(script_, scenario);
  }

  std::optional<uint64_t> smallest_device(const std::string& conf) {
    const auto fits = [&](uint64_t pages) { return !of({conf, pages * kSmallSegmentSize}).failure; };
    const ReplayResult roomy = of({conf});
    uint64_t too_few = 0;
    uint64_t enough =
        rounded_up(std::max<uint64_t>(roomy.peak_device, 1), kSmallSegmentSize) / kSmallSegmentSize;
    // A memory fraction makes it more.
    constexpr uint64_t kMostPages = 1ULL << 32;
    while (!fits(enough)) {
      if (enough > kMostPages) return std::nullopt;
      too_few = std::exchange(enough, 2 * enough);
    }
    return closest_that_fits(enough, too_few, 0.002, fits) * kSmallSegmentSize;
  }

  // Counted so that the recorded batch is `recorded`.
  uint64_t largest_batch(const Outcome& outcome, uint64_t recorded, double precision) {
    const auto fits = [&](uint64_t batch) {
      return !of({outcome.conf, outcome.capacity}, static_cast<double>(batch) / static_cast<double>(recorded))
                  .failure;
    };
    if (!outcome.fits()) return closest_that_fits(0, recorded, precision, fits);
    uint64_t good = recorded;
    for (; fits(2 * good); good *= 2) {
      if (2 * good >= kMaxBatchFactor * recorded) return 2 * good;
    }
    return closest_that_fits(good, 2 * good, precision, fits);
  }

 private:
  const Script& script_;
  const BatchScaling& scaling_;
  uint64_t count_ = 0;
};

// The one that reserves least among those that fit, or else would on a device without end.
size_t best_of(const std::vector<Outcome>& outcomes, const Script& script, Replays& replays) {
  const bool any_fits = std::ranges::any_of(outcomes, &Outcome::fits);
  const auto cost_of = [&](const Outcome& outcome) {
    if (!any_fits) return replays.of({.conf = outcome.conf, .rebuilds_start = true}).peak_reserved;
    return outcome.fits() ? outcome.result.peak_reserved : kUnlimited;
  };
  std::vector<uint64_t> costs;
  for (const Outcome& outcome : outcomes) costs.push_back(cost_of(outcome));
  // The others start without the recorded fragmentation, which is no merit of their settings. Only expandable
  // segments are known to keep it from coming back.
  if (script.starts_midway() && any_fits) {
    const ReplayResult afresh =
        replays.of({.conf = script.conf, .capacity = script.capacity, .rebuilds_start = true});
    for (size_t place = 1; place < outcomes.size() && !afresh.failure; ++place) {
      if (costs[place] + kChanceSaving >= afresh.peak_reserved &&
          !parse_allocator_settings(outcomes[place].conf).expandable_segments)
        costs[place] = kUnlimited;
    }
  }
  if (costs[0] != kUnlimited) costs[0] -= std::min(costs[0], kChanceSaving);
  return std::ranges::min_element(costs) - costs.begin();
}

// The bytes in use at the moment when most of them depend on the batch.
std::pair<uint64_t, uint64_t> fixed_and_growing(const Script& script, const BatchScaling& scaling) {
  using Action = ScriptLine::Action;
  uint64_t fixed = 0, growing = 0;
  std::pair<uint64_t, uint64_t> highest;
  const auto total_for = [&](const ScriptedBlock& block) -> uint64_t& {
    return scaling.power_of(block) > 0 ? growing : fixed;
  };
  const auto add = [&](const ScriptedBlock& block) {
    total_for(block) += block.size > 0 ? block.size : block.requested;
    if (std::pair(growing, fixed) > std::pair(highest.second, highest.first)) highest = {fixed, growing};
  };
  for (size_t old = 0; old < script.old_blocks; ++old) {
    if (script.blocks[old].let_go != script.blocks[old].born) add(script.blocks[old]);
  }
  for (const ScriptLine line : script.lines) {
    if (line.action == Action::allocate || line.action == Action::place ||
        line.action == Action::fail_fatally) {
      add(script.blocks[line.value]);
    } else if (line.action == Action::free || line.action == Action::let_go) {
      const ScriptedBlock& block = script.blocks[line.value];
      total_for(block) -= block.size > 0 ? block.size : block.requested;
    }
  }
  return highest;
}

std::vector<std::string> caveats_of(const Script& script, const std::vector<Outcome>& outcomes) {
  std::vector<std::string> caveats;
  const auto any = [&](auto holds) {
    return std::ranges::any_of(outcomes, [&](const Outcome& outcome) { return holds(outcome.result); });
  };
  if (script.ends_with_oom) {
    caveats.emplace_back(
        "The trace ends at its OOM. A replay can show that the job would have got past that request, but not "
        "what it would have asked for next. `gpumemtrace report` estimates that, so go by its remedies "
        "first.");
  }
  if (any([](const ReplayResult& result) { return result.rebuilt_start; })) {
    caveats.emplace_back(
        "The trace starts in the middle of the job. Under other settings the older blocks are placed anew, "
        "so those figures are estimates.");
  }
  if (any([](const ReplayResult& result) { return result.caught_ooms_avoided > 0; }))
    caveats.emplace_back(
        "The job caught an OOM where a replay has room. It would then have done something else.");
  if (!script.settings.empty())
    caveats.emplace_back(
        "The job changed allocator settings while it ran. Every replay repeats those changes.");
  for (size_t place = 1; place < outcomes.size(); ++place) {
    const auto fault = fault_to_expect(script, outcomes[place].conf);
    if (fault && std::ranges::find(caveats, *fault) == caveats.end()) caveats.push_back(*fault);
  }
  if (!script.capacity) {
    caveats.emplace_back(
        "The trace does not tell what was in use outside PyTorch, so a capacity is PyTorch's share alone.");
  }
  return caveats;
}

}  // namespace

std::vector<std::string> confs_worth_trying(const Script& script) {
  std::vector<ConfOption> kept = conf_options(script.conf);
  std::erase_if(kept, places_blocks);
  std::vector<std::string> confs{conf_text(kept)};
  for (const ConfOption& option : kWorthTrying) {
    if (!script.rules.has_option(option.name)) continue;
    kept.push_back(option);
    confs.push_back(conf_text(kept));
    kept.pop_back();
  }
  const AllocatorSettings recorded = parse_allocator_settings(script.conf);
  std::erase_if(confs, [&](const std::string& conf) { return parse_allocator_settings(conf) == recorded; });
  return confs;
}

std::optional<std::string> fault_to_expect(const Script& script, const std::string& conf) {
  AllocatorSettings settings = parse_allocator_settings(conf);
  if (!settings.expandable_segments) return std::nullopt;
  if (script.rules.releases_expandable_as_whole) {
    const auto releases_singly = [&] {
      return settings.max_split_size != kUnlimited || settings.garbage_collection_threshold > 0;
    };
    bool is_exposed = releases_singly();
    for (const std::string& change : script.settings) {
      settings = apply_recorded_settings(change, settings);
      is_exposed |= releases_singly();
    }
    if (is_exposed) {
      return "Before PyTorch 2.5, expandable_segments together with max_split_size_mb or "
             "garbage_collection_threshold can fail an internal assertion when memory runs short. Drop those "
             "two, also where the job sets them itself.";
    }
  }
  // PyTorch counts a pool's mappings up and its unmappings down, though one mapping can go in many pieces.
  std::vector<PoolUse> last_uses(script.pools, {.users = 1});
  for (const auto& [pool, use] : script.pool_uses) last_uses[pool] = use;
  const bool may_release_pool = std::ranges::any_of(script.lanes, [&](const Lane& lane) {
    const PoolUse& use = last_uses[lane.pool];
    return lane.pool != 0 && !use.own_allocator && (use.users == 0 || script.ends_with_oom);
  });
  if (!script.rules.expands_private_pools || !may_release_pool) return std::nullopt;
  return "With expandable_segments, PyTorch can fail an internal assertion once a CUDA graph or MemPool is "
         "deleted while tensors from its pool live on. This job has such a pool, so delete those tensors "
         "first.";
}

WhatIf::WhatIf(Script& script, const WhatIfQuestion& question, CallSites& sites) {
  outcomes.push_back({script.conf, script.capacity, question.old_batch, replay_as_recorded(script)});
  const BatchScaling scaling(script, sites, question.old_batch);
  Replays replays(script, scaling);
  std::tie(fixed, growing) = fixed_and_growing(script, scaling);

  std::vector<std::string> confs = question.is_open() ? confs_worth_trying(script) : question.confs;
  if (confs.empty() && !question.is_open()) confs = {script.conf};
  const double factor = static_cast<double>(question.new_batch.value_or(question.old_batch.value_or(1))) /
                        static_cast<double>(question.old_batch.value_or(1));
  const std::optional<uint64_t> capacity = question.capacity ? question.capacity : script.capacity;
  for (const std::string& conf : confs) {
    outcomes.push_back({conf, capacity, question.new_batch ? question.new_batch : question.old_batch,
                        replays.of({conf, capacity}, factor)});
  }
  if (question.is_open()) best = best_of(outcomes, script, replays);

  const bool seeks_batch = question.is_open() || (question.old_batch && !question.new_batch);
  for (size_t place = 0; place < outcomes.size() && seeks_batch; ++place) {
    if (question.is_open() ? place != 0 && place != best : place == 0) continue;
    Outcome& outcome = outcomes[place];
    outcome.smallest_device = replays.smallest_device(outcome.conf);
    if (!outcome.capacity || growing == 0) continue;
    constexpr uint64_t kHundredths = 100;
    const uint64_t recorded = question.old_batch.value_or(kHundredths);
    const uint64_t largest = replays.largest_batch(outcome, recorded, question.old_batch ? 0 : 0.01);
    outcome.batch_factor = static_cast<double>(largest) / static_cast<double>(recorded);
    if (question.old_batch) outcome.largest_batch = largest;
  }

  caveats = caveats_of(script, outcomes);
  if ((seeks_batch || question.new_batch) && !scaling.knows_shapes()) {
    caveats.emplace_back(
        "The trace has no shapes, so what grows with the batch is judged from stacks and sizes.");
  } else if (question.old_batch && !scaling.found_batch()) {
    caveats.push_back(
        fmt::format("No activation has {} as its batch dimension. Check that --batch begins with one "
                    "process's micro-batch.",
                    *question.old_batch));
  }
}

}  // namespace gpumemtrace
