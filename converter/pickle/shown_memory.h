// The segments and blocks that a pickle has shown so far.
//
// Readers throw on a history that does not add up. So whatever it is told, this passes on only events that
// keep blocks apart and inside a segment, and it makes up those that are missing for that.
#pragma once

#include <functional>

#include "converter/pickle/shown_event.h"
#include "format/state/segment_map.h"

namespace gpumemtrace {

// A segment of its own, for a block that has none.
ShownEvent segment_around(ShownEvent block);

struct ShownSegment : ShownEvent {
  SiteRef site;

  uint64_t end_address() const { return address + size; }
  bool joins(const ShownSegment& other) const {
    return action == Action::segment_map && other.action == action && device == other.device &&
           stream == other.stream && pool == other.pool;
  }
};

struct ShownBlock : ShownEvent {
  SiteRef site;
  bool owns_segment = false;
  bool free_pending = false;

  uint64_t end_address() const { return address + block_size; }
};

class ShownMemory {
 public:
  using Sink = std::function<void(const ShownEvent&, const SiteRef&)>;
  using Blocks = std::map<uint64_t, ShownBlock>;

  explicit ShownMemory(Sink sink) : sink_(std::move(sink)) {}

  // The event's device must be valid.
  void apply(const ShownEvent& event, const SiteRef& site);

  const std::map<uint64_t, ShownSegment>& segments() const { return segments_.by_address(); }
  const Blocks& blocks() const { return blocks_; }

 private:
  void add_block(const ShownEvent& event, const SiteRef& site);
  void free_block(const ShownEvent& cause, const SiteRef& site);
  Blocks::iterator first_block_from(uint64_t address);
  bool is_in_segment(uint64_t begin, uint64_t end, int device);
  void show_end(ShownBlock& block, Action action, const ShownEvent& cause, const SiteRef& site);
  void add_segment(const ShownEvent& event, const SiteRef& site);
  void remove_segments(const ShownEvent& cause, const SiteRef& site);
  void evict_blocks(const ShownEvent& cause, uint64_t begin, uint64_t end);

  Sink sink_;
  SegmentMap<ShownSegment> segments_;
  Blocks blocks_;
  // These spare most events a search or an allocation.
  const ShownSegment* latest_home_ = nullptr;
  std::optional<Blocks::iterator> latest_freed_;  // between the halves of its free
  std::optional<Blocks::iterator> above_latest_;  // the block after the one just added
  Blocks::node_type spare_;
};

}  // namespace gpumemtrace
