// lengthen_trace TRACE FOLDER EVENTS RANKS: writes traces of that many events, in which the later steps of a
// steady job repeat. Recording them would take hours.
#include "format/codec/staged_records.h"
#include "format/reader/trace.h"
#include "tests/unit/support/trace_builder.h"

namespace gpumemtrace {
namespace {

constexpr size_t kWarmUpParts = 6;
// As a busy recorder has them.
constexpr uint64_t kEventsPerSegment = 1 << 20, kEventsPerChunk = kMaxStagedEventsAtOnce;

// An event with what its numbers stand for. None has more than one text or context.
struct RecordedEvent {
  Event event;
  SiteRef site;
  ContextRef context;
  std::string text;
};

// Calls `use` with each of the body's fields of that type.
template <typename Id, typename Use>
void for_each_id(EventBody& body, Use use) {
  const auto use_if_id = [&]<typename Field>(Field& field) {
    if constexpr (std::is_same_v<Field, Id>) use(field);
  };
  std::visit([&](auto& typed) { for_each_field(typed, use_if_id); }, body);
}

struct Recording : EventVisitor {
  void event(const Event& event, const Definitions& definitions, const RunState& /*state*/) override {
    if (event.is<StepBegan>()) parts.emplace_back();
    RecordedEvent& recorded = parts.back().emplace_back(RecordedEvent{event, definitions[event.site]});
    for_each_id<ContextId>(recorded.event.body, [&](ContextId id) { recorded.context = definitions[id]; });
    for_each_id<TextId>(recorded.event.body, [&](TextId id) { recorded.text = definitions[id]; });
  }

  std::vector<std::vector<RecordedEvent>> parts{1};  // set-up, each step, and tear-down
};

void repeat(const Recording& recording, uint64_t events, TraceBuilder& out) {
  int64_t step = 0;
  for (size_t part = 0; out.state().events < events;) {
    for (const RecordedEvent& recorded : recording.parts.at(part)) {
      EventBody body = recorded.event.body;
      if (auto* began = std::get_if<StepBegan>(&body)) began->number = step++;
      for_each_id<ContextId>(body, [&](ContextId& id) { id = out.context(recorded.context); });
      for_each_id<TextId>(body, [&](TextId& id) { id = out.text(recorded.text); });
      const uint64_t count = out.add(body, recorded.site, recorded.event.thread) + 1;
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
    for (const auto& [name, value] : source.summary().facts) {
      if (name != fact::kExitStatus) out.fact(name, value);
    }
    out.fact(fact::kRank, number);
    const auto& heaps = source.summary().heaps;
    for (size_t id = 0; id < heaps.size(); ++id) {
      if (heaps[id]) out.define(static_cast<HeapId>(id), *heaps[id]);
    }
    repeat(recording, std::stoull(argv[3]), out);
    out.exit();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
