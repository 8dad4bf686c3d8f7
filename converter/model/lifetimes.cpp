#include "converter/model/lifetimes.h"

#include <algorithm>

namespace gpumemtrace {

uint64_t LifetimeTable::known_moment(uint64_t moment) const {
  for (const EventRange gap : gaps) {
    if (gap.contains(moment)) return gap.begin;
  }
  return std::clamp(moment, events.begin, events.end);
}

DeviceUsage LifetimeTable::usage_at(uint64_t moment, int device) const {
  DeviceUsage usage;
  if (device == kHost) return usage;
  if (const auto taken = samples.find(device); taken != samples.end())
    usage.sample = taken->second.at(moment);
  for (const BlockLifetime& block : blocks) {
    if (block.born >= moment) break;
    if (block.device != device || !block.exists_at(moment)) continue;
    if (block.in_nested_heap) {
      usage.current[Measure::allocated] += block.is_in_use_at(moment) ? block.size : 0;
      usage.current[Measure::requested] += block.requested;
    } else if (!block.uncharged) {
      usage.current[Measure::device] += block.size;
    }
  }
  for (const SegmentLifetime& segment : segments) {
    if (segment.device == device && segment.exists_at(moment))
      usage.current[Measure::reserved] += segment.size;
  }
  return usage;
}

uint64_t LifetimeTable::managed_bytes_at(uint64_t moment) const {
  uint64_t total = 0;
  for (const BlockLifetime& block : blocks) {
    if (block.born >= moment) break;
    if (block.is_managed() && block.exists_at(moment)) total += block.size;
  }
  return total;
}

bool LifetimeTable::is_graph_pool(HeapId heap, PoolId pool, uint64_t moment) const {
  // PyTorch numbers the pools that it makes for single graphs this way.
  if (!knows_pools) return pool.first != 0;
  const auto found = pool_has_graph.find({heap, pool});
  return found != pool_has_graph.end() && found->second.at(moment);
}

size_t LifetimeTable::first_born_from(uint64_t index) const {
  const auto is_older = [&](const BlockLifetime& block) { return block.born < index; };
  return std::partition_point(blocks.begin(), blocks.end(), is_older) - blocks.begin();
}

}  // namespace gpumemtrace
