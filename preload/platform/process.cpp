#include "preload/platform/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "format/base/file.h"
#include "format/base/hints.h"
#include "format/base/secrets.h"
#include "format/events/facts.h"
#include "format/events/site.h"

namespace gpumemtrace {
namespace {

uint64_t read_clock_us(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000 + static_cast<uint32_t>(time.tv_nsec) / 1000;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

struct ProcessLaunch {
  [[gnu::noinline]] ProcessLaunch() {
    char folder[PATH_MAX];
    if (!settings.dir.starts_with('/') && getcwd(folder, sizeof folder)) {
      settings.dir = std::string(folder) + "/" + settings.dir;
    }
  }

  std::vector<std::string> complaints;
  Settings settings = read_settings(environ, complaints);
  pid_t pid = getpid();  // in a forked worker, that of the process which forked it
  pid_t parent = getppid();
  bool has_launcher = std::getenv("LOCAL_RANK") || std::getenv("RANK") || std::getenv("PMI_RANK") ||
                      std::getenv("OMPI_COMM_WORLD_RANK");
  bool is_under_run = std::getenv(kUnderRunVariable) != nullptr;
  uint64_t clock_offset_us = read_clock_us(CLOCK_REALTIME) - read_clock_us(CLOCK_MONOTONIC);
};

// No part of the session: signal handlers and messages need it where there may be none. Never destroyed.
const ProcessLaunch& launch() {
  static const ProcessLaunch& launch = *new ProcessLaunch;
  return launch;
}

std::string read_proc(const std::string& path, size_t most = kMaxTextBytes) {
  try {
    return File("/proc/" + path, O_RDONLY).read(0, most);
  } catch (const std::system_error&) {
    return {};
  }
}

// A pid is reused, most of all in containers, but not with the same start time.
std::string start_ticks(pid_t pid) {
  constexpr int kFieldsAfterName = 20;
  const std::string stat = read_proc(std::to_string(pid) + "/stat");
  size_t at = stat.rfind(')');
  for (int field = 0; field < kFieldsAfterName && at != std::string::npos; ++field)
    at = stat.find(' ', at + 1);
  return at == std::string::npos ? "" : stat.substr(at + 1, stat.find(' ', at + 1) - at - 1);
}

bool was_spawned() { return read_proc("self/cmdline").find("--multiprocessing-fork") != std::string::npos; }

std::string command_line() {
  // More than is stored, since credentials that are cut in two would not be recognised.
  const std::string text = read_proc("self/cmdline", 16 * kMaxTextBytes);
  std::vector<std::string_view> arguments;
  for (size_t at = 0; at < text.size(); at += arguments.back().size() + 1) arguments.emplace_back(&text[at]);
  return std::string(trimmed(masked_arguments(arguments)));
}

// Names the launch: the scheduler's job step where there is one, or else the local launcher.
std::string run_name() {
  if (!settings().run.empty()) return settings().run;
  if (std::getenv("SLURM_STEP_ID") && parse_count(variable("SLURM_NTASKS")) > 1) {
    return "slurm-" + variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID");
  }
  if (std::getenv("PMIX_NAMESPACE") && std::getenv("OMPI_COMM_WORLD_RANK")) return variable("PMIX_NAMESPACE");
  const bool is_worker = launch().has_launcher || was_spawned();
  const pid_t launcher = is_worker ? launch().parent : launch().pid;
  return host_name() + "-" + std::to_string(launcher) + "-" + start_ticks(launcher);
}

}  // namespace

const Settings& look_up_settings() { return *(known_settings = &launch().settings); }
const std::vector<std::string>& settings_complaints() { return launch().complaints; }
[[gnu::hot, gnu::flatten]] uint64_t now_us() {
  return launch().clock_offset_us + read_clock_us(CLOCK_MONOTONIC);
}

bool is_under_run() { return launch().is_under_run; }

bool is_multiprocessing_worker() {
  static const bool spawned = was_spawned();
  return spawned || getpid() != launch().pid;
}

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  std::replace(std::begin(name), std::end(name), '/', '-');
  return name;
}

std::map<std::string, std::string> process_facts() {
  const bool native = settings().native_stacks, python = settings().python_stacks;
  const auto restart = parse_count(variable("TORCHELASTIC_RESTART_COUNT")).value_or(0) +
                       parse_count(variable("SLURM_RESTART_COUNT")).value_or(0);
  return {{fact::kRecorderVersion, GPUMEMTRACE_VERSION},
          {fact::kHost, host_name()},
          {fact::kPid, std::to_string(getpid())},
          {fact::kCommand, command_line()},
          {fact::kStartTime, std::to_string(now_us())},
          {fact::kRun, run_name()},
          {fact::kRestart, std::to_string(restart)},
          {fact::kStacks, native && python ? "all"
                          : native         ? "native"
                          : python         ? "python"
                                           : "none"}};
}

}  // namespace gpumemtrace
