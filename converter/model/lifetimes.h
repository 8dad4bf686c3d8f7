// converter/model: the table of lifetimes, which every report queries. It may include converter/output and
// format/.
//
// A block has a row for as long as it matters. The table covers a stretch of a trace, so that memory stays
// bounded; TableScan moves it along. A moment is named by how many events came before it.
#pragma once

#include <deque>

#include "converter/model/label.h"
#include "format/state/run_state.h"

namespace gpumemtrace {

constexpr uint64_t kNever = UINT64_MAX;

// Each of born, let_go and freed is the index of an event.
struct BlockLifetime : Allocation {
  uint64_t born = 0;
  uint64_t let_go = kNever;  // by its user; `born` if that was before the table begins
  uint64_t freed = kNever;
  uint64_t born_us = 0;
  int64_t birth_step = kSetUp;
  uint32_t site = 0;  // these four are places in the table's lists
  uint32_t context = 0;
  uint32_t variable = 0;
  uint32_t holder = 0;  // the latest that the table knows
  uint32_t thread = 0;
  uint32_t freeing_thread = 0;
  int16_t device = kHost;
  BlockRole role = BlockRole::unknown;
  bool in_nested_heap = false;
  bool let_go_in_gap = false;  // let_go is then only the gap's last event

  // A list of a device's blocks has just these, so that it counts no byte twice.
  bool is_listed() const { return in_nested_heap || counts_for_itself(); }
  bool exists_at(uint64_t moment) const { return born < moment && moment <= freed; }
  bool is_in_use_at(uint64_t moment) const { return born < moment && moment <= let_go; }
};

// A segment that changes its extent, falls asleep or wakes gets a new row.
struct SegmentLifetime : SegmentAdded {
  uint64_t from = 0;  // it is there at the moments from this one to `until`
  uint64_t until = kNever;
  int16_t device = kHost;
  bool is_asleep = false;

  bool exists_at(uint64_t moment) const { return from <= moment && moment <= until; }
};

// An event that divides a job's work.
struct Landmark {
  enum class Kind : uint8_t { step, optimizer_edge, oom, gap };

  uint64_t index = 0;
  Kind kind = Kind::step;
};

// The values that something has had, each from some moment on.
template <typename Value>
struct Changes {
  void set(uint64_t moment, Value value) { by_moment[moment] = std::move(value); }
  Value at(uint64_t moment, Value before_any = {}) const {
    const auto later = by_moment.upper_bound(moment);
    return later == by_moment.begin() ? before_any : std::prev(later)->second;
  }
  void forget_before(uint64_t moment) {
    const auto later = by_moment.upper_bound(moment);
    if (later != by_moment.begin()) by_moment.erase(by_moment.begin(), std::prev(later));
  }

  std::map<uint64_t, Value> by_moment;
};

struct LifetimeTable {
  // The latest moment, up to this one, that is neither in a gap nor beyond the table.
  uint64_t known_moment(uint64_t moment) const;
  // Without its peaks.
  DeviceUsage usage_at(uint64_t moment, int device) const;
  uint64_t managed_bytes_at(uint64_t moment) const;
  // The place in `blocks` of the first that was born at this event or later.
  size_t first_born_from(uint64_t index) const;
  bool is_graph_pool(HeapId heap, PoolId pool, uint64_t moment) const;
  const Heap& heap(HeapId id) const { return heaps.at(static_cast<size_t>(id)); }
  BlockLabel label_of(const BlockLifetime& block) const {
    return {contexts[block.context], contexts[block.variable], holders[block.holder], modules,
            sites[block.site]};
  }

  EventRange events;                 // whose effects it holds
  std::deque<BlockLifetime> blocks;  // in order of birth
  std::deque<SegmentLifetime> segments;
  std::vector<Landmark> landmarks;  // in order
  std::vector<EventRange> gaps;     // likewise
  Changes<int64_t> step;
  std::map<int, Changes<DeviceSample>> samples;  // by device
  // Whether a CUDA graph that is alive uses a private pool. Only with `knows_pools`.
  std::map<std::pair<HeapId, PoolId>, Changes<bool>> pool_has_graph;
  bool knows_pools = false;

  std::vector<Heap> heaps;  // by id, as far as the rows name them
  std::vector<SiteRef> sites{nullptr};
  std::vector<ContextRef> contexts{nullptr};
  std::vector<HolderRef> holders{nullptr};
  std::vector<ModuleRef> modules;  // as the whole trace names them
};

}  // namespace gpumemtrace
