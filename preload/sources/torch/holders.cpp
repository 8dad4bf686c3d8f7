#include "preload/sources/torch/holders.h"

#include <unistd.h>

#include <string_view>

#include "format/events/facts.h"
#include "preload/core/recording.h"
#include "preload/dumps/dump_schedule.h"
#include "preload/platform/log.h"
#include "preload/platform/per_thread.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/embedded.h"
#include "preload/sources/python/worker.h"
#include "preload/sources/torch/entry.h"

namespace gpumemtrace::torch {

using python::PyRef;

// What Python calls. All but before_exit() have the GIL.
struct HolderCallbacks {
  static int begin();
  static PyRef dying_error() { return part<TensorHolders>().dying_error_; }
  static void tell(int device, uint64_t address, int64_t viewed_bytes, const char* path);
  static void end(int shortcomings);
  static int watch(void* /*unused*/);
  static PyRef error_dropped(PyRef /*self*/, PyRef error);
  static void before_exit();
};

namespace {

// As in holders.py.
constexpr int kAtOom = 1, kMayWait = 2;
constexpr int kCutShort = 1, kWithoutGraphs = 2;

// The walk may first have to wait as long for the GIL as it then takes.
constexpr std::chrono::seconds kWalkPatience{12};
constexpr size_t kMaxWalksListed = 64;
// A server may lose thread after thread, and run on.
constexpr int kMaxThreadsExplained = 3;

struct HolderTasks {
  const python::NativeFunction walk_natives[4] = {{"begin", HolderCallbacks::begin},
                                                  {"dying_error", HolderCallbacks::dying_error},
                                                  {"tell", HolderCallbacks::tell},
                                                  {"end", HolderCallbacks::end}};
  const python::NativeFunction watch_natives[1] = {{"watch", HolderCallbacks::watch}};
  python::PythonTask cycles{.name = "cycles", .source = cycles_source};
  python::PythonTask frames{.name = "frames", .source = frames_source};
  python::PythonTask references{
      .name = "references", .source = references_source, .uses = {&cycles, &frames}};
  python::PythonTask reader{.name = "tensor_reader", .source = tensor_reader_source, .uses = {&references}};
  python::PythonTask walk{.name = "holders",
                          .source = holders_source,
                          .natives = walk_natives,
                          .uses = {&reader, &references, &frames},
                          .before_exit = HolderCallbacks::before_exit,
                          .exit_patience = kWalkPatience};
  python::PythonTask watch{.name = "oom_watch", .source = oom_watch_source, .natives = watch_natives};
};

HolderTasks& holder_tasks() {
  static HolderTasks& tasks = *new HolderTasks;
  return tasks;
}

const python::CApi& python_api() { return part<python::PythonWorker>().api(); }

bool is_main_thread() { return std::cmp_equal(thread_id(), getpid()); }

enum class ErrorDropper : uint8_t { job, ending_process, ending_thread };

// Who lets go of an exception shows in the frame that is running.
ErrorDropper error_dropper(const python::CApi& api) {
  PyRef frame = api.running_frame();
  if (!frame) return is_main_thread() ? ErrorDropper::ending_process : ErrorDropper::job;
  PyRef code = api.get_attribute(frame, "f_code");
  PyRef name = code ? api.get_attribute(code, "co_name") : nullptr;
  const char* text = name ? api.utf8(name) : nullptr;
  const std::string_view function = text ? text : "";
  const ErrorDropper dropper = function == "_bootstrap" ? ErrorDropper::ending_process  // multiprocessing
                               : function == "_bootstrap_inner" ? ErrorDropper::ending_thread
                                                                : ErrorDropper::job;
  api.release(name);
  api.release(code);
  api.clear_error();
  return dropper;
}

}  // namespace

int HolderCallbacks::begin() {
  auto& holders = part<TensorHolders>();
  shielded([&] { holders.request_ = part<dumps::HolderRequests>().take(); });
  holders.told_ = 0;
  return (holders.request_.at_oom ? kAtOom : 0) | (holders.request_.may_wait ? kMayWait : 0);
}

void HolderCallbacks::tell(int device, uint64_t address, int64_t viewed_bytes, const char* path) {
  shielded([&] {
    auto& holders = part<TensorHolders>();
    Recorder& recorder = *running_recorder();
    holders.told_heap_ =
        recorder.heap(holders.has_own_heap_ ? kTorchHeaps : kCudaHeaps, static_cast<int16_t>(device));
    BlockHeld held{.address = address, .heap = holders.told_heap_};
    if (viewed_bytes >= 0) held.viewed_bytes = viewed_bytes;
    recorder.record({held}, Origin(), {path});
    ++holders.told_;
  });
}

void HolderCallbacks::end(int shortcomings) {
  shielded([&] { part<TensorHolders>().record_end(shortcomings); });
}

int HolderCallbacks::watch(void* /*unused*/) {
  constexpr int kOneArgument = 8;
  static constexpr python::PyMethod kFinalizer{"gpumemtrace_finalizer", error_dropped, kOneArgument};
  const python::CApi& api = python_api();
  PyRef module = api.get_item(api.loaded_modules(), "torch._C");
  PyRef globals = module ? api.globals_of(module) : nullptr;
  PyRef type = globals ? api.get_item(globals, "OutOfMemoryError") : nullptr;
  if (globals && !type) type = api.get_item(globals, "_OutOfMemoryError");
  PyRef present = type ? api.get_attribute(type, "__del__") : nullptr;
  api.clear_error();
  PyRef function = type && !present ? api.new_function(&kFinalizer, nullptr, nullptr) : nullptr;
  PyRef method = function ? api.new_method(function) : nullptr;
  if (method) api.set_attribute(type, "__del__", method);
  for (PyRef object : {present, function, method}) api.release(object);
  api.clear_error();
  return 0;
}

PyRef HolderCallbacks::error_dropped(PyRef /*self*/, PyRef error) {
  auto& holders = part<TensorHolders>();
  const python::CApi& api = python_api();
  const bool may_walk = tracing_enabled && !api.is_finalizing() && !holders.dying_error_;
  const ErrorDropper dropper = may_walk ? error_dropper(api) : ErrorDropper::job;
  std::optional<dumps::HolderRequest> request;
  if (dropper == ErrorDropper::ending_process ||
      (dropper == ErrorDropper::ending_thread && holders.threads_explained_++ < kMaxThreadsExplained))
    shielded([&] { request = holders.request_at_end(/*has_failed=*/true, /*is_exit=*/false); });
  if (request) {
    holders.dying_error_ = error;
    void* thread = api.release_gil();
    shielded([&] { holders.walk_and_wait(*request); });
    api.take_gil(thread);
    holders.dying_error_ = nullptr;
  }
  return api.build("");
}

void HolderCallbacks::before_exit() {
  const auto request = part<TensorHolders>().request_at_end(
      part<python::PythonWorker>().job_may_have_failed(), /*is_exit=*/true);
  if (request) part<dumps::HolderRequests>().ask(*running_recorder(), *request);
}

void TensorHolders::recording_started() {
  if (settings().holders.exit) part<python::PythonWorker>().enlist(holder_tasks().walk);
}

void TensorHolders::allocator_found() {
  has_own_heap_ = true;
  expect_fatal_oom();
}

void TensorHolders::expect_fatal_oom() {
  auto& worker = part<python::PythonWorker>();
  if (!settings().holders.oom || !worker.enlist(holder_tasks().walk) || is_watching_.exchange(true)) return;
  // The main thread gets there sooner, unless it is waiting.
  python_api().add_pending_call(HolderCallbacks::watch, nullptr);
  worker.wake(holder_tasks().watch);
}

bool TensorHolders::begin_walk() { return part<python::PythonWorker>().wake(holder_tasks().walk); }

void TensorHolders::await_walk() {
  if (python_api().holds_gil() || part<python::PythonWorker>().await(holder_tasks().walk, kWalkPatience))
    return;
  say(Level::info, "the holders were not found in time; another thread may be stuck with Python's GIL");
}

void TensorHolders::before_abrupt_exit(int status) noexcept {
  // If another thread asks for the exit, the main one must not get to end the job in its own way meanwhile.
  if (!part<python::PythonWorker>().is_prepared() || !is_main_thread()) return;
  if (!python_api().is_initialized() || !python_api().holds_gil()) return;
  std::optional<dumps::HolderRequest> request;
  shielded([&] { request = request_at_end(status != 0, /*is_exit=*/true); });
  if (!request) return;
  python_api().release_gil();
  shielded([&] { walk_and_wait(*request); });
}

std::optional<dumps::HolderRequest> TensorHolders::request_at_end(bool has_failed, bool is_exit) {
  const auto oom = part<dumps::DumpSchedule>().oom_that_may_be_fatal();
  if (settings().holders.oom && has_failed && oom && explained_oom_.exchange(*oom) != *oom)
    return dumps::HolderRequest{.first_dump = *oom, .at_oom = true};
  if (is_exit && settings().holders.exit) return dumps::HolderRequest{.first_dump = UINT64_MAX};
  return std::nullopt;
}

void TensorHolders::walk_and_wait(const dumps::HolderRequest& request) {
  if (part<dumps::HolderRequests>().ask(*running_recorder(), request)) await_walk();
}

void TensorHolders::record_end(int shortcomings) {
  Recorder& recorder = *running_recorder();
  std::string walk = std::to_string(recorder.events());
  if (shortcomings & kCutShort) walk += fact::kWalkCutShort;
  if (shortcomings & kWithoutGraphs) walk += fact::kWalkWithoutGraphs;
  walks_.push_back(walk);
  if (walks_.size() > kMaxWalksListed) walks_.pop_front();
  std::string listed;
  for (const std::string& one : walks_) listed += (listed.empty() ? "" : " ") + one;
  recorder.set_fact(fact::kHolderWalks, listed);

  // An event for no block follows the fact, so that the compactor can tell when that is stored too.
  std::optional<uint64_t> end;
  if (told_ != 0) end = recorder.record({BlockHeld{.heap = told_heap_}}, Origin()) + 1;
  part<dumps::HolderRequests>().finish(request_, end);
  if (!request_.at_oom) {
    say(Level::info, "found the holders of " + std::to_string(told_) + " blocks" +
                         (shortcomings & kCutShort ? " before the time for that ran out" : "") +
                         "; to list them, run: gpumemtrace report --by holder " +
                         shell_quoted(settings().dir));
  }
}

}  // namespace gpumemtrace::torch
