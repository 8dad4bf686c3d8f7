// The recorder, its queue and the compactor's thread, with a ring so small that it fills.
#include "preload/core/compactor.h"

#include <thread>

#include "format/events/facts.h"
#include "format/reader/trace.h"
#include "tests/unit/support/temporary_folder.h"

namespace gpumemtrace {
namespace {

class Compaction : public InTemporaryFolder, CompactorObserver {
 protected:
  ~Compaction() override {
    if (thread_.joinable()) compactor_.finish(Compactor::Ending::abrupt);
  }

  void start() {
    thread_ = std::jthread([this] { compactor_.run(); });
  }

  // Each block has a byte and stays, and its context is named after its index.
  void allocate(uint64_t count) {
    for (; count > 0; --count) {
      const uint64_t index = recorder.events();
      const ContextRef context = make_context({.name = std::to_string(index)});
      const Allocation block{.address = index, .size = 1, .heap = recorder.heap(kCudaHeaps, 0)};
      recorder.record({BlockAllocated{block}}, Origin(), {.context = &context});
    }
  }

  // By the short way. Every second block is freed at once, and all have a context that is named after
  // `first`.
  void allocate_shortly(uint64_t first, uint64_t count) {
    const HeapId heap = recorder.heap(kCudaHeaps, 0);
    Numbered<SiteId> site;
    Numbered<ContextId> context;
    for (uint64_t number = first; number < first + count; ++number) {
      const Allocation block{.address = 512 * number, .size = 1, .heap = heap};
      while (!recorder.record_allocation(block, site, context)) {
        site = recorder.number(Origin());
        context = recorder.number_context(context_record({.name = std::to_string(first)}));
      }
      if (number % 2 == 0) continue;
      while (!recorder.record_free(heap, block.address, site)) site = recorder.number(Origin());
      if (number % 101 == 0) recorder.request_epoch();
    }
  }

  // For the compactor to store all that there is.
  void wait() {
    const uint64_t events = recorder.events();
    recorder.queue().wake_compactor();
    for (uint64_t stored = stored_; stored < events; stored = stored_) stored_.wait(stored);
  }

  Trace exit() {
    recorder.set_fact(fact::kExitStatus, "0");
    recorder.close();
    EXPECT_TRUE(compactor_.finish(Compactor::Ending::exit));
    thread_.join();
    return Trace(folder);
  }

  // Returns how many events the trace shows.
  uint64_t expect_exact(const Trace& trace) {
    struct Counter : EventVisitor {
      void applied(const Event& /*event*/, const RunState& /*state*/) override { ++count; }
      uint64_t count = 0;
    } counter;
    const RunState state = trace.replay(trace.range(), counter);
    EXPECT_EQ(state.ledger.block_count(), recorder.events());
    state.ledger.for_each_block(
        [](const Block& block) { EXPECT_EQ(block.context->name, std::to_string(block.birth.index)); });
    EXPECT_EQ(trace.summary().devices.at(0).current[Measure::device], recorder.events());
    EXPECT_TRUE(trace.damage().empty()) << trace.damage().front().sentence;
    return counter.count;
  }

  Recorder recorder{StagingRing::in_file(folder / kStagingName, 4096)};

 private:
  std::optional<uint64_t> events_stored(uint64_t next_event, const std::function<bool()>&) override {
    stored_ = next_event;
    stored_.notify_all();
    return std::nullopt;
  }

  std::atomic<uint64_t> stored_ = 0;
  SegmentStore store_{folder, 1 << 16};
  Compactor compactor_{recorder, store_, *this};
  std::jthread thread_;
};

TEST_F(Compaction, EveryEventIsHandedOverAcrossRotations) {
  start();
  for (int round = 0; round < 60; ++round) {
    allocate(20);
    wait();
  }
  const Trace trace = exit();
  EXPECT_EQ(expect_exact(trace), 1200);
  EXPECT_GT(list_segments(folder).size(), 1);
}

TEST_F(Compaction, ThreadsOnTheShortWayKeepTheirContextsAcrossEpochs) {
  constexpr uint64_t kThreads = 4, kEach = 1000;
  start();
  std::vector<std::jthread> threads(kThreads);
  for (uint64_t first = 0; std::jthread& thread : threads)
    thread = std::jthread([this](uint64_t from) { allocate_shortly(from, kEach); },
                          std::exchange(first, first + kEach));
  threads.clear();
  const Trace trace = exit();
  const RunState state = trace.state_at(trace.range().end);
  EXPECT_EQ(state.events, 2 * kThreads * kEach);
  EXPECT_EQ(state.ledger.block_count(), kThreads * kEach / 2);
  state.ledger.for_each_block([&](const Block& block) {
    EXPECT_EQ(block.context->name, std::to_string(block.address / 512 / kEach * kEach));
  });
}

TEST_F(Compaction, AnExitStoresTheSummaryAndRemovesTheRing) {
  start();
  allocate(5);
  const Trace trace = exit();
  EXPECT_EQ(trace.ending(), TraceEnding::exited);
  EXPECT_FALSE(std::filesystem::exists(folder / kStagingName));
  TraceFiles files(folder);
  EXPECT_EQ(files.chunks_of(files.segments().rbegin()->first)->back().header.type, ChunkType::summary);
  EXPECT_EQ(summary_records(trace.summary()), summary_records(trace.state_at(5)));
}

TEST_F(Compaction, AStallLosesHistoryButNoStateAndRecordingResumes) {
  allocate(200);
  ASSERT_TRUE(recorder.queue().taken_over());
  start();
  wait();
  allocate(10);
  const Trace trace = exit();
  const uint64_t lost = trace.summary().lost_events;
  EXPECT_GT(lost, 0);
  EXPECT_EQ(trace.gaps(), (std::vector<EventRange>{{200 - lost, 200}}));
  EXPECT_EQ(expect_exact(trace), 210 - lost);
}

TEST_F(Compaction, ADeletedFolderStartsAgainWithEveryLiveBlock) {
  start();
  allocate(10);
  wait();
  std::filesystem::remove_all(folder);
  allocate(200);
  const Trace trace = exit();
  EXPECT_GE(trace.range().begin, 10);
  EXPECT_EQ(expect_exact(trace) + trace.summary().lost_events, 210);
}

}  // namespace
}  // namespace gpumemtrace
