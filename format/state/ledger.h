// What each heap has handed out, and what it holds to do so.
#pragma once

#include <span>

#include "format/state/allocator_controls.h"
#include "format/state/block_table.h"
#include "format/state/segment_map.h"

namespace gpumemtrace {

// Expandable pieces that have joined count as one, with the birth of the lowest.
struct Segment : SegmentAdded {
  Stamp birth;
  uint64_t unbacked = 0;  // the bytes whose physical memory the job has taken away

  bool is_asleep() const { return unbacked >= size; }
  bool joins(const Segment& other) const {
    return expandable && other.expandable && stream == other.stream && pool == other.pool;
  }
};

struct HeapLedger {
  BlockTable blocks;
  SegmentMap<Segment> segments;
  AllocatorControls controls;

  std::optional<Block> block_at(uint64_t address) const;
};

// It lasts until the ledger next changes.
struct BlockHandle {
  uint64_t born = 0;  // the index of its event
  BlockTable::Place place = 0;
  HeapId heap = HeapId::none;
};

class Ledger {
 public:
  // A heap that nothing has happened in is empty.
  const HeapLedger& operator[](HeapId heap) const {
    static const HeapLedger& empty = *new HeapLedger;
    return static_cast<size_t>(heap) < heaps_.size() ? heaps_[static_cast<size_t>(heap)] : empty;
  }
  HeapLedger& to_change(HeapId heap) {
    if (static_cast<size_t>(heap) >= heaps_.size()) heaps_.resize(static_cast<size_t>(heap) + 1);
    return heaps_[static_cast<size_t>(heap)];
  }

  Block operator[](BlockHandle handle) const;

  // In no particular order. Each block lasts only for its visit.
  template <typename Visit>
  void for_each_block(Visit visit) const {
    Block block;
    for (const HeapLedger& heap : heaps_) {
      for (BlockTable::Place place = 0; place < heap.blocks.size(); ++place) {
        heap.blocks.expand(place, block);
        visit(std::as_const(block));
      }
    }
  }
  // By heap and address.
  template <typename Visit>
  void for_each_segment(Visit visit) const {
    for (const HeapLedger& heap : heaps_) {
      for (const auto& [address, segment] : heap.segments.by_address()) visit(segment);
    }
  }
  std::vector<BlockHandle> blocks_by_birth() const;
  std::span<const HeapLedger> heaps() const { return heaps_; }

  // One object for a run of equal holders, as of the tensors in a list, so that their blocks share it.
  const HolderRef& share_holder(const std::string& path, std::optional<uint64_t> viewed_bytes);
  // Lets go of the sites and contexts of blocks that are gone.
  void tidy();

  size_t block_count() const;
  // Of all the things that have no fixed limit.
  size_t item_count() const;

 private:
  std::vector<HeapLedger> heaps_;  // by id
  HolderRef latest_holder_;
};

}  // namespace gpumemtrace
