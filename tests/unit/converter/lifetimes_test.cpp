// The table and the plot, against the states of a plain replay.
#include <numeric>
#include <set>

#include "converter/analysis/plot.h"
#include "tests/unit/support/random_job.h"
#include "tests/unit/support/temporary_folder.h"

namespace gpumemtrace {
namespace {

class Lifetimes : public InTemporaryFolder {
 protected:
  Trace write(uint64_t seed, uint64_t turns, bool with_nonsense) {
    const auto path = folder / std::to_string(seed);
    RandomJob job(path, seed);
    for (uint64_t turn = 1; turn <= turns; ++turn) {
      job.act();
      if (with_nonsense && job.below(5) == 0) job.talk_nonsense();
      if (turn % (turns / 8) == 0) job.trace().rotate();
      if (turn % (turns / 4) == turns / 16) job.trace().lose_events();
    }
    job.trace().exit();
    return Trace(path);
  }

  // Returns the number of stretches.
  static int compare(const Trace& trace, uint64_t stride) {
    EventVisitor nobody;
    Cursor cursor = trace.cursor(0, nobody);
    int stretches = 0;
    for (TableScan scan(trace, trace.range()); scan.next() && !HasFailure(); ++stretches) {
      const EventRange stretch = scan.stretch();
      for (uint64_t moment = stretch.begin; moment < stretch.end + stride && !HasFailure();
           moment += stride) {
        const uint64_t known = scan.table().known_moment(std::min(moment, stretch.end));
        cursor.read_until(known + 1);  // which alone leads over a gap
        if (cursor.state().events <= stretch.end) expect_same(scan.table(), cursor.state());
      }
    }
    return stretches;
  }

 private:
  static void expect_same(const LifetimeTable& table, const RunState& state) {
    const uint64_t moment = state.events;
    SCOPED_TRACE("moment " + std::to_string(moment));
    using Rows = std::multiset<std::tuple<HeapId, uint64_t, uint64_t, uint64_t, bool, uint64_t>>;
    Rows found, expected;
    for (const BlockLifetime& b : table.blocks) {
      if (b.exists_at(moment))
        found.emplace(b.heap, b.address, b.size, b.born, !b.is_in_use_at(moment),
                      table.sites[b.site]->digest.low);
    }
    state.ledger.for_each_block([&](const Block& b) {
      expected.emplace(b.heap, b.address, b.size, b.birth.index, b.free_pending, b.birth.site->digest.low);
    });
    for (const SegmentLifetime& s : table.segments) {
      if (s.exists_at(moment)) found.emplace(s.heap, s.address, s.size, kNever, s.expandable, s.stream);
    }
    state.ledger.for_each_segment([&](const Segment& s) {
      expected.emplace(s.heap, s.address, s.size, kNever, s.expandable, s.stream);
    });
    EXPECT_EQ(found, expected);
    EXPECT_EQ(table.step.at(moment, kSetUp), state.step);
    EXPECT_EQ(table.managed_bytes_at(moment), state.managed_bytes);
    for (int device = 0; std::cmp_less(device, state.devices.size()); ++device) {
      const DeviceUsage usage = table.usage_at(moment, device);
      EXPECT_EQ(usage.current, state.devices[device].current);
      EXPECT_EQ(usage.sample.remainder(), state.devices[device].sample.remainder());
    }
  }
};

TEST_F(Lifetimes, EqualTheStateAtAnyMoment) {
  for (uint64_t seed = 0; seed < 4; ++seed) compare(write(seed, 2000, /*with_nonsense=*/seed % 2 == 1), 7);
}

TEST_F(Lifetimes, EqualTheStateAfterTheTableHasMovedOn) {
  EXPECT_GE(compare(write(1, 640'000, /*with_nonsense=*/false), 100'000), 3);
}

TEST_F(Lifetimes, ThePlotHasEachColumnsHighestMoment) {
  using Point = std::tuple<uint64_t, uint64_t, uint64_t>;
  struct Plain : EventVisitor {
    void begin(const RunState& state) override { look_at(state); }
    void applied(const Event& /*event*/, const RunState& state) override { look_at(state); }
    void gap(const RunState& /*before*/, const RunState& after) override { look_at(after); }
    void look_at(const RunState& state) {
      const ByMeasure<uint64_t> now =
          state.devices.empty() ? ByMeasure<uint64_t>{} : state.devices[0].current;
      const Point point{state.events, now[Measure::allocated] + now[Measure::device],
                        now[Measure::reserved] + now[Measure::device]};
      if (points.empty() || get<0>(points.back()) / width != state.events / width) points.push_back(point);
      if (get<1>(point) > get<1>(points.back())) points.back() = point;
    }
    uint64_t width = 1;
    std::vector<Point> points;
  } plain;
  const Trace trace = write(1, 5000, /*with_nonsense=*/false);
  plain.width = trace.range().size() / 1000 + 1;
  trace.replay(trace.range(), plain);

  Symbolizer symbolizer;
  CallSites sites(symbolizer);
  Plot plot(trace.range(), 0);
  for (TableScan scan(trace, trace.range()); scan.next();)
    plot.add(scan.table(), scan.stretch(), Categories(scan.table(), scan.stretch(), sites));
  std::vector<Point> found;
  for (const Plot::Point& p : plot.points())
    found.emplace_back(p.events, std::accumulate(p.bytes.begin(), p.bytes.end(), uint64_t{0}), p.reserved);
  EXPECT_EQ(found, plain.points);
}

}  // namespace
}  // namespace gpumemtrace
