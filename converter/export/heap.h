// The segments and blocks that a pickle has shown so far.
//
// Readers throw on a history that does not add up. So whatever it is told, the heap passes on only events
// that keep blocks apart and inside a segment, and it makes up those that are missing for that.
#pragma once

#include <functional>

#include "format/live_state.h"

namespace gpumemtrace {

// A flag of shown events, never of stored ones: the process made no such call at this point.
constexpr uint32_t kSynthetic = 1U << 31;

class Heap {
 public:
  struct Block {
    Event event;  // its alloc, with flag::kPendingFree between the halves of its free
    SiteRef site;
    bool owns_segment = false;

    uint64_t end_address() const { return event.address + event.rounded; }
  };
  // Gets only events of PyTorch's kinds, on a valid device.
  using Sink = std::function<void(const Event&, const SiteRef&)>;

  explicit Heap(Sink sink) : sink_(std::move(sink)) {}

  // Takes an event of PyTorch's kinds. A block outside every segment gets one of its own.
  void apply(const Event& event, const SiteRef& site);

  const std::map<uint64_t, Entry>& segments() const { return layout_.segments; }
  const std::map<uint64_t, Block>& blocks() const { return blocks_; }

 private:
  void add_block(Event event, const SiteRef& site);
  void free_block(const Event& cause, const SiteRef& site);
  void add_segment(const Event& event, const SiteRef& site);
  void remove_segments(const Event& cause, const SiteRef& site);
  void evict_blocks(const Event& cause, uint64_t begin, uint64_t end);
  void evict_segments(const Event& cause, uint64_t begin, uint64_t end);

  Sink sink_;
  LiveState layout_;  // given segment events only; it joins and splits mapped ranges as PyTorch does
  std::map<uint64_t, Block> blocks_;
};

}  // namespace gpumemtrace
