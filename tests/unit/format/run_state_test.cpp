#include "format/state/run_state.h"

#include <gtest/gtest.h>

#include "format/codec/checkpoint.h"

namespace gpumemtrace {
namespace {

class RunStateTest : public testing::Test {
 protected:
  static constexpr uint64_t kMiB = 1 << 20;
  static constexpr HeapId kCuda{1}, kTorch{2}, kOther{3};

  RunStateTest() {
    replayer.read(Record::heap, heap_record(kCuda, {"cuda", 0}));
    replayer.read(Record::heap, heap_record(kTorch, {"torch", 0, kCuda}));
    replayer.read(Record::heap, heap_record(kOther, {"other", 0, kCuda}));
  }

  void apply(const EventBody& body, const SiteRef& site = nullptr) {
    replayer.apply({.body = body, .site = definitions.define(site)});
  }
  void allocate(HeapId heap, uint64_t address, uint64_t size, const SiteRef& site = nullptr) {
    apply(
        BlockAllocated{
            {.address = address, .size = (size + 511) / 512 * 512, .requested = size, .heap = heap}},
        site);
  }
  uint64_t current(Measure measure) const { return state.devices.at(0).current[measure]; }

  std::map<uint64_t, uint64_t> segment_sizes() const {
    std::map<uint64_t, uint64_t> sizes;
    state.ledger.for_each_segment(
        [&](const Segment& segment) { sizes[segment.address / kMiB] = segment.size / kMiB; });
    return sizes;
  }

  static RunState restore(const Checkpoint& checkpoint) {
    Replayer reader;
    for (const std::string& part : checkpoint.parts) {
      for_each_record(part, [&](Record type, std::string_view payload) {
        read_checkpoint_record(type, payload, reader);
      });
    }
    check_lengths(reader.state);
    return std::move(reader.state);
  }

  Replayer replayer;
  RunState& state = replayer.state;
  DefinitionWriter definitions{
      [this](Record type, std::string_view payload) { replayer.read(type, payload); }};
};

TEST_F(RunStateTest, ASegmentSleepsWhileAllOfItIsUnbacked) {
  for (const uint64_t address : {20, 40})
    apply(SegmentAdded{.address = address * kMiB, .size = 20 * kMiB, .heap = kTorch});
  const auto sleeping = [&] {
    const RunState restored = restore(make_checkpoint(state));
    EXPECT_EQ(restored.sleeps_end, state.sleeps_end);
    std::vector<bool> asleep;
    restored.ledger.for_each_segment([&](const Segment& segment) { asleep.push_back(segment.is_asleep()); });
    return asleep;
  };
  apply(SleepChanged{0, 20 * kMiB, kTorch, true});
  EXPECT_EQ(state.sleeps_end, 0);
  apply(SleepChanged{20 * kMiB, 30 * kMiB, kTorch, true});
  EXPECT_EQ(sleeping(), (std::vector{true, false}));
  apply(SleepChanged{50 * kMiB, 10 * kMiB, kTorch, true});
  apply(SleepChanged{20 * kMiB, 20 * kMiB, kTorch, false});
  EXPECT_EQ(sleeping(), (std::vector{false, true}));
  EXPECT_EQ(state.sleeps_end, state.events - 1);
  EXPECT_EQ(current(Measure::reserved), 40 * kMiB);
}

TEST_F(RunStateTest, KeepsTheHostsTotalsAndTheContextsThatExist) {
  constexpr HeapId kHostCuda{4}, kPinned{5};
  replayer.read(Record::heap, heap_record(kHostCuda, {"cuda", kHost}));
  replayer.read(Record::heap, heap_record(kPinned, {"pinned", kHost, kHostCuda}));
  allocate(kHostCuda, kMiB, 1024);
  allocate(kPinned, kMiB, 600);
  apply(BlockFreed{kMiB, kPinned});
  for (const uint64_t handle : {0, 7, 7, 9}) apply(GpuContextChanged{handle, kCuda, true});
  apply(GpuContextChanged{0, kCuda, false});

  const RunState restored = restore(make_checkpoint(state));
  EXPECT_EQ(restored.host.peak[Measure::requested].bytes, 600);
  EXPECT_EQ(restored.host.current[Measure::requested], 0);
  EXPECT_EQ(restored.host.current[Measure::device], 1024);
  EXPECT_EQ(current(Measure::device), 0);
  ASSERT_EQ(restored.gpu_contexts.size(), 2);
  EXPECT_EQ(restored.gpu_contexts[0].handle, 7);
  EXPECT_EQ(restored.gpu_contexts[1].handle, 9);
}

TEST_F(RunStateTest, MergesAndSplitsMappedRanges) {
  for (const uint64_t address : {20, 60, 40})
    apply(SegmentAdded{.address = address * kMiB, .size = 20 * kMiB, .heap = kTorch, .expandable = true});
  apply(SegmentAdded{.address = 80 * kMiB, .size = 20 * kMiB, .heap = kTorch});
  EXPECT_EQ(segment_sizes(), (std::map<uint64_t, uint64_t>{{20, 60}, {80, 20}}));
  apply(SegmentRemoved{40 * kMiB, 20 * kMiB, kTorch});
  EXPECT_EQ(segment_sizes(), (std::map<uint64_t, uint64_t>{{20, 20}, {60, 20}, {80, 20}}));
  EXPECT_EQ(current(Measure::reserved), 60 * kMiB);
}

TEST_F(RunStateTest, TotalsSurviveEventsThatContradictIt) {
  apply(BlockFreed{512, kTorch});
  allocate(kTorch, 512, 100);
  allocate(kTorch, 512, 700);
  apply(FreeRequested{.address = 512, .heap = kTorch});
  apply(FreeRequested{.address = 512, .heap = kTorch});
  EXPECT_EQ(current(Measure::allocated), 0U);
  EXPECT_EQ(current(Measure::requested), 700U);
  EXPECT_EQ(state.devices[0].peak[Measure::allocated].bytes, 1024U);
}

TEST_F(RunStateTest, ThinsOldStepsAndKeepsTheFirstAndTheNewest) {
  for (int64_t step = 0; step <= 20'000; ++step) apply(StepBegan{step});
  EXPECT_LE(state.spans.finished.size(), Spans::kMaxFinished);
  EXPECT_EQ(state.spans.finished.front().begin.step, 0);
  EXPECT_EQ(state.spans.finished.end()[-2000].begin.step, 18'000);
}

TEST_F(RunStateTest, ANestedHeapsBlockAtItsParentsAddressFreesNothing) {
  apply(BlockAllocated{{.address = kMiB, .size = kMiB, .heap = kCuda, .backs_nested_heap = true}});
  apply(SegmentAdded{.address = kMiB, .size = kMiB, .heap = kTorch});
  allocate(kTorch, kMiB, 512);
  EXPECT_EQ(state.ledger.block_count(), 2U);
  EXPECT_EQ(current(Measure::allocated), 512U);
  EXPECT_EQ(current(Measure::device), kMiB);
  apply(BlockFreed{kMiB, kTorch});
  EXPECT_TRUE(state.ledger[kCuda].block_at(kMiB));
  EXPECT_EQ(current(Measure::allocated), 0U);
  EXPECT_EQ(current(Measure::device), kMiB);
}

TEST_F(RunStateTest, TwoNestedHeapsOnADeviceAddUpAndStayApart) {
  for (const HeapId heap : {kTorch, kOther}) {
    apply(SegmentAdded{.address = kMiB, .size = kMiB, .heap = heap, .expandable = true});
    allocate(heap, kMiB, heap == kTorch ? 512 : 1024);
  }
  EXPECT_EQ(current(Measure::allocated), 1536U);
  EXPECT_EQ(current(Measure::reserved), 2 * kMiB);
  apply(BlockFreed{kMiB, kTorch});
  apply(SegmentRemoved{kMiB, kMiB, kTorch});
  EXPECT_EQ(current(Measure::allocated), 1024U);
  EXPECT_EQ(current(Measure::reserved), kMiB);
  const RunState restored = restore(make_checkpoint(state));
  EXPECT_EQ(restored.heap(kOther), (Heap{"other", 0, kCuda}));
  EXPECT_TRUE(restored.ledger[kOther].block_at(kMiB) && restored.ledger[kOther].segments.at(kMiB));
  EXPECT_FALSE(restored.ledger[kTorch].block_at(kMiB) || restored.ledger[kTorch].segments.at(kMiB));
}

TEST_F(RunStateTest, AHeapMustBeDefinedAndInOneWay) {
  EXPECT_THROW(allocate(HeapId{4}, 512, 1), FormatError);
  EXPECT_THROW(replayer.read(Record::heap, heap_record(kTorch, {"torch", 1, kCuda})), FormatError);
  EXPECT_THROW(replayer.read(Record::heap, heap_record(HeapId{4}, {"its own parent", 0, HeapId{4}})),
               FormatError);
}

TEST_F(RunStateTest, RolesHoldersAndModulesSurviveACheckpoint) {
  apply(BlockAllocated{{.address = 512, .heap = kTorch}});
  apply(BlockDescribed{512, ContextId::none, kTorch, BlockRole::saved});
  apply(BlockDescribed{512, definitions.define(make_context({.name = "w"})), kTorch, BlockRole::parameter});
  apply(BlockDescribed{512, definitions.define(make_context({.name = "x"})), kTorch, BlockRole::saved});
  apply(BlockHeld{512, 0, definitions.define_text("model.w"), kTorch});
  apply(BlockHeld{1024, 0, definitions.define_text("nothing"), kTorch});
  apply(ModelCalled{});
  state.modules = {nullptr, nullptr, std::make_shared<const ModuleName>(ModuleName{"layers.0", "Linear"})};

  const RunState restored = restore(make_checkpoint(state));
  const Block block = restored.ledger[kTorch].block_at(512).value();
  EXPECT_EQ(block.role, BlockRole::parameter);
  EXPECT_EQ(block.variable->name, "w");
  EXPECT_EQ(block.holder->path, "model.w");
  EXPECT_EQ(block.holder->viewed_bytes, 0);
  EXPECT_EQ(restored.model_calls, 1);
  EXPECT_EQ(restored.modules.at(2)->path + " " + restored.modules.at(2)->type, "layers.0 Linear");
}

TEST_F(RunStateTest, ContextsTextsAndControlsSurviveACheckpoint) {
  const ContextRef context = make_context({"weight", ModuleId{3}, "bfloat16", {{3, 0, 5}}, "tag", "0/1"});
  const ContextRef scalar = make_context({.shape = std::vector<uint64_t>()});
  apply(BlockAllocated{{.address = 512, .heap = kTorch}, definitions.define(context)});
  apply(BlockAllocated{{.address = 1024, .heap = kTorch}, definitions.define(scalar)});
  apply(RegionBegan{.name = definitions.define_text("query")});
  apply(DumpRequested{
      .window = {1, 3}, .folder = definitions.define_text("query/1"), .reason = DumpReason::region});
  apply(LimitSet{0, kTorch});
  for (const char* settings : {"max_split_size_mb:64", "expandable_segments:True", "max_split_size_mb:64"})
    apply(SettingsChanged{definitions.define_text(settings), kTorch});
  apply(PoolUsersChanged{{1, 0}, {2, true, false, true}, kTorch});
  apply(PoolUsersChanged{{0, 7}, {1}, kTorch});
  apply(PoolUsersChanged{{0, 7}, {0}, kTorch});
  apply(CaptureChanged{{1, 0}, kTorch, true, 0});
  apply(CaptureChanged{{0, 7}, kTorch, true, 0});
  apply(CaptureChanged{{}, kTorch, true, 1});
  apply(CaptureChanged{{0, 7}, kTorch, false, 1});

  const RunState restored = restore(make_checkpoint(state));
  const Context kept = *restored.ledger[kTorch].block_at(512)->context;
  EXPECT_EQ(kept.name + " " + kept.metadata + " " + kept.compile_context + " " + kept.dtype,
            "weight tag 0/1 bfloat16");
  EXPECT_EQ(kept.module, ModuleId{3});
  EXPECT_EQ(kept.shape, context->shape);
  EXPECT_EQ(restored.ledger[kTorch].block_at(1024)->context->shape, scalar->shape);
  EXPECT_EQ(restored.spans.open.at(0).region, "query");
  EXPECT_EQ(restored.dumps.at(0).folder, "query/1");
  EXPECT_EQ(restored.dumps.at(0).window, (EventRange{1, 3}));
  EXPECT_EQ(restored.ledger[kTorch].controls,
            (AllocatorControls{0,
                               {"expandable_segments:True", "max_split_size_mb:64"},
                               {{{1, 0}, {2, true, false, true}}},
                               {PoolId{1, 0}},
                               1}));
  EXPECT_EQ(restored.ledger[kOther].controls, AllocatorControls());
}

TEST_F(RunStateTest, IsRestoredFromACheckpointOfSeveralParts) {
  const SiteRef site =
      make_site({.python = make_stack({{make_code({.python_minor = 12, .path = "a.py"}), 4, true}})});
  state.facts["rank"] = "3";
  apply(StepBegan{7});
  for (uint64_t block = 1; block <= 100'000; ++block) allocate(kTorch, block * 512, 100, site);
  apply(FreeRequested{512, definitions.define_text("a -> a"), kTorch, true});

  const Checkpoint checkpoint = make_checkpoint(state);
  EXPECT_GT(checkpoint.parts.size(), 1U);
  const RunState restored = restore(checkpoint);
  const HeapLedger& heap = restored.ledger[kTorch];
  EXPECT_EQ(heap.blocks.size(), 100'000U);
  EXPECT_TRUE(heap.block_at(512)->free_pending);
  EXPECT_EQ(heap.block_at(1024)->birth.site->digest, site->digest);
  EXPECT_EQ(heap.block_at(1024)->birth.step, 7);
  EXPECT_EQ(restored.cycle_tally.cycles.at(0).chain, "a -> a");
  EXPECT_EQ(make_checkpoint(restored).parts, checkpoint.parts);
}

}  // namespace
}  // namespace gpumemtrace
