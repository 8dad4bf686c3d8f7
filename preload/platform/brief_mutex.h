// A mutex for the record path, where it is nearly always free and held for nanoseconds.
//
// Unlocking is a plain store. A std::mutex must find out whether anyone waits, and the atomic instruction for
// that stalls until every store before it has reached the cache. Waiters poll instead.
#pragma once

#include <atomic>

namespace gpumemtrace {

class BriefMutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait_and_lock();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  // It is no cancellation point.
  [[gnu::cold]] void wait_and_lock();

  std::atomic<bool> held_{false};
};

}  // namespace gpumemtrace
