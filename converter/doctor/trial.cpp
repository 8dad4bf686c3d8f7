#include "converter/doctor/trial.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "converter/launch/job.h"
#include "converter/traces/source.h"
#include "format/base/settings.h"

namespace gpumemtrace::doctor {
namespace {

namespace fs = std::filesystem;

// Importing PyTorch from a cold network file system is slow.
constexpr std::chrono::seconds kTimeLimit{150};
constexpr std::chrono::milliseconds kPollInterval{10};

struct TemporaryFolder {
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "gpumemtrace-doctor-XXXXXX";
    if (!mkdtemp(name.data())) throw_errno("cannot make " + name);
    path = fs::absolute(name);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

// Keeps the settings that decide what is captured, and drops those that decide when and where.
Environment trial_environment(const fs::path& folder) {
  Environment environment = current_environment();
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return name.starts_with(kVariablePrefix) && name != "GPUMEMTRACE_STACKS" && name != "GPUMEMTRACE_CUPTI" &&
           name != "GPUMEMTRACE_NVML";
  });
  environment.erase("NVTX_INJECTION64_PATH");  // reported on its own
  environment["GPUMEMTRACE_DIR"] = folder;
  environment["GPUMEMTRACE_DUMP_ON"] = "none";
  return environment;
}

pid_t spawn(const std::vector<std::string>& words, const Environment& environment, const fs::path& log) {
  std::signal(SIGCHLD, SIG_DFL);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t job = 0;
  const int error = posix_spawnp(&job, words.front().c_str(), &actions, nullptr, CStringArray(words).data(),
                                 CStringArray(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + words.front());
  return job;
}

std::string wait_for_failure(pid_t job) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
  int status = 0;
  while (waitpid(job, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(job, SIGKILL);  // and no wait, since a process that is stuck in the driver may never end
      return "did not end within " + std::to_string(kTimeLimit.count()) + " s";
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  if (WIFSIGNALED(status)) return "was ended by signal " + std::to_string(WTERMSIG(status));
  return status == 0 ? "" : "exited with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace

TrialJob::TrialJob(const std::vector<std::string>& words) {
  const TemporaryFolder folder;
  Environment environment = trial_environment(folder.path);
  try {
    add_preload(environment);
  } catch (const std::runtime_error& error) {
    preload_problem = error.what();
  }
  failure = wait_for_failure(spawn(words, environment, folder.path / "log"));

  std::ifstream log(folder.path / "log");
  for (std::string line; std::getline(log, line);) {
    const size_t space = line.find(' ', kAnswerPrefix.size());
    if (line.starts_with(kAnswerPrefix) && space != std::string::npos) {
      answers[line.substr(kAnswerPrefix.size(), space - kAnswerPrefix.size())] = line.substr(space + 1);
    } else if (!trimmed(line).empty()) {
      last_words = line;
    }
  }
  std::error_code none;
  for (const auto& trace : fs::directory_iterator(folder.path / kTracesFolder, none)) {
    state = Trace(trace.path()).state_at(UINT64_MAX);
  }
}

}  // namespace gpumemtrace::doctor
