// The job that check_machine() traces. It finds the driver as NVIDIA's runtime does, and needs no toolkit.
#include <dlfcn.h>

#include <cstdio>

#include "converter/doctor/checks.h"
#include "converter/doctor/trial.h"

namespace gpumemtrace::doctor {
namespace {

constexpr int kNotFound = 500;
constexpr int kNvmlFunctionNotFound = 13;

// Flushed at once, so that a crash leaves the earlier answers.
void answer(const std::string& name, const std::string& value) {
  std::puts((std::string(kAnswerPrefix) + name + " " + value).c_str());
  std::fflush(stdout);
}

template <int kIfMissing, typename... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function ? function(arguments...) : kIfMissing;
}

void probe_nvml() {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (!nvml) return answer("nvml_error", dlerror());
  if (const int error = call<kNvmlFunctionNotFound>(nvml, "nvmlInit_v2"))
    return answer("nvml_error", "nvmlInit_v2 failed with error " + std::to_string(error));
  char version[80] = {};
  call<kNvmlFunctionNotFound>(nvml, "nvmlSystemGetDriverVersion", version, unsigned{sizeof version - 1});
  answer("driver_version", version);
}

void probe_driver() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!driver) return answer("driver_error", dlerror());
  const auto succeeds = [&](const char* name, auto... arguments) {
    const int error = call<kNotFound>(driver, name, arguments...);
    if (error == 0) return true;
    const char* meaning = nullptr;
    call<kNotFound>(driver, "cuGetErrorString", error, &meaning);
    answer("driver_error", name + (" failed with error " + std::to_string(error)) +
                               (meaning ? std::string(": ") + meaning : ""));
    return false;
  };

  int version = 0, count = 0, device = 0;
  if (!succeeds("cuDriverGetVersion", &version)) return;
  answer("cuda_version", std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10));
  if (!succeeds("cuInit", 0U) || !succeeds("cuDeviceGetCount", &count)) return;
  answer("devices", std::to_string(count));
  char name[256] = {};
  if (!succeeds("cuDeviceGet", &device, 0) ||
      !succeeds("cuDeviceGetName", name, int{sizeof name - 1}, device))
    return;
  answer("device_name", name);

  void* context = nullptr;
  uint64_t address = 0;
  if (succeeds("cuDevicePrimaryCtxRetain", &context, device) && succeeds("cuCtxSetCurrent", context) &&
      succeeds("cuMemAlloc_v2", &address, size_t{kProbeBytes})) {
    answer("allocated", "yes");
  }
}

void probe_cupti() {
  for (const char* name : {"libcupti.so.13", "libcupti.so.12"}) {
    if (dlopen(name, RTLD_LAZY)) return answer("cupti", name);
  }
}

}  // namespace

void run_probe() {
  Dl_info library{};
  const void* marker = dlsym(RTLD_DEFAULT, "gpumemtrace_step");
  if (marker && dladdr(marker, &library) != 0) answer("library", library.dli_fname);
  probe_driver();
  probe_nvml();
  probe_cupti();
}

}  // namespace gpumemtrace::doctor
