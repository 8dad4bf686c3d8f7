#include "format/live_state.h"

#include <gtest/gtest.h>

#include "format/checkpoint.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kMiB = 1 << 20;

void apply(LiveState& state, Kind kind, uint64_t address, uint64_t size, const SiteRef& site = nullptr) {
  state.apply(
      {.address = address, .size = size, .rounded = (size + 511) / 512 * 512, .device = 0, .kind = kind},
      site);
}

std::map<uint64_t, uint64_t> segment_sizes(const LiveState& state) {
  std::map<uint64_t, uint64_t> sizes;
  for (const auto& [address, segment] : state.segments) sizes[address / kMiB] = segment.event.size / kMiB;
  return sizes;
}

TEST(LiveState, MergesAndSplitsMappedRanges) {
  LiveState state;
  for (const uint64_t address : {20, 60, 40}) apply(state, Kind::segment_map, address * kMiB, 20 * kMiB);
  apply(state, Kind::segment_alloc, 80 * kMiB, 20 * kMiB);
  EXPECT_EQ(segment_sizes(state), (std::map<uint64_t, uint64_t>{{20, 60}, {80, 20}}));
  apply(state, Kind::segment_unmap, 40 * kMiB, 20 * kMiB);
  EXPECT_EQ(segment_sizes(state), (std::map<uint64_t, uint64_t>{{20, 20}, {60, 20}, {80, 20}}));
  EXPECT_EQ(state.devices[0].current[Measure::reserved], 60 * kMiB);
}

TEST(LiveState, TotalsSurviveEventsThatContradictIt) {
  LiveState state;
  apply(state, Kind::free_completed, 512, 100);
  apply(state, Kind::alloc, 512, 100);
  apply(state, Kind::alloc, 512, 700);
  apply(state, Kind::free_requested, 512, 700);
  apply(state, Kind::free_requested, 512, 700);
  EXPECT_EQ(state.devices[0].current[Measure::allocated], 0U);
  EXPECT_EQ(state.devices[0].current[Measure::requested], 700U);
  EXPECT_EQ(state.devices[0].peak[Measure::allocated].bytes, 1024U);
}

TEST(LiveState, ThinsOldStepsAndKeepsTheFirstAndTheNewest) {
  LiveState state;
  for (uint64_t step = 0; step <= 20'000; ++step) state.apply({.size = step, .kind = Kind::step}, nullptr);
  EXPECT_LE(state.finished_spans.size(), LiveState::kMaxFinishedSpans);
  EXPECT_EQ(state.finished_spans.front().begin.step, 0);
  EXPECT_EQ(state.finished_spans.end()[-2000].begin.step, 18'000);
}

TEST(Checkpoint, RestoresAStateOfSeveralParts) {
  const SiteRef site =
      make_site({.python = make_stack({{make_code({.python_minor = 12, .path = "a.py"}), 4, true}})});
  LiveState state;
  state.facts["rank"] = "3";
  state.apply({.size = 7, .kind = Kind::step}, nullptr);
  for (uint64_t block = 1; block <= 100'000; ++block) apply(state, Kind::alloc, block * 512, 100, site);
  state.apply({.address = 512, .flags = flag::kByCycleCollector, .device = 0, .kind = Kind::free_requested},
              make_site({.label = "a -> a"}));

  const Checkpoint checkpoint = make_checkpoint(state);
  EXPECT_GT(checkpoint.parts.size(), 1U);
  CheckpointReader reader;
  for (const std::string& part : checkpoint.parts) reader.read_part(part);
  const LiveState restored = reader.take();
  EXPECT_EQ(restored.blocks.size(), 100'000U);
  EXPECT_TRUE(restored.blocks.at(512).event.has(flag::kPendingFree));
  EXPECT_EQ(restored.blocks.at(1024).site->digest, site->digest);
  EXPECT_EQ(restored.blocks.at(1024).step, 7);
  EXPECT_EQ(restored.cycles.at(0).chain, "a -> a");
  EXPECT_EQ(make_checkpoint(restored).parts, checkpoint.parts);
}

}  // namespace
}  // namespace gpumemtrace
