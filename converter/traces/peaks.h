// Where memory was at its highest.
#pragma once

#include "format/trace.h"

namespace gpumemtrace {

const char* measure_name(Measure measure);
// Allocated memory, or that of the device when PyTorch allocated nothing.
Measure default_measure(const LiveState& final_state);

struct DevicePeak {
  int device = 0;
  uint64_t bytes = 0;
  uint64_t events = 0;  // Trace::state_at(events) is the state at the peak
  int64_t step = kSetUp;
};

// Of all time, on the device where it was highest. Nothing when the measure never rose above zero.
std::optional<DevicePeak> highest_peak(const LiveState& state, Measure measure);
// The same among the stored states of a range, the one in which it opens included.
std::optional<DevicePeak> highest_peak(const Trace& trace, EventRange range, Measure measure);

}  // namespace gpumemtrace
