#include "converter/pickle/shown_memory.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kLargestSmallSegment = 2 << 20;  // as PyTorch would class it

bool fits_pickle(uint64_t address, uint64_t size) {
  return size != 0 && size <= INT64_MAX && address <= INT64_MAX - size;
}

// The end of something, at the time and on the thread of its cause.
ShownEvent ending(ShownEvent birth, Action action, const ShownEvent& cause) {
  birth.action = action;
  birth.time_us = cause.time_us;
  birth.thread = cause.thread;
  birth.synthetic = cause.synthetic;
  birth.cycle = cause.cycle;
  return birth;
}

ShownEvent made_up(const ShownEvent& cause, Action action, uint64_t begin, uint64_t end) {
  return {.action = action,
          .time_us = cause.time_us,
          .thread = cause.thread,
          .address = begin,
          .size = end - begin,
          .synthetic = true};
}

}  // namespace

ShownEvent segment_around(ShownEvent block) {
  block.action = Action::segment_alloc;
  block.size = block.block_size;
  block.small_segment = block.size <= kLargestSmallSegment;
  return block;
}

void ShownMemory::apply(const ShownEvent& event, const SiteRef& site) {
  switch (event.action) {
    case Action::alloc:
      return add_block(event, site);
    case Action::free_requested:
    case Action::free_completed:
      return free_block(event, site);
    case Action::segment_alloc:
    case Action::segment_map:
      if (fits_pickle(event.address, event.size)) add_segment(event, site);
      return;
    case Action::segment_free:
    case Action::segment_unmap:
      if (fits_pickle(event.address, event.size)) remove_segments(event, site);
      return;
    case Action::snapshot:
    case Action::oom:
      return sink_(event, site);
  }
}

void ShownMemory::add_block(const ShownEvent& event, const SiteRef& site) {
  const uint64_t size = std::max(event.block_size, event.size);
  if (!fits_pickle(event.address, size)) return;
  const uint64_t end = event.address + size;
  auto above = first_block_from(event.address);
  const bool overlaps = (above != blocks_.end() && above->first < end) ||
                        (above != blocks_.begin() && std::prev(above)->second.end_address() > event.address);
  const bool has_home = !overlaps && is_in_segment(event.address, end, event.device);
  bool owns_segment = false;
  if (!has_home) {
    evict_blocks(event, event.address, end);
    owns_segment = !is_in_segment(event.address, end, event.device);
    ShownEvent sized = event;
    sized.block_size = size;
    if (owns_segment) add_segment(segment_around(sized), site);
    above = blocks_.lower_bound(event.address);
  }

  if (spare_) spare_.key() = event.address;
  const auto added =
      spare_ ? blocks_.insert(above, std::move(spare_)) : blocks_.try_emplace(above, event.address);
  above_latest_ = above;
  ShownBlock& block = added->second;
  static_cast<ShownEvent&>(block) = event;
  block.block_size = size;
  block.site = site;
  block.owns_segment = owns_segment;
  block.free_pending = false;
  sink_(block, site);
}

// Blocks that pile up follow each other.
ShownMemory::Blocks::iterator ShownMemory::first_block_from(uint64_t address) {
  if (const auto above = above_latest_) {
    const bool is_above = *above == blocks_.end() || (*above)->first >= address;
    if (is_above && std::prev(*above)->first < address) return *above;
  }
  return blocks_.lower_bound(address);
}

bool ShownMemory::is_in_segment(uint64_t begin, uint64_t end, int device) {
  if (!latest_home_ || begin < latest_home_->address || begin >= latest_home_->end_address())
    latest_home_ = segments_.at(begin);
  return latest_home_ && end <= latest_home_->end_address() && latest_home_->device == device;
}

void ShownMemory::free_block(const ShownEvent& cause, const SiteRef& site) {
  const bool is_known = latest_freed_ && (*latest_freed_)->first == cause.address;
  const auto found = is_known ? *latest_freed_ : blocks_.find(cause.address);
  if (found == blocks_.end()) return;
  latest_freed_ = found;
  ShownBlock& block = found->second;
  // As in PyTorch's own snapshot, a free without a stack shows that of its allocation.
  const SiteRef& shown = site ? site : block.site;
  if (!std::exchange(block.free_pending, true)) show_end(block, Action::free_requested, cause, shown);
  if (cause.action == Action::free_requested) return;

  show_end(block, Action::free_completed, cause, shown);
  latest_freed_.reset();
  above_latest_.reset();
  Blocks::node_type freed = blocks_.extract(found);
  if (block.owns_segment) remove_segments(ending(segment_around(block), Action::segment_free, cause), shown);
  spare_ = std::move(freed);
}

// As ending(), but without a copy of the block.
void ShownMemory::show_end(ShownBlock& block, Action action, const ShownEvent& cause, const SiteRef& site) {
  const auto birth = std::tuple(block.action, block.time_us, block.thread, block.synthetic, block.cycle);
  auto fields = std::tie(block.action, block.time_us, block.thread, block.synthetic, block.cycle);
  fields = std::tie(action, cause.time_us, cause.thread, cause.synthetic, cause.cycle);
  sink_(block, site);
  fields = birth;
}

void ShownMemory::add_segment(const ShownEvent& event, const SiteRef& site) {
  remove_segments(made_up(event, Action::segment_free, event.address, event.address + event.size), nullptr);
  sink_(event, site);
  segments_.add({event, site});
  latest_home_ = nullptr;
}

void ShownMemory::remove_segments(const ShownEvent& cause, const SiteRef& site) {
  const uint64_t begin = cause.address, end = cause.address + cause.size;
  while (const ShownSegment* segment = first_overlap(segments(), begin, end)) {
    // Only a mapped range can go in part.
    const bool mapped = segment->action == Action::segment_map;
    ShownEvent cut = ending(*segment, mapped ? Action::segment_unmap : Action::segment_free, cause);
    if (mapped) {
      cut.address = std::max(begin, segment->address);
      cut.size = std::min(end, segment->end_address()) - cut.address;
    }
    if (first_overlap(blocks_, cut.address, cut.address + cut.size)) {
      // Look again afterwards, since a block may take its segment with it.
      evict_blocks(cause, cut.address, cut.address + cut.size);
      continue;
    }
    sink_(cut, site);
    segments_.remove(cut.address, cut.address + cut.size);
    latest_home_ = nullptr;
  }
}

void ShownMemory::evict_blocks(const ShownEvent& cause, uint64_t begin, uint64_t end) {
  while (const ShownBlock* block = first_overlap(blocks_, begin, end))
    free_block(made_up(cause, Action::free_completed, block->address, block->end_address()), nullptr);
}

}  // namespace gpumemtrace
