#include "converter/analysis/moment.h"

#include <algorithm>

namespace gpumemtrace {

Moment Moment::of(const LifetimeTable& table, uint64_t events, int device, CallSites& sites) {
  events = table.known_moment(events);
  Moment moment{.device = device,
                .events = events,
                .step = table.step.at(events, kSetUp),
                .usage = table.usage_at(events, device)};
  moment.driver = Reconciliation(moment.usage.sample, table.managed_bytes_at(events));

  moment.heaps = table.heaps;
  std::map<uint64_t, SegmentAdded> asleep;
  for (const SegmentLifetime& segment : table.segments) {
    if (segment.device != device || !segment.exists_at(events)) continue;
    if (segment.is_asleep) {
      asleep.emplace(segment.address, segment);
      continue;
    }
    moment.segments.push_back(segment);
    if (table.is_graph_pool(segment.heap, segment.pool, events)) moment.graph_pools.insert(segment.pool);
  }

  std::map<uint64_t, uint64_t> asleep_in_blocks;  // by segment
  const Categories categories(table, {events, events}, sites);
  for (size_t row = 0, end = table.first_born_from(events); row < end; ++row) {
    const BlockLifetime& block = table.blocks[row];
    if (block.device == kHost && !block.in_nested_heap && !block.uncharged && block.exists_at(events))
      moment.pinned_bytes += block.size;
    if (block.device != device || !block.exists_at(events) || !block.is_listed()) continue;
    if (const SegmentAdded* home = first_overlap(asleep, block.address, block.end_address());
        home && home->heap == block.heap) {
      asleep_in_blocks[home->address] += block.size;
      continue;
    }
    moment.blocks.push_back({block, &categories.site_of(block), categories.of(row),
                             !block.is_in_use_at(events), table.label_of(block)});
  }
  for (const auto& [address, segment] : asleep)
    moment.sleeping.emplace_back(segment, asleep_in_blocks[address]);
  std::sort(moment.segments.begin(), moment.segments.end(),
            [](const SegmentAdded& a, const SegmentAdded& b) { return a.address < b.address; });
  return moment;
}

std::vector<const HeapTerms*> Moment::allocators() const {
  std::set<const HeapTerms*> found;
  for (const SegmentAdded& segment : segments) found.insert(&terms(segment.heap));
  if (failed_in_nested_heap()) found.insert(&terms_of(oom_heap));
  if (found.empty()) return {&kTorchTerms};
  std::vector list(found.begin(), found.end());
  std::ranges::sort(list, {}, &HeapTerms::is_arena);
  return list;
}

std::string Moment::allocator_names() const {
  std::string names;
  for (const HeapTerms* allocator : allocators())
    names.append(names.empty() ? "" : " and ").append(allocator->owner);
  return names;
}

std::vector<BlockGroup> group_by_line(const std::vector<LiveBlock>& blocks) {
  std::map<std::pair<std::string_view, Category>, size_t> places;
  std::vector<BlockGroup> groups;
  std::vector<uint64_t> largest;
  for (const LiveBlock& block : blocks) {
    if (block.is_pending) continue;
    const auto [place, is_new] = places.try_emplace({block.call->line, block.category}, groups.size());
    if (is_new) {
      groups.push_back({block.call, block.category});
      largest.push_back(0);
    }
    BlockGroup& group = groups[place->second];
    group.amount.bytes += block.size;
    ++group.amount.blocks;
    if (block.size > largest[place->second]) {
      largest[place->second] = block.size;
      group.site = block.call;
    }
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](const BlockGroup& a, const BlockGroup& b) { return a.amount.bytes > b.amount.bytes; });
  return groups;
}

BytesByCategory sum_by_category(const std::vector<LiveBlock>& blocks) {
  BytesByCategory sums{};
  for (const LiveBlock& block : blocks) {
    if (!block.is_pending) sums[static_cast<size_t>(block.category)] += block.size;
  }
  return sums;
}

}  // namespace gpumemtrace
