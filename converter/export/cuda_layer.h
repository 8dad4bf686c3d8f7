// How what the process took from CUDA shows among PyTorch's events: each allocation is a one-block segment.
#pragma once

#include "converter/export/heap.h"

namespace gpumemtrace {

class CudaLayer {
 public:
  explicit CudaLayer(Heap& heap) : heap_(heap) {}

  void allocate(const Event& allocation, const SiteRef& site);
  // The free itself gives the time, the thread and kSynthetic.
  void free(const Event& allocation, const Event& free, const SiteRef& site);
  void fail(const Event& oom, const SiteRef& site);

 private:
  Heap& heap_;
};

}  // namespace gpumemtrace
