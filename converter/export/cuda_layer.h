// How what the process took from CUDA shows among PyTorch's events: each allocation is a one-block segment.
#pragma once

#include "converter/export/heap.h"
#include "converter/export/layers.h"

namespace gpumemtrace {

class CudaLayer {
 public:
  CudaLayer(Heap& heap, Layers layers) : heap_(heap), layers_(layers) {}

  void allocate(const Event& allocation, const SiteRef& site);
  // The free itself gives the time, the thread and kSynthetic.
  void free(const Event& allocation, const Event& free, const SiteRef& site);
  void fail(const Event& oom, const SiteRef& site);

 private:
  bool is_shown(const Event& allocation) const;
  uint64_t make_up_address(const Event& allocation);

  Heap& heap_;
  Layers layers_;
  std::map<std::pair<Memory, uint64_t>, uint64_t> made_up_addresses_;
  std::map<uint64_t, uint64_t> made_up_ends_;  // by address
};

// For a shown event that is not PyTorch's own, its owner and kind, as in "NCCL: virtual memory". Else empty.
std::string ownership(const Event& shown, const SiteRef& site);

}  // namespace gpumemtrace
