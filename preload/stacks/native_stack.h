// The calling thread's native frames. A job repeats a few hundred stacks, so each is unwound once and
// recognised from then on.
//
// Recognition is exact. An unwind depends only on where it starts and on the stack words that it reads, so a
// known stack lists those words, and it matches only when every one of them holds the same value again.
#pragma once

#include <span>

#include "preload/stacks/modules.h"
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
  struct Word {
    const uintptr_t* place;
    uintptr_t value;
  };
  struct KnownStack {
    std::vector<Word> words;
    Digest digest;
    std::vector<uintptr_t> return_addresses;

    bool matches() const;
  };
  using Candidates = std::vector<std::unique_ptr<KnownStack>>;

  const KnownStack* recognise(const uintptr_t* frame);
  const KnownStack* learn(const uintptr_t* frame);
  bool follow_rules(const uintptr_t* frame, KnownStack& stack);
  FrameRule rule_for(uintptr_t return_address);
  void seal(KnownStack& stack) const;
  void forget();

  HashMap<uint64_t, Candidates> by_depth_;  // the depth alone tells most stacks apart
  HashMap<uint64_t, FrameRule> rules_;
  size_t known_words_ = 0;
  uint64_t seen_unloads_ = 0;
  std::optional<AddressRange> bounds_;
  KnownStack fully_unwound_;
  const KnownStack* last_ = &fully_unwound_;
};

}  // namespace gpumemtrace
