#include "converter/export/state_bridge.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

bool is_older(const Entry& a, const Entry& b) { return a.index < b.index; }

// An address may have been used again, so an entry is the same only if it came from the same event.
template <typename Table, typename Key>
const Entry* counterpart(const Table& table, const Key& key, const Entry& entry) {
  const auto found = table.find(key);
  return found != table.end() && found->second.index == entry.index ? &found->second : nullptr;
}

template <typename Table>
void add_missing(const Table& from, const Table& other, std::vector<Entry>& out) {
  const size_t first = out.size();
  for (const auto& [key, entry] : from) {
    if (!counterpart(other, key, entry)) out.push_back(entry);
  }
  std::sort(out.begin() + first, out.end(), is_older);
}

// A mapped range grows and shrinks while blocks live in it, so only its pieces come and go.
bool is_same_memory(const Entry& a, const Entry& b) {
  if (a.event.kind != Kind::segment_map || b.event.kind != Kind::segment_map) return a.index == b.index;
  return a.event.device == b.event.device && a.event.stream == b.event.stream &&
         a.event.pool_first == b.event.pool_first && a.event.pool_second == b.event.pool_second;
}

void add_missing_segments(const LiveState& from, const LiveState& other, std::vector<Entry>& out) {
  for (const auto& [address, whole] : from.segments) {
    const Entry& segment = whole;
    uint64_t next = address;
    const auto add_up_to = [&](uint64_t end) {
      if (next >= end) return;
      Event& piece = out.emplace_back(segment).event;
      piece.address = next;
      piece.size = end - next;
    };
    const Entry* first = other.segment_at(address);
    for (auto kept = other.segments.lower_bound(first ? first->event.address : address);
         kept != other.segments.end() && kept->first < segment.end_address(); ++kept) {
      if (!is_same_memory(segment, kept->second)) continue;
      add_up_to(kept->first);
      next = kept->second.end_address();
    }
    add_up_to(segment.end_address());
  }
}

// A joined range bears the birth of its lowest piece, which may be later than that of a block in it.
void date_before_blocks(std::vector<Entry>& segments, const LiveState& state) {
  for (const auto& [address, block] : state.blocks) {
    const uint64_t begin = address, end = address + block.event.rounded;
    auto segment = std::partition_point(segments.begin(), segments.end(),
                                        [&](const Entry& s) { return s.end_address() <= begin; });
    for (; segment != segments.end() && segment->event.address < end; ++segment) {
      if (segment->index <= block.index) continue;
      segment->index = block.index;
      segment->step = block.step;
      segment->event.time_us = block.event.time_us;
    }
  }
}

}  // namespace

StateBridge::StateBridge(const LiveState& before, const LiveState& after) {
  add_missing(before.blocks, after.blocks, gone);
  add_missing_segments(before, after, gone);
  add_missing(before.cuda_allocations, after.cuda_allocations, gone);

  add_missing_segments(after, before, born);
  date_before_blocks(born, after);
  add_missing(after.cuda_allocations, before.cuda_allocations, born);
  add_missing(after.blocks, before.blocks, born);
  std::stable_sort(born.begin(), born.end(), is_older);

  // The heap passes over those that were pending already.
  for (const auto& [address, block] : after.blocks) {
    if (block.event.has(flag::kPendingFree)) pending_free.push_back(block);
  }
  std::sort(pending_free.begin(), pending_free.end(), is_older);
}

}  // namespace gpumemtrace
