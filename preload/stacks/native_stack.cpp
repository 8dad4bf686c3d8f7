#include "preload/stacks/native_stack.h"

#include <pthread.h>

#include <algorithm>
#include <stdexcept>

#include "preload/platform/shield.h"

namespace gpumemtrace {
namespace {

constexpr size_t kMaxKnownWords = 1 << 16;  // about 1 MiB a thread
constexpr size_t kMaxCandidates = 32;
constexpr size_t kCacheLineBytes = 64;

AddressRange thread_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(lowest), reinterpret_cast<uintptr_t>(lowest) + size};
}

// Other frames' words are none of a sanitizer's business.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] inline uintptr_t peek(const uintptr_t* place) {
  return *place;
}

}  // namespace

[[gnu::noinline, gnu::hot]] Digest NativeStack::capture() {
  const auto* frame = static_cast<const uintptr_t*>(__builtin_frame_address(0));
  if (const uint64_t unloads = unload_count.load(std::memory_order_acquire); unloads != seen_unloads_) {
    seen_unloads_ = unloads;
    rarely([&] { forget(); });
  }
  KnownStack* known = at_turn(guessed_turn_);
  if (!known || known->frame != frame || !known->matches()) [[unlikely]] {
    known = recognise(frame);
    if (!known) known = rarely([&] { return learn(frame); });
    if (known) guessed_turn_ = known->last_turn;
  }
  if (known) take_turn(*known);
  last_ = known ? known : &fully_unwound_;
  if (!known || checking.load(std::memory_order_relaxed)) [[unlikely]] {
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    unwind_fully(fully_unwound_.return_addresses);  // it begins at its caller, so rarely() will not do
    pthread_setcancelstate(cancel_state, nullptr);
    seal(fully_unwound_);
    if (last_->digest != fully_unwound_.digest)
      throw std::logic_error("a known stack differs from a full unwind");
  }
  return last_->digest;
}

[[gnu::always_inline]] inline bool NativeStack::KnownStack::matches() const {
  const uintptr_t* place = frame;
  for (const StackWord& word : words) {  // NOLINT(readability-use-anyofallof): that is not inlined
    place += word.step;
    if (peek(place) != word.value) return false;
  }
  return true;
}

inline void NativeStack::take_turn(KnownStack& stack) {
  stack.last_turn = turn_;
  at_turn(turn_++) = &stack;
  if (const KnownStack* guess = at_turn(++guessed_turn_)) {
    const auto bytes = std::as_bytes(std::span(guess->words));
    for (size_t at = 0; at < bytes.size(); at += kCacheLineBytes) __builtin_prefetch(&bytes[at]);
  }
  __builtin_prefetch(at_turn(guessed_turn_ + 1));
}

[[gnu::noinline]] NativeStack::KnownStack* NativeStack::recognise(const uintptr_t* frame) {
  const auto candidates = by_depth_.find(reinterpret_cast<uintptr_t>(frame));
  if (candidates == by_depth_.end()) return nullptr;
  for (KnownStack* candidate : candidates->second) {
    if (candidate->matches()) return candidate;
  }
  return nullptr;
}

[[gnu::noinline]] NativeStack::KnownStack* NativeStack::learn(const uintptr_t* frame) {
  if (known_words_ > kMaxKnownWords) forget();
  KnownStack stack{.frame = frame, .last_turn = turn_};
  if (!follow_rules(frame, stack)) return nullptr;
  seal(stack);
  stack.words.shrink_to_fit();
  stack.return_addresses.shrink_to_fit();
  known_words_ += stack.words.size();

  Candidates& candidates = by_depth_[reinterpret_cast<uintptr_t>(frame)];
  if (candidates.size() == kMaxCandidates) candidates.pop_back();
  return *candidates.insert(candidates.begin(), &known_.emplace_back(std::move(stack)));
}

// False at an irregular frame, and on a stack that is not the thread's own (a fibre's, a signal handler's).
// Every word that it lists therefore stays readable whenever the thread is at this depth again.
bool NativeStack::follow_rules(const uintptr_t* frame, KnownStack& stack) {
  if (!bounds_) bounds_ = thread_stack();
  const AddressRange live{reinterpret_cast<uintptr_t>(frame), bounds_->end};
  if (!bounds_->contains(live.begin)) return false;
  const uintptr_t* latest_place = frame;
  const auto read = [&](uintptr_t address) -> std::optional<uintptr_t> {
    if (!live.contains(address) || address % sizeof(uintptr_t) != 0) return std::nullopt;
    const auto* place = reinterpret_cast<const uintptr_t*>(address);
    const uintptr_t value = peek(place);
    const ptrdiff_t step = place - std::exchange(latest_place, place);
    const StackWord& word = stack.words.emplace_back(StackWord{step, value});
    if (word.step != step || word.value != value) return std::nullopt;
    return value;
  };

  // capture() has a frame pointer, so its frame begins with the saved one and the return address.
  uintptr_t saved_frame_pointer = live.begin;
  uintptr_t cfa = live.begin + 2 * sizeof(uintptr_t);
  while (stack.return_addresses.size() < kMaxFrames) {
    const auto return_address = read(cfa - sizeof(uintptr_t));
    if (!return_address) return false;
    stack.return_addresses.push_back(*return_address);

    const FrameRule rule = rule_for(*return_address);
    if (rule.base == FrameRule::Base::outermost) break;
    if (rule.base == FrameRule::Base::irregular) return false;
    const auto base = rule.base == FrameRule::Base::stack_pointer ? cfa : read(saved_frame_pointer);
    if (!base || *base + rule.distance <= cfa) return false;
    cfa = *base + rule.distance;
    if (rule.saved_frame_pointer != 0) saved_frame_pointer = cfa + rule.saved_frame_pointer;
  }
  return true;
}

// The thread's own copy spares it the lock.
FrameRule NativeStack::rule_for(uintptr_t return_address) {
  if (const auto known = rules_.find(return_address); known != rules_.end()) return known->second;
  return rules_[return_address] = frame_rule(return_address);
}

void NativeStack::seal(KnownStack& stack) const {
  const auto bytes = std::as_bytes(std::span(stack.return_addresses));
  stack.digest = digest_of({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, seen_unloads_ + 1);
}

void NativeStack::forget() {
  last_ = &fully_unwound_;
  turns_ = {};
  by_depth_.clear();
  known_.clear();
  rules_.clear();
  known_words_ = 0;
}

}  // namespace gpumemtrace
