// Turns CUDA calls into events. It knows what is live, so that a free carries its allocation's size and
// device.
#pragma once

#include "format/event.h"

namespace gpumemtrace::cuda {

// Call these inside shielded(). The event needs its address, size, device and memory.
void allocated(Event event);
void allocation_failed(Event event, uint64_t free_bytes);

// A free is recorded only once it has succeeded, and by then another thread may have been given the address.
// So take a ticket before the call. A ticket for something unknown records nothing.
struct FreeTicket {
  Memory memory = Memory::linear;
  uint64_t address = 0;
  uint64_t serial = 0;
};
FreeTicket before_free(Memory memory, uint64_t address);
void freed(const FreeTicket& ticket);

}  // namespace gpumemtrace::cuda
