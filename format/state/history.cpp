#include "format/state/history.h"

#include <algorithm>
#include <cmath>

namespace gpumemtrace {
namespace {

constexpr uint64_t kBlocksPerEvent = 2;
constexpr uint64_t kSampleIntervalUs = 250'000;
// After so long in one step, the job is doing something else, such as serving.
constexpr uint64_t kStepsStoppedUs = 600'000'000;

Digest key_of(const SiteRef& site, HeapId heap, Memory memory) {
  Digest key = site ? site->digest : Digest{};
  key.high ^= static_cast<uint64_t>(heap) << 8 | static_cast<uint64_t>(memory);
  return key;
}

}  // namespace

bool History::counts(const Allocation& block, bool free_pending) {
  // These two are caches, whose site is merely that of their latest change.
  const bool is_cache = block.memory == Memory::pool_idle || block.memory == Memory::graphs;
  return !is_cache && !free_pending && !block.backs_nested_heap;
}

void History::sample(const Ledger& ledger, const Sample& now, std::optional<uint64_t> paid_until) {
  const uint64_t work = ledger.block_count() + series.size();
  if (!samples.empty()) paid_until = samples.back().index;
  if (paid_until && (now.index - *paid_until) * kBlocksPerEvent < work) return;
  samples.push_back(now);

  const size_t known_series = series.size();
  count_blocks(ledger);
  // The order of the walk differs between the recorder and a replay, so it must leave no mark.
  std::ranges::sort(series.begin() + known_series, series.end(), std::less<>(),
                    [](const Series& s) { return key_of(s.site, s.heap, s.memory); });

  if (series.size() > kMaxSeries) {
    const auto rank = [](const Series& s) {
      return std::pair(s.amounts.back().bytes, key_of(s.site, s.heap, s.memory));
    };
    std::nth_element(series.begin(), series.begin() + kMaxSeries, series.end(),
                     [&](const Series& a, const Series& b) { return rank(b) < rank(a); });
    series.resize(kMaxSeries);
  }
  if (samples.size() > kMaxSamples) thin();
}

// Into the latest sample.
void History::count_blocks(const Ledger& ledger) {
  HashMap<Digest, size_t> by_key(2 * series.size());
  for (Series& known : series) {
    by_key.emplace(key_of(known.site, known.heap, known.memory), &known - series.data());
    known.amounts.emplace_back();
  }
  for (const HeapLedger& heap : ledger.heaps()) {
    const BlockTable& blocks = heap.blocks;
    // Neighbours mostly come from one site.
    std::optional<std::pair<const Site*, Memory>> latest_kind;
    Amount* amount = nullptr;
    for (BlockTable::Place place = 0; place < blocks.size(); ++place) {
      const Allocation block = blocks.allocation(place);
      if (!counts(block, blocks.is_pending(place))) continue;
      const SiteRef& site = blocks.site(place);
      if (const std::pair kind(site.get(), block.memory); latest_kind != kind) {
        const auto [entry, is_new] =
            by_key.try_emplace(key_of(site, block.heap, block.memory), series.size());
        if (is_new) series.push_back({site, block.heap, block.memory, std::vector<Amount>(samples.size())});
        amount = &series[entry->second].amounts.back();
        latest_kind = kind;
      }
      *amount += {block.size, 1};
    }
  }
}

// Drops the sample that leaves the smallest hole for its age. With the square root of the age, the older
// half of a run keeps about a third of the samples. The first always stays.
void History::thin() {
  const auto loss = [&](size_t i) {
    return static_cast<double>(samples[i + 1].index - samples[i - 1].index) /
           std::sqrt(static_cast<double>(samples.back().index - samples[i - 1].index) + 1);
  };
  size_t dropped = 1;
  for (size_t i = 2; i + kFewSamples < samples.size(); ++i) {
    if (loss(i) < loss(dropped)) dropped = i;
  }
  samples.erase(samples.begin() + dropped);
  for (Series& known : series) known.amounts.erase(known.amounts.begin() + dropped);
}

void LeakSampler::step_began(const Ledger& ledger, const History::Sample& now) {
  over_steps.sample(ledger, now);
  if (over_steps.samples.size() >= History::kEnoughSamples) over_time = {};
  over_calls = {};
}

void LeakSampler::extra_call_began(const Ledger& ledger, const History::Sample& now) {
  const auto& steps = over_steps.samples;
  over_calls.sample(ledger, now, steps.size() > 1 ? std::optional(steps.back().index) : std::nullopt);
}

void LeakSampler::before_allocation(const Ledger& ledger, const History::Sample& now) {
  const auto is_recent = [&](const History& history, uint64_t age_us) {
    return !history.samples.empty() && now.time_us < history.samples.back().time_us + age_us;
  };
  if (over_steps.samples.size() >= History::kEnoughSamples && is_recent(over_steps, kStepsStoppedUs)) return;
  if (!is_recent(over_time, kSampleIntervalUs)) over_time.sample(ledger, now);
}

}  // namespace gpumemtrace
