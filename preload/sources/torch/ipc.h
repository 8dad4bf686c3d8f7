// Tensors that were exported to another process. When the job lets go of one, PyTorch keeps its block until
// the receiver has let go too. An export is given a deleter of ours, which sees whether the block outlives
// it.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "format/base/hash.h"

namespace gpumemtrace::torch {

// A part. Call it inside shielded().
class ExportedBlocks {
 public:
  struct Export {
    uint64_t address = 0;
    int16_t device = 0;
  };

  void add(const void* context, Export exported);
  // These two go around PyTorch's deleter.
  Export begin_drop(const void* context);
  void end_drop(Export exported);
  bool is_dropping() const { return drops_.load(std::memory_order_acquire) != 0; }
  // Before any block's free is recorded.
  void freeing(uint64_t address) {
    if (is_dropping()) forget(address);
  }

 private:
  void forget(uint64_t address);

  std::mutex mutex_;  // keeps a block from being freed, and its address used again, while it is described
  HashMap<uint64_t, Export> by_context_;
  std::set<uint64_t> being_dropped_;  // and not freed yet
  std::atomic<int> drops_{0};
};

}  // namespace gpumemtrace::torch
