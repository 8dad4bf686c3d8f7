#include "converter/watch/followed_rank.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "converter/traces/peaks.h"
#include "converter/traces/steps.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

// The recent peak is that of so many steps, of which the last is under way, or else seconds.
constexpr size_t kRecentSteps = 2, kRecentSeconds = 10;

template <typename Item>
std::span<const Item> last_of(const std::vector<Item>& items, size_t count) {
  return std::span(items).last(std::min(count, items.size()));
}

// The driver's last sample, brought up to date by what this process has taken and given back since.
std::optional<uint64_t> free_now(const DeviceUsage& usage) {
  if (!usage.sample.capacity || !usage.sample.used) return std::nullopt;
  const uint64_t whole = *usage.sample.capacity + usage.sample.traced;
  return whole - std::min(whole, *usage.sample.used + usage.current[Measure::device]);
}

uint64_t allocator_limit(const RunState& state, int device) {
  uint64_t limit = UINT64_MAX;
  for (size_t id = 0; id < state.heaps.size(); ++id) {
    const std::optional<Heap>& heap = state.heaps[id];
    if (heap && heap->device == device)
      limit = std::min(limit, state.ledger[static_cast<HeapId>(id)].controls.limit.value_or(limit));
  }
  return limit;
}

bool is_asleep(const RunState& state, const Block& block) {
  const Segment* home = state.ledger[block.heap].segments.at(block.address);
  return home && home->is_asleep();
}

// The allocator goes on counting what is asleep.
void set_sleepers_apart(const RunState& state, DeviceGlance& glance) {
  state.ledger.for_each_segment([&](const Segment& segment) {
    if (segment.is_asleep() && state.heap(segment.heap).device == glance.device)
      glance.asleep += segment.size;
  });
  if (glance.asleep == 0) return;
  glance.reserved -= std::min(glance.reserved, glance.asleep);
  state.ledger.for_each_block([&](const Block& block) {
    if (state.heap(block.heap).device == glance.device && !block.free_pending && is_asleep(state, block))
      glance.live -= std::min(glance.live, block.size);
  });
}

}  // namespace

bool FollowedRank::catch_up(CallSites& sites) {
  if (cursor_ && has_ended()) return false;
  const auto outline = [&] { return std::tuple(cursor_ ? state().events : kNever, ending_, error_); };
  const auto before = outline();
  try {
    read_on();
    error_.clear();
    if (outline() != before) leaks_ = Growth(state(), sites).leaks;
  } catch (const std::runtime_error& failure) {
    error_ = failure.what();
    cursor_.reset();
    seconds_.clear();
  }
  return outline() != before;
}

void FollowedRank::read_on() {
  if (cursor_) {
    files_->refresh();
  } else {
    files_ = std::make_unique<TraceFiles>(source_.folder);
    EventVisitor& visitor = *this;
    cursor_ = std::make_unique<Cursor>(*files_, files_->segments().rbegin()->second.first_event, visitor);
  }
  cursor_->read_until(UINT64_MAX);
  ending_ = state().fact(fact::kExitStatus) ? TraceEnding::exited : files_->staged_ending();
}

void FollowedRank::applied(const Event& /*event*/, const RunState& state) {
  const uint64_t number = state.time_us / 1'000'000;
  if (seconds_.empty() || seconds_.back().number != number) {
    seconds_.push_back(
        {number, seconds_.empty() ? std::vector<ByMeasure<uint64_t>>() : seconds_.back().last});
    if (seconds_.size() > kHistoryLength + 1) seconds_.pop_front();
  }
  Second& second = seconds_.back();
  second.peaks.resize(state.devices.size());
  second.last.resize(state.devices.size());
  for (size_t device = 0; device < state.devices.size(); ++device) {
    const ByMeasure<uint64_t>& now = second.last[device] = state.devices[device].current;
    for (const Measure measure : kMeasures)
      second.peaks[device][measure] = std::max(second.peaks[device][measure], now[measure]);
  }
}

// A second without events has what the one before it left.
std::vector<uint64_t> FollowedRank::peaks_by_second(size_t device, Measure measure) const {
  std::vector<uint64_t> peaks;
  for (size_t i = 0; i < seconds_.size(); ++i) {
    const Second& second = seconds_[i];
    if (device >= second.peaks.size()) continue;
    peaks.push_back(second.peaks[device][measure]);
    const uint64_t idle = i + 1 < seconds_.size() ? seconds_[i + 1].number - second.number - 1 : 0;
    peaks.insert(peaks.end(), std::min<uint64_t>(idle, kHistoryLength), second.last[device][measure]);
  }
  return peaks;
}

std::vector<DeviceGlance> FollowedRank::devices() const {
  const std::vector<const Span*> steps = remembered_steps(state());
  std::vector<DeviceGlance> glances;
  for (size_t device = 0; device < state().devices.size(); ++device) {
    const DeviceUsage& usage = state().devices[device];
    const bool is_nested = usage.peak[Measure::allocated].bytes != 0;
    const bool has_slept = state().sleeps_end != 0;
    // Only the driver's measure leaves out what was asleep at a peak.
    const Measure measure = is_nested && !has_slept ? Measure::allocated : Measure::device;
    if (usage.peak[measure].bytes == 0) continue;
    DeviceGlance& glance = glances.emplace_back(
        DeviceGlance{.device = static_cast<int>(device),
                     .live = usage.current[is_nested ? Measure::allocated : Measure::device],
                     .reserved = usage.current[is_nested ? Measure::reserved : Measure::device],
                     .history_is_by_step = steps.size() >= kRecentSteps,
                     .capacity = usage.sample.capacity,
                     .free = free_now(usage)});
    if (has_slept) set_sleepers_apart(state(), glance);

    std::vector<uint64_t> peaks =
        glance.history_is_by_step ? std::vector<uint64_t>() : peaks_by_second(device, measure);
    for (const Span* step : last_of(steps, glance.history_is_by_step ? kHistoryLength : 0))
      peaks.push_back(device < step->peaks.size() ? step->peaks[device][measure] : 0);
    std::ranges::copy(last_of(peaks, kHistoryLength), std::back_inserter(glance.history));

    glance.recent_peak = usage.current[measure];
    for (const uint64_t peak : last_of(peaks, glance.history_is_by_step ? kRecentSteps : kRecentSeconds))
      glance.recent_peak = std::max(glance.recent_peak, peak);
    if (!glance.free) continue;
    const uint64_t held = has_slept ? usage.current[Measure::device] : glance.reserved;
    const uint64_t ceiling = std::min(*glance.free + held, allocator_limit(state(), glance.device));
    glance.headroom = ceiling - std::min(ceiling, glance.recent_peak);
  }
  return glances;
}

std::vector<NamedGroup> FollowedRank::groups(int device, GroupKey key, CallSites& sites) const {
  std::vector<LiveBlock> blocks;
  state().ledger.for_each_block([&](const Block& block) {
    const Heap& heap = state().heap(block.heap);
    if (heap.device != device || !(heap.is_nested() || block.counts_for_itself()) ||
        is_asleep(state(), block))
      return;
    const CallSite& site =
        block.memory == Memory::variable ? sites.of_variable(block.context) : sites.of(block.birth.site);
    LiveBlock& live = blocks.emplace_back(LiveBlock{
        {block},
        &site,
        Category::other,
        block.free_pending,
        BlockLabel(block.context, block.variable, block.holder, state().modules, block.birth.site)});
    live.birth_step = block.birth.step;
  });
  return group_blocks(blocks, key);
}

const char* FollowedRank::status() const {
  if (!error_.empty()) return "unreadable";
  if (stop_notice(state())) return "stopped";
  if (ending_ == TraceEnding::exited) return state().fact(fact::kExitStatus) == "0" ? "exited" : "failed";
  return may_be_running(ending_) ? "running" : ending_ == TraceEnding::killed ? "killed" : "ended";
}

std::vector<std::string> FollowedRank::losses() const {
  std::vector<std::string> sentences;
  if (!cursor_) return sentences;
  for (const TraceDamage& damage : files_->damage()) sentences.push_back(damage.sentence);
  if (const auto notice = stop_notice(state())) sentences.push_back(name() + ": " + *notice);
  return sentences;
}

}  // namespace gpumemtrace
