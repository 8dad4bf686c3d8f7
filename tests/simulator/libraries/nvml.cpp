// NVML's view of the simulated devices. nvml.h is not in every toolkit, so its types are declared here.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "common.h"
#include "simulator.h"

namespace {

enum Result {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kVersionMismatch = 25,
};

struct Memory {
  unsigned long long total, free, used;
};

struct MemoryV2 {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

struct ProcessV1 {
  unsigned pid;
  unsigned long long bytes;
};

struct Process {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance = ~0U;  // Without MIG, both are all ones.
  unsigned compute_instance = ~0U;
};

// Above Linux's highest pid, so neither can be ours.
constexpr unsigned kForeignPid = 5'000'001;
constexpr unsigned kOtherProcessPid = 5'000'002;

constexpr unsigned kUuidTextBytes = 41;

// A handle points at the element with the device's index.
char handles[cudasim::kMaxDevices];
using Device = const char*;

std::atomic<int> initialisations = 0;

Result read_status(Device device, CudasimDeviceStatus* status) {
  if (initialisations == 0) return kUninitialized;
  const uintptr_t index = reinterpret_cast<uintptr_t>(device) - reinterpret_cast<uintptr_t>(handles);
  return index < sizeof handles && cudasim_device_status(static_cast<int>(index), status) ? kSuccess
                                                                                          : kInvalidArgument;
}

Result copy_text(const char* text, char* output, unsigned length) {
  if (!output) return kInvalidArgument;
  if (std::strlen(text) >= length) return kInsufficientSize;
  std::memcpy(output, text, std::strlen(text) + 1);
  return kSuccess;
}

void format_uuid(const CudasimDeviceStatus& status, char (&text)[kUuidTextBytes]) {
  char* next = text + std::snprintf(text, sizeof text, "GPU");
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *next++ = '-';
    next += std::snprintf(next, 3, "%02x", status.uuid[i]);
  }
}

unsigned own_pid() {
  const char* foreign = std::getenv("CUDASIM_NVML_FOREIGN_PID");
  return foreign && std::strcmp(foreign, "1") == 0 ? kForeignPid : getpid();
}

template <typename Entry>
Result list_processes(Device device, unsigned* count, Entry* output) {
  CudasimDeviceStatus status{};
  if (const Result result = read_status(device, &status)) return result;
  if (!count) return kInvalidArgument;
  Entry entries[2] = {};
  unsigned found = 0;
  if (status.other_process_bytes > 0) entries[found++] = {kOtherProcessPid, status.other_process_bytes};
  if (status.contexts > 0 || status.process_bytes > 0) entries[found++] = {own_pid(), status.process_bytes};
  const bool fits = *count >= found;
  *count = found;
  if (!fits) return kInsufficientSize;
  if (found > 0 && !output) return kInvalidArgument;
  std::copy_n(entries, found, output);
  return kSuccess;
}

}  // namespace

// The types above are local to this file, so the exports take and return plain ones.
extern "C" {

int nvmlInit_v2() {
  ++initialisations;
  return kSuccess;
}

int nvmlInit() { return nvmlInit_v2(); }
int nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

int nvmlShutdown() {
  if (initialisations == 0) return kUninitialized;
  --initialisations;
  return kSuccess;
}

const char* nvmlErrorString(int result) { return result == kSuccess ? "Success" : "Simulated NVML error"; }

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDA_VERSION;
  return kSuccess;
}

int nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return initialisations == 0 ? kUninitialized : copy_text("0.0-simulated", version, length);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  if (initialisations == 0) return kUninitialized;
  if (!count) return kInvalidArgument;
  CudasimDeviceStatus status{};
  for (*count = 0; cudasim_device_status(static_cast<int>(*count), &status);) ++*count;
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  unsigned count = 0;
  if (const int result = nvmlDeviceGetCount_v2(&count)) return result;
  if (!device || index >= count) return kInvalidArgument;
  *device = &handles[index];
  return kSuccess;
}

int nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }
int nvmlDeviceGetHandleByIndex(unsigned index, Device* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

// Device i sits on bus i + 1 of an id of the form domain:bus:device.function.
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Device* device) {
  const char* colon = id ? std::strchr(id, ':') : nullptr;
  if (!colon || !device) return kInvalidArgument;
  const int result = nvmlDeviceGetHandleByIndex_v2(std::strtoul(colon + 1, nullptr, 16) - 1, device);
  return result == kInvalidArgument ? kNotFound : result;
}

int nvmlDeviceGetUUID(Device device, char* uuid, unsigned length) {
  CudasimDeviceStatus status{};
  if (const Result result = read_status(device, &status)) return result;
  char text[kUuidTextBytes];
  format_uuid(status, text);
  return copy_text(text, uuid, length);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device* device) {
  if (initialisations == 0) return kUninitialized;
  if (!uuid || !device) return kInvalidArgument;
  for (const char& candidate : handles) {
    char text[kUuidTextBytes];
    if (nvmlDeviceGetUUID(&candidate, text, sizeof text) == kSuccess && std::strcmp(text, uuid) == 0) {
      *device = &candidate;
      return kSuccess;
    }
  }
  return kNotFound;
}

int nvmlDeviceGetName(Device device, char* name, unsigned length) {
  CudasimDeviceStatus status{};
  if (const Result result = read_status(device, &status)) return result;
  return copy_text(cudasim::kDeviceName, name, length);
}

int nvmlDeviceGetMemoryInfo(Device device, void* memory) {
  CudasimDeviceStatus status{};
  if (const Result result = read_status(device, &status)) return result;
  if (!memory) return kInvalidArgument;
  const uint64_t used = std::min(status.capacity, status.process_bytes + status.other_process_bytes);
  *static_cast<Memory*>(memory) = {status.capacity, status.capacity - used, used};
  return kSuccess;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, void* output) {
  auto* memory = static_cast<MemoryV2*>(output);
  if (!memory) return kInvalidArgument;
  if (memory->version != (sizeof(MemoryV2) | 2U << 24)) return kVersionMismatch;
  Memory first{};
  if (const int result = nvmlDeviceGetMemoryInfo(device, &first)) return result;
  *memory = {memory->version, first.total, 0, first.free, first.used};
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses(Device device, unsigned* count, void* entries) {
  return list_processes(device, count, static_cast<ProcessV1*>(entries));
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device device, unsigned* count, void* entries) {
  return list_processes(device, count, static_cast<Process*>(entries));
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned* count, void* entries) {
  return list_processes(device, count, static_cast<Process*>(entries));
}

// PyTorch insists that these exist.
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

// A zeroed answer says that the device is on no fabric.
int nvmlDeviceGetGpuFabricInfoV() { return kSuccess; }

}  // extern "C"
