// The record path: one short lock, under which an origin becomes a site number and events are staged.
#pragma once

#include <functional>
#include <span>

#include "preload/record/journal.h"
#include "preload/stacks/origin.h"

namespace gpumemtrace {

class Recorder {
 public:
  explicit Recorder(StagingRing ring) : journal_(std::move(ring)) {}

  // Fills in each event's time, thread and site. Returns the index of the last.
  uint64_t record(std::span<Event> events, const Origin& origin);
  uint64_t record(Event event, const Origin& origin) { return record({&event, 1}, origin); }
  // Records an event with no site, unless `holds` is false at the moment when its place in the trace is
  // fixed.
  bool record_if(Event event, const std::function<bool()>& holds);
  void set_fact(std::string_view name, std::string_view value);
  // Says once, on stderr and in the trace, what cannot be captured.
  void notice(std::string_view topic, const std::string& sentence);
  uint64_t events();
  // Everything later is ignored.
  void close();

  // For the compactor, which must not wait for the lock while a producer that holds it waits for room.
  Journal& journal() { return journal_; }
  void request_epoch() { epoch_requested_ = true; }
  // After a take-over, when no producer waits. Returns the state and the offset at which staging resumes.
  std::pair<Checkpoint, uint64_t> resume_staging();

 private:
  // Gives the lock up while it resolves the origin.
  uint32_t define(const Origin& origin, std::unique_lock<std::mutex>& lock);
  void begin_epoch();

  std::mutex mutex_;
  bool closed_ = false;
  std::atomic<bool> epoch_requested_{false};
  uint64_t latest_time_us_ = 0;
  HashMap<Digest, uint32_t> site_numbers_;  // by origin
  Journal journal_;
  DefinitionWriter definitions_{
      [this](Record type, std::string_view payload) { journal_.append(type, payload); }};
  std::vector<std::string> noticed_;
};

}  // namespace gpumemtrace
