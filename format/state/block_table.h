// The live blocks of one heap, by address.
#pragma once

#include <utility>
#include <vector>

#include "format/events/context.h"
#include "format/events/event.h"
#include "format/state/shared_values.h"
#include "format/state/stamp.h"

namespace gpumemtrace {

// What the job has said of a block.
struct BlockNotes {
  ContextRef context;
  BlockRole role = BlockRole::unknown;
  ContextRef variable;  // that of the description which gave it its role
  HolderRef holder;     // the latest
};

struct Block : Allocation, BlockNotes {
  Stamp birth;
  bool free_pending = false;  // between the two halves of a free
};

// These are the traced process's RAM, so a block is packed into 40 bytes, and expanded for those who ask.
// They lie side by side in pages, so a million of them waste no room, and growing moves none.
class BlockTable {
 public:
  // From 0 to size(), in no particular order. It lasts until a block is erased.
  using Place = uint32_t;
  static constexpr Place kNowhere = UINT32_MAX;

  size_t size() const { return size_; }
  Place find(uint64_t address) const {
    Place place = buckets_[bucket_of(address)];
    while (place != kNowhere && at(place).address != address) place = at(place).next;
    return place;
  }

  Allocation allocation(Place place) const {
    const Packed& block = at(place);
    const Setting& setting = settings_[block.setting];
    return {block.address,
            whole(setting.size_high, block.size),
            whole(setting.requested_high, block.requested),
            setting.stream,
            setting.pool,
            setting.heap,
            setting.memory,
            setting.backs_nested_heap,
            setting.uncharged};
  }
  uint64_t born(Place place) const { return whole(settings_[at(place).setting].index_high, at(place).index); }
  bool is_pending(Place place) const { return at(place).free_pending; }
  const SiteRef& site(Place place) const { return sites_[at(place).site].site; }
  const BlockNotes& notes(Place place) const { return notes_[at(place).notes]; }
  // A Block that is used again keeps those of its references that are the same, which costs less.
  void expand(Place place, Block& into) const;

  // The address must have no block. The birth's own site is ignored, so that callers need not copy one.
  void add(const Allocation& block, const Stamp& birth, const SiteRef& site, const ContextRef& context);
  // Replaces any block at that address.
  void put(const Block& block);
  void erase(Place place);
  void set_pending(Place place) { at(place).free_pending = true; }
  // A null variable leaves the block's own.
  void describe(Place place, BlockRole role, const ContextRef& variable);
  void hold(Place place, const HolderRef& holder);
  // Lets go of the sites and contexts of blocks that are gone.
  void tidy();

 private:
  static constexpr size_t kPageBlocks = 1024;

  struct Packed {
    uint64_t address;
    uint32_t size, requested, index, time_us;  // their low halves
    uint32_t site, notes;
    uint32_t setting : 31;
    uint32_t free_pending : 1;
    Place next;  // in its bucket
  };
  static_assert(sizeof(Packed) == 40);

  // What seldom changes from one allocation to the next.
  struct Setting {
    uint64_t stream = 0;
    PoolId pool;
    int64_t step = 0;
    uint32_t size_high = 0, requested_high = 0, index_high = 0, time_high = 0;
    uint32_t thread = 0;
    HeapId heap = HeapId::none;
    Memory memory = Memory::linear;
    bool backs_nested_heap = false, uncharged = false;

    const Setting& key() const { return *this; }
    size_t hash() const;
    bool operator==(const Setting&) const = default;
  };

  struct SharedSite {
    struct Key {
      const Site* site;

      size_t hash() const { return KeyHash()(reinterpret_cast<uintptr_t>(site)); }
      bool operator==(const Key&) const = default;
    };
    Key key() const { return {site.get()}; }

    SiteRef site;
  };

  struct SharedNotes : BlockNotes {
    struct Key {
      const Context *context, *variable;
      const Holder* holder;
      BlockRole role;

      size_t hash() const;
      bool operator==(const Key&) const = default;
    };
    Key key() const { return {context.get(), variable.get(), holder.get(), role}; }
  };

  static uint64_t whole(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }
  // An allocator's small blocks come in rows, and 16 neighbours then share a line of the processor's cache.
  size_t bucket_of(uint64_t address) const {
    constexpr uint64_t kInRow = 15 << 9;
    return (KeyHash()(address & ~kInRow) ^ (address & kInRow) >> 9) & (buckets_.size() - 1);
  }
  const Packed& at(Place place) const { return pages_[place / kPageBlocks][place % kPageBlocks]; }
  Packed& at(Place place) { return pages_[place / kPageBlocks][place % kPageBlocks]; }
  Place& link_to(Place place);
  void grow_buckets();
  uint32_t share_notes(const ContextRef& context, BlockRole role, const ContextRef& variable,
                       const HolderRef& holder);
  void change_notes(Place place, BlockRole role, const ContextRef& variable, const HolderRef& holder);

  std::vector<std::vector<Packed>> pages_;  // those past the last block are empty
  std::vector<Place> buckets_{kNowhere};
  size_t size_ = 0;
  SharedValues<Setting, 256> settings_;
  SharedValues<SharedSite, 16384> sites_;
  SharedValues<SharedNotes, 8192> notes_;
};

}  // namespace gpumemtrace
