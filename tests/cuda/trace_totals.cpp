// trace_totals TRACE: at each step, prints the trace's totals as checks.h prints the simulator's.
#include <cstdio>

#include "format/trace.h"

using namespace gpumemtrace;

struct Totals : ReplayVisitor {
  void event(const Event& event, const SiteRef& /*site*/, const LiveState& state) override {
    if (event.kind != Kind::step || event.size == 0) return;
    uint64_t pinned = 0, managed = 0;
    for (const auto& [key, entry] : state.cuda_allocations) {
      if (entry.event.device == kNoDevice) pinned += entry.event.size;
      if (entry.event.has(flag::kUncharged) && key.first != Memory::imported) managed += entry.event.size;
    }
    const auto on = [&](size_t device) {
      return device < state.devices.size() ? state.devices[device].current[Measure::device] : 0;
    };
    std::printf("%lu %lu %lu %lu %lu\n", event.size, on(0), on(1), pinned, managed);
  }
};

int main(int /*argc*/, char** argv) {
  const Trace trace(argv[1]);
  Totals totals;
  trace.replay(trace.range(), totals);
}
