#include "tests/unit/support/model_job.h"

namespace gpumemtrace {
namespace {

// Two of each type. No two fields are alike, and the wide ones use all their bytes.
std::vector<Event> events_of_every_type() {
  std::mt19937_64 random(1);
  std::vector<Event> events;
  for (uint32_t i = 0; i < 2 * kEventTypes; ++i) {
    Event& event = events.emplace_back(Event{.time_us = uint64_t{i} << 40, .thread = ~i, .site = SiteId{i}});
    with_event_type(i % kEventTypes, [&]<typename Body>(std::type_identity<Body>) {
      for_each_field(event.body.emplace<Body>(),
                     [&](auto& field) { from_stored(i < kEventTypes ? random() : 0, field); });
    });
  }
  return events;
}

void expect_same(const std::vector<Event>& found, const std::vector<Event>& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) EXPECT_EQ(stored_numbers(found[i]), stored_numbers(expected[i]));
}

TEST(EventCodec, EveryTypeSurvivesStagingAndABatch) {
  const std::vector<Event> events = events_of_every_type();
  StagingRing ring = StagingRing::in_memory(8192);
  for (const Event& event : events) ASSERT_TRUE(ring.append(event, 0));
  Batch staged, decoded;
  EXPECT_EQ(read_staged(ring.data(), 0, ring.committed(), staged), ring.committed());
  expect_same(staged.events, events);
  std::string bytes;
  staged.encode(bytes);
  decoded.decode(bytes);
  expect_same(decoded.events, events);
}

TEST(EventCodec, AColumnEndsWithItsLastChange) {
  Batch batch, decoded;
  for (uint64_t i = 0; i < 1000; ++i)
    batch.events.push_back({BlockFreed{i == 3 ? 0U : 512U, HeapId{1}}, i, i < 999 ? 7U : 8U});
  std::string bytes;
  batch.encode(bytes);
  decoded.decode(bytes);
  expect_same(decoded.events, batch.events);
  EXPECT_LT(bytes.size(), 3050U);  // the types, the times and the threads
}

TEST(EventCodec, ABatchMayHaveUnknownTypesAndFurtherColumns) {
  const auto freed = static_cast<char>(EventBody(BlockFreed()).index());
  ByteWriter out;
  out.text("").text(std::string{'\x7f', freed});
  out.number(0x7f).number(2).text("\5").text("anything");
  out.number(freed).number(25).text("\2");
  for (const int64_t value : {3, 4, 512, 1}) out.text(ByteWriter().signed_number(value).bytes());
  for (int column = 0; column < 20; ++column) out.text("\xff");
  Batch batch;
  batch.decode(out.bytes());
  expect_same(batch.events, {{UnknownEvent(), 5}, {BlockFreed{512, HeapId{1}}, 7, 3, SiteId{4}}});
}

TEST(EventCodec, StagingMayHaveUnknownTypesAndFurtherFields) {
  const Event event{BlockFreed{512, HeapId{1}}, 7, 3, SiteId{4}};
  char bytes[kMaxStagedEventBytes];
  const std::string longer =
      std::string(bytes, pack_event(event, *event.as<BlockFreed>(), bytes)) + "further";
  StagingRing ring = StagingRing::in_memory(4096);
  ring.append(Record{255}, longer);
  ring.append(staged_type(event), longer);
  Batch batch;
  read_staged(ring.data(), 0, ring.committed(), batch);
  expect_same(batch.events, {{UnknownEvent(), 7, 3, SiteId{4}}, event});
}

}  // namespace
}  // namespace gpumemtrace
