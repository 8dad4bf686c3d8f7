#include "preload/record/thread_state.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/hooks/torch_autograd.h"
#include "preload/record/process.h"

namespace gpumemtrace {
namespace {

// A key's destructor runs after those of thread_local objects, which may still free GPU memory.
pthread_key_t cleanup_key() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    const auto destroy = [](void* /*state*/) { delete std::exchange(thread_state, nullptr); };
    if (pthread_key_create(&made, destroy) != 0) throw std::runtime_error("no thread key is left");
    return made;
  }();
  return key;
}

}  // namespace

[[gnu::cold]] ThreadState& make_thread_state() {
  const pthread_key_t key = cleanup_key();
  thread_state = new ThreadState{static_cast<uint32_t>(syscall(SYS_gettid))};
  pthread_setspecific(key, thread_state);
  return *thread_state;
}

void forget_thread_state() { thread_state = nullptr; }

[[gnu::hot]] Origin allocation_origin() {
  const Settings& wanted = settings();
  Origin origin(this_thread().stacks, wanted.native_stacks, wanted.python_stacks);
  if (const Site* node = wanted.python_stacks ? torch::running_node() : nullptr) origin.set_node(*node);
  return origin;
}

[[gnu::hot]] Origin free_origin() { return settings().free_stacks ? allocation_origin() : Origin(); }

}  // namespace gpumemtrace
