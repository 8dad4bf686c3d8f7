#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "converter/doctor/checks.h"
#include "format/base/file_systems.h"
#include "format/codec/shared_memory.h"

namespace gpumemtrace::doctor {
namespace {

namespace fs = std::filesystem;

bool is_writable(const char* folder) { return access(folder, W_OK | X_OK) == 0; }

void check_staging(const fs::path& folder, const Settings& settings, Checkup& checkup) {
  using Staging = Settings::Staging;
  const auto unsafe = file_system_unsafe_to_map(folder);
  Staging place = settings.staging;
  if (place == Staging::automatic) place = unsafe ? Staging::shm : Staging::disk;
  const std::string where =
      unsafe ? fmt::format("the output is on {}", *unsafe) : "the output is on a local disk";
  const auto report = [&](CheckStatus status, const char* consequence) {
    checkup.add("staging", status, where + "; " + consequence);
  };
  if (place == Staging::disk && unsafe) {
    report(CheckStatus::limited,
           "staging there can stall or crash the job, so leave GPUMEMTRACE_STAGING at auto");
  } else if (place == Staging::disk) {
    report(CheckStatus::ok, "a killed job keeps its last events");
  } else if (place == Staging::shm && shared_memory::affordable_ring_bytes() != 0) {
    report(CheckStatus::ok, "a killed job's last events stay in /dev/shm, so convert on the same node");
  } else if (place == Staging::shm) {
    report(CheckStatus::limited, "/dev/shm has no room to spare, so a kill loses the last quarter second");
  } else {
    report(CheckStatus::limited, "staging is in memory, so a kill loses the last quarter second");
  }
}

void check_output(const Settings& settings, Checkup& checkup) {
  const fs::path folder = fs::absolute(settings.dir);
  std::error_code ignored;
  fs::path existing = folder;
  while (!fs::exists(fs::symlink_status(existing, ignored)) && existing.has_relative_path())
    existing = existing.parent_path();
  const auto refuse = [&](const char* reason) {
    checkup.add("output", CheckStatus::problem,
                fmt::format("cannot write to {}: {}: {}", folder.string(), existing.string(), reason));
  };
  if (!fs::is_directory(existing, ignored)) return refuse("not a folder");
  if (!is_writable(existing.c_str())) return refuse(std::strerror(errno));

  const uint64_t free = fs::space(existing, ignored).available;
  checkup.add("output", free < settings.ring_bytes ? CheckStatus::limited : CheckStatus::ok,
              fmt::format("{}, with {} free; each process's ring takes up to {}", folder.string(),
                          format_size(free), format_size(settings.ring_bytes)));
  check_staging(existing, settings, checkup);
}

void check_other_tools(const Settings& settings, Checkup& checkup) {
  const auto tool_in = [](const char* variable) {
    const char* path = std::getenv(variable);
    return path && fs::path(path).filename() != "libgpumemtrace.so" ? std::string(path) : "";
  };
  const std::string nvtx = tool_in("NVTX_INJECTION64_PATH");
  if (!settings.nvtx) {
    checkup.add("nvtx", CheckStatus::ok, "off (GPUMEMTRACE_NVTX)");
  } else if (nvtx.empty()) {
    checkup.add("nvtx", CheckStatus::ok, "its one slot is free");
  } else {
    checkup.add("nvtx", CheckStatus::limited, "NVTX_INJECTION64_PATH gives its one slot to " + nvtx);
  }
  checkup.captures(settings.nvtx && nvtx.empty(), "NVTX ranges and markers");
  if (const std::string tool = tool_in("CUDA_INJECTION64_PATH"); !tool.empty())
    checkup.add("injection", CheckStatus::limited,
                "CUDA_INJECTION64_PATH loads " + tool + ", which may hold CUPTI");
}

}  // namespace

Settings check_environment(Checkup& checkup) {
  std::vector<std::string> complaints;
  Settings settings = read_settings(environ, complaints);
  for (const std::string& complaint : complaints) checkup.add("settings", CheckStatus::problem, complaint);
  if (complaints.empty()) {
    std::string given;
    for (char** entry = environ; *entry; ++entry) {
      if (std::string_view(*entry).starts_with(kVariablePrefix))
        given.append(given.empty() ? "" : " ").append(shell_quoted(*entry));
    }
    checkup.add("settings", CheckStatus::ok, given.empty() ? "the defaults" : given);
  }
  if (!settings.ranks.empty()) checkup.captures(false, "ranks outside GPUMEMTRACE_RANKS");
  if (!settings.native_stacks) checkup.captures(false, "native stacks (GPUMEMTRACE_STACKS)");
  check_output(settings, checkup);
  check_other_tools(settings, checkup);
  return settings;
}

}  // namespace gpumemtrace::doctor
