#include "converter/export/heap.h"

namespace gpumemtrace {
namespace {

bool fits_pickle(uint64_t address, uint64_t size) {
  return size != 0 && size <= INT64_MAX && address <= INT64_MAX - size;
}

// The end of something, at the time and on the thread of its cause.
Event ending(Event birth, Kind kind, const Event& cause) {
  birth.kind = kind;
  birth.time_us = cause.time_us;
  birth.thread = cause.thread;
  birth.flags = cause.flags & kSynthetic;
  return birth;
}

Event made_up(Event cause, Kind kind, uint64_t begin, uint64_t end) {
  cause.kind = kind;
  cause.address = begin;
  cause.size = end - begin;
  cause.flags = kSynthetic;
  return cause;
}

// The first of these disjoint ranges that overlaps [begin, end), or null.
template <typename Range>
const Range* first_overlap(const std::map<uint64_t, Range>& ranges, uint64_t begin, uint64_t end) {
  const auto above = ranges.upper_bound(begin);
  if (above != ranges.begin() && std::prev(above)->second.end_address() > begin) {
    return &std::prev(above)->second;
  }
  return above != ranges.end() && above->first < end ? &above->second : nullptr;
}

}  // namespace

void Heap::apply(const Event& event, const SiteRef& site) {
  const bool on_device = event.device >= 0 && event.device < kMaxDevices;
  switch (event.kind) {
    case Kind::alloc:
      if (on_device) add_block(event, site);
      break;
    case Kind::free_requested:
    case Kind::free_completed:
      free_block(event, site);
      break;
    case Kind::segment_alloc:
    case Kind::segment_map:
      if (on_device && fits_pickle(event.address, event.size)) add_segment(event, site);
      break;
    case Kind::segment_free:
    case Kind::segment_unmap:
      if (fits_pickle(event.address, event.size)) remove_segments(event, site);
      break;
    case Kind::snapshot:
    case Kind::oom:
      if (on_device) sink_(event, site);
      break;
    default:
      break;
  }
}

void Heap::add_block(Event event, const SiteRef& site) {
  event.rounded = std::max(event.rounded, event.size);
  event.flags &= ~flag::kPendingFree;
  if (!fits_pickle(event.address, event.rounded)) return;
  Block block{event, site};
  evict_blocks(event, event.address, block.end_address());

  const Entry* home = layout_.segment_at(event.address);
  block.owns_segment =
      !home || home->end_address() < block.end_address() || home->event.device != event.device;
  if (block.owns_segment) {
    Event segment = event;
    segment.kind = Kind::segment_alloc;
    segment.size = event.rounded;
    add_segment(segment, site);
  }
  sink_(event, site);
  blocks_.emplace(event.address, std::move(block));
}

void Heap::free_block(const Event& cause, const SiteRef& site) {
  const auto found = blocks_.find(cause.address);
  if (found == blocks_.end()) return;
  Block& block = found->second;
  // As in PyTorch's own snapshot, a free without a stack shows that of its allocation.
  const SiteRef& shown = site ? site : block.site;
  if (!block.event.has(flag::kPendingFree)) {
    block.event.flags |= flag::kPendingFree;
    sink_(ending(block.event, Kind::free_requested, cause), shown);
  }
  if (cause.kind == Kind::free_requested) return;

  sink_(ending(block.event, Kind::free_completed, cause), shown);
  const Block freed = std::move(blocks_.extract(found).mapped());
  if (freed.owns_segment) {
    Event segment = ending(freed.event, Kind::segment_free, cause);
    segment.size = segment.rounded;
    remove_segments(segment, site ? site : freed.site);
  }
}

void Heap::add_segment(const Event& event, const SiteRef& site) {
  evict_segments(event, event.address, event.address + event.size);
  sink_(event, site);
  layout_.apply(event, site);
}

void Heap::remove_segments(const Event& cause, const SiteRef& site) {
  const uint64_t begin = cause.address, end = cause.address + cause.size;
  while (const Entry* segment = first_overlap(layout_.segments, begin, end)) {
    // Only a mapped range can go in part.
    const bool mapped = segment->event.kind == Kind::segment_map;
    Event cut = ending(segment->event, mapped ? Kind::segment_unmap : Kind::segment_free, cause);
    if (mapped) {
      cut.address = std::max(begin, segment->event.address);
      cut.size = std::min(end, segment->end_address()) - cut.address;
    }
    if (first_overlap(blocks_, cut.address, cut.address + cut.size)) {
      // Look again afterwards, since a block may take its segment with it.
      evict_blocks(cause, cut.address, cut.address + cut.size);
      continue;
    }
    sink_(cut, site);
    layout_.apply(cut, site);
  }
}

void Heap::evict_blocks(const Event& cause, uint64_t begin, uint64_t end) {
  while (const Block* block = first_overlap(blocks_, begin, end)) {
    free_block(made_up(cause, Kind::free_completed, block->event.address, block->end_address()), nullptr);
  }
}

void Heap::evict_segments(const Event& cause, uint64_t begin, uint64_t end) {
  remove_segments(made_up(cause, Kind::segment_free, begin, end), nullptr);
}

}  // namespace gpumemtrace
