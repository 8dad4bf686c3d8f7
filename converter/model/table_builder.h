// Fills a table of lifetimes from a cursor.
#pragma once

#include "converter/model/lifetimes.h"
#include "format/reader/cursor.h"

namespace gpumemtrace {

class TableBuilder : public EventVisitor {
 public:
  explicit TableBuilder(std::vector<ModuleRef> modules = {}) { table_.modules = std::move(modules); }

  void begin(const RunState& state) override;
  void event(const Event& event, const Definitions& definitions, const RunState& state) override;
  void applied(const Event& event, const RunState& state) override;
  void gap(const RunState& before, const RunState& after) override;

  // Drops what no query about this moment or a later one can need.
  void forget_before(uint64_t moment);
  const LifetimeTable& table() const { return table_; }

 private:
  // The rows that have not ended, by address.
  struct OpenRows {
    HashMap<uint64_t, BlockLifetime*> blocks;
    std::map<uint64_t, SegmentLifetime*> segments;
  };

  // Where each site or context is in its list of the table.
  template <typename Ref>
  class Places {
   public:
    uint32_t of(const Ref& item, std::vector<Ref>& list);
    // Quicker, for an item that has this number in the definitions.
    uint32_t of(const Ref& item, uint32_t number, std::vector<Ref>& list);

   private:
    HashMap<Digest, uint32_t> by_digest_;
    std::vector<std::pair<Ref, uint32_t>> by_number_;
  };

  OpenRows& open_in(HeapId heap);
  // It replaces any open row at that address.
  BlockLifetime& add_block(const Allocation& block, const Stamp& birth, const Heap& heap);
  void follow_block(HeapId heap, uint64_t address, const RunState& state);
  void follow_notes(const BlockNotes& notes, BlockLifetime& row);
  void let_go(HeapId heap, uint64_t address, uint64_t index, uint32_t thread, bool is_freed);
  void follow_segments(HeapId heap, uint64_t begin, uint64_t end, const RunState& state);
  void follow_heaps(const RunSummary& state);
  void follow_state(const RunState& state);

  LifetimeTable table_;
  std::vector<OpenRows> open_;  // by heap
  Places<SiteRef> site_places_;
  Places<ContextRef> context_places_;
};

}  // namespace gpumemtrace
