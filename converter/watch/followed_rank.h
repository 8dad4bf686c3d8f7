// One trace, read as it grows. Only its newest segment is ever replayed, and each event once.
#pragma once

#include <deque>

#include "converter/analysis/grouping.h"
#include "converter/analysis/leaks.h"
#include "converter/traces/source.h"

namespace gpumemtrace {

// How one device of a rank stands now. Without a nested heap, `live` and `reserved` are what CUDA handed out.
struct DeviceGlance {
  int device = 0;
  uint64_t live = 0, reserved = 0;  // without what is asleep
  uint64_t asleep = 0;
  std::vector<uint64_t>
      history;  // the peaks of live memory, oldest first; once pools have slept, of all on the device
  bool history_is_by_step = false;  // or else by second
  uint64_t recent_peak = 0;
  std::optional<uint64_t> capacity, free;
  std::optional<uint64_t> headroom;  // how much higher the recent peak could have been
};

class FollowedRank : private EventVisitor {
 public:
  static constexpr size_t kHistoryLength = 40;

  explicit FollowedRank(ListedTrace source) : source_(std::move(source)) {}

  // Returns whether anything has changed. It does not throw for a trace that cannot be read: error() says
  // why.
  bool catch_up(CallSites& sites);

  const ListedTrace& source() const { return source_; }
  std::string name() const { return source_.name(); }
  const std::string& error() const { return error_; }
  bool has_ended() const { return !error_.empty() || !may_be_running(ending_); }
  // "running", "exited", "failed", "killed", "stopped", "ended" or "unreadable".
  const char* status() const;
  std::vector<std::string> losses() const;

  // The rest needs a trace without an error.
  const RunState& state() const { return cursor_->state(); }
  std::vector<DeviceGlance> devices() const;
  const std::vector<Leak>& leaks() const { return leaks_; }
  std::vector<NamedGroup> groups(int device, GroupKey key, CallSites& sites) const;

 private:
  struct Second {
    uint64_t number = 0;                           // since the epoch
    std::vector<ByMeasure<uint64_t>> peaks, last;  // by device
  };

  void applied(const Event& event, const RunState& state) override;
  void read_on();
  std::vector<uint64_t> peaks_by_second(size_t device, Measure measure) const;

  ListedTrace source_;
  std::unique_ptr<TraceFiles> files_;
  std::unique_ptr<Cursor> cursor_;
  TraceEnding ending_ = TraceEnding::running;
  std::string error_;
  std::deque<Second> seconds_;  // the latest that had events
  std::vector<Leak> leaks_;
};

}  // namespace gpumemtrace
