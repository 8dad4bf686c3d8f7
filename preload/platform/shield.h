// Keeps the recorder's work invisible to the job.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <functional>

#include "preload/platform/fork_gate.h"
#include "preload/platform/parts.h"

namespace gpumemtrace {

// False for good after a failure, after the exit, in a child forked while recording, and on a rank that
// does not record. Hooks then only pass calls on.
inline std::atomic<bool> tracing_enabled{true};
// Until this is set, a forked child may record, and so needs all of our locks free.
inline std::atomic<bool> start_begun{false};
inline constinit thread_local bool inside_recorder = false;

// A part. It clears tracing_enabled, and tells of the first failure.
class FailureHandler {
 public:
  virtual ~FailureHandler() = default;
  virtual void stop_recording(const char* reason) noexcept = 0;
};
void stop_after_failure(const char* reason) noexcept;

// Only the first call does anything. It cannot be a wired callback, since a hook may run before any
// constructor of ours, so preload/session.cpp defines it.
void make_session();

inline bool may_enter_recorder() {
  // In a child, the fork handlers that the host registered before ours run first.
  return !inside_recorder && tracing_enabled.load(std::memory_order_relaxed) &&
         (!fork_gate::forking_process || fork_gate::forking_process == getpid());
}

// For the branches of shielded_routine() that do more than compute. It holds off the thread's cancellation,
// and keeps their code out of the way of the usual path.
template <typename Work>
[[gnu::cold, gnu::noinline]] auto rarely(Work&& work) {
  struct Uncancellable {
    Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before); }
    Uncancellable(const Uncancellable&) = delete;
    ~Uncancellable() { pthread_setcancelstate(before, nullptr); }
    int before = 0;
  } const uncancellable;
  return work();
}

// Runs `work` so that it cannot throw, change errno or be re-entered. It is for the hooks that run for every
// operator, once the recording has started. Whatever may reach a cancellation point must go inside rarely().
template <typename Work>
[[gnu::always_inline]] inline void shielded_routine(Work&& work) noexcept {
  if (!may_enter_recorder()) [[unlikely]]
    return;
  int& shared_errno = errno;
  const int host_errno = shared_errno;
  inside_recorder = true;
  try {
    work();
  } catch (const std::exception& error) {
    rarely([&] { stop_after_failure(error.what()); });
  }
  inside_recorder = false;
  shared_errno = host_errno;
}

// Runs `work` so that it cannot throw, change errno, be cancelled or be re-entered.
//
// Call the hooked function outside it, with no object alive that has a destructor: the host's exceptions
// and pthread_exit() use another unwinder than this library's, and must find nothing to run in our frames.
template <typename Work>
void shielded(Work&& work) noexcept {
  if (!may_enter_recorder()) return;
  const int host_errno = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  inside_recorder = true;
  const bool gated = !start_begun.load(std::memory_order_acquire);
  if (gated) fork_gate::enter();
  try {
    if (gated) make_session();
    work();
  } catch (const std::exception& error) {
    stop_after_failure(error.what());
  }
  if (gated) fork_gate::leave();
  inside_recorder = false;
  pthread_setcancelstate(cancel_state, nullptr);
  errno = host_errno;
}

// Starts a detached thread that takes none of the job's signals, and whose exceptions stop only the tracing.
void start_background_thread(const char* name, std::function<void()> body);

// After main() has called pthread_exit(), a process exits when its last thread ends. Ours would keep it
// alive, so one of them watches for that moment, and does what the job's last thread would have done.
bool only_background_threads_remain();
[[noreturn]] void exit_as_last_thread();

}  // namespace gpumemtrace
