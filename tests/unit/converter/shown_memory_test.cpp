#include <gtest/gtest.h>

#include "converter/pickle/driver_layer.h"

namespace gpumemtrace {
namespace {

class ShownMemoryTest : public testing::Test {
 protected:
  static ShownEvent event(Action action, uint64_t address, uint64_t size) {
    return {.action = action, .address = address, .size = size, .block_size = size};
  }
  void apply(Action action, uint64_t address, uint64_t size) {
    memory.apply(event(action, address, size), nullptr);
  }
  void allocate(const Allocation& block) {
    driver.allocate(block, event(Action::alloc, block.address, block.size), nullptr);
  }
  void free(const Allocation& block) { driver.free(block, {}, nullptr); }

  // The events since the last call. A star marks one that was made up.
  std::string shown() { return std::exchange(shown_, {}); }

  ShownMemory memory{[this](const ShownEvent& event, const SiteRef&) {
    constexpr const char* kNames[] = {"alloc", "request", "free",     "segment", "release",
                                      "map",   "unmap",   "snapshot", "oom"};
    shown_ += std::string(event.synthetic ? "*" : "") + kNames[static_cast<int>(event.action)] + " " +
              std::to_string(event.address) + "+" + std::to_string(event.size) + "; ";
  }};
  DriverLayer driver{memory, Layers::all};

 private:
  std::string shown_;
};

TEST_F(ShownMemoryTest, ABlockOutsideEverySegmentGetsItsOwnForItsLifetime) {
  apply(Action::alloc, 100, 10);
  EXPECT_EQ(shown(), "segment 100+10; alloc 100+10; ");
  apply(Action::free_completed, 100, 10);
  EXPECT_EQ(shown(), "request 100+10; free 100+10; release 100+10; ");
  EXPECT_TRUE(memory.segments().empty());
}

TEST_F(ShownMemoryTest, AFreeThatIsRecordedLateSparesTheBlockThatTookItsBytes) {
  const Allocation earlier{.address = 100, .size = 50}, later{.address = 120, .size = 10};
  allocate(earlier);
  allocate(later);
  shown();
  free(earlier);
  EXPECT_EQ(shown(), "");
  EXPECT_EQ(memory.segments().size(), 1);

  ShownEvent on_another_device = event(Action::alloc, 120, 10);
  on_another_device.device = 1;
  driver.allocate({.address = 120, .size = 10, .heap = HeapId{2}}, on_another_device, nullptr);
  free(later);
  EXPECT_TRUE(memory.blocks().contains(120));
}

TEST_F(ShownMemoryTest, MissingFreesAreMadeUpAndUnknownOnesDropped) {
  apply(Action::segment_alloc, 100, 100);
  apply(Action::alloc, 100, 50);
  shown();
  apply(Action::free_requested, 170, 5);
  apply(Action::alloc, 120, 10);
  EXPECT_EQ(shown(), "*request 100+50; *free 100+50; alloc 120+10; ");
  apply(Action::segment_free, 100, 100);
  EXPECT_EQ(shown(), "*request 120+10; *free 120+10; release 100+100; ");
}

TEST_F(ShownMemoryTest, ABlockMaySpanMappedPieces) {
  apply(Action::segment_map, 100, 50);
  apply(Action::segment_map, 150, 50);
  apply(Action::alloc, 140, 20);
  apply(Action::segment_unmap, 180, 20);
  EXPECT_EQ(shown(), "map 100+50; map 150+50; alloc 140+20; unmap 180+20; ");
  EXPECT_EQ(memory.segments().at(100).size, 80);
}

TEST_F(ShownMemoryTest, ACudaAllocationIsAOneBlockSegmentUnlessItBacksPyTorch) {
  const Allocation backing{.address = 500, .size = 10, .backs_nested_heap = true};
  allocate(backing);
  free(backing);
  EXPECT_EQ(shown(), "");

  const Allocation own{.address = 100, .size = 10};
  allocate(own);
  free(own);
  EXPECT_EQ(shown(), "segment 100+10; alloc 100+10; request 100+10; free 100+10; release 100+10; ");
}

TEST_F(ShownMemoryTest, ACudaAllocationThatPyTorchCutsUpIsCountedOnce) {
  allocate({.address = 100, .size = 100});
  shown();
  apply(Action::alloc, 100, 10);
  EXPECT_EQ(shown(), "*request 100+100; *free 100+100; alloc 100+10; ");
  EXPECT_EQ(memory.segments().size(), 1);
}

}  // namespace
}  // namespace gpumemtrace
