// The replay as a library. tests/analysis/test_whatif_reruns.py compares the model with PyTorch itself.
#include "converter/analysis/whatif.h"
#include "tests/unit/support/random_job.h"
#include "tests/unit/support/temporary_folder.h"

namespace gpumemtrace {
namespace {

Script script_at(const std::filesystem::path& path, CallSites& sites) {
  const Trace trace(path);
  return script_of(trace, {trace, std::nullopt, sites}, 0, sites);
}

class ScriptedReplay : public InTemporaryFolder {
 protected:
  static constexpr uint64_t kMega = 1 << 20, kFirst = 1ULL << 40, kSecond = 2ULL << 40;

  static uint64_t in_new_segment(TraceBuilder& out, uint64_t address, uint64_t size) {
    out.add(SegmentAdded{.address = address, .size = size, .heap = out.torch()});
    return out.allocate(address, size);
  }

  // On a device of 100 MiB: 20 MiB is left in a segment of 60 MiB, and then 50 MiB does not fit.
  Script fragmented(bool wraps) {
    TraceBuilder out(folder / "trace");
    out.fact(fact::kDeviceMemory + std::string("0"), std::to_string(100 * kMega));
    out.step(0);
    in_new_segment(out, kFirst, 60 * kMega);
    out.free(kFirst);
    out.step(1);
    out.allocate(kFirst, 20 * kMega);
    if (wraps) out.wrap();
    out.add(RequestFailed{.size = 50 * kMega, .device_free = 40 * kMega, .heap = out.torch()});
    out.exit(1);
    return script_at(folder / "trace", sites);
  }

  Symbolizer symbolizer;
  CallSites sites{symbolizer};
};

TEST_F(ScriptedReplay, RepeatsAFailureAndSaysByHowMuch) {
  Script script = fragmented(false);
  const ReplayResult result = replay_as_recorded(script);
  EXPECT_TRUE(result.is_exact());
  ASSERT_TRUE(result.failure);
  EXPECT_EQ(result.failure->shortfall, 10 * kMega);
  EXPECT_EQ(script.step_at(result.failure->event), 1);
  EXPECT_EQ(result.allocated, 20 * kMega);
  EXPECT_EQ(result.whole_steps, 1U);
  EXPECT_FALSE(result.passed_recorded_oom);
  EXPECT_TRUE(replay(script, {"", 110 * kMega}).passed_recorded_oom);
  EXPECT_TRUE(replay(script, {"expandable_segments:True", 80 * kMega}).passed_recorded_oom);
}

TEST_F(ScriptedReplay, LetsTheCallerDropResizeAndFreeBlocks) {
  const Script script = fragmented(false);
  const auto with = [&](uint64_t size, BlockEdit change) {
    Scenario scenario = Scenario::as_recorded(script);
    scenario.edit = [&](const ScriptedBlock& block, BlockEdit& edit) {
      if (block.requested == size) edit = change;
    };
    return replay(script, scenario);
  };
  EXPECT_EQ(with(60 * kMega, {0}).peak_reserved, 70 * kMega);
  EXPECT_EQ(with(20 * kMega, {10 * kMega}).peak_reserved, 60 * kMega);
  EXPECT_TRUE(with(20 * kMega, {20 * kMega, script.events.end - 1}).passed_recorded_oom);
  EXPECT_TRUE(with(20 * kMega, {20 * kMega, script.events.end}).failure);

  Scenario emptying = Scenario::as_recorded(script);
  emptying.empty_cache_at = {script.steps[1].event};
  EXPECT_TRUE(replay(script, emptying).passed_recorded_oom);
}

TEST_F(ScriptedReplay, StartsFromACheckpoint) {
  Script script = fragmented(true);
  const ReplayResult recorded = replay_as_recorded(script);
  EXPECT_TRUE(recorded.is_exact() && recorded.failure && !recorded.rebuilt_start);
  EXPECT_EQ(recorded.whole_steps, 0U);

  // Placed anew, the old block leaves room under any setting. That is no reason to recommend the lowest.
  const WhatIf answer(script, {}, sites);
  EXPECT_TRUE(answer.outcomes[1].result.rebuilt_start);
  EXPECT_EQ(answer.outcomes[answer.best].conf, "expandable_segments:True");
}

TEST_F(ScriptedReplay, CountsWhatIsOutsidePyTorch) {
  TraceBuilder out(folder / "trace");
  out.add(DeviceSampled{.capacity = 1000 * kMega, .used = 300 * kMega});
  in_new_segment(out, kFirst, 100 * kMega);
  out.free(kFirst);
  out.add(BlockAllocated{{.address = kSecond, .size = 50 * kMega, .heap = out.cuda()}});
  out.exit();
  const Script script = script_at(folder / "trace", sites);
  EXPECT_FALSE(replay(script, {"", 450 * kMega}).failure);
  const ReplayResult result = replay(script, {"", 440 * kMega});
  ASSERT_TRUE(result.failure);
  EXPECT_FALSE(result.failure->block);
  EXPECT_EQ(result.failure->shortfall, 10 * kMega);
}

TEST_F(ScriptedReplay, InfersEmptyCacheWhereControlsAreMissing) {
  TraceBuilder out(folder / "trace");
  in_new_segment(out, kFirst, 100 * kMega);
  out.free(kFirst);
  out.add(SegmentRemoved{kFirst, 100 * kMega, out.torch()});
  in_new_segment(out, kSecond, 30 * kMega);
  out.exit();
  Script script = script_at(folder / "trace", sites);
  const ReplayResult result = replay_as_recorded(script);
  EXPECT_TRUE(result.is_exact());
  EXPECT_EQ(result.reserved, 30 * kMega);
}

TEST_F(ScriptedReplay, SaysThatNonsenseIsNotRepeated) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const auto path = folder / std::to_string(seed);
    RandomJob job(path, seed);
    for (int turn = 1; turn <= 1500; ++turn) {
      job.act();
      if (job.below(5) == 0) job.talk_nonsense();
      if (turn == 400) job.trace().lose_events();
      if (turn == 500) job.trace().rotate();
    }
    job.trace().exit(static_cast<int>(seed % 2));
    Script script = script_at(path, sites);
    EXPECT_TRUE(script.starts_midway());
    EXPECT_FALSE(WhatIf(script, {}, sites).outcomes[0].result.is_exact());
  }
}

TEST(AllocatorRules, RefusesAnOptionThatTheReleaseLacks) {
  EXPECT_THROW(AllocatorRules("2.3.1+cu121").parse("large_segment_size_mb:64"), std::invalid_argument);
  EXPECT_EQ(AllocatorRules("2.14.1").parse("large_segment_size_mb:64").large_segment_size, 64U << 20);
}

// Each is the first release whose CUDAAllocatorConfig.h or AllocatorConfig.h names the option.
TEST(AllocatorRules, KnowsWhenEachOptionCame) {
  for (const auto& [option, minor] : {std::pair{"max_non_split_rounding_mb", 6},
                                      {"graph_capture_record_stream_reuse", 9},
                                      {"per_process_memory_fraction", 10},
                                      {"large_segment_size_mb", 11},
                                      {"throw_on_cudamalloc_oom", 12}}) {
    EXPECT_FALSE(AllocatorRules("2." + std::to_string(minor - 1)).has_option(option)) << option;
    EXPECT_TRUE(AllocatorRules("2." + std::to_string(minor)).has_option(option)) << option;
  }
}

TEST(FaultToExpect, IsASplitSizeWithExpandableSegmentsInOldReleases) {
  Script script;
  const std::string expanding = "expandable_segments:True";
  EXPECT_FALSE(fault_to_expect(script, expanding + ",max_split_size_mb:64"));
  script.rules = AllocatorRules("2.4.1");
  EXPECT_FALSE(fault_to_expect(script, expanding));
  EXPECT_TRUE(fault_to_expect(script, expanding + ",garbage_collection_threshold:0.5"));
  script.settings = {"max_split_size_mb:64"};
  EXPECT_TRUE(fault_to_expect(script, expanding));
  EXPECT_FALSE(fault_to_expect(script, ""));
}

TEST(FaultToExpect, IsAReleasedPoolWithExpandableSegments) {
  Script script;
  script.pools = 2;
  script.lanes = {{.pool = 1}};
  script.pool_uses = {{1, {.users = 1}}};
  EXPECT_FALSE(fault_to_expect(script, "expandable_segments:True"));
  script.pool_uses.emplace_back(1, PoolUse());
  EXPECT_TRUE(fault_to_expect(script, "expandable_segments:True"));
  EXPECT_FALSE(fault_to_expect(script, ""));
  script.rules = AllocatorRules("2.4.1");
  EXPECT_FALSE(fault_to_expect(script, "expandable_segments:True"));
}

}  // namespace
}  // namespace gpumemtrace
