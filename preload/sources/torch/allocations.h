// Records PyTorch's allocations and frees, which are nearly all that a job has to record.
//
// A job repeats itself, so whatever can be worked out from a stack, a module or a shape is worked out once.
// After that an allocation is a few lookups whose entries are already in the processor's cache, and one short
// record.
#pragma once

#include "preload/sources/torch/entry.h"

namespace gpumemtrace::torch {

// Both are for use inside shielded_routine(), and take an entry that a report has confirmed.
void record_allocation(Recorder& recorder, const AllocatorEntry& entry);
// For a free that is complete at once. False, with nothing done, when there is more to record than that.
bool record_plain_free(Recorder& recorder, const AllocatorEntry& entry);

}  // namespace gpumemtrace::torch
