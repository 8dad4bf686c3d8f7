// Steps, regions and ranges as external_annotations. Every START gets its END, also at a window's edges.
#pragma once

#include "converter/export/snapshot_writer.h"
#include "converter/traces/steps.h"

namespace gpumemtrace {

class Annotations {
 public:
  Annotations(SnapshotWriter& out, const StepNames& steps) : out_(out), steps_(steps) {}

  // Starts the steps and regions that are under way in this state.
  void open(const LiveState& state);
  void apply(const Event& event, const SiteRef& site, uint64_t index);
  // Ends everything that is under way.
  void close(uint64_t time_us);

 private:
  // What ties an end to its start. Starts with the same track nest.
  struct Track {
    Kind begins_with;
    uint32_t thread = 0;
    uint64_t id = 0;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a null pointer in the generated comparison.
    auto operator<=>(const Track&) const = default;
  };
  struct Started {
    std::string name;
    int device;
  };

  static Track track_of(const Event& marker);
  void start_those_under_way();
  void start(const Event& marker, std::string name);
  bool end_innermost(const Track& track, uint64_t time_us);

  SnapshotWriter& out_;
  const StepNames& steps_;
  std::vector<Entry> under_way_;  // between open() and the first event
  std::multimap<Track, Started> started_;
  uint64_t opened_us_ = 0;
  int device_ = 0;  // the latest in use, since a marker has none
};

}  // namespace gpumemtrace
