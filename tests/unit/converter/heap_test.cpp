#include <gtest/gtest.h>

#include "converter/export/cuda_layer.h"

namespace gpumemtrace {
namespace {

class HeapTest : public testing::Test {
 protected:
  static Event event(Kind kind, uint64_t address, uint64_t size, uint32_t flags = 0) {
    return {.address = address, .size = size, .rounded = size, .flags = flags, .device = 0, .kind = kind};
  }
  void apply(Kind kind, uint64_t address, uint64_t size) { heap.apply(event(kind, address, size), nullptr); }

  // The events since the last call. A star marks one that was made up.
  std::string shown() { return std::exchange(shown_, {}); }

  Heap heap{[this](const Event& event, const SiteRef&) {
    constexpr const char* kNames[] = {"alloc", "request", "free",     "segment", "release",
                                      "map",   "unmap",   "snapshot", "oom"};
    shown_ += std::string(event.has(kSynthetic) ? "*" : "") + kNames[static_cast<int>(event.kind)] + " " +
              std::to_string(event.address) + "+" + std::to_string(event.size) + "; ";
  }};
  CudaLayer cuda{heap};

 private:
  std::string shown_;
};

TEST_F(HeapTest, ABlockOutsideEverySegmentGetsItsOwnForItsLifetime) {
  apply(Kind::alloc, 100, 10);
  EXPECT_EQ(shown(), "segment 100+10; alloc 100+10; ");
  apply(Kind::free_completed, 100, 10);
  EXPECT_EQ(shown(), "request 100+10; free 100+10; release 100+10; ");
  EXPECT_TRUE(heap.segments().empty());
}

TEST_F(HeapTest, MissingFreesAreMadeUpAndUnknownOnesDropped) {
  apply(Kind::segment_alloc, 100, 100);
  apply(Kind::alloc, 100, 50);
  shown();
  apply(Kind::free_requested, 170, 5);
  apply(Kind::alloc, 120, 10);
  EXPECT_EQ(shown(), "*request 100+50; *free 100+50; alloc 120+10; ");
  apply(Kind::segment_free, 100, 100);
  EXPECT_EQ(shown(), "*request 120+10; *free 120+10; release 100+100; ");
}

TEST_F(HeapTest, ABlockMaySpanMappedPieces) {
  apply(Kind::segment_map, 100, 50);
  apply(Kind::segment_map, 150, 50);
  apply(Kind::alloc, 140, 20);
  apply(Kind::segment_unmap, 180, 20);
  EXPECT_EQ(shown(), "map 100+50; map 150+50; alloc 140+20; unmap 180+20; ");
  EXPECT_EQ(heap.segments().at(100).event.size, 80);
}

TEST_F(HeapTest, ACudaAllocationIsAOneBlockSegmentUnlessItBacksPyTorch) {
  const Event backing = event(Kind::cuda_alloc, 500, 10, flag::kBacksTorch);
  cuda.allocate(backing, nullptr);
  cuda.free(backing, event(Kind::cuda_free, 500, 0), nullptr);
  EXPECT_EQ(shown(), "");

  const Event own = event(Kind::cuda_alloc, 100, 10);
  cuda.allocate(own, nullptr);
  cuda.free(own, event(Kind::cuda_free, 100, 0), nullptr);
  EXPECT_EQ(shown(), "segment 100+10; alloc 100+10; request 100+10; free 100+10; release 100+10; ");
}

TEST_F(HeapTest, ACudaAllocationThatPyTorchCutsUpIsCountedOnce) {
  cuda.allocate(event(Kind::cuda_alloc, 100, 100), nullptr);
  shown();
  apply(Kind::alloc, 100, 10);
  EXPECT_EQ(shown(), "*request 100+100; *free 100+100; alloc 100+10; ");
  EXPECT_EQ(heap.segments().size(), 1);
}

}  // namespace
}  // namespace gpumemtrace
