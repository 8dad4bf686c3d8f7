#include "converter/pickle/state_bridge.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

// An address may have been used again, so a block is the same only if it came from the same event.
std::vector<BlockHandle> missing_blocks(std::vector<BlockHandle> blocks, const RunState& from,
                                        const RunState& other) {
  std::erase_if(blocks, [&](const BlockHandle& block) {
    const BlockTable& others = other.ledger[block.heap].blocks;
    const auto there = others.find(from.ledger[block.heap].blocks.allocation(block.place).address);
    return there != BlockTable::kNowhere && others.born(there) == block.born;
  });
  return blocks;
}

// An expandable segment grows and shrinks while blocks live in it, so only its pieces come and go.
bool is_same_memory(const Segment& a, const Segment& b) {
  return a.expandable && b.expandable ? a.joins(b) : a.birth.index == b.birth.index;
}

// By heap and address.
std::vector<Segment> missing_segments(const RunState& from, const RunState& other) {
  std::vector<Segment> pieces;
  from.ledger.for_each_segment([&](const Segment& segment) {
    uint64_t next = segment.address;
    const auto add_up_to = [&](uint64_t end) {
      if (next >= end) return;
      Segment& piece = pieces.emplace_back(segment);
      piece.address = next;
      piece.size = end - next;
    };
    const auto& others = other.ledger[segment.heap].segments;
    const Segment* first = others.at(segment.address);
    for (auto kept = others.by_address().lower_bound(first ? first->address : segment.address);
         kept != others.by_address().end() && kept->first < segment.end_address(); ++kept) {
      if (!is_same_memory(segment, kept->second)) continue;
      add_up_to(kept->first);
      next = kept->second.end_address();
    }
    add_up_to(segment.end_address());
  });
  return pieces;
}

// A joined range bears the birth of its lowest piece, which may be later than that of a block in it.
void date_before_blocks(std::vector<Segment>& segments, const RunState& state) {
  state.ledger.for_each_block([&](const Block& block) {
    auto segment = std::partition_point(segments.begin(), segments.end(), [&](const Segment& s) {
      return std::pair(s.heap, s.end_address()) <= std::pair(block.heap, block.address);
    });
    for (; segment != segments.end() && segment->heap == block.heap && segment->address < block.end_address();
         ++segment) {
      if (segment->birth.index <= block.birth.index) continue;
      segment->birth.index = block.birth.index;
      segment->birth.step = block.birth.step;
      segment->birth.time_us = block.birth.time_us;
    }
  });
}

}  // namespace

StateBridge::StateBridge(const RunState& before, const RunState& after)
    : gone_segments(missing_segments(before, after)), born_segments(missing_segments(after, before)) {
  for (const BlockHandle& block : missing_blocks(before.ledger.blocks_by_birth(), before, after))
    (before.heap(block.heap).is_nested() ? gone_nested_blocks : gone_driver_blocks).push_back(block);

  date_before_blocks(born_segments, after);
  std::ranges::stable_sort(born_segments, {}, [](const Segment& segment) { return segment.birth.index; });

  std::vector<BlockHandle> live = after.ledger.blocks_by_birth();
  std::ranges::copy_if(live, std::back_inserter(pending_free), [&](const BlockHandle& block) {
    return after.ledger[block.heap].blocks.is_pending(block.place);
  });
  born_blocks = missing_blocks(std::move(live), after, before);
  // Only a trace that was made from a snapshot can have blocks of one birth.
  const auto age = [&](const BlockHandle& block) {
    return std::pair(block.born, after.heap(block.heap).is_nested());
  };
  if (!std::ranges::is_sorted(born_blocks, {}, age)) std::ranges::stable_sort(born_blocks, {}, age);
}

}  // namespace gpumemtrace
