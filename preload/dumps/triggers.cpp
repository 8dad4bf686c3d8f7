#include "preload/dumps/triggers.h"

#include "preload/dumps/dump_requests.h"
#include "preload/dumps/dump_signal.h"
#include "preload/dumps/holder_requests.h"
#include "preload/dumps/terminate.h"

namespace gpumemtrace::dumps {

void DumpTriggers::recording_started(Recorder& recorder) {
  schedule_.start(recorder);
  auto_steps_.start();
  watch_dump_requests(schedule_);
}

void DumpTriggers::out_of_memory(uint64_t index) {
  auto_steps_.out_of_memory();
  intercept_terminate();
  schedule_.out_of_memory(index);
  part<HolderFinder>().expect_fatal_oom();
}

void DumpTriggers::out_of_memory_in_search(uint64_t index) {
  intercept_terminate();
  unresolved_oom_ = index;
}

void DumpTriggers::exiting(int status) {
  yield_to_fatal_signal();
  // When no plan fits, the search fails with an error that does not mention memory.
  if (const uint64_t index = unresolved_oom_; index != kNone && status != 0) schedule_.out_of_memory(index);
  auto_steps_.exiting();
  schedule_.exiting(status);
}

}  // namespace gpumemtrace::dumps
