// All that is asked of libunwind.
#pragma once

#include <cstdint>
#include <vector>

namespace gpumemtrace {

// The return addresses from the caller's caller outwards. Slow, but it handles any frame.
void unwind_fully(std::vector<uintptr_t>& return_addresses);

// How to step out of the x86-64 frame that a return address lies in. The frame's end (its CFA) is at a fixed
// distance from its stack pointer or its frame pointer, and the next return address is the word below that.
struct FrameRule {
  enum class Base : uint8_t { stack_pointer, frame_pointer, outermost, irregular };

  Base base = Base::irregular;
  int16_t saved_frame_pointer = 0;  // its distance from the CFA; 0 when the frame leaves the register alone
  int32_t distance = 0;
};

FrameRule frame_rule(uintptr_t return_address);

}  // namespace gpumemtrace
