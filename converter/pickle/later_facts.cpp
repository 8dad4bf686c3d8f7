#include "converter/pickle/later_facts.h"

#include <algorithm>

#include "converter/model/table_scan.h"
#include "format/events/facts.h"

namespace gpumemtrace {

LaterFactsByBirth::LaterFactsByBirth(const Trace& trace, EventRange window) : window_end_(window.end) {
  // Only PyTorch's blocks are spoken of, so other traces are read once.
  if (!trace.summary().fact(fact::kTorchLayer)) return;
  trace.cursor(window.begin, *this).read_until(with_margins(window).end);
  std::ranges::stable_sort(by_birth_, {}, &Entry::first);
}

// Blocks are mostly asked for in order of birth.
const LaterFacts* LaterFactsByBirth::of(uint64_t born) const {
  if (next_ > 0 && by_birth_[next_ - 1].first > born)
    next_ = std::ranges::upper_bound(by_birth_, born, {}, &Entry::first) - by_birth_.begin();
  while (next_ < by_birth_.size() && by_birth_[next_].first <= born) ++next_;
  return next_ > 0 && by_birth_[next_ - 1].first == born ? by_birth_[next_ - 1].second : nullptr;
}

void LaterFactsByBirth::begin(const RunState& state) {
  for (const HeapLedger& heap : state.ledger.heaps()) {
    for (BlockTable::Place place = 0; place < heap.blocks.size(); ++place) note(heap.blocks, place);
  }
}

void LaterFactsByBirth::applied(const Event& event, const RunState& state) {
  const auto note_at = [&](HeapId heap, uint64_t address) {
    const BlockTable& blocks = state.ledger[heap].blocks;
    if (const auto place = blocks.find(address); place != BlockTable::kNowhere) note(blocks, place);
  };
  if (const auto* described = event.as<BlockDescribed>()) note_at(described->heap, described->address);
  if (const auto* held = event.as<BlockHeld>()) note_at(held->heap, held->address);
}

void LaterFactsByBirth::note(const BlockTable& blocks, BlockTable::Place place) {
  const BlockNotes& notes = blocks.notes(place);
  if (!(notes.variable || notes.holder) || blocks.born(place) >= window_end_) return;
  Digest key = notes.variable ? notes.variable->digest : Digest();
  if (notes.holder) key = digest_of(notes.holder->path, key.low);
  const auto facts = distinct_.try_emplace(key, LaterFacts{notes.variable, notes.holder}).first;
  by_birth_.emplace_back(blocks.born(place), &facts->second);
}

}  // namespace gpumemtrace
