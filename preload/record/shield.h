// Keeps the recorder's work invisible to the job.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <functional>

namespace gpumemtrace {

// False for good after a failure, after the exit, in a child forked while recording, and on a rank that
// does not record. Hooks then only pass calls on.
inline std::atomic<bool> tracing_enabled{true};
inline constinit thread_local bool inside_recorder = false;

void stop_after_failure(const char* reason) noexcept;

// Runs `work` so that it cannot throw, change errno, be cancelled or be re-entered.
//
// Call the hooked function outside it, with no object alive that has a destructor: the host's exceptions
// and pthread_exit() use another unwinder than this library's, and must find nothing to run in our frames.
template <typename Work>
void shielded(Work&& work) noexcept {
  if (inside_recorder || !tracing_enabled.load(std::memory_order_relaxed)) return;
  const int host_errno = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  inside_recorder = true;
  try {
    work();
  } catch (const std::exception& error) {
    stop_after_failure(error.what());
  }
  inside_recorder = false;
  pthread_setcancelstate(cancel_state, nullptr);
  errno = host_errno;
}

// Starts a detached thread that takes none of the job's signals, and whose exceptions stop only the tracing.
void start_background_thread(const char* name, std::function<void()> body);

}  // namespace gpumemtrace
