// All that a job asked of PyTorch's allocator on one device, in a form that is quick to replay many times.
#pragma once

#include <functional>

#include "converter/allocator/caching_model.h"
#include "converter/model/lifetimes.h"
#include "format/reader/trace.h"

namespace gpumemtrace {

// This many take about 300 MB.
constexpr uint64_t kMaxScriptEvents = 12'000'000;
// More bytes than any device has, and few enough that sums do not overflow.
constexpr uint64_t kLargestValue = 1ULL << 55;

// What a row of the table of lifetimes says of its block. Blocks that are alike in all of it share one.
struct BlockKind {
  SiteRef site;
  BlockLabel label;
  BlockRole role = BlockRole::unknown;
  uint8_t tag = 0;  // see RowTagger
};

struct ScriptedBlock {
  uint64_t requested = 0;
  uint64_t born = 0;  // these two are events
  uint64_t let_go = kNever;
  uint64_t address = 0, size = 0;  // as recorded; both 0 for a request that failed
  uint32_t kind = 0, lane = 0;     // places in the script's lists
};

struct ScriptLine {
  enum class Action : uint8_t {
    // The value is a place in `blocks`.
    allocate,
    place,  // where it once was, in a private pool that is being restored
    fail,   // the job survived that
    fail_fatally,
    free,
    let_go,
    complete_free,
    complete_in_retry,  // it may be only the next request's retry that completed it
    // The value is in bytes.
    segment_address,  // of the one that the next request added
    reserved,         // what the trace shows after the next request
    outside,          // what others now hold of the device
    outside_request,  // likewise, after a request of theirs to the driver, which had to find room
    outside_failure,  // what they would have held after the request that ended the job
    limit,            // 0 for none, else one more than the bytes
    // The value is a place in another list, or a count.
    empty_cache,  // a pool's number
    pool_use,
    settings,
    captures,
    start,  // the blocks that are older than the script take their places
  };

  Action action : 8 = Action::start;
  uint64_t value : 56 = 0;
};

struct Script {
  struct StepStart {
    uint64_t event = 0;
    int64_t number = 0;
  };

  struct CallStart {
    uint64_t event = 0;
    ModuleId module = ModuleId::none;
  };

  const BlockKind& kind_of(const ScriptedBlock& block) const { return kinds[block.kind]; }
  int64_t step_at(uint64_t event) const;
  // Whether the allocator had a history before, because the ring has wrapped or the recording began late.
  bool starts_midway() const { return old_blocks > 0 || !old_segments.empty(); }

  int device = 0;
  EventRange events;
  bool ends_with_oom = false;   // then nothing is known of what the job would have done next
  bool knows_controls = false;  // otherwise empty_cache() is inferred, and a memory fraction is unknown
  AllocatorRules rules;
  std::string conf;                           // from the environment
  std::optional<uint64_t> capacity;           // of the whole device
  uint64_t resident_threads = 132ULL * 2048;  // an H100's, unless the trace tells
  bool addresses_descend = false;

  std::vector<ScriptLine> lines;
  std::deque<ScriptedBlock> blocks;  // in order of birth
  size_t old_blocks = 0;             // how many of them are older than the script
  std::vector<RestoredSegment> old_segments;
  std::vector<BlockKind> kinds{1};
  std::vector<Lane> lanes;
  size_t pools = 1;
  std::vector<std::pair<uint32_t, PoolUse>> pool_uses;
  std::vector<std::string> settings;  // that the job set while it ran
  std::vector<StepStart> steps;       // the first may have begun before the script
  std::vector<CallStart> model_calls;
};

// Is given each stretch of the table, and returns what gives the stretch's rows their tags.
using RowTagger = std::function<std::function<uint8_t(size_t row)>(const LifetimeTable&, EventRange stretch)>;

struct ScriptRequest {
  int device = 0;
  EventRange events;  // of a longer range than kMaxScriptEvents the end is kept, as it is after a gap
  bool ends_with_oom = false;
  RowTagger tagger;
};

// It has no blocks when PyTorch's caching allocator did nothing on the device.
Script make_script(const Trace& trace, const ScriptRequest& request);

}  // namespace gpumemtrace
