// The recorder's short way stages the same events as its general one.
#include "preload/core/recorder.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <thread>

#include "format/codec/fields.h"
#include "format/codec/staged_records.h"
#include "preload/platform/per_thread.h"

namespace gpumemtrace {
namespace {

using Numbers = std::vector<std::vector<uint64_t>>;

// Without their times.
Numbers staged_events(Recorder& recorder) {
  const StagingRing& ring = recorder.queue().ring();
  Numbers events;
  Batch batch;
  for (uint64_t offset = 0; offset < ring.committed();) {
    const uint64_t reached = read_staged(ring.data(), offset, ring.committed(), batch);
    if (std::exchange(offset, reached) == reached) throw FormatError("a record fails its checksum");
    for (const Event& event : batch.events) {
      auto& numbers =
          events.emplace_back(std::vector<uint64_t>{event.body.index(), event.thread, to_stored(event.site)});
      event.visit([&](const auto& body) {
        for_each_field(body, [&](const auto& field) { numbers.push_back(to_stored(field)); });
      });
    }
  }
  return events;
}

TEST(ShortWay, KeepsEveryFieldAtAndPastWhatAShortRecordHolds) {
  Recorder shorter(StagingRing::in_memory(1 << 22));
  Recorder general(StagingRing::in_memory(1 << 22));
  const uint32_t epoch = shorter.number(Origin()).epoch;
  const Allocation plain{
      .address = 0x7f0012345600, .size = 1024, .requested = 1000, .stream = 77, .heap = HeapId{2}};
  std::vector<Allocation> blocks(4, plain);
  blocks[1].pool = {0, 1};
  blocks[2].memory = Memory::pooled;
  blocks[3].uncharged = true;
  for (unsigned bit = 0; bit < 64; ++bit) {
    for (const auto field :
         {&Allocation::address, &Allocation::size, &Allocation::requested, &Allocation::stream})
      blocks.emplace_back(plain).*field |= uint64_t{1} << bit;
    blocks.emplace_back(plain).heap = static_cast<HeapId>(1 << bit % 10);
  }
  for (unsigned turn = 0; const Allocation& block : blocks) {
    const SiteId site{1U << turn % 32};
    const ContextId context{1U << turn++ / 11 % 32};
    ASSERT_TRUE(shorter.record_allocation(block, {site, epoch}, {context, epoch}));
    shorter.record_role(block.heap, block.address, BlockRole::temporary);
    ASSERT_TRUE(shorter.record_free(block.heap, block.address, {site, epoch}));
    const auto expect = [&](const EventBody& body, SiteId at) {
      general.queue().append({body, 0, thread_id(), at});
    };
    expect(BlockAllocated{block, context}, site);
    expect(BlockDescribed{block.address, ContextId::none, block.heap, BlockRole::temporary}, SiteId::none);
    expect(FreeRequested{.address = block.address, .heap = block.heap}, site);
    expect(BlockFreed{block.address, block.heap}, site);
  }
  EXPECT_EQ(staged_events(shorter), staged_events(general));
  EXPECT_EQ(shorter.events(), 4 * blocks.size());
  EXPECT_LT(shorter.queue().ring().committed(), general.queue().ring().committed() * 4 / 5);
}

TEST(ShortWay, RefusesTheNumbersOfAnEarlierEpoch) {
  Recorder recorder(StagingRing::in_memory(4096));
  const Numbered<SiteId> old_site = recorder.number(Origin());
  const Numbered<ContextId> old_context = recorder.number_context(context_record({.name = "a"}));
  const Allocation block{.address = 512, .size = 1, .heap = HeapId{1}};
  recorder.request_epoch();
  EXPECT_FALSE(recorder.record_free(block.heap, block.address, old_site));
  const Numbered<SiteId> site = recorder.number(Origin());
  EXPECT_FALSE(recorder.record_allocation(block, site, old_context));
  EXPECT_FALSE(recorder.record_variable(block.heap, block.address, BlockRole::gradient, old_context));
  EXPECT_EQ(recorder.events(), 0);

  const Numbered<ContextId> context = recorder.number_context(context_record({.name = "b"}));
  EXPECT_EQ(context.id, ContextId{1});
  EXPECT_TRUE(recorder.record_allocation(block, site, context));
  EXPECT_EQ(recorder.events(), 1);
}

TEST(ShortWay, IsNotCancelledWhileItWaitsForRoom) {
  Recorder recorder(StagingRing::in_memory(4096));
  const HeapId heap = recorder.heap(kCudaHeaps, 0);
  const Numbered<SiteId> site = recorder.number(Origin());
  std::jthread([&] {
    pthread_cancel(pthread_self());
    for (int turn = 0; turn < 200; ++turn) recorder.record_free(heap, 512, site);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_TRUE(recorder.queue().taken_over());
  EXPECT_EQ(recorder.events(), 400);
}

}  // namespace
}  // namespace gpumemtrace
