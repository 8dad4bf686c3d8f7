#include "preload/record/lifecycle.h"

#include <unistd.h>

#include <cstdlib>

#include "format/facts.h"
#include "preload/hooks/cuda/cupti.h"
#include "preload/hooks/terminate.h"
#include "preload/record/compactor.h"
#include "preload/record/log.h"
#include "preload/record/process.h"
#include "preload/record/rank.h"
#include "preload/record/shield.h"
#include "preload/record/thread_state.h"
#include "preload/record/trace_folder.h"
#include "preload/sampler/sampler.h"
#include "preload/triggers/triggers.h"

namespace gpumemtrace {
namespace {

// Never destroyed: other threads, and other libraries' destructors, may call hooks until the very end.
struct Session {
  explicit Session(TraceFolder folder)
      : recorder(std::move(folder.staging)), compactor(recorder, folder.path, folder.budget) {}

  Recorder recorder;
  Compactor compactor;
  std::atomic<int64_t> recorded_rank{-1};
  pid_t pid = getpid();
  AddressRange interpreter;
};

std::mutex start_mutex;
std::atomic<Session*> session{nullptr};

void record_rank(Session& running, int64_t rank) {
  if (running.recorded_rank.exchange(rank) != rank)
    running.recorder.set_fact(fact::kRank, std::to_string(rank));
}

void start_session(const PythonRuntime& python) {
  const auto rank = refresh_rank();
  if (rank && !rank_records(*rank)) {
    tracing_enabled = false;
    return;
  }
  for (const std::string& complaint : settings_complaints())
    say(Level::quiet, complaint + "; carrying on without it");
  NativeStack::checking = settings().check_stacks;

  auto* started = new Session(create_trace_folder());
  started->interpreter = python.code;
  Recorder& recorder = started->recorder;
  for (const auto& [name, value] : process_facts()) recorder.set_fact(name, value);
  if (rank) record_rank(*started, *rank);
  if (!python.version.empty()) recorder.set_fact(fact::kPythonVersion, python.version);
  if (!python.version.empty() && !python.readable) {
    recorder.notice("python", "Python " + python.version +
                                  " is not one whose frames can be read (3.10 to 3.14, with the GIL): "
                                  "stacks are native only, and steps need gpumemtrace.step()");
  }
  start_background_thread("gpumemtrace", [started] { started->compactor.run(); });
  triggers::recording_started(recorder);
  session = started;
  say(Level::debug, "recording into " + settings().dir);
}

bool end_session(Session& running, Compactor::Ending ending) {
  if (!tracing_enabled.exchange(false)) return true;
  running.recorder.close();
  return running.compactor.finish(ending);
}

void at_exit(int status, void* /*unused*/) {
  shielded([&] {
    check_rank();
    Session* running = session;
    if (!running || !tracing_enabled) return;
    triggers::exiting(status & 0xff);
    running->recorder.set_fact(fact::kExitStatus, std::to_string(status & 0xff));
    if (!end_session(*running, Compactor::Ending::exit)) {
      say(Level::info, "the trace could not be completed; `gpumemtrace info` tells what it holds");
    }
  });
}

// A child forked after the start has neither our threads nor the staging ring, and cannot use CUDA anyway.
void after_fork_in_child() {
  if (!fork_gate::reopen_in_child() || start_begun) tracing_enabled = false;
  forget_thread_state();
  loader_walk_mutex.reset_in_child();
}

[[gnu::constructor]] void on_load() {
  shielded([] {
    triggers::loaded();
    cuda::claim_injection_slot();
    pthread_atfork(fork_gate::close, fork_gate::reopen_in_parent, after_fork_in_child);
    // Registered before main() and tied to no library, this runs after every destructor.
    on_exit(at_exit, nullptr);
  });
}

}  // namespace

[[gnu::hot]] Recorder* running_recorder() {
  Session* running = session.load(std::memory_order_acquire);
  return running ? &running->recorder : nullptr;
}

Recorder* start_recorder() {
  if (Recorder* recorder = running_recorder()) return recorder;
  start_begun = true;
  const PythonRuntime python = find_python();
  termination::find_host_runtime();
  std::unique_lock lock(start_mutex);
  if (session || !tracing_enabled) return running_recorder();
  try {
    start_session(python);
  } catch (const std::exception& error) {
    stop_after_failure(error.what());  // under the lock, so that no other thread tries again
  }
  lock.unlock();
  if (Recorder* recorder = running_recorder()) sampler::start(*recorder);
  return running_recorder();
}

void end_recording(int status) noexcept { at_exit(status, nullptr); }

void exit_if_python_asks(int status, uintptr_t caller) noexcept {
  // The child of a vfork() shares this memory.
  const Session* running = session;
  if (running && running->pid == getpid() && running->interpreter.contains(caller - 1))
    at_exit(status, nullptr);
}

void check_rank() {
  Session* running = session;
  const auto rank = running ? refresh_rank() : std::nullopt;
  if (!rank) return;
  if (rank_records(*rank)) {
    record_rank(*running, *rank);
  } else {
    end_session(*running, Compactor::Ending::discard);
  }
}

void stop_after_failure(const char* reason) noexcept {
  if (!tracing_enabled.exchange(false)) return;
  try {
    const std::string sentence = std::string(reason) + "; recording has stopped, and the job runs on";
    say(Level::quiet, sentence);
    if (Recorder* recorder = running_recorder())
      recorder->set_fact(std::string(fact::kNotice) + "stopped", sentence);
  } catch (const std::exception&) {
    return;  // out of memory, and there is no one left to tell
  }
}

}  // namespace gpumemtrace
