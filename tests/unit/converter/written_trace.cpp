// written_trace FOLDER ACTION...: writes a trace that the simulated device cannot cause. Sizes are in MiB.
//
//   fact NAME VALUE    alloc SIZE    oom SIZE (with no free bytes)    step    sample PROCESS USED CAPACITY
//   tensor SIZE (in a segment of its own)    sleep SIZE, wake SIZE (from the latest address on)
//   free (the latest alloc)    region NAME    end    trial SIZE (a failure that PyTorch catches)
#include <cstdio>
#include <cstdlib>

#include "tests/unit/support/trace_builder.h"

int main(int /*count*/, char** words) try {
  using namespace gpumemtrace;
  TraceBuilder trace(*++words);
  const auto size = [&] { return std::strtoull(*++words, nullptr, 10) << 20; };
  uint64_t address = 0;
  int64_t step = 0;
  while (*++words) {
    const std::string_view action = *words;
    if (action == "fact") {
      trace.fact(words[1], words[2]);
      words += 2;
    } else if (action == "alloc") {
      const uint64_t bytes = size();
      trace.add(BlockAllocated{
          {.address = address += 1ULL << 32, .size = bytes, .requested = bytes, .heap = trace.cuda()}});
    } else if (action == "free") {
      trace.add(BlockFreed{address, trace.cuda()});
    } else if (action == "region") {
      trace.add(RegionBegan{.name = trace.text(*++words)});
    } else if (action == "end") {
      trace.add(RegionEnded());
    } else if (action == "tensor") {
      const uint64_t bytes = size();
      trace.add(SegmentAdded{.address = address += 1ULL << 32, .size = bytes, .heap = trace.torch()});
      trace.allocate(address, bytes);
    } else if (action == "sleep" || action == "wake") {
      trace.add(SleepChanged{address, size(), trace.torch(), action == "sleep"});
    } else if (action == "oom") {
      trace.add(RequestFailed{.size = size(), .heap = trace.cuda()});
    } else if (action == "trial") {
      trace.add(RequestFailed{.size = size(), .heap = trace.cuda(), .is_probe = true});
    } else if (action == "step") {
      trace.step(step++);
    } else if (action == "sample") {
      const uint64_t process = size(), used = size(), capacity = size();
      const auto if_known = [&](uint64_t bytes) {
        return capacity != 0 ? std::optional(bytes) : std::nullopt;
      };
      trace.add(DeviceSampled{if_known(capacity), if_known(used), process});
    } else {
      std::abort();
    }
  }
  trace.exit();
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
