#include "format/base/guarded_mapping.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>

namespace gpumemtrace {
namespace {

struct GuardedThread {
  GuardedMapping* accessed = nullptr;
  uint32_t checked_tick = 0;   // odd once it is set
  bool blocks_sigbus = false;  // a fault would then kill the process, whatever its handler
};
[[gnu::tls_model("initial-exec")]] constinit thread_local GuardedThread guarded_thread;

// Each of the process's handlers gets a function of its own in front of it. A handler that saves the one that
// it found, to call or restore it later, so leads to what was there before it, and never back to itself.
constexpr size_t kMaxHostHandlers = 8;
std::array<struct sigaction, kMaxHostHandlers> host_handlers;  // never changed once they are in use
size_t host_handler_count = 0;
std::atomic_flag installing_guard;

bool is_function(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void pass_sigbus_on(const struct sigaction& host, siginfo_t* info, void* context) {
  if (host.sa_handler == SIG_IGN && info->si_code <= 0) return;  // only a sent signal can be ignored
  if (!is_function(host) || (host.sa_flags & SA_RESETHAND)) signal(SIGBUS, SIG_DFL);
  if (!is_function(host)) {
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), SIGBUS, info) != 0) raise(SIGBUS);
  } else if (host.sa_flags & SA_SIGINFO) {
    host.sa_sigaction(SIGBUS, info, context);
  } else {
    host.sa_handler(SIGBUS);
  }
}

bool absorb_sigbus(const siginfo_t& info, ucontext_t& context) {
  GuardedMapping* mapping = guarded_thread.accessed;
  if (!mapping) return false;
  // A handler that was installed a moment ago saw the fault first, and has raised it again without the
  // address.
  const bool is_raised_again = info.si_code == SI_TKILL && info.si_pid == getpid();
  if (is_raised_again || (info.si_code > 0 && mapping->contains(info.si_addr)))
    return mapping->let_go_of_file();
  if (info.si_code > 0 || !guarded_thread.blocks_sigbus) return false;
  // It was sent to the process, and this thread would not have taken it.
  sigaddset(&context.uc_sigmask, SIGBUS);
  return kill(getpid(), SIGBUS) == 0;
}

template <size_t kHost>
void on_sigbus(int /*number*/, siginfo_t* info, void* context) {
  const int host_errno = errno;
  const bool absorbed = absorb_sigbus(*info, *static_cast<ucontext_t*>(context));
  errno = host_errno;
  if (!absorbed) pass_sigbus_on(host_handlers[kHost], info, context);
}

constexpr auto kGuards = []<size_t... kHost>(std::index_sequence<kHost...>) {
  return std::array{&on_sigbus<kHost>...};
}(std::make_index_sequence<kMaxHostHandlers>());

void put_guard_in_front() {
  struct sigaction host{};
  if (sigaction(SIGBUS, nullptr, &host) != 0) return;
  size_t index = 0;
  for (; index < host_handler_count; ++index) {
    if (host.sa_sigaction == kGuards[index]) return;
    const struct sigaction& known = host_handlers[index];
    if (host.sa_handler == known.sa_handler && host.sa_flags == known.sa_flags) break;
  }
  if (index == kMaxHostHandlers) return;
  if (index == host_handler_count) host_handlers[host_handler_count++] = host;

  struct sigaction guard = host, replaced{};
  guard.sa_sigaction = kGuards[index];
  guard.sa_flags = SA_SIGINFO | (is_function(host) ? host.sa_flags & ~SA_RESETHAND : SA_RESTART | SA_ONSTACK);
  sigaction(SIGBUS, &guard, &replaced);
  if (replaced.sa_handler != host.sa_handler)
    sigaction(SIGBUS, &replaced, nullptr);  // another thread's, just now
}

[[gnu::noinline]] void check_signal_state() {
  if (!installing_guard.test_and_set(std::memory_order_acquire)) {
    put_guard_in_front();
    installing_guard.clear(std::memory_order_release);
  }
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  guarded_thread.blocks_sigbus = sigismember(&blocked, SIGBUS) == 1;
}

// Returns whether it was blocked.
[[gnu::noinline]] bool mask_sigbus(int how) {
  sigset_t only, before;
  sigemptyset(&only);
  sigaddset(&only, SIGBUS);
  pthread_sigmask(how, &only, &before);
  return sigismember(&before, SIGBUS) == 1;
}

}  // namespace

GuardedMapping::GuardedMapping(const File& file, size_t size)
    : bytes_(static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0))),
      size_(size) {
  if (bytes_ == MAP_FAILED) throw_errno("cannot map " + file.path());
  madvise(bytes_, size, MADV_DONTFORK);
}

GuardedMapping::~GuardedMapping() { munmap(bytes_, size_); }

bool GuardedMapping::let_go_of_file() noexcept {
  lost_file_ = true;
  // Directly, since an interposed mmap() need not be safe in a signal handler.
  return syscall(SYS_mmap, bytes_, size_, long{PROT_READ | PROT_WRITE},
                 long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE}, -1L, 0L) != -1;
}

[[gnu::hot]] GuardedMapping::Access::Access(GuardedMapping& mapping) : bytes(mapping.bytes_) {
  // System calls are too dear for every event, so handler and mask are looked at once in a tick of the clock.
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const auto tick = static_cast<uint32_t>(now.tv_sec * 1000 + now.tv_nsec / 1'000'000) << 1 | 1;
  if (std::exchange(guarded_thread.checked_tick, tick) != tick) check_signal_state();
  guarded_thread.accessed = &mapping;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (guarded_thread.blocks_sigbus) guarded_thread.blocks_sigbus = mask_sigbus(SIG_UNBLOCK);
}

[[gnu::hot]] GuardedMapping::Access::~Access() {
  if (guarded_thread.blocks_sigbus) mask_sigbus(SIG_BLOCK);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  guarded_thread.accessed = nullptr;
}

}  // namespace gpumemtrace
