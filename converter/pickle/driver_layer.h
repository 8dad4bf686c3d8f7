// How what the process took from the driver shows among PyTorch's events: each block is a one-block segment.
#pragma once

#include "converter/pickle/layers.h"
#include "converter/pickle/shown_memory.h"

namespace gpumemtrace {

// Gives it an owner. The viewer knows only devices, so the host's memory shows as device 0's.
ShownEvent from_driver(ShownEvent shown, Memory memory);

// In each call, `shown` gives the time, the thread, the device and whether it is synthetic.
class DriverLayer {
 public:
  DriverLayer(ShownMemory& memory, Layers layers) : memory_(memory), layers_(layers) {}

  // `shown` is its alloc.
  void allocate(const Allocation& block, ShownEvent shown, const SiteRef& site);
  void free(const Allocation& block, ShownEvent shown, const SiteRef& site);
  // `shown` is its oom.
  void fail(const RequestFailed& request, ShownEvent shown, const SiteRef& site);

 private:
  bool is_shown(const Allocation& block, int device) const;
  bool is_displaced(const Allocation& block, int device) const;
  uint64_t make_up_address(const Allocation& block);

  ShownMemory& memory_;
  Layers layers_;
  std::map<std::pair<HeapId, uint64_t>, uint64_t> made_up_addresses_;
  std::map<uint64_t, uint64_t> made_up_ends_;  // by address
};

// For memory from the driver, its owner and kind, as in "NCCL: virtual memory". Else empty.
std::string ownership(const ShownEvent& shown, const SiteRef& site);

}  // namespace gpumemtrace
