// Short forms in which the staging ring holds the three commonest things. Whatever does not fit one of them
// is staged as ordinary events.
#pragma once

#include "format/codec/records.h"
#include "format/events/event.h"

namespace gpumemtrace {

// What all three have. Their events' other fields are zero.
struct ShortHead {
  static constexpr uint64_t kAlignment = 256;

  static bool fits(uint64_t time_us, uint32_t thread, HeapId heap, uint64_t address) {
    return (time_us >> 52 | thread >> 22 | static_cast<uint16_t>(heap) >> 8 | address >> 50 |
            address % kAlignment) == 0;
  }
  static ShortHead of(uint64_t time_us, uint32_t thread, HeapId heap, uint64_t address, BlockRole role = {}) {
    return {time_us, static_cast<uint16_t>(heap), static_cast<uint8_t>(role), address / kAlignment, thread};
  }
  uint64_t address() const { return uint64_t{aligned_address} * kAlignment; }
  HeapId heap_id() const { return static_cast<HeapId>(heap); }

  uint64_t time_us : 52, heap : 8, role : 4;
  uint64_t aligned_address : 42, thread : 22;
};
static_assert(sizeof(ShortHead) == 16);

// A BlockAllocated of linear memory in the default pool.
struct ShortAllocation {
  static constexpr Record kType = Record::short_allocation;
  static constexpr uint64_t kEvents = 1;

  static bool fits(const Allocation& block, SiteId site, ContextId context) {
    const bool is_plain = block.pool == PoolId() && block.memory == Memory::linear &&
                          !block.backs_nested_heap && !block.uncharged;
    return is_plain && ((block.size | block.requested) >> 40 |
                        (static_cast<uint32_t>(site) | static_cast<uint32_t>(context)) >> 24) == 0;
  }

  ShortHead head;
  uint64_t size : 40, site : 24;
  uint64_t requested : 40, context : 24;
  uint64_t stream;
};

// A FreeRequested and its BlockFreed.
struct ShortFree {
  static constexpr Record kType = Record::short_free;
  static constexpr uint64_t kEvents = 2;

  ShortHead head;
  uint64_t site;
};

// A BlockDescribed without a variable.
struct ShortDescription {
  static constexpr Record kType = Record::short_description;
  static constexpr uint64_t kEvents = 1;

  ShortHead head;
};

}  // namespace gpumemtrace
