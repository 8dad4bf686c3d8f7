#include "format/history.h"

#include <algorithm>
#include <cmath>

#include "format/live_state.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kBlocksPerEvent = 2;

Digest key_of(const SiteRef& site, int16_t device, Kind kind, Memory memory) {
  Digest key = site ? site->digest : Digest{};
  key.high ^= uint64_t{static_cast<uint16_t>(device)} << 16 | static_cast<uint64_t>(kind) << 8 |
              static_cast<uint64_t>(memory);
  return key;
}

}  // namespace

void History::sample(const LiveState& state) {
  const uint64_t work = state.blocks.size() + state.cuda_allocations.size() + series.size();
  if (!samples.empty() && (state.events - samples.back().index) * kBlocksPerEvent < work) return;
  samples.push_back({state.events, state.time_us, state.step, state.steps_begun});

  HashMap<Digest, size_t> places(2 * series.size());
  for (Series& known : series) {
    places.emplace(key_of(known.site, known.device, known.kind, known.memory), &known - series.data());
    known.amounts.emplace_back();
  }
  const auto count = [&](const Entry& entry, uint64_t bytes) {
    const Event& birth = entry.event;
    const auto [place, is_new] =
        places.try_emplace(key_of(entry.site, birth.device, birth.kind, birth.memory), series.size());
    if (is_new) {
      series.push_back(
          {entry.site, birth.device, birth.kind, birth.memory, std::vector<Amount>(samples.size())});
    }
    Amount& amount = series[place->second].amounts.back();
    amount.bytes += bytes;
    ++amount.blocks;
  };
  for (const auto& [address, block] : state.blocks) {
    if (!block.event.has(flag::kPendingFree)) count(block, block.event.rounded);
  }
  for (const auto& [key, allocation] : state.cuda_allocations) {
    // These two are caches, whose site is merely that of their latest change.
    const bool is_cache = key.first == Memory::pool_idle || key.first == Memory::graphs;
    if (!is_cache && !allocation.event.has(flag::kBacksTorch)) count(allocation, allocation.event.size);
  }

  if (series.size() > kMaxSeries) {
    // Ties go by key, since the order of the walk differs between the recorder and a replay.
    const auto rank = [](const Series& s) {
      return std::pair(s.amounts.back().bytes, key_of(s.site, s.device, s.kind, s.memory));
    };
    std::nth_element(series.begin(), series.begin() + kMaxSeries, series.end(),
                     [&](const Series& a, const Series& b) { return rank(b) < rank(a); });
    series.resize(kMaxSeries);
  }
  if (samples.size() > kMaxSamples) thin();
}

// Drops the sample that leaves the smallest hole for its age. With the square root of the age, the older
// half of a run keeps about a third of the samples. The first and the last always stay.
void History::thin() {
  const auto loss = [&](size_t i) {
    return static_cast<double>(samples[i + 1].index - samples[i - 1].index) /
           std::sqrt(static_cast<double>(samples.back().index - samples[i - 1].index) + 1);
  };
  size_t dropped = 1;
  for (size_t i = 2; i + 1 < samples.size(); ++i) {
    if (loss(i) < loss(dropped)) dropped = i;
  }
  samples.erase(samples.begin() + dropped);
  for (Series& known : series) known.amounts.erase(known.amounts.begin() + dropped);
}

}  // namespace gpumemtrace
