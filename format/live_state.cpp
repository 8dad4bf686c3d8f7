#include "format/live_state.h"

#include <algorithm>
#include <functional>

namespace gpumemtrace {
namespace {

// PyTorch's small pool takes memory in pieces of this size, and its large pool in larger ones.
constexpr uint64_t kSmallSegmentBytes = 2 << 20;

constexpr uint64_t kSampleIntervalUs = 250'000;
// After so long in one step, the job is doing something else, such as serving.
constexpr uint64_t kStepsStoppedUs = 600'000'000;

bool continues(const Entry& lower, const Entry& upper) {
  const Event &a = lower.event, &b = upper.event;
  return lower.end_address() == b.address && a.kind == Kind::segment_map && b.kind == Kind::segment_map &&
         a.device == b.device && a.stream == b.stream && a.pool_first == b.pool_first &&
         a.pool_second == b.pool_second;
}

bool on_device(const Event& event) { return event.device >= 0 && event.device < kMaxDevices; }

uint64_t charge(const Event& allocation) { return allocation.has(flag::kUncharged) ? 0 : allocation.size; }

void take_sample(DeviceUsage& usage, const Event& sample) {
  usage.sample = {sample.rounded, sample.address, std::nullopt, usage.current[Measure::device]};
  if (!sample.has(flag::kUnmatched)) usage.sample.process = sample.size;
}

// Keeps the first, every second of the older half, and all of the newer half.
void thin(std::vector<Span>& spans) {
  size_t kept = 1;
  for (size_t i = 2; i < spans.size(); ++i) {
    if (i % 2 == 0 || i >= spans.size() / 2) spans[kept++] = std::move(spans[i]);
  }
  spans.resize(kept);
}

}  // namespace

void LiveState::apply(const Event& event, const SiteRef& site) {
  time_us = event.time_us;
  if (on_device(event) && static_cast<size_t>(event.device) >= devices.size()) {
    devices.resize(event.device + 1);
  }
  const auto entry = [&] { return Entry{event, site, events, step}; };
  // Not on frees, so that the history ends before the tear-down that releases everything.
  if (event.kind == Kind::alloc || event.kind == Kind::cuda_alloc) sample_by_clock();
  switch (event.kind) {
    case Kind::alloc:
      allocate_block(entry());
      break;
    case Kind::free_requested:
      if (auto block = blocks.find(event.address); block != blocks.end()) {
        if (event.has(flag::kByCycleCollector)) count_cycle(block->second, site);
        request_free(block.value());
      }
      break;
    case Kind::free_completed:
      complete_free(event.address);
      break;
    case Kind::segment_alloc:
    case Kind::segment_map:
      add_segment(entry());
      break;
    case Kind::segment_free:
    case Kind::segment_unmap:
      remove_segments(event.address, event.address + event.size);
      break;
    case Kind::cuda_alloc:
      free_cuda_allocation(event);
      cuda_allocations.emplace(std::pair(event.memory, event.address), entry());
      add(event, Measure::device, charge(event));
      break;
    case Kind::cuda_free:
      free_cuda_allocation(event);
      break;
    case Kind::device_sample:
      if (on_device(event)) take_sample(devices[event.device], event);
      break;
    case Kind::oom:
    case Kind::cuda_oom:
      ++oom_count;
      last_oom = entry();
      break;
    case Kind::step:
      close_span(event, events);
      step = static_cast<int64_t>(event.size);
      open_span(entry());
      sample_step();
      break;
    case Kind::step_confirmed:
      for (Span& span : open_spans) span.begin.event.flags &= ~flag::kProvisional;
      break;
    case Kind::region_begin:
      open_span(entry());
      break;
    case Kind::region_end:
      close_span(event, events + 1);
      break;
    case Kind::dump:
      if (dumps.size() >= kMaxDumps) dumps.pop_front();
      dumps.push_back(entry());
      break;
    default:
      break;
  }
  ++events;
}

const Entry* LiveState::segment_at(uint64_t address) const {
  auto segment = segments.upper_bound(address);
  if (segment == segments.begin()) return nullptr;
  --segment;
  return address < segment->second.end_address() ? &segment->second : nullptr;
}

std::optional<std::string_view> LiveState::fact(std::string_view name) const {
  const auto found = facts.find(name);
  if (found == facts.end()) return std::nullopt;
  return found->second;
}

const Span* LiveState::open_step() const {
  const auto span = std::find_if(open_spans.begin(), open_spans.end(), std::mem_fn(&Span::is_step));
  return span == open_spans.end() ? nullptr : &*span;
}

void LiveState::sample_by_clock() {
  const auto is_recent = [&](const History& history, uint64_t age_us) {
    return !history.samples.empty() && time_us < history.samples.back().time_us + age_us;
  };
  if (over_steps.samples.size() >= History::kEnoughSamples && is_recent(over_steps, kStepsStoppedUs)) return;
  if (!is_recent(over_time, kSampleIntervalUs)) over_time.sample(*this);
}

void LiveState::sample_step() {
  ++steps_begun;
  over_steps.sample(*this);
  if (over_steps.samples.size() >= History::kEnoughSamples) over_time = {};
}

void LiveState::add(const Event& cause, Measure measure, uint64_t bytes) {
  if (!on_device(cause)) return;
  DeviceUsage& usage = devices[cause.device];
  const uint64_t now = usage.current[measure] += bytes;
  if (now > usage.peak[measure].bytes) usage.peak[measure] = {now, events, time_us, step};
  for (Span& span : open_spans) {
    if (span.peaks.size() < devices.size()) span.peaks.resize(devices.size());
    span.peaks[cause.device][measure] = std::max(span.peaks[cause.device][measure], now);
  }
}

void LiveState::subtract(const Event& cause, Measure measure, uint64_t bytes) {
  if (static_cast<size_t>(cause.device) < devices.size()) devices[cause.device].current[measure] -= bytes;
}

void LiveState::allocate_block(Entry entry) {
  const Event event = entry.event;
  complete_free(event.address);
  blocks.emplace(event.address, std::move(entry));
  add(event, Measure::allocated, event.rounded);
  add(event, Measure::requested, event.size);
}

// PyTorch lowers allocated_bytes when a free is requested, and requested_bytes when it completes.
void LiveState::request_free(Entry& block) {
  if (block.event.has(flag::kPendingFree)) return;
  block.event.flags |= flag::kPendingFree;
  subtract(block.event, Measure::allocated, block.event.rounded);
}

void LiveState::count_cycle(const Entry& block, const SiteRef& free_site) {
  // Native frames change as the interpreter specialises its code.
  const auto line_of = [](const Entry& of) {
    return of.site && of.site->python ? of.site->python->digest : Digest();
  };
  const std::string chain = free_site ? free_site->label : "";
  auto cycle = std::find_if(cycles.begin(), cycles.end(), [&](const Cycle& known) {
    return known.chain == chain && line_of(known.first_block) == line_of(block);
  });
  if (cycle == cycles.end()) {
    if (cycles.size() >= kMaxCycles) {
      cycles.erase(std::min_element(cycles.begin(), cycles.end(),
                                    [](auto& a, auto& b) { return a.freed.bytes < b.freed.bytes; }));
    }
    cycle = cycles.insert(cycles.end(), {block, chain, {}});
  }
  cycle->freed.bytes += block.event.rounded;
  ++cycle->freed.blocks;
}

void LiveState::complete_free(uint64_t address) {
  const auto block = blocks.find(address);
  if (block == blocks.end()) return;
  request_free(block.value());
  subtract(block->second.event, Measure::requested, block->second.event.size);
  blocks.erase(block);
}

void LiveState::add_segment(Entry entry) {
  const Event event = entry.event;
  if (entry.end_address() <= event.address) return;
  remove_segments(event.address, entry.end_address());
  add(event, Measure::reserved, event.size);
  if (event.size <= kSmallSegmentBytes) entry.event.flags |= flag::kSmallPool;

  const auto added = segments.emplace(event.address, std::move(entry)).first;
  const auto absorb_next = [&](auto lower) {
    const auto upper = std::next(lower);
    if (upper == segments.end() || !continues(lower->second, upper->second)) return;
    lower->second.event.size += upper->second.event.size;
    segments.erase(upper);
  };
  absorb_next(added);
  if (added != segments.begin()) absorb_next(std::prev(added));
}

void LiveState::remove_segments(uint64_t begin, uint64_t end) {
  if (end <= begin) return;
  const Entry* first = segment_at(begin);
  auto next = segments.lower_bound(first ? first->event.address : begin);
  while (next != segments.end() && next->first < end) {
    const Entry whole = std::move(next->second);
    next = segments.erase(next);
    const uint64_t cut_begin = std::max(begin, whole.event.address);
    const uint64_t cut_end = std::min(end, whole.end_address());
    subtract(whole.event, Measure::reserved, cut_end - cut_begin);
    const auto keep = [&](uint64_t from, uint64_t to) {
      if (from >= to) return;
      Event& piece = segments.emplace(from, whole).first->second.event;
      piece.address = from;
      piece.size = to - from;
    };
    keep(whole.event.address, cut_begin);
    keep(cut_end, whole.end_address());
  }
}

void LiveState::free_cuda_allocation(const Event& event) {
  const auto allocation = cuda_allocations.find({event.memory, event.address});
  if (allocation == cuda_allocations.end()) return;
  subtract(allocation->second.event, Measure::device, charge(allocation->second.event));
  cuda_allocations.erase(allocation);
}

void LiveState::open_span(Entry entry) {
  if (open_spans.size() >= kMaxOpenSpans) open_spans.erase(open_spans.begin());
  Span& span = open_spans.emplace_back();
  span.begin = std::move(entry);
  for (const DeviceUsage& usage : devices) span.peaks.push_back(usage.current);
}

// A step ends the open step. A region's end closes the innermost region of its thread.
void LiveState::close_span(const Event& end, uint64_t end_index) {
  const auto span = std::find_if(open_spans.rbegin(), open_spans.rend(), [&](const Span& open) {
    return end.kind == Kind::step ? open.is_step() : !open.is_step() && open.begin.event.thread == end.thread;
  });
  if (span == open_spans.rend()) return;
  span->begin.event.flags &= ~flag::kProvisional;
  span->end_index = end_index;
  span->end_time_us = end.time_us;
  if (finished_spans.size() >= kMaxFinishedSpans) thin(finished_spans);
  finished_spans.push_back(std::move(*span));
  open_spans.erase(std::next(span).base());
}

}  // namespace gpumemtrace
