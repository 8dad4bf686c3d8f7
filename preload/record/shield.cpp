#include "preload/record/shield.h"

#include <csignal>
#include <memory>

#include "format/file.h"

namespace gpumemtrace {

void start_background_thread(const char* name, std::function<void()> body) {
  using Body = std::function<void()>;
  const auto run = [](void* argument) -> void* {
    const std::unique_ptr<Body> owned(static_cast<Body*>(argument));
    inside_recorder = true;
    try {
      (*owned)();
    } catch (const std::exception& error) {
      stop_after_failure(error.what());
    }
    return nullptr;
  };

  auto argument = std::make_unique<Body>(std::move(body));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  errno = pthread_create(&thread, nullptr, run, argument.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (errno != 0) throw_errno("cannot start a thread");
  std::ignore = argument.release();
  pthread_setname_np(thread, name);
  pthread_detach(thread);
}

}  // namespace gpumemtrace
