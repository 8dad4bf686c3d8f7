// PyTorch's caching allocator on one device, without the device. docs/whatif.md says what is modelled.
//
// A segment is memory from the driver, and is cut into a chain of pieces. The caller names each block by a
// number of its own choice, below the count given to the constructor.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "converter/allocator/allocator_rules.h"
#include "format/events/event.h"

namespace gpumemtrace {

// A block serves only requests of its own pool and stream.
struct Lane {
  uint32_t pool = 0;  // the caller's number; 0 is the default pool
  uint64_t stream = 0;

  auto operator<=>(const Lane&) const = default;
};

// As torch.cuda.memory_stats() counts.
struct AllocatorFigures {
  uint64_t allocated = 0, reserved = 0;
  uint64_t peak_allocated = 0, peak_reserved = 0;
  uint64_t segments_added = 0, segments_removed = 0;
  uint64_t segment_bytes_added = 0, block_bytes_allocated = 0;
  uint64_t retries = 0;  // each waits for the device, and gives back the whole cache
};

struct Placement {
  uint64_t address = 0;
  uint64_t size = 0;  // 0 when the request failed
  uint64_t shortfall = 0;
};

// A segment, or a mapped part of an expandable one, that is there before the first request.
struct RestoredSegment {
  struct Occupant {
    uint32_t block = 0;
    uint64_t address = 0, size = 0;
  };

  SegmentAdded extent;
  uint32_t lane = 0;
  std::vector<Occupant> occupants;  // inside it, apart, and in order of address
};

class CachingModel {
 public:
  // What the caller may change between requests.
  struct Conditions {
    AllocatorSettings settings;
    uint64_t capacity = kUnlimited;
    uint64_t outside = 0;           // the part of the capacity that others hold
    std::optional<uint64_t> limit;  // from a memory fraction
    bool is_capturing = false;
    // Older releases break ties by address. A new segment gets this one, or else one beyond all the others.
    std::optional<uint64_t> next_address;
    bool addresses_descend = false;
  };

  CachingModel(const AllocatorRules& rules, std::span<const Lane> lanes, size_t pools, size_t blocks);

  // Oldest first, but the parts of an expandable segment in order of address.
  void restore(const RestoredSegment& segment);
  Placement allocate(uint32_t block, uint64_t requested, uint32_t lane);
  // At this very address, or not at all.
  Placement place_at(uint32_t block, uint64_t address, uint64_t size, uint32_t lane);
  // These three do nothing for a block that is not in the state that they end.
  void let_go(uint32_t block);
  void complete_free(uint32_t block);
  void free_at_once(uint32_t block);
  void empty_cache(uint32_t pool = 0);
  void set_pool_use(uint32_t pool, PoolUse use) { pools_[pool].use = use; }

  const AllocatorFigures& figures() const { return figures_; }
  Conditions conditions;

 private:
  using PieceId = uint32_t;  // 0 is none
  enum class State : uint8_t { free, in_use, pending, unmapped };

  struct FreeKey {
    uint64_t size = 0;
    uint32_t age = 0;
    PieceId piece = 0;
    uint64_t address = 0;

    bool operator<(const FreeKey& other) const {
      if (size != other.size) return size < other.size;
      return age != other.age ? age < other.age : address < other.address;
    }
  };
  using FreeSet = std::multiset<FreeKey>;  // a forged trace can give two segments one address

  struct Piece {
    uint64_t address = 0, size = 0;
    uint64_t searches_when_freed = 0;
    FreeSet::iterator place;  // while it is free
    PieceId previous = 0, next = 0;
    uint32_t segment = 0;
    State state = State::in_use;
  };
  // The small or the large pieces of a lane.
  struct Bin {
    FreeSet free;
    std::set<std::pair<uint64_t, PieceId>> unmapped;  // with their addresses
    uint32_t pool = 0;
    uint64_t stream = 0;
    bool is_small = false;
  };
  struct Reservation {
    uint64_t address = 0;
    uint64_t page = 0;  // 0 unless it is expandable
    uint32_t bin = 0;
  };
  struct Pool {
    uint64_t large_searches = 0;  // the garbage collector's clock
    PoolUse use{.users = 1};
  };
  struct Request {
    uint64_t size = 0, segment_size = 0;
    uint32_t bin = 0;
    bool expands = false;
    bool is_rejected = false;
    uint64_t shortfall = 0;
  };

  // caching_model.cpp
  Placement hand_out(uint32_t block, PieceId piece);
  PieceId take_free(const Request& request);
  PieceId take_under_pressure(Request& request);
  PieceId borrow(Request& request);
  PieceId take_new(Request& request);
  bool has_room(Request& request, uint64_t bytes) const;
  bool release_oversize(const Request& request);
  void collect_garbage();
  void release_segment(PieceId piece);
  bool collects_garbage() const;

  // expandable_segments.cpp
  PieceId take_by_expanding(Request& request);
  PieceId find_room_to_expand(const Request& request);
  PieceId reserve_addresses(uint32_t bin, uint64_t at_least);
  bool map_pages(Request& request, PieceId piece, uint64_t bytes);
  void unmap_pages(PieceId piece);
  PieceId restore_mapped(uint32_t bin, const SegmentAdded& extent);
  uint64_t size_with_unmapped(PieceId piece) const;

  // piece_chains.cpp. A piece that one of these takes or returns is in no list, and counts as in use.
  PieceId add_segment(uint32_t bin, uint64_t size, uint64_t page);
  PieceId cut_after(PieceId piece, uint64_t size);
  void put_back(PieceId piece, State state);
  PieceId take_out(PieceId piece);
  PieceId new_piece(const Piece& piece);
  void count_added(uint64_t bytes);
  void count_removed(uint64_t bytes);
  Bin& bin_of(PieceId piece) { return bins_[segments_[pieces_[piece].segment].bin]; }
  uint64_t page_of(PieceId piece) const { return segments_[pieces_[piece].segment].page; }
  bool is_whole(PieceId piece) const { return !pieces_[piece].previous && !pieces_[piece].next; }

  // Inside the model, addresses are this much higher, which leaves room for guesses on either side.
  static constexpr uint64_t kAddressShift = 1ULL << 62;

  bool ties_by_segment_age_, expands_private_pools_;
  std::vector<Piece> pieces_{1};
  std::vector<PieceId> spare_pieces_;
  std::vector<Reservation> segments_;  // oldest first
  std::vector<Bin> bins_;              // two for each lane
  std::vector<Pool> pools_;
  std::vector<PieceId> piece_of_block_;
  std::set<uint32_t> pending_blocks_;
  uint64_t lowest_guess_ = kAddressShift, highest_guess_ = 2 * kAddressShift;
  AllocatorFigures figures_;
};

constexpr uint64_t kSmallSegmentSize = 2 << 20;
constexpr uint64_t rounded_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

// What a request is rounded up to.
uint64_t block_size_for(uint64_t requested, const AllocatorSettings& settings);

}  // namespace gpumemtrace
