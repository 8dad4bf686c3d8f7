// Replays a script through the model of the allocator, with changes. What would dropping autocast's copies of
// the weights save, under expandable segments?
//
//   Script script = script_of(trace, end, device, sites);      // analysis/job_script.h; once for a trace
//   const ReplayResult recorded = replay_as_recorded(script);  // recorded.is_exact(): the model holds here
//   Scenario scenario = Scenario::as_recorded(script);
//   scenario.conf = "expandable_segments:True";
//   scenario.edit = [&](const ScriptedBlock& block, BlockEdit& edit) {
//     if (category_of(script, block) == Category::weight_copies) edit.bytes = 0;
//   };
//   const ReplayResult result = replay(script, scenario);
//   // Unless there is a result.failure, it saves recorded.peak_allocated - result.peak_allocated.
#pragma once

#include "converter/allocator/script.h"

namespace gpumemtrace {

struct BlockEdit {
  uint64_t bytes = 0;         // to ask for; 0 leaves the block out
  uint64_t free_at = kNever;  // it is freed before this event, if the job has not freed it by then
};

struct Scenario {
  static Scenario as_recorded(const Script& script) { return {script.conf, script.capacity}; }

  std::string conf;                  // in place of the environment's
  std::optional<uint64_t> capacity;  // of the whole device; nothing: no end to it
  // Is called for each block in order of birth, with an edit that changes nothing.
  std::function<void(const ScriptedBlock&, BlockEdit&)> edit;
  std::vector<uint64_t> empty_cache_at;  // before these events, in order
  // Blocks that are older than the script keep their recorded places while the scenario allows. Otherwise
  // they are allocated anew, which loses the fragmentation of the time before. This forces that, for
  // comparing.
  bool rebuilds_start = false;
  bool ignores_limit = false;  // that a memory fraction sets
};

struct ReplayFailure {
  uint64_t event = 0;
  std::optional<uint32_t> block;  // a place in the script's; nothing when other code asked the driver
  uint64_t requested = 0;
  uint64_t shortfall = 0;  // with this much more the request would have been served
};

// The figures are those at the end, or at the failure.
struct ReplayResult : AllocatorFigures {
  // Whether each block had the address and the size that the trace shows, and the same total was reserved.
  bool is_exact() const { return !first_difference; }

  std::optional<ReplayFailure> failure;      // the first request that failed and that the job did not survive
  std::optional<uint64_t> first_difference;  // an event
  uint64_t peak_outside = 0;                 // the most that others held of the device
  uint64_t peak_device = 0;                  // the most that they and the allocator held together
  bool passed_recorded_oom = false;
  // Where the job caught an OOM and the replay had room. The job would then have done something else.
  uint64_t caught_ooms_avoided = 0;
  // From their beginning to the next one's. A job's first step has no optimizer state until its end.
  uint64_t whole_steps = 0;
  bool rebuilt_start = false;
  std::optional<uint64_t> limit;  // from a memory fraction
};

// Throws std::invalid_argument for settings that the job's PyTorch would refuse, or that choose another
// allocator.
ReplayResult replay(const Script& script, const Scenario& scenario);

// Where the rules of the job's release do not repeat the trace, tries the other way of breaking ties, and
// leaves the script with the better one. A snapshot does not name its release.
ReplayResult replay_as_recorded(Script& script);

}  // namespace gpumemtrace
