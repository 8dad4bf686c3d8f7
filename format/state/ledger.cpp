#include "format/state/ledger.h"

#include <algorithm>

namespace gpumemtrace {

std::optional<Block> HeapLedger::block_at(uint64_t address) const {
  std::optional<Block> block;
  if (const auto place = blocks.find(address); place != BlockTable::kNowhere)
    blocks.expand(place, block.emplace());
  return block;
}

Block Ledger::operator[](BlockHandle handle) const {
  Block block;
  (*this)[handle.heap].blocks.expand(handle.place, block);
  return block;
}

std::vector<BlockHandle> Ledger::blocks_by_birth() const {
  const auto is_older = [](const BlockHandle& a, const BlockHandle& b) { return a.born < b.born; };
  std::vector<BlockHandle> handles;
  handles.reserve(block_count());
  for (size_t heap = 0; heap < heaps_.size(); ++heap) {
    const BlockTable& blocks = heaps_[heap].blocks;
    for (BlockTable::Place place = 0; place < blocks.size(); ++place)
      handles.push_back({blocks.born(place), place, static_cast<HeapId>(heap)});
    // Blocks that pile up are in order already, but for the latest.
    const auto first = handles.end() - static_cast<ptrdiff_t>(blocks.size());
    const auto unsorted = std::is_sorted_until(first, handles.end(), is_older);
    std::stable_sort(unsorted, handles.end(), is_older);
    std::inplace_merge(first, unsorted, handles.end(), is_older);
    std::inplace_merge(handles.begin(), first, handles.end(), is_older);
  }
  return handles;
}

const HolderRef& Ledger::share_holder(const std::string& path, std::optional<uint64_t> viewed_bytes) {
  if (!latest_holder_ || latest_holder_->path != path || latest_holder_->viewed_bytes != viewed_bytes)
    latest_holder_ = std::make_shared<const Holder>(Holder{path, viewed_bytes});
  return latest_holder_;
}

void Ledger::tidy() {
  for (HeapLedger& heap : heaps_) heap.blocks.tidy();
}

size_t Ledger::block_count() const {
  size_t count = 0;
  for (const HeapLedger& heap : heaps_) count += heap.blocks.size();
  return count;
}

size_t Ledger::item_count() const {
  size_t count = block_count();
  for (const HeapLedger& heap : heaps_)
    count += heap.segments.by_address().size() + heap.controls.pools.size();
  return count;
}

}  // namespace gpumemtrace
