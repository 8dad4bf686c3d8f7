// lengthen_trace TRACE FOLDER EVENTS RANKS: writes traces of that many events, in which the later steps of a
// steady job repeat. Recording them would take hours.
#include "format/trace.h"
#include "tests/unit/converter/trace_builder.h"

namespace gpumemtrace {
namespace {

constexpr size_t kWarmUpParts = 6;
constexpr uint64_t kEventsPerSegment = 1 << 20, kEventsPerChunk = 26'000;  // as a busy recorder has them

struct Recording : ReplayVisitor {
  void event(const Event& event, const SiteRef& site, const LiveState& /*state*/) override {
    if (event.kind == Kind::step) parts.emplace_back();
    parts.back().push_back({event, site});
  }

  std::vector<std::vector<Entry>> parts{1};  // set-up, each step, and tear-down
};

void repeat(const Recording& recording, uint64_t events, TraceBuilder& out) {
  uint64_t step = 0;
  for (size_t part = 0; out.state().events < events;) {
    for (const Entry& entry : recording.parts.at(part)) {
      Event event = entry.event;
      if (event.kind == Kind::step) event.size = step++;
      const uint64_t count = out.add(event, entry.site) + 1;
      if (count % kEventsPerChunk == 0) out.flush();
      if (count % kEventsPerSegment == 0) out.rotate();
    }
    if (++part + 1 == recording.parts.size()) part = kWarmUpParts;
  }
}

}  // namespace
}  // namespace gpumemtrace

int main(int argc, char** argv) try {
  using namespace gpumemtrace;
  if (argc != 5) return 2;
  const Trace source(argv[1]);
  Recording recording;
  source.replay(source.range(), recording);
  for (int rank = 0; rank < std::stoi(argv[4]); ++rank) {
    const std::string number = std::to_string(rank);
    TraceBuilder out(std::filesystem::path(argv[2]) / ("rank" + number + "_host_1"));
    for (const auto& [name, value] : source.final_state().facts) {
      if (name != fact::kExitStatus) out.fact(name, value);
    }
    out.fact(fact::kRank, number);
    repeat(recording, std::stoull(argv[3]), out);
    out.exit();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
