// CYCLES: marks the frees that Python's cycle collector causes, with the references that had held the memory.
#pragma once

#include "format/event.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace::triggers::cycles {

// For preload/python/cycles.py, on the collecting thread.
enum class Call : int { begin, held, end };
void tell(Call call, uint64_t address, const char* chain);

// Inside shielded(). During a collection, flags a free request and labels its origin with the chain.
void mark_if_collecting(Event& free_request, Origin& origin);

}  // namespace gpumemtrace::triggers::cycles
