// One device at its peak or at an OOM: everything that was alive there. Every analysis starts from this.
#pragma once

#include <set>

#include "converter/analysis/categories.h"
#include "converter/analysis/reconciliation.h"
#include "converter/model/heap_terms.h"

namespace gpumemtrace {

// A block of a nested heap, or something that other code took from the driver.
struct LiveBlock : BlockLifetime {
  const CallSite* call = nullptr;
  Category category = Category::other;
  bool is_pending = false;  // its free has been requested
  BlockLabel label;
  bool outlived_walk = false;  // see take_later_holders()
};

struct Moment {
  // The table must reach a margin beyond `events` on either side. On the host, it holds pinned memory.
  static Moment of(const LifetimeTable& table, uint64_t events, int device, CallSites& sites);

  uint64_t bytes(Measure of) const { return usage.current[of]; }
  bool is_on_host() const { return device == kHost; }
  // Whether the request that failed was one to a nested heap, and not to the driver.
  bool failed_in_nested_heap() const { return oom && oom_heap.is_nested(); }
  bool failed_in_arena() const { return failed_in_nested_heap() && terms_of(oom_heap).is_arena; }
  const HeapTerms& terms(HeapId heap) const { return terms_of(heaps.at(static_cast<size_t>(heap))); }
  // Of the nested heaps that have memory here or ran out, the caching one first. PyTorch's if there is none.
  std::vector<const HeapTerms*> allocators() const;
  // "PyTorch", "XLA" or "PyTorch and XLA"
  std::string allocator_names() const;

  int device = 0;
  Measure measure = Measure::allocated;
  uint64_t events = 0;  // how many came before it
  int64_t step = kSetUp;
  std::string step_name;  // "step 3", "set-up", "tear-down", or nothing
  std::optional<Oom> oom;
  Heap oom_heap;
  DeviceUsage usage;
  uint64_t pinned_bytes = 0;  // of the host
  Reconciliation driver;
  std::vector<LiveBlock> blocks;       // in order of birth
  std::vector<SegmentAdded> segments;  // in order of address
  std::set<PoolId> graph_pools;        // the private pools that a live CUDA graph uses
  // What is asleep is in none of those.
  std::vector<std::pair<SegmentAdded, uint64_t>> sleeping;  // each segment, and the bytes of its blocks
  std::vector<Heap> heaps;                                  // by id
};

// Blocks that have something in common.
struct BlockGroup {
  const CallSite* site = nullptr;  // these two are those of its largest block
  Category category = Category::other;
  Amount amount;
};
// Both leave out pending frees. The largest group comes first.
std::vector<BlockGroup> group_by_line(const std::vector<LiveBlock>& blocks);  // and by category
BytesByCategory sum_by_category(const std::vector<LiveBlock>& blocks);

}  // namespace gpumemtrace
