// The calling thread's Python frames, read without the GIL: they cannot change while it runs native code.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>

#include "format/events/site.h"
#include "preload/platform/modules.h"

namespace gpumemtrace {

struct PythonRuntime {
  std::string version;  // empty in a process without Python
  bool readable = false;
  AddressRange code;
};

// Takes the loader's lock, so none of ours may be held. Repeating it is harmless.
PythonRuntime find_python();

// Finalization does not wait for daemon threads. It frees their thread states at once, leaks their frames,
// and near its end frees the strings that those name. In between it destroys code objects, and there it is
// made to wait for the threads that are reading.
inline std::atomic<int> reading_threads{0};

class FrameReadGuard {
 public:
  FrameReadGuard() {
    ++reading_threads;
#ifndef __x86_64__
    // Python reads its flag with a relaxed load, which only x86-64 keeps behind that increment.
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  }
  FrameReadGuard(const FrameReadGuard&) = delete;
  FrameReadGuard& operator=(const FrameReadGuard&) = delete;
  ~FrameReadGuard() { --reading_threads; }
};

// Fills `found` with the first argument of each running call of a function with that name, or of any function
// when it is empty. The innermost comes first. The objects are alive while a FrameReadGuard is, which the
// caller must have.
size_t first_arguments(std::string_view function, std::span<const char*> found);

// As make_code(), and adds what is known of the file.
CodeRef make_python_code(Code code);
// Where one call is. The addresses are only for comparing.
struct RunningFrame {
  uintptr_t code = 0;
  uint32_t offset = 0;
  uint32_t callers = 0;  // the number of frames outside it
  uintptr_t first_argument = 0;
};

// Whether the thread's innermost frame is a later call of that function, from no deeper, which has not yet
// got as far. It neither throws nor changes errno.
bool is_entering(const RunningFrame& earlier);

// Likewise, the local variables of the outermost such call whose file's path ends so, or null.
const char* const* outermost_locals(std::string_view function, std::string_view file);

class PythonStack {
 public:
  // Returns a digest that stands for the frames; a zero one when there are none.
  Digest capture() { return capture(FrameReadGuard()); }
  Digest capture(const FrameReadGuard& reading);
  Digest digest() const { return digest_; }  // of the last capture()
  // The frames of the last capture(), which must still be running.
  StackRef resolve() const;
  // Likewise, the frame that has so many callers.
  RunningFrame frame_with(uint32_t callers) const;
  // Likewise, how far out the innermost call of a function with that name is, if it takes an argument.
  std::optional<uint16_t> position_of(std::string_view function) const;
  // Under the guard of the last capture(). Null while the argument is unset.
  const char* first_argument_at(uint16_t position) const;

 private:
  const char* innermost_ = nullptr;
  Digest digest_;
};

}  // namespace gpumemtrace
