// converter/doctor: finds out what would be captured here, by tracing tiny jobs. It may include launch and
// all that lies below it.
//
// These are its checks, in the order in which they are reported.
#pragma once

#include "converter/doctor/checkup.h"
#include "format/base/settings.h"

namespace gpumemtrace::doctor {

// Settings, the output folder and other tools. It changes nothing on disk.
Settings check_environment(Checkup& checkup);
// The library, the driver and NVML, by tracing this command's own probe.
void check_machine(const Settings& settings, Checkup& checkup);
// By tracing a tiny job. `python` is the interpreter's command line.
void check_python(const std::vector<std::string>& python, Checkup& checkup);

// The probe is a hidden command. It takes this much from the first device and never frees it.
constexpr const char* kProbeCommand = "doctor-probe";
constexpr uint64_t kProbeBytes = 2 << 20;
void run_probe();

}  // namespace gpumemtrace::doctor
