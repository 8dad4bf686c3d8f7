#include "converter/analysis/timeline.h"

#include <numeric>

namespace gpumemtrace {
namespace {

constexpr uint64_t kMaxPoints = 1000;

uint64_t total(const Timeline::Point& point) {
  return std::accumulate(point.bytes.begin(), point.bytes.end(), uint64_t{0});
}

struct Plotter : ReplayVisitor {
  Plotter(const Categories& categories, EventRange range, int device)
      : categories(categories), range(range), device(device) {}

  void begin(const LiveState& state) override {
    now = {};
    foreign = 0;
    for (const auto& [address, block] : state.blocks) count(block, +1);
    for (const auto& [key, allocation] : state.cuda_allocations) count(allocation, +1);
    plot(state);
  }
  void gap(const LiveState& /*before*/, const LiveState& after) override { begin(after); }

  // Taking away what the event's address held before and adding what it holds after covers every kind.
  void event(const Event& event, const SiteRef& /*site*/, const LiveState& state) override {
    count_at(event, state, -1);
  }
  void applied(const Event& event, const LiveState& state) override {
    count_at(event, state, +1);
    plot(state);
  }

  void count_at(const Event& event, const LiveState& state, int64_t sign) {
    if (event.kind <= Kind::free_completed) {
      if (const auto block = state.blocks.find(event.address); block != state.blocks.end()) {
        count(block->second, sign);
      }
    } else if (event.kind == Kind::cuda_alloc || event.kind == Kind::cuda_free) {
      const auto allocation = state.cuda_allocations.find({event.memory, event.address});
      if (allocation != state.cuda_allocations.end()) count(allocation->second, sign);
    }
  }

  void count(const Entry& birth, int64_t sign) {
    const Event& event = birth.event;
    const bool is_tensor = event.kind == Kind::alloc;
    if (event.device != device || (is_tensor ? event.has(flag::kPendingFree) : !is_foreign(event))) return;
    now.bytes[static_cast<size_t>(categories.of(birth))] += sign * (is_tensor ? event.rounded : event.size);
    if (!is_tensor) foreign += sign * event.size;
  }

  void plot(const LiveState& state) {
    now.events = state.events;
    now.step = state.step;
    const bool is_used = static_cast<size_t>(device) < state.devices.size();
    now.reserved = foreign + (is_used ? state.devices[device].current[Measure::reserved] : 0);
    const auto stretch = [&](const Timeline::Point& point) {
      return (point.events - range.begin) / (range.size() / kMaxPoints + 1);
    };
    if (points.empty() || stretch(points.back()) != stretch(now)) points.push_back(now);
    if (total(now) > total(points.back())) points.back() = now;
  }

  const Categories& categories;
  EventRange range;
  int device;
  Timeline::Point now;
  uint64_t foreign = 0;
  std::vector<Timeline::Point> points;
};

}  // namespace

Timeline::Timeline(const Trace& trace, EventRange range, int device, CallSites& sites) {
  const Categories categories(trace, range, sites);
  Plotter plotter(categories, range, device);
  trace.replay(range, plotter);
  points = std::move(plotter.points);
}

}  // namespace gpumemtrace
