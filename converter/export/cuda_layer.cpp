#include "converter/export/cuda_layer.h"

namespace gpumemtrace {
namespace {

// PyTorch's segment events stand for the allocations that back them.
bool is_shown(const Event& allocation) { return !allocation.has(flag::kBacksTorch); }

Event as(Kind kind, Event event) {
  event.kind = kind;
  event.rounded = event.size;
  return event;
}

}  // namespace

void CudaLayer::allocate(const Event& allocation, const SiteRef& site) {
  if (!is_shown(allocation)) return;
  heap_.apply(as(Kind::segment_alloc, allocation), site);
  heap_.apply(as(Kind::alloc, allocation), site);
}

void CudaLayer::free(const Event& allocation, const Event& free, const SiteRef& site) {
  if (!is_shown(allocation)) return;
  Event whole = free;
  whole.address = allocation.address;
  whole.size = allocation.size;
  heap_.apply(as(Kind::free_completed, whole), site);
  heap_.apply(as(Kind::segment_free, whole), site);
}

void CudaLayer::fail(const Event& oom, const SiteRef& site) {
  Event shown = as(Kind::oom, oom);
  // A failure is worth seeing even when its device is unknown.
  if (shown.device == kNoDevice) shown.device = 0;
  heap_.apply(shown, site);
}

}  // namespace gpumemtrace
