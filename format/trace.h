// Reads one process's trace as it was when it was opened, whether that process runs, exited or was killed.
#pragma once

#include "format/ledger.h"
#include "format/segment.h"
#include "format/staging.h"

namespace gpumemtrace {

// The events with indices [begin, end).
struct EventRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool operator==(const EventRange&) const = default;
};

class ReplayVisitor {
 public:
  virtual ~ReplayVisitor() = default;
  // Once, with the state in which the range opens.
  virtual void begin(const LiveState& /*state*/) {}
  // Before the event is applied, so its index is state.events.
  virtual void event(const Event& /*event*/, const SiteRef& /*site*/, const LiveState& /*state*/) {}
  virtual void applied(const Event& /*event*/, const LiveState& /*state*/) {}
  // The events between these two states are missing. Both states are exact.
  virtual void gap(const LiveState& /*before*/, const LiveState& /*after*/) {}
};

class Trace {
 public:
  enum class Ending : uint8_t {
    exited,
    running,
    killed,        // or _exit(); the staged tail was recovered
    out_of_reach,  // the tail is staged in another node's memory, or in the process's own
    cut_short,     // the tail is missing: damage, unless this is a dump's copy
  };
  enum class Extent : uint8_t { whole, newest_segment };

  // Throws FormatError or std::system_error, naming the file, when nothing can be recovered.
  // Holds a descriptor for each segment, so the writer may delete them meanwhile.
  explicit Trace(const std::string& folder, Extent extent = Extent::whole);
  static bool is_trace(const std::string& folder);

  // Visits the stored events of the range, from the nearest checkpoint, and returns the state after them.
  LiveState replay(EventRange range, ReplayVisitor& visitor) const;
  LiveState state_at(uint64_t index) const;

  const LiveState& final_state() const { return final_state_; }
  // From the oldest event that the ring still holds to the newest.
  EventRange range() const { return {stretches_.front().events.begin, final_state_.events}; }
  // The events missing within range(), and after it.
  const std::vector<EventRange>& gaps() const { return gaps_; }
  // A sentence for each damaged file, which names it.
  const std::vector<std::string>& damage() const { return damage_; }
  Ending ending() const { return ending_; }
  const std::string& folder() const { return folder_; }
  uint64_t stored_bytes() const;

 private:
  // The readable part of a segment. One without a file starts from the empty state.
  struct Stretch {
    std::optional<File> file;
    uint64_t bytes = 0;
    EventRange events;
    uint64_t staging_offset = 0;
    std::optional<std::string> cut;  // the complaint about a last chunk that is not all there
  };
  class Replay;

  void index_segments(Extent extent);
  std::optional<Stretch> index_segment(const std::string& path);
  void recover_tail(const StagingCopy& staging);
  void find_final_state();

  std::string folder_;
  std::vector<Stretch> stretches_;
  std::vector<Batch> tail_;  // follows the last stretch
  LiveState final_state_;
  std::vector<EventRange> gaps_;
  // Bytes that pass their checksum yet do not decode come to light only in a replay.
  mutable std::vector<std::string> damage_;
  Ending ending_ = Ending::cut_short;
};

}  // namespace gpumemtrace
