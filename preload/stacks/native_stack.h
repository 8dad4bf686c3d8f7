// The calling thread's native frames. A job repeats a few hundred stacks, so each is unwound once and
// recognised from then on.
//
// Recognition is exact. An unwind depends only on where it starts and on the stack words that it reads, so a
// known stack lists those words, and it matches only when every one of them holds the same value again.
#pragma once

#include <array>
#include <deque>
#include <span>

#include "preload/platform/modules.h"
#include "preload/stacks/unwinder.h"

namespace gpumemtrace {

class NativeStack {
 public:
  // Returns a digest that stands for the frames.
  Digest capture();
  // Those of the last capture(), innermost first.
  std::span<const uintptr_t> return_addresses() const { return last_->return_addresses; }

  // Makes capture() compare each result with a full unwind, and throw when they differ.
  static inline std::atomic<bool> checking{false};

 private:
  struct StackWord {
    int64_t step : 16;  // in words from the one before, or from capture()'s frame
    uintptr_t value : 48;
  };
  struct alignas(64) KnownStack {
    const uintptr_t* frame = nullptr;
    std::vector<StackWord> words;
    Digest digest;
    size_t last_turn = 0;
    std::vector<uintptr_t> return_addresses;

    bool matches() const;
  };
  using Candidates = std::vector<KnownStack*>;

  KnownStack*& at_turn(size_t turn) { return turns_[turn % turns_.size()]; }
  void take_turn(KnownStack& stack);
  KnownStack* recognise(const uintptr_t* frame);
  KnownStack* learn(const uintptr_t* frame);
  bool follow_rules(const uintptr_t* frame, KnownStack& stack);
  FrameRule rule_for(uintptr_t return_address);
  void seal(KnownStack& stack) const;
  void forget();

  const KnownStack* last_ = &fully_unwound_;
  uint64_t seen_unloads_ = 0;
  // Stacks come in the same order in each layer and each step. The first guess is therefore the one that
  // followed last time, and its words are fetched into the processor's cache while the job computes.
  size_t turn_ = 0, guessed_turn_ = 0;
  std::array<KnownStack*, 1024> turns_{};

  std::deque<KnownStack> known_;
  HashMap<uint64_t, Candidates> by_depth_;  // the depth alone tells most stacks apart
  HashMap<uint64_t, FrameRule> rules_;
  size_t known_words_ = 0;
  std::optional<AddressRange> bounds_;
  KnownStack fully_unwound_;
};

}  // namespace gpumemtrace
