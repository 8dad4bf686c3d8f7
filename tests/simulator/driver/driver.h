// How a call enters the driver, and the devices and contexts that every part of it refers to.
//
// One lock guards all the books; functions in namespace cudasim expect the caller to hold it. The books live
// on the heap and are never destroyed, because hosts call CUDA from static destructors.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>

#include "common.h"

// Opens an exported function: fails unless `needs` are met, and holds the lock until the function returns.
#define CUDASIM_ENTER(needs)             \
  CUDASIM_TRY(cudasim::check_started()); \
  const cudasim::Lock lock;              \
  CUDASIM_TRY(cudasim::check_needs(needs))

// Defines the _ptsz twin of a function with a parameter named `stream`.
#define CUDASIM_PER_THREAD_TWIN(name, parameters, ...) \
  CUresult name##_ptsz parameters {                    \
    if (!stream) stream = CU_STREAM_PER_THREAD;        \
    return name(__VA_ARGS__);                          \
  }

namespace cudasim {

class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

enum Needs : unsigned {
  kNothing = 0,
  kContext = 1,    // A live context is current.
  kNoCapture = 2,  // The call is "potentially unsafe" in the sense of cuThreadExchangeStreamCaptureMode.
};

CUresult check_started();  // Needs no lock.
CUresult check_needs(unsigned needs);

// Fills an output with a recognisable non-null value, so that reading it after a failure shows.
template <typename T>
CUresult poison(T* output) {
  if (!output) return CUDA_ERROR_INVALID_VALUE;
  std::memset(output, 0xDB, sizeof(T));  // NOLINT(bugprone-sizeof-expression): handles are pointers
  return CUDA_SUCCESS;
}

// Where memory lives: a device ordinal or one of the constants.
using Place = int;
constexpr Place kPinnedHost = -1;
constexpr Place kManaged = -2;

// The unit of physical memory for VMM, pools and graphs.
constexpr uint64_t kGranularity = uint64_t{2} << 20;

// Larger requests fail before any arithmetic on them can overflow.
constexpr uint64_t kMaxRequest = uint64_t{1} << 46;

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// machine.cpp
int device_count();
int physical_index(CUdevice device);
void device_uuid(CUdevice device, CUuuid* uuid);
uint64_t device_capacity(CUdevice device);
uint64_t device_free_bytes(CUdevice device);
CUresult check_device(CUdevice device);
CUresult place_of(const CUmemLocation& location, Place* place);
CUresult charge(Place place, uint64_t bytes);
void refund(Place place, uint64_t bytes);
CUresult charge_context(CUdevice device);
void refund_context(CUdevice device);

// contexts.cpp
struct Context {
  CUdevice device = 0;
  bool primary = false;
  std::atomic<bool> alive = false;  // Read without the lock by cuCtxGetDevice.
  int references = 0;               // Of a primary context.
};

Context* current_context();  // Needs no lock.
CUresult check_context(const Context* context);

}  // namespace cudasim
