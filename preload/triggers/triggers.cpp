#include "preload/triggers/triggers.h"

#include "preload/hooks/nvtx.h"
#include "preload/hooks/terminate.h"
#include "preload/record/process.h"
#include "preload/triggers/auto_steps.h"
#include "preload/triggers/dump_requests.h"
#include "preload/triggers/python_startup.h"
#include "preload/triggers/timeline.h"

namespace gpumemtrace::triggers {

void loaded() {
  Timeline::instance();
  install_signal_handler();
  nvtx::claim_injection_slot();
  arrange_python_startup();
}

void recording_started(Recorder& recorder) {
  Timeline::instance().start(recorder);
  auto_steps::start();
  nvtx::report_if_displaced(recorder);
  watch_dump_requests();
}

[[gnu::hot]] void before_allocation() { auto_steps::before_allocation(); }

void out_of_memory(uint64_t index) {
  auto_steps::out_of_memory();
  termination::out_of_memory();
  Timeline::instance().out_of_memory(index);
}

void exiting(int status) {
  auto_steps::exiting();
  Timeline::instance().exiting(status);
}

}  // namespace gpumemtrace::triggers
