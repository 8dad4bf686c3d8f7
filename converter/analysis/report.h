// What fills one rank's device and why, and how the ranks compare.
#pragma once

#include "converter/analysis/diagnosis.h"
#include "converter/analysis/difference.h"
#include "converter/analysis/gpu_contexts.h"
#include "converter/analysis/grouping.h"
#include "converter/analysis/pinned_memory.h"
#include "converter/analysis/sleeps.h"
#include "converter/analysis/survey.h"

namespace gpumemtrace {

struct RankReport {
  // Of the OOM, if that was asked for, may have been fatal or is what the dump is for; else of the peak in
  // the window.
  RankReport(const OpenTrace& trace, const WindowRequest& request, CallSites& sites,
             GroupKey key = GroupKey::line);

  ListedTrace source;
  Window window;
  Moment moment;
  std::vector<Leak> leaks;
  std::optional<Regrowth> regrowth;
  std::optional<uint64_t> shortfall;  // at an OOM, the bytes that were missing
  const CallSite* failed_call = nullptr;
  Breakdown parts;
  BytesByCategory categories{};
  std::vector<BlockGroup> lines;
  std::vector<LikeBlocks> blocks;
  std::vector<NamedGroup> groups;   // by the key that was asked for
  std::vector<NamedGroup> modules;  // with repeated layers folded
  HolderTotals holdings;
  std::deque<Sleep> sleeps;  // these three are as of the OOM, or else of the end
  std::optional<PinnedPeak> pinned_peak;
  std::vector<ContextUse> contexts;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  OomFate fate = OomFate::unknown;     // of the moment's OOM
  bool is_plan_search = false;         // the OOM is one that PyTorch catches by itself
  std::optional<std::string> missing;  // why the trace does not cover the run

  // Keeps only sums, so that a thousand reports fit in memory.
  void forget_blocks();

  bool ran_out() const { return moment.oom && !is_plan_search; }
  uint64_t peak() const { return moment.bytes(moment.measure); }
  std::string name() const { return source.name(); }
};

// As of the OOM that a report would be about, or else of the end. So it has the leaks that the report has.
Growth growth_of_run(const OpenTrace& trace, CallSites& sites);

struct Report {
  // There must be at least one.
  explicit Report(std::vector<RankReport> by_rank);
  // Again, after a rank's own have changed.
  void gather_findings();

  std::vector<RankReport> ranks;
  std::optional<Outlier> outlier;
  std::vector<StackChange> outlier_changes;  // from the median rank
  // The rank to tell of in full: the first to run out of memory, else the highest.
  size_t focus = 0;
  std::vector<Finding> findings;    // of all ranks, likeliest first
  std::vector<std::string> doubts;  // what the traces cannot tell; with any, there is no clean verdict
};

}  // namespace gpumemtrace
