// What is allocated after some number of events, and what must be known of the run up to there. The recorder
// and the converter share this one implementation, and a checkpoint stores it whole.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>

#include "format/event.h"
#include "format/history.h"
#include "format/site.h"

namespace gpumemtrace {

constexpr int64_t kSetUp = -1;  // the step number of what precedes the first step

// An event in its place in the run.
struct Entry {
  Event event;
  SiteRef site;
  uint64_t index = 0;  // how many events preceded it, lost ones included
  int64_t step = kSetUp;

  uint64_t end_address() const { return event.address + event.size; }
  std::string_view label() const { return site ? std::string_view(site->label) : std::string_view(); }
};

// The first three are PyTorch's allocated_bytes, requested_bytes and reserved_bytes. The last is all that
// CUDA handed out. The order is part of the format.
enum class Measure : uint8_t { allocated, requested, reserved, device };
constexpr std::array kMeasures = {Measure::allocated, Measure::requested, Measure::reserved, Measure::device};

template <typename Value>
struct ByMeasure : std::array<Value, kMeasures.size()> {
  Value& operator[](Measure measure) { return this->data()[static_cast<size_t>(measure)]; }
  const Value& operator[](Measure measure) const { return this->data()[static_cast<size_t>(measure)]; }
};

// The first moment at which a measure was at its highest: just after event `index`.
struct Peak {
  uint64_t bytes = 0;
  uint64_t index = 0;
  uint64_t time_us = 0;
  int64_t step = kSetUp;
};

// The driver's figures for a device, when they were last read.
struct DeviceSample {
  uint64_t capacity = 0;  // 0: never read
  uint64_t used = 0;      // by every process
  std::optional<uint64_t> process;
  uint64_t traced = 0;  // Measure::device at that moment

  // What the process holds that no call shows: its context, kernels and the driver's rounding.
  std::optional<int64_t> remainder() const {
    return process ? std::optional(static_cast<int64_t>(*process - traced)) : std::nullopt;
  }
};

struct DeviceUsage {
  DeviceSample sample;
  ByMeasure<uint64_t> current{};
  ByMeasure<Peak> peak{};
};

// A step or a region, which holds the events [begin.index, end_index).
struct Span {
  Entry begin;
  uint64_t end_index = 0;  // 0 while it is open
  uint64_t end_time_us = 0;
  std::vector<ByMeasure<uint64_t>> peaks;  // by device

  bool is_step() const { return begin.event.kind == Kind::step; }
};

// The blocks of one site that Python's cycle collector freed from one chain of references.
struct Cycle {
  Entry first_block;
  std::string chain;  // empty when no tensor object was found
  Amount freed;
};

struct LiveState {
  static constexpr size_t kMaxCycles = 64;
  static constexpr size_t kMaxFinishedSpans = 4096;  // beyond this, the older half is thinned
  static constexpr size_t kMaxOpenSpans = 64;
  static constexpr size_t kMaxDumps = 256;

  // Accepts any event, also one that contradicts the state: totals always equal the sums of the tables.
  void apply(const Event& event, const SiteRef& site);

  // The segment that holds this address, or null.
  const Entry* segment_at(uint64_t address) const;
  std::optional<std::string_view> fact(std::string_view name) const;
  const Span* open_step() const;

  uint64_t events = 0;       // the index of the next event
  uint64_t lost_events = 0;  // applied to this state, but never stored
  uint64_t time_us = 0;      // of the latest event
  int64_t step = kSetUp;
  uint64_t oom_count = 0;
  uint64_t steps_begun = 0;

  // Each entry is the event that made the thing, by address.
  HashMap<uint64_t, Entry> blocks;     // PyTorch's; flag::kPendingFree between the two halves of a free
  std::map<uint64_t, Entry> segments;  // a contiguous mapped range counts as one, as in PyTorch's snapshot
  std::map<std::pair<Memory, uint64_t>, Entry> cuda_allocations;

  std::vector<DeviceUsage> devices;
  std::vector<Span> open_spans;      // oldest first
  std::vector<Span> finished_spans;  // in order of their ends
  std::optional<Entry> last_oom;
  std::deque<Entry> dumps;  // the latest dump markers
  std::map<std::string, std::string, std::less<>> facts;
  std::vector<Cycle> cycles;
  History over_steps;  // sampled as a step begins
  History over_time;   // sampled by the clock, while steps are too few or have stopped coming

 private:
  void sample_by_clock();
  void sample_step();

  void add(const Event& cause, Measure measure, uint64_t bytes);
  void subtract(const Event& cause, Measure measure, uint64_t bytes);

  void allocate_block(Entry entry);
  void request_free(Entry& block);
  void count_cycle(const Entry& block, const SiteRef& free_site);
  void complete_free(uint64_t address);
  void add_segment(Entry entry);
  void remove_segments(uint64_t begin, uint64_t end);
  void free_cuda_allocation(const Event& event);

  void open_span(Entry entry);
  void close_span(const Event& end, uint64_t end_index);
};

}  // namespace gpumemtrace
