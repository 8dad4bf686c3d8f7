// Runs our own Python with the GIL, on one thread of ours, so that no hook needs the GIL. There is no thread
// and no import until the first wake(), and the job's main thread need not take part.
//
// To add a task, write preload/python/NAME.py, list it in embedded.h and embedded.cpp, and then:
//
//   void tell(uint64_t address) { shielded([&] { ... }); }
//   const NativeFunction kNatives[] = {{"tell", tell}};
//   PythonTask my_task{.name = "NAME", .source = NAME_source, .natives = kNatives};
//   part<PythonWorker>().wake(my_task);
//
//   NATIVE: dict[str, int]  # the worker fills it in
//   tell = ctypes.PYFUNCTYPE(None, ctypes.c_uint64)(NATIVE["tell"])
//
//   def run() -> Iterator[None]:  # once after each wake(), or after several that came together
//       for item in work:
//           ...
//           yield  # here the worker gives the GIL up, if it has had it for kSlice
//
// The worker holds the cycle collector off, and hides from `threading`, sys.modules, profilers and Dynamo. An
// exception ends the task for good, with a notice. The rest is up to the task:
// - Yield every 0.2 ms or so. Python may also switch threads anywhere, so copy a container before a loop.
// - Keep only weak references across a yield, and none to a tensor, which swap_tensors() would refuse.
// - Run none of the job's code: use object.__getattribute__(x, "__dict__"), dict.items(x) and
//   issubclass(type(x), ...), never isinstance(), ==, hash() or truth, and DisableTorchFunction for tensors.
//   Give a native the id() of an object: ctypes asks a py_object argument for its __class__.
// - Import only what PyTorch has imported, and take `torch` itself from sys.modules.
// - Keep each top-level definition short. They are compiled one at a time, split at two blank lines.
#pragma once

#include <semaphore.h>

#include <array>
#include <atomic>
#include <chrono>
#include <span>

#include "preload/sources/python/c_api.h"

namespace gpumemtrace::python {

struct NativeFunction {
  template <typename Function>
  NativeFunction(const char* key, Function* function) noexcept
      : name(key), address(reinterpret_cast<uintptr_t>(function)) {}
  const char* name;
  uintptr_t address;
};

// Must never be destroyed.
struct PythonTask {
  const char* name;
  const char* source;
  std::span<const NativeFunction> natives{};
  // Loaded first, and then a global of this task, under its name: `if TYPE_CHECKING: import NAME`.
  std::array<PythonTask*, 3> uses{};
  // Called inside shielded() from Python's atexit, once the task is enlisted. It may wake the task.
  void (*before_exit)() = nullptr;
  // How long Python's exit waits for an unfinished run.
  std::chrono::milliseconds exit_patience{2000};

  // The worker's.
  std::atomic<uint64_t> asked{0}, answered{0};
  std::atomic<bool> is_enlisted{false}, has_failed{false};
  PythonTask* next = nullptr;
  uint64_t answering = 0;
  size_t compiled_bytes = 0;
  PyRef module = nullptr, generator = nullptr;
};

// A part.
class PythonWorker {
 public:
  static constexpr std::chrono::microseconds kSlice{400};

  PythonWorker() { sem_init(&woken_, 0, 0); }
  // Before the recording starts, in a Python whose frames can be read. Takes the loader's lock.
  void prepare();
  // Whether api() may be called.
  bool is_prepared() const { return api_ != nullptr; }
  // In before_exit. The exit status is not known yet, so this is false only where it must be 0.
  bool job_may_have_failed() const { return job_may_have_failed_; }

  // These two are for use inside shielded() or on a thread of ours. They never wait, and are false when the
  // task cannot run: no recording, no suitable Python, or one that is exiting.
  bool enlist(PythonTask& task);
  bool wake(PythonTask& task);
  // Until the wake() calls so far are answered. False if they are not in time, as when the job is stuck
  // holding the GIL. The caller must not hold the GIL, or a lock that the task's natives take.
  bool await(const PythonTask& task, std::chrono::milliseconds patience) const;
  // For a task's natives.
  const CApi& api() const { return *api_; }
  const CApi* prepared_api() const { return api_; }  // or null

 private:
  bool start();
  void serve();
  void run_slice(PythonTask& task);
  bool advance(PythonTask& task);
  bool compile_piece(PythonTask& task);
  void register_exit();
  void before_python_exits();
  void before_process_exits();

  std::atomic<const CApi*> api_{nullptr};
  std::atomic<PythonTask*> tasks_{nullptr};
  std::atomic<bool> is_started_{false}, is_closed_{false}, is_in_slice_{false};
  sem_t woken_{};
  bool job_may_have_failed_ = true;
  bool is_exit_registered_ = false;  // needs the GIL
};

}  // namespace gpumemtrace::python
