// Live bytes by stack at a few moments of the whole run. It outlasts the ring, so that slow leaks show.
#pragma once

#include "format/state/ledger.h"

namespace gpumemtrace {

struct Amount {
  uint64_t bytes = 0;
  uint64_t blocks = 0;

  Amount& operator+=(const Amount& other) { return *this = {bytes + other.bytes, blocks + other.blocks}; }
  bool operator==(const Amount&) const = default;
};

struct History {
  static constexpr size_t kMaxSamples = 48;    // beyond this, they are thinned with age
  static constexpr size_t kMaxSeries = 1024;   // beyond this, the stacks that hold least are forgotten
  static constexpr size_t kEnoughSamples = 8;  // to tell growth from warm-up
  // Enough when memory has run out. So many of the latest are never thinned.
  static constexpr size_t kFewSamples = 4;

  struct Sample {
    uint64_t index = 0;  // of the next event
    uint64_t time_us = 0;
    int64_t step = 0;
    uint64_t ticks = 0;  // steps begun, whose numbers may repeat or jump; or else the step's model calls
  };

  // What one site holds of one kind of memory in one heap.
  struct Series {
    SiteRef site;
    HeapId heap = HeapId::none;
    Memory memory = Memory::linear;
    std::vector<Amount> amounts;  // one for each sample
  };

  static bool counts(const Allocation& block, bool free_pending);
  static bool counts(const Block& block) { return counts(block, block.free_pending); }
  // Does nothing until enough events have passed to pay for a walk over the live blocks, so that the cost
  // per event is bounded. Other events cost nothing. The first sample is paid for by those from `paid_until`.
  void sample(const Ledger& ledger, const Sample& now, std::optional<uint64_t> paid_until = {});

  std::vector<Sample> samples;  // oldest first
  std::vector<Series> series;

 private:
  void count_blocks(const Ledger& ledger);
  void thin();
};

// Decides when the histories are sampled.
struct LeakSampler {
  void step_began(const Ledger& ledger, const History::Sample& now);
  // For a call beyond as many as the step before had. Up to there, as in a pipeline, memory may well rise.
  void extra_call_began(const Ledger& ledger, const History::Sample& now);
  // Not at frees, so that the history ends before the tear-down that releases everything.
  void before_allocation(const Ledger& ledger, const History::Sample& now);

  History over_steps;
  History over_calls;  // of the latest step
  History over_time;   // while steps are too few, or have stopped coming
};

}  // namespace gpumemtrace
