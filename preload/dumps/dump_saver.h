// On the compactor's thread: saves the segments that each dump marker asks for, and has them converted.
// The saved trace comes first, because a dying job may take the converter with it.
#pragma once

#include <chrono>

#include "format/base/output_layout.h"
#include "format/codec/segment_store.h"
#include "preload/core/compactor.h"
#include "preload/dumps/converter_process.h"
#include "preload/dumps/dump_backlog.h"
#include "preload/dumps/holder_requests.h"

namespace gpumemtrace::dumps {

class DumpSaver final : public CompactorObserver {
 public:
  explicit DumpSaver(SegmentStore& store);

  void marker_applied(const AppliedMarker& marker) override;
  // Deals with the markers before `next_event`. If it has got further, returns the index before which none is
  // left.
  std::optional<uint64_t> events_stored(uint64_t next_event, const std::function<bool()>& has_time) override;
  bool has_work_left() const override { return backlog_.size() > 0; }
  void trace_completed(const std::vector<DeviceUsage>& devices) override;

 private:
  struct SavedDump {
    std::string path;
    uint64_t index = 0;
    DumpReason reason{};
    bool queued = false;
  };
  using Clock = std::chrono::steady_clock;

  void handle_urgent(uint64_t next_event);
  void hold_needed_events();
  void handle(const DumpMarker& marker, bool another_oom_follows);
  void handle_repeated_oom(const DumpMarker& marker);
  std::optional<SavedDump> save(const DumpMarker& marker);
  void link_segments(const DumpMarker& marker, const std::string& folder) const;
  void amend(const FinishedWalk& walk);
  void link_later_segments(const SavedDump& dump) const;
  void summarise_again(const SavedDump& dump);
  void convert(SavedDump& dump);
  void remove(const SavedDump& dump);
  void enqueue(const SavedDump& dump, const char* suffix);
  bool disk_has_room(uint64_t events);
  void start_converter();
  void show_summaries();

  SegmentStore& store_;
  ConverterProcess converter_;
  std::deque<DumpMarker> urgent_;
  DumpBacklog backlog_;
  uint64_t handled_end_ = 0;  // the index after the latest marker that was dealt with
  uint64_t stated_handled_ = 0;
  uint64_t oldest_needed_;
  std::map<DumpReason, std::deque<SavedDump>> kept_;
  std::deque<SavedDump> recent_;  // which a walk for holders may yet amend
  uint64_t ooms_ = 0;
  std::optional<SavedDump> latest_oom_;  // replaced by the next
  Clock::time_point latest_oom_time_;
  std::vector<std::string> awaited_summaries_;      // of OOM dumps, from the converter
  std::string shown_summary_, shown_summary_dump_;  // the latest
  bool is_ending_ = false;
  bool queue_changed_ = false;
  std::string queued_oom_;  // since the converter was last started
  bool warned_of_backlog_ = false;
  bool warned_of_hold_ = false;
  bool warned_of_disk_ = false;
  bool warned_of_failure_ = false;
};

}  // namespace gpumemtrace::dumps
