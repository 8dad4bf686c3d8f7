// The calling thread's Python frames, read without the GIL: they cannot change while it runs native code.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "preload/stacks/modules.h"

namespace gpumemtrace {

struct PythonRuntime {
  std::string version;  // empty in a process without Python
  bool readable = false;
  AddressRange code;
};

// Takes the loader's lock, so none of ours may be held. Repeating it is harmless.
PythonRuntime find_python();

class PythonStack {
 public:
  // Returns a digest that stands for the frames; a zero one when there are none.
  Digest capture();
  Digest digest() const { return digest_; }  // of the last capture()
  // The frames of the last capture(), which must still be running.
  StackRef resolve() const;

 private:
  struct RawFrame {
    const char* code;
    uint64_t offset : 30;
    uint64_t in_generator : 1;
    uint64_t entry : 1;
    uint64_t generation : 32;  // tells code objects at one address apart
  };

  static CodeRef code_of(const RawFrame& frame);

  std::vector<RawFrame> room_;
  std::span<const RawFrame> frames_;
  Digest digest_;
};

}  // namespace gpumemtrace
