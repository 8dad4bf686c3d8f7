// Tells the sampler when the driver's figures and the trace may disagree: from just before a call that
// allocates or frees until its events are recorded.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace gpumemtrace::sampler {

inline std::atomic<uint64_t> calls_begun{0}, calls_ended{0};
inline constinit thread_local uint32_t own_open_calls = 0;

// Hooks call these in pairs, which may nest, inside or outside shielded(). They never block.
inline void call_begins() noexcept {
  ++own_open_calls;
  ++calls_begun;
}

inline void call_ends() noexcept {
  --own_open_calls;
  ++calls_ended;
}

// A time in which no such call is in progress.
class Lull {
 public:
  static std::optional<Lull> now() {
    const uint64_t ended = calls_ended;  // read first, or one call's end could hide another's beginning
    return calls_begun == ended ? std::optional(Lull(ended)) : std::nullopt;
  }
  bool lasts() const { return calls_begun == calls_; }

 private:
  explicit Lull(uint64_t calls) : calls_(calls) {}

  uint64_t calls_;
};

// While it lives, the calls of this thread do not count. For a call that has failed and so changed nothing.
class OwnCallsSetAside {
 public:
  OwnCallsSetAside() { calls_ended += own_open_calls; }
  ~OwnCallsSetAside() { calls_begun += own_open_calls; }
  OwnCallsSetAside(const OwnCallsSetAside&) = delete;
  OwnCallsSetAside& operator=(const OwnCallsSetAside&) = delete;
};

}  // namespace gpumemtrace::sampler
