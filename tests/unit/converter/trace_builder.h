// Writes a trace as a recorder would, without one.
#pragma once

#include <filesystem>

#include "format/facts.h"
#include "format/segment_store.h"

namespace gpumemtrace {

class TraceBuilder {
 public:
  explicit TraceBuilder(const std::filesystem::path& folder) : store_(folder, UINT64_MAX) {
    std::filesystem::create_directories(folder);
    rotate();
  }

  void fact(const std::string& name, const std::string& value) {
    append_record(records_, Record::fact, fact_record(name, value));
    state_.facts[name] = value;
  }

  // Returns the event's index.
  uint64_t add(Event event, const SiteRef& site = nullptr) {
    event.time_us = 1'000'000 + state_.events;
    event.site = definitions_.define(site);
    if (losing_) {
      ++state_.lost_events;
    } else {
      batch_.events.push_back(event);
    }
    state_.apply(event, site);
    if (batch_.events.size() == kMaxBatchEvents) flush();
    return state_.events - 1;
  }

  uint64_t mark(Kind kind, const std::string& label, Event event = {}) {
    event.kind = kind;
    return add(event, make_site({.label = label}));
  }
  uint64_t step(uint64_t number, uint32_t flags = 0) {
    return add({.size = number, .flags = flags, .kind = Kind::step});
  }
  uint64_t allocate(uint64_t address, uint64_t size) {
    return add({.address = address, .size = size, .rounded = size, .device = 0, .kind = Kind::alloc});
  }
  void free(uint64_t address) { add({.address = address, .device = 0, .kind = Kind::free_completed}); }

  // Until the next rotation, events reach the state but are not stored.
  void lose_events() {
    flush();
    losing_ = true;
  }

  void rotate() {
    flush();
    losing_ = false;
    records_ = {};
    definitions_.forget();
    store_.begin_segment(make_checkpoint(state_), 0);
    store_.flush();
  }

  // Drops every event so far, as a ring that wraps does.
  void wrap() {
    rotate();
    const auto& segments = store_.segments();
    for (size_t i = 0; i + 1 < segments.size(); ++i) std::filesystem::remove(store_.path_of(segments[i]));
  }

  void exit(int status = 0) {
    if (losing_) rotate();
    fact(fact::kExitStatus, std::to_string(status));
    flush();
  }

  void flush() {
    if (losing_ || store_.segments().empty()) return;
    batch_.records = records_.take();
    store_.add(batch_, state_.events, 0);
    store_.flush();
    batch_ = {};
  }

  const LiveState& state() const { return state_; }

 private:
  SegmentStore store_;
  LiveState state_;
  Batch batch_;
  ByteWriter records_;
  DefinitionWriter definitions_{
      [this](Record type, std::string_view payload) { append_record(records_, type, payload); }};
  bool losing_ = false;
};

}  // namespace gpumemtrace
