#include "converter/allocator/replay.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <stdexcept>
#include <utility>

namespace gpumemtrace {
namespace {

uint64_t fraction_of(double fraction, uint64_t bytes) {
  return static_cast<uint64_t>(std::min(fraction * static_cast<double>(bytes), 0x1p63));
}

// A job sets a fraction, and the trace has the bytes. People choose fractions with few digits.
uint64_t limit_on_another_device(uint64_t limit, uint64_t recorded_capacity, uint64_t capacity) {
  const auto recorded = static_cast<double>(std::max<uint64_t>(recorded_capacity, 1));
  const double exact = static_cast<double>(limit) / recorded, round = std::round(exact * 1e6) / 1e6;
  return fraction_of(std::abs(round - exact) * recorded <= 1 ? round : exact, capacity);
}

class Replay {
 public:
  Replay(const Script& script, const Scenario& scenario)
      : script_(script),
        scenario_(scenario),
        model_(script.rules, script.lanes, script.pools, script.blocks.size()),
        now_(model_.conditions),
        event_(script.events.begin) {
    now_.settings = scenario.conf == script.conf
                        ? parse_allocator_settings(scenario.conf, script.rules.defaults())
                        : script.rules.parse(scenario.conf);
    if (now_.settings.uses_cuda_malloc_async)
      throw std::invalid_argument("backend:cudaMallocAsync is the driver's allocator, which is not modelled");
    has_recorded_settings_ = now_.settings == parse_allocator_settings(script.conf, script.rules.defaults());
    now_.capacity = scenario.capacity.value_or(kUnlimited);
    now_.addresses_descend = script.addresses_descend;
    if (scenario.ignores_limit) now_.settings.per_process_memory_fraction = 1;
    if (const double fraction = now_.settings.per_process_memory_fraction; fraction < 1 && scenario.capacity)
      now_.limit = fraction_of(fraction, *scenario.capacity);
  }

  ReplayResult run() && {
    for (const ScriptLine line : script_.lines) {
      perform(line.action, line.value);
      if (result_.failure) break;
    }
    static_cast<AllocatorFigures&>(result_) = model_.figures();
    result_.limit = now_.limit;
    const uint64_t end = result_.failure ? result_.failure->event : script_.events.end;
    const auto starts = std::ranges::count_if(script_.steps, [&](const Script::StepStart& step) {
      return step.event >= script_.events.begin && step.event <= end;
    });
    result_.whole_steps = std::max<int64_t>(starts - 1, 0);
    return result_;
  }

 private:
  using Action = ScriptLine::Action;

  void perform(Action action, uint64_t value) {
    switch (action) {
      case Action::allocate:
        return allocate(value);
      case Action::place:
        return place(value);
      case Action::fail:
      case Action::fail_fatally:
        return repeat_failure(value, action == Action::fail_fatally);
      case Action::free:
        return model_.free_at_once(value);
      case Action::let_go:
        return model_.let_go(value);
      case Action::complete_free:
        return model_.complete_free(value);
      case Action::complete_in_retry:
        return is_repeating() ? left_to_retry_.push_back(value) : model_.complete_free(value);
      case Action::segment_address:
        if (result_.is_exact() && !now_.next_address) now_.next_address = value;
        return;
      case Action::reserved:
        recorded_reserved_ = value;
        return;
      case Action::outside:
      case Action::outside_request:
      case Action::outside_failure:
        return change_outside(action, value);
      case Action::limit:
        return set_limit(value);
      case Action::empty_cache:
        return model_.empty_cache(value);
      case Action::pool_use:
        return model_.set_pool_use(script_.pool_uses[value].first, script_.pool_uses[value].second);
      case Action::settings:
        now_.settings = apply_recorded_settings(script_.settings[value], now_.settings);
        return;
      case Action::captures:
        now_.is_capturing = value > 0;
        return;
      case Action::start:
        return start();
    }
  }

  bool is_repeating() const {
    return result_.is_exact() && has_recorded_settings_ && scenario_.capacity == script_.capacity;
  }

  void start() {
    std::vector<uint64_t> sizes;
    bool keeps_places = has_recorded_settings_ && !scenario_.rebuilds_start;
    for (uint32_t block = 0; block < script_.old_blocks; ++block) {
      sizes.push_back(edited_size(block));
      keeps_places &= sizes.back() == script_.blocks[block].requested;
    }
    for (const RestoredSegment& segment : script_.old_segments) recorded_reserved_ += segment.extent.size;
    keeps_places &= now_.outside + recorded_reserved_ <= now_.capacity;
    result_.rebuilt_start = !keeps_places && script_.starts_midway();
    for (const RestoredSegment& segment : script_.old_segments) {
      if (!keeps_places) break;
      model_.restore(segment);
      for (const auto& occupant : segment.occupants) sizes[occupant.block] = 0;
    }
    for (uint32_t block = 0; block < script_.old_blocks && !result_.failure; ++block) {
      const ScriptedBlock& old = script_.blocks[block];
      if (sizes[block] > 0) {
        differ();
        const Placement placed = request(block, sizes[block]);
        if (placed.size == 0) fail(block, sizes[block], placed.shortfall);
      }
      if (old.let_go == old.born) model_.let_go(block);
    }
    note_device_peak();
  }

  uint64_t edited_size(uint32_t number) {
    const ScriptedBlock& block = script_.blocks[number];
    if (!scenario_.edit) return block.requested;
    BlockEdit edit{block.requested};
    scenario_.edit(block, edit);
    if (edit.free_at < block.let_go) early_frees_.emplace(edit.free_at, number);
    return std::min(edit.bytes, kLargestValue);
  }

  // Does what the scenario adds before this block's birth, and returns its size.
  uint64_t advance_to(uint32_t number) {
    advance_to_event(script_.blocks[number].born);
    return edited_size(number);
  }

  void advance_to_event(uint64_t event) {
    event_ = event;
    const std::vector<uint64_t>& emptyings = scenario_.empty_cache_at;
    for (; emptied_ < emptyings.size() && emptyings[emptied_] <= event_; ++emptied_) {
      free_early(emptyings[emptied_]);
      model_.empty_cache();
    }
    free_early(event_);
  }

  void free_early(uint64_t event) {
    for (; !early_frees_.empty() && early_frees_.top().first <= event; early_frees_.pop())
      model_.free_at_once(early_frees_.top().second);
  }

  Placement request(uint32_t block, uint64_t size) {
    const Placement placed = model_.allocate(block, size, script_.blocks[block].lane);
    now_.next_address.reset();
    for (const uint32_t pending : left_to_retry_) model_.complete_free(pending);
    left_to_retry_.clear();
    note_device_peak();
    return placed;
  }

  void allocate(uint32_t number) { allocate(number, advance_to(number)); }

  void allocate(uint32_t number, uint64_t size) {
    const ScriptedBlock& block = script_.blocks[number];
    const Placement placed = size > 0 ? request(number, size) : Placement();
    if (placed.size != block.size || placed.address != block.address ||
        model_.figures().reserved != recorded_reserved_)
      differ();
    if (size > 0 && placed.size == 0) fail(number, size, placed.shortfall);
  }

  void place(uint32_t number) {
    const ScriptedBlock& block = script_.blocks[number];
    const uint64_t size = advance_to(number);
    if (!result_.is_exact() || size != block.requested ||
        model_.place_at(number, block.address, block.size, block.lane).size == 0)
      allocate(number, size);
    note_device_peak();
  }

  void repeat_failure(uint32_t number, bool is_fatal) {
    const uint64_t size = advance_to(number);
    const Placement placed = size > 0 ? request(number, size) : Placement();
    if (size > 0 && placed.size == 0) {
      if (is_fatal) fail(number, size, placed.shortfall);
      return;
    }
    differ();
    if (is_fatal) {
      result_.passed_recorded_oom = true;
    } else {
      ++result_.caught_ooms_avoided;
      model_.free_at_once(number);
    }
  }

  // Other code gets nothing of the allocator's cache.
  void change_outside(Action action, uint64_t bytes) {
    if (action == Action::outside_failure) advance_to_event(script_.events.end - 1);
    const uint64_t total = bytes + model_.figures().reserved;
    if (action == Action::outside_failure) {
      result_.passed_recorded_oom = total <= now_.capacity;
      if (result_.passed_recorded_oom) differ();
    }
    if (action != Action::outside && total > now_.capacity) {
      if (action == Action::outside_request) differ();
      return fail(std::nullopt, bytes - std::min(bytes, now_.outside), total - now_.capacity);
    }
    now_.outside = bytes;
    result_.peak_outside = std::max(result_.peak_outside, bytes);
    note_device_peak();
  }

  void set_limit(uint64_t value) {
    if (value == 0 || scenario_.ignores_limit || (script_.capacity && !scenario_.capacity)) {
      now_.limit.reset();
    } else {
      now_.limit =
          script_.capacity ? limit_on_another_device(value - 1, *script_.capacity, now_.capacity) : value - 1;
    }
  }

  void note_device_peak() {
    result_.peak_device = std::max(result_.peak_device, now_.outside + model_.figures().reserved);
  }

  void differ() {
    if (result_.is_exact()) result_.first_difference = event_;
  }

  void fail(std::optional<uint32_t> block, uint64_t requested, uint64_t shortfall) {
    result_.failure = {event_, block, requested, shortfall};
  }

  using EarlyFree = std::pair<uint64_t, uint32_t>;  // an event and a block

  const Script& script_;
  const Scenario& scenario_;
  CachingModel model_;
  CachingModel::Conditions& now_;
  uint64_t event_;  // of the latest request
  bool has_recorded_settings_ = false;
  uint64_t recorded_reserved_ = 0;
  std::vector<uint32_t> left_to_retry_;
  std::priority_queue<EarlyFree, std::vector<EarlyFree>, std::greater<>> early_frees_;
  size_t emptied_ = 0;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay(const Script& script, const Scenario& scenario) { return Replay(script, scenario).run(); }

ReplayResult replay_as_recorded(Script& script) {
  const Scenario scenario = Scenario::as_recorded(script);
  const ReplayResult first = replay(script, scenario);
  if (first.is_exact()) return first;
  bool& by_age = script.rules.ties_by_segment_age;
  by_age = !by_age;
  const ReplayResult second = replay(script, scenario);
  if (second.first_difference.value_or(kNever) > first.first_difference) return second;
  by_age = !by_age;
  return first;
}

}  // namespace gpumemtrace
