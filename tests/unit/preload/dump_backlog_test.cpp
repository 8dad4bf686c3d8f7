#include "preload/dumps/dump_backlog.h"

#include <gtest/gtest.h>

namespace gpumemtrace::dumps {
namespace {

DumpMarker marker_at(uint64_t index, DumpReason reason) { return {"", reason, {index / 2, index}, index}; }

TEST(DumpBacklog, ForgetsWhatKeepWouldDeleteForEachReasonApart) {
  DumpBacklog backlog(2);
  backlog.add(marker_at(10, DumpReason::region));
  for (const uint64_t index : {20, 30, 40}) backlog.add(marker_at(index, DumpReason::periodic));
  EXPECT_FALSE(backlog.has_overflowed());
  EXPECT_EQ(backlog.oldest_event_needed(), 5);
  std::vector<uint64_t> taken;
  while (const auto marker = backlog.take_before(40)) taken.push_back(marker->index);
  EXPECT_EQ(taken, (std::vector<uint64_t>{10, 30}));
  EXPECT_EQ(backlog.first_index(), 40);
}

TEST(DumpBacklog, PastItsLimitDropsTheOldestAndSaysSo) {
  DumpBacklog backlog(0);
  for (uint64_t index = 0; index < DumpBacklog::kMaxOfOneReason; ++index)
    backlog.add(marker_at(index, DumpReason::region));
  EXPECT_FALSE(backlog.has_overflowed());
  backlog.add(marker_at(DumpBacklog::kMaxOfOneReason, DumpReason::region));
  EXPECT_TRUE(backlog.has_overflowed());
  EXPECT_EQ(backlog.size(), DumpBacklog::kMaxOfOneReason);
  EXPECT_EQ(backlog.first_index(), 1);
}

}  // namespace
}  // namespace gpumemtrace::dumps
