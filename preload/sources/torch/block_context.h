// What the block is that the calling thread is allocating.
#pragma once

#include "preload/core/recorder.h"
#include "preload/sources/torch/shapes.h"
#include "preload/sources/torch/thread_controls.h"

namespace gpumemtrace::torch {

// All that a context is made from. Whatever is added here goes into both key() and record().
struct BlockContext {
  // It keeps its room, since a job with ever-new shapes has a new context for most of its allocations.
  struct Draft {
    Context context;
    ByteWriter record;
  };

  // Inside shielded_routine(), once for each allocation.
  static BlockContext take(Recorder& recorder, ModuleId module);

  Digest key() const;
  // Empty when nothing is known. It lives in `draft`.
  std::string_view record(Draft& draft) const;

  const NewTensor* tensor = nullptr;
  ModuleId module = ModuleId::none;
  const ThreadControls* tags = nullptr;
};

}  // namespace gpumemtrace::torch
