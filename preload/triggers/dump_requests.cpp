#include "preload/triggers/dump_requests.h"

#include <fcntl.h>
#include <semaphore.h>

#include <csignal>
#include <system_error>

#include "preload/record/process.h"
#include "preload/record/shield.h"
#include "preload/triggers/dump_names.h"
#include "preload/triggers/timeline.h"

namespace gpumemtrace::triggers {
namespace {

// Thousands of ranks may look at one file on a shared file system.
constexpr time_t kPollSeconds = 1;

sem_t signals;
// Two, so that the handler never reads the one that is being replaced.
struct sigaction host_actions[2];
std::atomic<const struct sigaction*> host_action{&host_actions[0]};
constinit thread_local bool in_host_handler = false;  // which may call this one in its turn

void on_signal(int number, siginfo_t* info, void* context) {
  if (in_host_handler) return;
  const int host_errno = errno;
  sem_post(&signals);
  errno = host_errno;

  const struct sigaction& host = *host_action;
  if (host.sa_handler == SIG_DFL || host.sa_handler == SIG_IGN) return;
  in_host_handler = true;
  if (host.sa_flags & SA_SIGINFO) {
    host.sa_sigaction(number, info, context);
  } else {
    host.sa_handler(number);
  }
  in_host_handler = false;
}

// Puts our handler in front of whichever the host has installed since, with that one's flags and mask.
void stay_installed() {
  const int number = settings().dump_on.signal ? settings().signal : 0;
  struct sigaction action{};
  if (number == 0 || sigaction(number, nullptr, &action) != 0 || action.sa_sigaction == on_signal) return;
  struct sigaction& spare = host_actions[host_action == &host_actions[0]];
  spare = action;
  host_action = &spare;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) action.sa_flags = SA_RESTART | SA_ONSTACK;
  action.sa_flags |= SA_SIGINFO;
  action.sa_sigaction = on_signal;
  sigaction(number, &action, nullptr);
}

std::string read_request() {
  try {
    return File(settings().dir + "/" + kDumpRequestName, O_RDONLY).read(0, kMaxTextBytes);
  } catch (const std::system_error&) {
    return {};
  }
}

void answer_requests(std::string answered) {
  for (uint64_t dumps = 0; tracing_enabled;) {
    stay_installed();
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += kPollSeconds;
    bool asked = sem_timedwait(&signals, &deadline) == 0;
    if (std::string request = read_request(); !request.empty() && request != answered) {
      answered = std::move(request);
      asked = true;
    }
    if (asked) Timeline::instance().dump_now(DumpReason::signal, folder_for_signal(++dumps));
  }
}

}  // namespace

void install_signal_handler() {
  sem_init(&signals, 0, 0);
  stay_installed();
}

void watch_dump_requests() {
  // Signals and requests from before the first GPU event are not for this recording.
  while (sem_trywait(&signals) == 0) continue;
  start_background_thread("gpumemtrace-ask", [answered = read_request()] { answer_requests(answered); });
}

}  // namespace gpumemtrace::triggers
