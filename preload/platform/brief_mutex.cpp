#include "preload/platform/brief_mutex.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

namespace gpumemtrace {

// A holder that outlasts the spinning has lost its processor or waits for the disk. Sleeping, unlike
// yielding, lets it run whatever the two threads' priorities are.
void BriefMutex::wait_and_lock() {
  constexpr int kSpins = 4096;
  constexpr long kLongestSleepNs = 500'000;
  for (timespec pause{.tv_sec = 0, .tv_nsec = 1000};;
       pause.tv_nsec = std::min(2 * pause.tv_nsec, kLongestSleepNs)) {
    for (int spin = 0; spin < kSpins; ++spin) {
      if (!held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire)) return;
    }
    syscall(SYS_nanosleep, &pause, nullptr);
  }
}

}  // namespace gpumemtrace
