#include "preload/sources/torch/block_context.h"

#include <utility>

#include "preload/platform/key_sum.h"
#include "preload/platform/parts.h"
#include "preload/platform/per_thread.h"
#include "preload/platform/shield.h"
#include "preload/sources/python/model_modules.h"

namespace gpumemtrace::torch {
namespace {

void check_hooks(Recorder& recorder, bool has_shape) {
  if (!has_shape) notice_if_shapes_are_missing(recorder);
  // It checks how this PyTorch calls modules, and is then compiled by the time of the first call.
  part<python::PythonWorker>().wake(python::modules_task);
}

}  // namespace

BlockContext BlockContext::take(Recorder& recorder, ModuleId module) {
  const ThreadControls* tags = existing_per_thread<ThreadControls>;
  const BlockContext taken{std::exchange(new_tensor, nullptr), module,
                           tags && tags->key() != 0 ? tags : nullptr};
  static constinit std::atomic<bool> is_checked{false};
  if (!is_checked.load(std::memory_order_relaxed) && !is_checked.exchange(true)) [[unlikely]]
    rarely([&] { check_hooks(recorder, taken.tensor != nullptr); });
  return taken;
}

Digest BlockContext::key() const {
  const uint64_t type = tensor ? 0x100U | static_cast<uint8_t>(tensor->scalar_type) : 0;
  KeySum sum;
  sum.add(0, static_cast<uint64_t>(module) << 9 | type, tags ? tags->key() : 0);
  if (tensor) {
    const std::span sizes = tensor->sizes.first(std::min(tensor->sizes.size(), kMaxDimensions + 1));
    for (size_t i = 0; i < sizes.size(); ++i) sum.add(i + 1, sizes[i], 0);
  }
  return sum.digest();
}

std::string_view BlockContext::record(Draft& draft) const {
  if (!tensor && module == ModuleId::none && !tags) return {};
  auto& [context, record] = draft;
  context.module = module;
  context.dtype = tensor ? dtype_name(tensor->scalar_type) : std::string_view();
  if (tensor && tensor->sizes.size() <= kMaxDimensions) {
    (context.shape ? *context.shape : context.shape.emplace())
        .assign(tensor->sizes.begin(), tensor->sizes.end());
  } else {
    context.shape.reset();
  }
  context.metadata.assign(tags ? tags->tag() : "", 0, kMaxTextBytes);
  context.compile_context.assign(tags ? tags->region() : "", 0, kMaxTextBytes);
  write_context(record.clear(), context);
  return record.bytes();
}

}  // namespace gpumemtrace::torch
