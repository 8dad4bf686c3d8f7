// A pickle shows a block at its birth, but its name and its holder are learnt later, so this reads ahead.
#pragma once

#include <deque>
#include <map>

#include "converter/pickle/shown_event.h"
#include "format/reader/trace.h"

namespace gpumemtrace {

class LaterFactsByBirth : private EventVisitor {
 public:
  // For the blocks that exist in the window, from what is said up to a margin beyond it.
  LaterFactsByBirth(const Trace& trace, EventRange window);

  // Of the block that this event made. Null when nothing is said.
  const LaterFacts* of(uint64_t born) const;

 private:
  using Entry = std::pair<uint64_t, const LaterFacts*>;

  void begin(const RunState& state) override;
  void applied(const Event& event, const RunState& state) override;
  void gap(const RunState& /*before*/, const RunState& after) override { begin(after); }
  void note(const BlockTable& blocks, BlockTable::Place place);

  uint64_t window_end_;
  // Each step's gradients are the same few variables again, so a block costs only its entry in the list.
  std::map<Digest, LaterFacts> distinct_;
  std::deque<Entry> by_birth_;
  mutable size_t next_ = 0;  // in that list, after the latest answer
};

}  // namespace gpumemtrace
