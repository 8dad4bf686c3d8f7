#include "preload/record/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "preload/record/process.h"
#include "preload/record/rank.h"

namespace gpumemtrace {

void say(Level level, std::string_view message) {
  if (level > settings().log) return;
  // A stream is inherited. Anything else there is a file that was opened after the job had closed its stderr.
  if (fcntl(STDERR_FILENO, F_GETFD) != 0) return;
  const std::string line =
      "[gpumemtrace rank " + std::to_string(known_rank().value_or(0)) + "] " + std::string(message) + "\n";

  // A closed pipe or a file at its size limit must not kill the job for a write that it never made.
  sigset_t fatal, before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  if (TEMP_FAILURE_RETRY(write(STDERR_FILENO, line.data(), line.size())) < 0 &&
      (errno == EPIPE || errno == EFBIG)) {
    const timespec at_once{};
    sigtimedwait(&fatal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace gpumemtrace
