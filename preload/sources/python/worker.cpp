#include "preload/sources/python/worker.h"

#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <system_error>
#include <thread>

#include "preload/core/recording.h"
#include "preload/platform/shield.h"

namespace gpumemtrace::python {
namespace {

using WorkerClock = std::chrono::steady_clock;
// Long enough for a thread that waits for the GIL to wake up and take it.
constexpr std::chrono::microseconds kRest{200};
constexpr std::chrono::milliseconds kExitPatience{250};

// Once Python is finalizing, it ends a thread that wants the GIL with pthread_exit(). The host's unwinder
// must not reach our frames, so the thread stays here, as it would from Python 3.14 on.
[[gnu::used]] _Unwind_Reason_Code park_worker(int, _Unwind_Action, uint64_t, void*,
                                              void*) asm("gpumemtrace.park_worker");
_Unwind_Reason_Code park_worker(int, _Unwind_Action, uint64_t, void*, void*) {
  for (;;) pause();
}

// For a call in which Python may take the GIL.
template <typename Call>
[[gnu::noinline, gnu::no_sanitize_thread]] PyRef or_park(Call call) {
  asm(".cfi_personality 0x1b, \"gpumemtrace.park_worker\"");
  PyRef result = call();
  asm volatile("" ::: "memory");  // no tail call, which would leave this frame
  return result;
}

// A collection on our thread would run the job's finalizers there. It is held off by its thresholds and not
// by gc.disable(): the job may get the GIL meanwhile, and only this way can a change of its own be seen.
using Thresholds = std::array<int, 3>;
constexpr int kHeldOff = 100'000'007;

void replace_thresholds(const CApi& api, bool hold_off) {
  static Thresholds of_job{};
  const bool was_enabled = api.disable_collector() != 0;  // no thread switch can come before this is undone
  PyRef gc = or_park([&] { return api.standard_module("gc"); });
  PyRef present = gc ? api.call_method(gc, "get_threshold", nullptr) : nullptr;
  Thresholds values{};
  if (present && api.parse(present, "iii", values.data(), &values[1], &values[2])) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != kHeldOff) of_job[i] = values[i];
      values[i] = hold_off ? kHeldOff : of_job[i];
    }
    api.release(api.call_method(gc, "set_threshold", "iii", values[0], values[1], values[2]));
  }
  api.release(present);
  api.clear_error();
  if (was_enabled) api.enable_collector();
}

void report_failure(const CApi& api, PythonTask& task) {
  PyRef type = nullptr, value = nullptr, traceback = nullptr;
  api.fetch_error(&type, &value, &traceback);
  PyRef text = or_park([&] { return api.repr(value ? value : type); });
  const char* reason = text ? api.utf8(text) : nullptr;
  shielded([&] {
    running_recorder()->notice(std::string("python_") + task.name,
                               std::string("the search for ") + task.name + " failed with " +
                                   (reason ? reason : "an error") + ", so they may be missing");
  });
  for (PyRef object : {type, value, traceback, text}) api.release(object);
  api.clear_error();
  task.has_failed = true;
}

// Python takes __file__ from a script that has run to its end, but not from one that called sys.exit().
bool may_have_failed(const CApi& api) {
  const auto global = [&](const char* module_name, const char* name) {
    PyRef module = api.get_item(api.loaded_modules(), module_name);
    PyRef globals = module ? api.globals_of(module) : nullptr;
    api.clear_error();
    return globals ? api.get_item(globals, name) : nullptr;
  };
  return global("sys", "last_value") || global("__main__", "__file__");
}

bool has_work(const PythonTask& task) { return !task.has_failed && task.answered != task.asked; }

bool is_compiled(const PythonTask& task) { return task.source[task.compiled_bytes] == '\0'; }

}  // namespace

void PythonWorker::prepare() {
  if (api_) return;
  auto api = std::make_unique<const CApi>();
  const CApi* none = nullptr;
  if (api->is_complete && api_.compare_exchange_strong(none, api.get())) std::ignore = api.release();
}

bool PythonWorker::enlist(PythonTask& task) {
  const CApi* api = api_;
  if (!api || is_closed_ || task.has_failed || !running_recorder() || !tracing_enabled) return false;
  if (!api->is_initialized() || api->is_finalizing()) return false;
  if (!task.is_enlisted.exchange(true)) {
    task.next = tasks_;
    while (!tasks_.compare_exchange_weak(task.next, &task)) continue;
  }
  return is_started_.exchange(true) || start();
}

bool PythonWorker::wake(PythonTask& task) {
  if (!enlist(task)) return false;
  ++task.asked;
  sem_post(&woken_);
  return true;
}

bool PythonWorker::await(const PythonTask& task, std::chrono::milliseconds patience) const {
  const uint64_t asked = task.asked;
  const auto deadline = WorkerClock::now() + patience;
  while (task.answered < asked && !task.has_failed && !is_closed_ && tracing_enabled &&
         WorkerClock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return task.answered >= asked;
}

bool PythonWorker::start() {
  try {
    start_background_thread("gpumemtrace-py", [this] { serve(); });
  } catch (const std::system_error& error) {
    is_closed_ = true;
    running_recorder()->notice(
        "python_worker", std::string(error.what()) + ", so modules' paths, roles and holders are missing");
    return false;
  }
  // Registered after PyTorch has loaded, this runs before its destructors.
  std::atexit([] { part<PythonWorker>().before_process_exits(); });
  // A short job may end before the worker first runs. Python makes pending calls before its exit handlers.
  api_.load()->add_pending_call(
      [](void* worker) {
        static_cast<PythonWorker*>(worker)->register_exit();
        return 0;
      },
      this);
  return true;
}

void PythonWorker::serve() {
  const CApi& api = *api_;
  const auto may_run = [&] { return !is_closed_ && tracing_enabled && !api.is_finalizing(); };
  if (!may_run()) return;
  // This takes a lock of Python's without the GIL, and some versions need it free in a forked child.
  fork_gate::enter();
  void* thread = api.new_thread_state(api.main_interpreter());
  fork_gate::leave();
  if (!thread) return;

  // As on the job's threads: natives use shielded(), and a tensor that ends here is recorded.
  inside_recorder = false;
  for (bool is_first = true; may_run();) {
    bool has_worked = false;
    for (PythonTask* task = tasks_; task; task = task->next) {
      if (!(is_first || has_work(*task)) || !may_run()) continue;
      or_park([&] { return api.take_gil(thread), nullptr; });
      if (is_first && api.suspend_tracing) api.suspend_tracing(thread);
      is_first = false;
      is_in_slice_ = true;
      if (!is_closed_) run_slice(*task);
      is_in_slice_ = false;
      api.release_gil();
      std::this_thread::sleep_for(kRest);
      has_worked = true;
    }
    if (!has_worked) sem_wait(&woken_);
  }
  inside_recorder = true;
}

void PythonWorker::run_slice(PythonTask& task) {
  const CApi& api = *api_;
  const auto deadline = WorkerClock::now() + kSlice;
  replace_thresholds(api, /*hold_off=*/true);
  register_exit();
  while (has_work(task) && WorkerClock::now() < deadline) {
    const bool compiles = !is_compiled(task);
    if (!advance(task)) report_failure(api, task);
    if (compiles) break;  // a piece may take most of a slice
  }
  replace_thresholds(api, /*hold_off=*/false);
}

// False with Python's error set.
bool PythonWorker::advance(PythonTask& task) {
  const CApi& api = *api_;
  if (!is_compiled(task)) return compile_piece(task);
  if (!task.generator) {
    task.answering = task.asked;
    task.generator = or_park([&] { return api.call_method(task.module, "run", nullptr); });
    return task.generator != nullptr;
  }
  if (PyRef yielded = or_park([&] { return api.next(task.generator); })) {
    api.release(yielded);
    return true;
  }
  if (api.error()) return false;
  api.release(std::exchange(task.generator, nullptr));
  task.answered = task.answering;
  return true;
}

bool PythonWorker::compile_piece(PythonTask& task) {
  const CApi& api = *api_;
  for (PythonTask* used : task.uses) {
    if (used && !is_compiled(*used)) return compile_piece(*used);
  }
  if (!task.module) {
    task.module = api.new_module((std::string("_gpumemtrace_") + task.name).c_str());
    PyRef natives = task.module ? api.build("{}") : nullptr;
    if (!natives) return false;
    for (const NativeFunction& native : task.natives)
      api.release(api.call_method(natives, "__setitem__", "sK", native.name, native.address));
    PyRef globals = api.globals_of(task.module);
    api.set_item(globals, "__builtins__", api.builtins());
    api.set_item(globals, "NATIVE", natives);
    api.release(natives);
    for (const PythonTask* used : task.uses) {
      if (used) api.set_item(globals, used->name, used->module);
    }
    return !api.error();
  }
  const std::string_view source = task.source;
  const size_t begin = task.compiled_bytes, end = std::min(source.find("\n\n\n", begin + 1), source.size());
  std::string piece(std::ranges::count(source.substr(0, begin), '\n'), '\n');  // keeps the line numbers
  piece.append(source.substr(begin, end - begin)).push_back('\n');
  PyRef code = or_park([&] { return api.compile(piece.c_str(), "<gpumemtrace>", kFileInput); });
  PyRef globals = api.globals_of(task.module);
  PyRef result = code ? or_park([&] { return api.evaluate(code, globals, globals); }) : nullptr;
  api.release(code);
  api.release(result);
  if (result) task.compiled_bytes = end;
  return result != nullptr;
}

// Needs the GIL.
void PythonWorker::register_exit() {
  static constexpr PyMethod kAtExit{"gpumemtrace_exit", [](PyRef, PyRef) {
                                      auto& worker = part<PythonWorker>();
                                      worker.before_python_exits();
                                      return worker.api_.load()->build("");
                                    }};
  // A child that is forked in the middle of a slice has no worker to end it.
  static constexpr PyMethod kInChild{"gpumemtrace_forked", [](PyRef, PyRef) {
                                       const CApi& api = *part<PythonWorker>().api_;
                                       replace_thresholds(api, /*hold_off=*/false);
                                       return api.build("");
                                     }};
  if (std::exchange(is_exit_registered_, true)) return;
  const CApi& api = *api_;
  if (PyRef atexit = api.standard_module("atexit"))
    api.release(api.call_method(atexit, "register", "N", api.new_function(&kAtExit, nullptr, nullptr)));
  api.clear_error();
  if (PyRef posix = api.standard_module("posix")) {
    PyRef function = api.get_item(api.globals_of(posix), "register_at_fork");
    PyRef none = api.build("()");
    PyRef keywords = api.build("{sN}", "after_in_child", api.new_function(&kInChild, nullptr, nullptr));
    if (function && none && keywords) api.release(api.call(function, none, keywords));
    api.release(none);
    api.release(keywords);
  }
  api.clear_error();
}

// A native exit() skips Python's shutdown, and destroys PyTorch under any thread that is inside it. The wait
// is bounded because the exiting thread may hold the GIL, but then the slice cannot go on either.
void PythonWorker::before_process_exits() {
  is_closed_ = true;
  const auto deadline = WorkerClock::now() + kExitPatience;
  while (is_in_slice_ && tracing_enabled && WorkerClock::now() < deadline) std::this_thread::sleep_for(kRest);
}

// On the exiting thread, with the GIL. The job's objects are still whole.
void PythonWorker::before_python_exits() {
  if (!tracing_enabled) return;
  const CApi& api = *api_;
  job_may_have_failed_ = may_have_failed(api);
  void* thread = api.release_gil();
  for (const PythonTask* task = tasks_; task; task = task->next) {
    if (task->before_exit) shielded(task->before_exit);
  }
  // Twice, since one task may wake another.
  for (bool is_in_time = true; const int round [[maybe_unused]] : {1, 2}) {
    for (const PythonTask* task = tasks_; task && is_in_time; task = task->next)
      is_in_time = await(*task, task->exit_patience) || task->has_failed;
  }
  is_closed_ = true;
  sem_post(&woken_);
  api.take_gil(thread);
}

}  // namespace gpumemtrace::python
