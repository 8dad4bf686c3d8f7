// The words in which the users of each nested heap's allocator think of it, and what they can do about it.
#pragma once

#include "format/events/heap.h"

namespace gpumemtrace {

struct HeapTerms {
  const char* owner;
  const char* blocks;
  const char* growing_blocks;  // to begin a sentence
  // An arena has no streams and gives nothing back. It often has a limit of its own, below the device's.
  bool is_arena;
  const char* against_limit;
  const char* against_fragmentation = "";  // these four are for an arena
  const char* against_idleness = "";
  const char* against_leak = "";
  const char* against_size = "";
};

inline constexpr HeapTerms kTorchTerms{
    .owner = "PyTorch",
    .blocks = "tensors",
    .growing_blocks = "Tensors that keep growing",
    .is_arena = false,
    .against_limit = "Raise the fraction given to torch.cuda.set_per_process_memory_fraction()."};

inline constexpr HeapTerms kXlaTerms{
    .owner = "XLA",
    .blocks = "buffers",
    .growing_blocks = "Buffers that keep growing",
    .is_arena = true,
    .against_limit =
        "Let XLA take more of the device, as with XLA_CLIENT_MEM_FRACTION=0.95 (formerly "
        "XLA_PYTHON_CLIENT_MEM_FRACTION).",
    .against_fragmentation =
        "Make long-lived arrays before short-lived ones, and donate the arguments that a "
        "step replaces, with donate_argnums.",
    .against_idleness = "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or lower XLA_CLIENT_MEM_FRACTION.",
    .against_leak = "Keep jax.device_get() of each array instead, or keep fewer.",
    .against_size =
        "Free or shrink what the top lines allocate. A jitted call's temporaries shrink with a smaller "
        "batch or jax.checkpoint."};

inline const HeapTerms& terms_of(const Heap& heap) { return heap.name == kXlaHeap ? kXlaTerms : kTorchTerms; }

}  // namespace gpumemtrace
