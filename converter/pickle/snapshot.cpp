#include "converter/pickle/snapshot.h"

#include <future>
#include <nlohmann/json.hpp>

#include "converter/analysis/categories.h"
#include "converter/pickle/annotations.h"
#include "converter/pickle/driver_layer.h"
#include "converter/pickle/later_facts.h"
#include "converter/pickle/shown_settings.h"
#include "converter/pickle/state_bridge.h"
#include "converter/symbols/pickled_words.h"
#include "converter/traces/regions.h"
#include "converter/views/description.h"

namespace gpumemtrace {
namespace {

class SnapshotVisitor : public EventVisitor {
 public:
  SnapshotVisitor(const Trace& trace, Layers layers, CategoryLookAhead* categories,
                  const LaterFactsByBirth& later, SnapshotWriter& out)
      : out_(out),
        layers_(layers),
        categories_(categories),
        later_(later),
        steps_(trace.summary()),
        memory_([&out](const ShownEvent& event, const SiteRef& site) { out.event(event, site); }),
        host_([&out](const ShownEvent& event, const SiteRef& site) { out.event(event, site); }),
        driver_(memory_, layers),
        annotations_(out, steps_) {}

  // The viewer draws a block that was born before the window with the stack of its free, or with none.
  void begin(const RunState& state) override { bridge({}, state); }

  void gap(const RunState& before, const RunState& after) override {
    annotations_.close(before.time_us);
    bridge(before, after);
  }

  void event(const Event& event, const Definitions& definitions, const RunState& state) override {
    annotations_.apply(event, definitions, state);
    if (event.is_marker()) {
      described_thread_.reset();
      return;
    }
    if (described_thread_ != event.thread) describe(state, event.thread);
    if (event.is<BlockDescribed>()) return;

    const SiteRef& site = definitions[event.site];
    ShownEvent shown{.time_us = event.time_us, .thread = event.thread};
    if (const auto* made = event.as<BlockAllocated>()) {
      if (!state.heap(made->block.heap).is_nested())
        free(made->block.heap, made->block.address, shown, site, state);
      name_category(state.events, state.events + 1);
      shown.context = definitions[made->context];
      shown.later = later_.of(state.events);
      allocate(made->block, std::move(shown), site, state);
    } else if (const auto* request = event.as<FreeRequested>()) {
      shown.action = Action::free_requested;
      shown.address = request->address;
      shown.cycle = definitions[request->cycle];
      if (!shown.cycle.empty()) latest_cycle_ = {state.events, std::string(shown.cycle)};
      show_nested(request->heap, shown, site, state);
    } else if (const auto* freed = event.as<BlockFreed>()) {
      if (latest_cycle_.first + 1 == state.events) shown.cycle = latest_cycle_.second;
      free(freed->heap, freed->address, shown, site, state);
    } else if (const auto* added = event.as<SegmentAdded>()) {
      add_segment(*added, shown, site, state);
    } else if (const auto* removed = event.as<SegmentRemoved>()) {
      remove_segment(*removed, shown, site, state);
    } else if (const auto* failed = event.as<RequestFailed>()) {
      fail(*failed, shown, site, state);
    } else if (const auto* taken = event.as<SnapshotTaken>()) {
      shown.action = Action::snapshot;
      shown.size = taken->active_bytes;
      show_nested(taken->heap, shown, site, state);
    }
  }

  void finish(const RunState& state, const nlohmann::json& settings, const nlohmann::json& about) {
    annotations_.close(state.time_us);
    out_.finish(memory_, host_, settings, about);
  }

 private:
  void show_nested(HeapId id, ShownEvent& shown, const SiteRef& site, const RunState& state) {
    const Heap& heap = state.heap(id);
    shown.device = heap.device;
    if (!heap.is_nested() || (layers_ == Layers::torch && heap.name == kXlaHeap)) return;
    if (layers_ != Layers::pinned) {
      (heap.device == kHost ? host_ : memory_).apply(shown, site);
    } else if (heap.device == kHost) {
      memory_.apply(from_driver(shown, Memory::linear), site);
    }
  }

  void allocate(const Allocation& block, ShownEvent&& shown, const SiteRef& site, const RunState& state) {
    shown.action = Action::alloc;
    shown.address = block.address;
    shown.size = block.requested;
    shown.block_size = block.size;
    shown.stream = block.stream;
    shown.pool = block.pool;
    show_nested(block.heap, shown, site, state);
    if (!state.heap(block.heap).is_nested()) driver_.allocate(block, std::move(shown), site);
  }

  void free(HeapId heap, uint64_t address, ShownEvent& shown, const SiteRef& site, const RunState& state) {
    shown.action = Action::free_completed;
    shown.address = address;
    show_nested(heap, shown, site, state);
    if (state.heap(heap).is_nested()) return;
    if (const auto block = state.ledger[heap].block_at(address)) driver_.free(*block, shown, site);
  }

  void add_segment(const SegmentAdded& segment, ShownEvent& shown, const SiteRef& site,
                   const RunState& state) {
    shown.action = segment.expandable ? Action::segment_map : Action::segment_alloc;
    shown.address = segment.address;
    shown.size = segment.size;
    shown.stream = segment.stream;
    shown.pool = segment.pool;
    shown.small_segment = segment.for_small_blocks;
    show_nested(segment.heap, shown, site, state);
  }

  void remove_segment(const SegmentRemoved& segment, ShownEvent& shown, const SiteRef& site,
                      const RunState& state) {
    shown.action = Action::segment_free;
    shown.address = segment.address;
    shown.size = segment.size;
    show_nested(segment.heap, shown, site, state);
  }

  void fail(const RequestFailed& request, ShownEvent& shown, const SiteRef& site, const RunState& state) {
    const std::optional<uint64_t> free = state.free_bytes_at(request);
    if (!free) {
      // The viewers need a number there, so only the metadata can say that there is none.
      describe(state.step, state.events, current_region(state, shown.thread), kFreeUnknown);
      described_thread_.reset();
    }
    shown.action = Action::oom;
    shown.device_free = free.value_or(0);
    shown.size = request.size;
    shown.stream = request.stream;
    shown.pool = request.pool;
    show_nested(request.heap, shown, site, state);
    if (!state.heap(request.heap).is_nested()) driver_.fail(request, shown, site);
  }

  void name_category(uint64_t born, uint64_t moment) {
    if (categories_) out_.set_category(category_name(categories_->of(born, moment)));
  }

  void bridge(const RunState& before, const RunState& after) {
    const StateBridge bridge(before, after);
    describe(before, 0);
    show_gone(bridge, before);
    show_born(bridge, after);
    describe(after, 0);
    for (const BlockHandle& handle : bridge.pending_free) {
      const Block block = after.ledger[handle];
      ShownEvent shown{.action = Action::free_requested,
                       .time_us = after.time_us,
                       .thread = block.birth.thread,
                       .address = block.address,
                       .synthetic = true};
      show_nested(block.heap, shown, nullptr, after);
    }
    described_thread_.reset();
    annotations_.open(after);
  }

  void show_gone(const StateBridge& bridge, const RunState& before) {
    const auto free_all = [&](const std::vector<BlockHandle>& blocks) {
      for (const BlockHandle& handle : blocks) {
        const Block block = before.ledger[handle];
        ShownEvent shown{.time_us = before.time_us, .thread = block.birth.thread, .synthetic = true};
        free(block.heap, block.address, shown, nullptr, before);
      }
    };
    free_all(bridge.gone_nested_blocks);
    for (const Segment& segment : bridge.gone_segments) {
      ShownEvent shown{.time_us = before.time_us, .thread = segment.birth.thread, .synthetic = true};
      remove_segment({segment.address, segment.size, segment.heap}, shown, nullptr, before);
    }
    free_all(bridge.gone_driver_blocks);
  }

  void show_born(const StateBridge& bridge, const RunState& after) {
    PastRegions regions(after);
    std::optional<std::tuple<int64_t, bool, const Span*>> described;
    const auto event_at = [&](const Stamp& birth) {
      const Span* region = regions.at(birth.index, birth.thread);
      const std::tuple place(birth.step, steps_.is_tear_down(birth.index), region);
      if (std::exchange(described, place) != place) describe(birth.step, birth.index, region);
      return ShownEvent{.time_us = birth.time_us, .thread = birth.thread, .synthetic = true};
    };
    auto segment = bridge.born_segments.begin();
    const auto add_segments_up_to = [&](uint64_t index) {
      for (; segment != bridge.born_segments.end() && segment->birth.index <= index; ++segment) {
        ShownEvent shown = event_at(segment->birth);
        add_segment(*segment, shown, segment->birth.site, after);
      }
    };
    Block block;
    for (const BlockHandle& handle : bridge.born_blocks) {
      add_segments_up_to(handle.born);
      after.ledger[handle.heap].blocks.expand(handle.place, block);
      ShownEvent shown = event_at(block.birth);
      name_category(handle.born, after.events);
      shown.context = block.context;
      shown.later = later_.of(handle.born);
      allocate(block, std::move(shown), block.birth.site, after);
    }
    add_segments_up_to(UINT64_MAX);
  }

  void describe(const RunState& state, uint32_t thread) {
    describe(state.step, state.events, current_region(state, thread));
    described_thread_ = thread;
  }

  void describe(int64_t step, uint64_t index, const Span* region, std::string_view remark = {}) {
    std::string text = steps_.name(step, index);
    if (region) text.append(text.empty() ? "region " : ", region ").append(*region->region);
    if (!remark.empty()) text.append(text.empty() ? "" : ", ").append(remark);
    out_.set_metadata(std::move(text));
  }

  SnapshotWriter& out_;
  Layers layers_;
  CategoryLookAhead* categories_;
  const LaterFactsByBirth& later_;
  StepNames steps_;
  ShownMemory memory_, host_;
  DriverLayer driver_;
  Annotations annotations_;
  std::pair<uint64_t, std::string> latest_cycle_;  // its event and chain, for the second half of that free
  std::optional<uint32_t> described_thread_;       // for which the writer's metadata is current
};

// Reading the large libraries' symbols takes as long as a pass over a million events, so it runs beside one.
// The stacks that hold memory name nearly all the libraries that any does.
std::future<void> read_symbols_ahead(const RunSummary& summary, Symbolizer& symbolizer) {
  return std::async(std::launch::async | std::launch::deferred, [&summary, &symbolizer] {
    for (const History* history : {&summary.leak_sampler.over_steps, &summary.leak_sampler.over_time}) {
      for (const History::Series& series : history->series) {
        if (series.site && series.site->native) symbolizer.resolve(*series.site->native);
      }
    }
  });
}

}  // namespace

void write_snapshot(const OpenTrace& trace, const Window& window, SnapshotOptions options,
                    Symbolizer& symbolizer, PickleWriter::Sink sink) {
  const std::future<void> symbols = read_symbols_ahead(trace.summary(), symbolizer);
  SnapshotWriter out(std::move(sink), symbolizer, trace.summary().modules);
  CallSites sites(symbolizer);
  std::optional<CategoryLookAhead> categories;
  if (options.categories) {
    categories.emplace(trace, window.events, sites);
    out.set_category(category_name(Category::other));
  }
  const LaterFactsByBirth later(trace, window.events);
  SnapshotVisitor visitor(trace, options.layers, categories ? &*categories : nullptr, later, out);
  const RunState last = trace.replay(window.events, visitor);
  nlohmann::json about = describe_process(trace);
  about["converter_version"] = GPUMEMTRACE_VERSION;
  about["window"] = describe_window(window);
  about["layers"] = kLayerNames[static_cast<size_t>(options.layers)];
  visitor.finish(last, shown_settings(trace.summary(), last), about);
  symbols.wait();
}

}  // namespace gpumemtrace
