// Loading the driver, choosing a device, and the last error.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <utility>

#include "runtime/runtime.h"

namespace cudasim {
namespace {

constexpr auto kInsufficientDriver = static_cast<CUresult>(cudaErrorInsufficientDriver);

pthread_once_t start_once = PTHREAD_ONCE_INIT;
CUresult start_result = kInsufficientDriver;
Driver legacy_driver;
Driver per_thread_driver;
int driver_version = 0;
int device_count = 0;

// The runtime holds at most one reference to each primary context.
struct Primary {
  std::atomic<CUcontext> handle;
  std::atomic<bool> retained;
};

Primary primaries[kMaxDevices];
pthread_mutex_t primaries_mutex = PTHREAD_MUTEX_INITIALIZER;

thread_local int chosen_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

template <typename Function>
bool resolve(PFN_cuGetProcAddress_v12000 lookup, const char* name, int version, cuuint64_t flags,
             Function* function) {
  return lookup(name, reinterpret_cast<void**>(function), version, flags, nullptr) == CUDA_SUCCESS &&
         *function;
}

// The same steps as NVIDIA's runtime: one dlsym, a lookup of the lookup function, then everything through
// that.
bool load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return false;
  const auto first = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (!first) return false;
  void* probe = nullptr;
  resolve(first, "", 0, 0, &probe);
  resolve(first, "cuInit", 2000, 0, &probe);
  resolve(first, "cuGetProcAddress", 11030, 0, &probe);
  if (!resolve(first, "cuGetProcAddress", 12000, 0, &legacy_driver.cuGetProcAddress)) return false;

  const PFN_cuGetProcAddress_v12000 lookup = legacy_driver.cuGetProcAddress;
  bool complete = true;
#define CUDASIM_RESOLVE(name, version, ...) \
  complete &= resolve(lookup, #name, version, 0, &legacy_driver.name);
  CUDASIM_DRIVER_FUNCTIONS(CUDASIM_RESOLVE, CUDASIM_RESOLVE)
  per_thread_driver = legacy_driver;
#define CUDASIM_SKIP(name, version)
#define CUDASIM_RESOLVE_TWIN(name, legacy_version, version)                                  \
  complete &= resolve(lookup, #name, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, \
                      &per_thread_driver.name);
  CUDASIM_DRIVER_FUNCTIONS(CUDASIM_SKIP, CUDASIM_RESOLVE_TWIN)
  return complete;
}

CUresult start_driver() {
  if (!load_driver()) return kInsufficientDriver;
  CUDASIM_TRY(legacy_driver.cuDriverGetVersion(&driver_version));
  CUDASIM_TRY(legacy_driver.cuInit(0));
  return legacy_driver.cuDeviceGetCount(&device_count);
}

CUresult retain_primary(int device) {
  Primary& primary = primaries[device];
  if (primary.retained) return CUDA_SUCCESS;
  CUresult result = CUDA_SUCCESS;
  pthread_mutex_lock(&primaries_mutex);
  if (!primary.retained) {
    CUcontext handle = nullptr;
    result = legacy_driver.cuDevicePrimaryCtxRetain(&handle, device);
    if (result == CUDA_SUCCESS) {
      primary.handle = handle;
      primary.retained = true;
    }
  }
  pthread_mutex_unlock(&primaries_mutex);
  return result;
}

// Gives up our reference to a context that was reset. Another thread may have started it again already.
void release_if_reset(int device) {
  unsigned flags = 0;
  int active = 0;
  pthread_mutex_lock(&primaries_mutex);
  legacy_driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
  if (!active && primaries[device].retained.exchange(false)) legacy_driver.cuDevicePrimaryCtxRelease(device);
  pthread_mutex_unlock(&primaries_mutex);
}

CUresult choose_device(int device) {
  if (device < 0 || device >= device_count) return CUDA_ERROR_INVALID_DEVICE;
  CUDASIM_TRY(retain_primary(device));
  chosen_device = device;
  return legacy_driver.cuCtxSetCurrent(primaries[device].handle);
}

// The device whose primary context this is, or -1 for a context that the runtime has not retained.
int primary_device(CUcontext context) {
  for (int device = 0; device < device_count; ++device) {
    if (primaries[device].handle == context) return device;
  }
  return -1;
}

CUresult current_device(int* device) {
  CUcontext context = nullptr;
  CUDASIM_TRY(legacy_driver.cuCtxGetCurrent(&context));
  *device = context ? primary_device(context) : chosen_device;
  return *device >= 0 ? CUDA_SUCCESS : legacy_driver.cuCtxGetDevice(device);
}

// With a context of the caller's own current, there is only runtime state to clear, and we keep none.
CUresult reset_device() {
  CUcontext context = nullptr;
  CUDASIM_TRY(legacy_driver.cuCtxGetCurrent(&context));
  int device = 0;
  CUDASIM_TRY(current_device(&device));
  if (context && primary_device(context) < 0) {
    // It may be a primary context that the caller retained through the driver. Only its handle tells.
    unsigned flags = 0;
    int active = 0;
    CUDASIM_TRY(legacy_driver.cuDevicePrimaryCtxGetState(device, &flags, &active));
    if (active) CUDASIM_TRY(retain_primary(device));
    if (primary_device(context) < 0) return CUDA_SUCCESS;
  }
  CUDASIM_TRY(legacy_driver.cuDevicePrimaryCtxReset(device));
  release_if_reset(device);
  return CUDA_SUCCESS;
}

cudaError_t find_entry_point(const char* symbol, void** function, int version, unsigned long long flags,
                             cudaDriverEntryPointQueryResult* outcome) {
  return with_driver([&](const Driver& driver) {
    return driver.cuGetProcAddress(symbol, function, version, flags,
                                   as<CUdriverProcAddressQueryResult>(outcome));
  });
}

unsigned long long or_per_thread(unsigned long long flags) {
  if (flags == cudaEnableDefault) return cudaEnablePerThreadDefaultStream;
  return flags;
}

}  // namespace

CUresult start() {
  pthread_once(&start_once, [] { start_result = start_driver(); });
  return start_result;
}

const Driver& started_driver(DefaultStream default_stream) {
  return default_stream == DefaultStream::kLegacy ? legacy_driver : per_thread_driver;
}

// Uses whichever context is current, and otherwise the primary one of the thread's device.
CUresult bind_context() {
  CUDASIM_TRY(start());
  CUcontext context = nullptr;
  CUDASIM_TRY(legacy_driver.cuCtxGetCurrent(&context));
  if (!context) return choose_device(chosen_device);
  const int device = primary_device(context);
  return device < 0 ? CUDA_SUCCESS : retain_primary(device);
}

// After a reset through the driver API, dropping our reference makes the next bind start the context again.
bool restart_primary_context() {
  CUcontext context = nullptr;
  if (legacy_driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS) return false;
  const int device = primary_device(context);
  if (device >= 0) release_if_reset(device);
  return device >= 0;
}

cudaError_t report(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

}  // namespace cudasim

using namespace cudasim;

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  const ErrorText* text = find_error_text(error);
  return text ? text->runtime_name : "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
  const ErrorText* text = find_error_text(error);
  return text ? text->description : "unrecognized error code";
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = kRuntimeVersion;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  start();
  *version = driver_version;  // Zero without a driver.
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return with_driver([&](const Driver& driver) { return driver.cuDeviceGetCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
  return with_driver(
      [&](const Driver&) { return device ? current_device(device) : CUDA_ERROR_INVALID_VALUE; });
}

cudaError_t cudaSetDevice(int device) {
  return with_driver([&](const Driver&) { return choose_device(device); });
}

cudaError_t cudaDeviceReset() {
  return with_driver([](const Driver&) { return reset_device(); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* outcome) {
  return find_entry_point(symbol, function, version, flags, outcome);
}

cudaError_t cudaGetDriverEntryPointByVersion_ptsz(const char* symbol, void** function, unsigned version,
                                                  unsigned long long flags,
                                                  cudaDriverEntryPointQueryResult* outcome) {
  return find_entry_point(symbol, function, version, or_per_thread(flags), outcome);
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* outcome) {
  return find_entry_point(symbol, function, kRuntimeVersion, flags, outcome);
}

cudaError_t cudaGetDriverEntryPoint_ptsz(const char* symbol, void** function, unsigned long long flags,
                                         cudaDriverEntryPointQueryResult* outcome) {
  return find_entry_point(symbol, function, kRuntimeVersion, or_per_thread(flags), outcome);
}

}  // extern "C"
