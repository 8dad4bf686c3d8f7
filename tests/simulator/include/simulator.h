// Controls and counters of the simulated device, exported by its libcuda.so.1.
// All are thread-safe, work before cuInit and do not start CUDA.
// `device` is the physical index, which is the CUDA ordinal unless CUDA_VISIBLE_DEVICES is set.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Lowering the capacity below what is in use frees nothing; later allocations fail.
void cudasim_set_capacity(int device, uint64_t bytes);

// Memory that another process holds on the device. It counts against the capacity and NVML lists it.
void cudasim_set_other_process_bytes(int device, uint64_t bytes);

// Events recorded while `hold` is non-zero answer not-ready until they are synchronised or it is zero again.
void cudasim_hold_events(int hold);

// Physical bytes that this process's allocations hold, without context overhead. Linear memory and arrays
// count their exact size; pools and graphs count what they reserved. Managed and imported memory count
// nothing.
uint64_t cudasim_device_bytes(int device);
uint64_t cudasim_peak_device_bytes(int device);

// Page-locked host bytes: allocated, registered, or from a pool or cuMemCreate with a host location.
uint64_t cudasim_pinned_bytes(void);

// Managed memory has no fixed home and may exceed the capacity, so it has a counter of its own.
uint64_t cudasim_managed_bytes(void);

// How many calls were made that a stream capture in progress did not allow.
uint64_t cudasim_capture_violations(void);

// One device as a system monitor sees it. The NVML stand-in is built on this.
struct CudasimDeviceStatus {
  unsigned char uuid[16];
  uint64_t capacity;
  uint64_t process_bytes;  // With context overhead.
  uint64_t other_process_bytes;
  int contexts;
};

// Returns 0 if there is no such device.
int cudasim_device_status(int device, struct CudasimDeviceStatus* status);

#ifdef __cplusplus
}
#endif
