// A seeded job that writes a trace in the recorder's order, and a plain model of what a reader must find.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "format/segment_store.h"
#include "format/trace.h"

namespace gpumemtrace {

class ModelJob {
 public:
  static constexpr size_t kStagingBytes = 4096;

  ModelJob(const std::string& folder, uint64_t seed, uint64_t budget)
      : random_(seed),
        ring_(StagingRing::in_file(folder + "/" + kStagingName, kStagingBytes)),
        store_(folder, budget) {}

  uint64_t below(uint64_t limit) { return random_() % limit; }
  uint64_t events() const { return calls_.size(); }
  const SegmentStore& store() const { return store_; }

  // Allocates or frees one of a few addresses.
  void call() {
    const uint64_t address = (1 + below(12)) << 20;
    Moment next = moments_.back();
    Call call{{.time_us = events(), .address = address, .device = 0}, std::string(below(30), 'a' + below(3))};
    if (const auto block = next.blocks.find(address); block != next.blocks.end()) {
      call.event.kind = Kind::cuda_free;
      next.bytes -= block->second.first;
      next.blocks.erase(block);
    } else {
      call.event.kind = Kind::cuda_alloc;
      call.event.size = 1 + below(1 << 20);
      next.blocks[address] = {call.event.size, call.label};
      next.peak = std::max(next.peak, next.bytes += call.event.size);
    }
    make_room();
    call.event.site = definitions_.define(make_site({.label = call.label}));
    stage(Record::event, bytes_of(call.event));
    calls_.push_back(std::move(call));
    moments_.push_back(std::move(next));
    ring_.count_events(events());
  }

  void begin_epoch() {
    make_room();
    definitions_.forget();
    stage(Record::epoch, epoch_record(events()));
  }

  // Moves all that is staged into segments, as the compactor does.
  void compact() {
    if (store_.segments().empty()) rotate();
    for (Batch batch; ring_.released() < ring_.committed();) {
      const uint64_t reached = read_staged(ring_.data(), ring_.released(), ring_.committed(), batch);
      if (batch.begins_epoch() && store_.wants_rotation()) rotate();
      store_.add(batch, ledger_.state().events + batch.events.size(), reached);
      store_.flush();
      for_each_record(batch.records,
                      [&](Record type, std::string_view payload) { ledger_.read(type, payload); });
      for (const Event& event : batch.events) ledger_.apply(event);
      ring_.release(reached);
    }
  }

  // Expects every event and state that the trace shows to be the model's. Returns which events it shows.
  std::vector<bool> check(const Trace& trace) const {
    Checker checker(*this);
    expect_exact(trace.replay(trace.range(), checker));
    expect_exact(trace.final_state());
    return checker.seen;
  }

  void expect_exact(const LiveState& state) const {
    const Moment& moment = moments_.at(state.events);
    Blocks blocks;
    for (const auto& [key, entry] : state.cuda_allocations)
      blocks[key.second] = {entry.event.size, std::string(entry.label())};
    EXPECT_EQ(blocks, moment.blocks);
    const DeviceUsage usage = state.devices.empty() ? DeviceUsage() : state.devices[0];
    EXPECT_EQ(usage.current[Measure::device], moment.bytes);
    EXPECT_EQ(usage.peak[Measure::device].bytes, moment.peak);
  }

 private:
  using Blocks = std::map<uint64_t, std::pair<uint64_t, std::string>>;  // size and label, by address
  struct Call {
    Event event;
    std::string label;
  };
  struct Moment {
    Blocks blocks;
    uint64_t bytes = 0, peak = 0;
  };

  struct Checker : ReplayVisitor {
    explicit Checker(const ModelJob& model) : job(model), seen(model.events()) {}
    void begin(const LiveState& state) override { job.expect_exact(state); }
    void gap(const LiveState& before, const LiveState& after) override {
      job.expect_exact(before);
      job.expect_exact(after);
    }
    void event(const Event& event, const SiteRef& site, const LiveState& state) override {
      const Call& call = job.calls_.at(state.events);
      EXPECT_TRUE(event == call.event && site && site->label == call.label && !seen[state.events])
          << "event " << state.events;
      seen[state.events] = true;
    }
    const ModelJob& job;
    std::vector<bool> seen;
  };

  void make_room() {
    constexpr size_t kLongestCall = 256;
    if (ring_.committed() - ring_.released() + kLongestCall > kStagingBytes) compact();
  }
  void stage(Record type, std::string_view payload) { ASSERT_TRUE(ring_.append(type, payload)); }
  void rotate() {
    store_.begin_segment(make_checkpoint(ledger_.state()), ring_.released());
    store_.flush();
  }

  std::mt19937_64 random_;
  std::vector<Call> calls_;
  std::vector<Moment> moments_{1};  // before each call, and after the last

  StagingRing ring_;
  SegmentStore store_;
  Ledger ledger_;
  DefinitionWriter definitions_{[this](Record type, std::string_view payload) { stage(type, payload); }};
};

}  // namespace gpumemtrace
