// What device memory reads as. It has no backing, but small copies are remembered until the next kernel,
// which might have written anywhere. That is enough for metadata that only passes through the device, as in
// the collectives of PyTorch's DDP. Everything else reads as zeros.
#pragma once

#include "driver/driver.h"

namespace cudasim {

// Either address may be on the host or on a device.
void copy_contents(CUdeviceptr to, CUdeviceptr from, size_t bytes);
void fill_contents(CUdeviceptr to, unsigned char value, size_t bytes);
void forget_contents();

}  // namespace cudasim
