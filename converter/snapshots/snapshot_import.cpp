#include "converter/snapshots/snapshot_import.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <list>
#include <map>
#include <set>

#include "converter/model/label.h"
#include "converter/snapshots/call_finder.h"
#include "converter/snapshots/device_replay.h"
#include "converter/snapshots/pickle_scanner.h"
#include "converter/snapshots/step_finder.h"
#include "converter/snapshots/trace_writer.h"
#include "converter/traces/snapshot_history.h"
#include "format/base/values.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

class SnapshotImporter final : ImportSink {
 public:
  explicit SnapshotImporter(SnapshotContents contents) : contents_(std::move(contents)), steps_(contents_) {
    std::ranges::stable_sort(contents_.annotations, {}, &SnapshotAnnotation::time_us);
    read_settings();
    // Where stacks have only Python's frames, a model's job has one thread that leaves none.
    if (contents_.has_event_in_model && !contents_.stacks.has_native_frames())
      stack_without_python_ = contents_.stacks.stack_of_node("the backward pass");
    const bool is_of_jax =
        contents_.facts.contains(fact::kJaxVersion) && !contents_.facts.contains(fact::kTorchLayer);
    for (auto& [device, source] : contents_.devices) {
      const DeviceReplay& replay =
          devices_.emplace_back(device, source, contents_.stacks, settings_, sink(), doubts_);
      const auto place = static_cast<int16_t>(device);
      out_.define(replay.cuda_heap(), {std::string(kCudaHeap), place});
      out_.define(replay.torch_heap(),
                  {std::string(is_of_jax ? kXlaHeap : kTorchHeap), place, replay.cuda_heap()});
    }
  }

  ImportedTrace import() {
    for (const auto& [name, value] : contents_.facts) out_.set_fact(name, value);
    out_.set_fact(kSnapshotFact, contents_.is_ours ? "gpumemtrace" : kPyTorchSnapshot);
    if (contents_.settings) out_.set_fact(fact::kAllocatorConfig, *contents_.settings);
    open();
    while (DeviceReplay* device = next_device()) {
      const SnapshotEvent& event = *device->upcoming();
      annotate_until(event.time_us);
      set_time(event.time_us);
      mark(steps_.before(event));
      if (contents_.shows_model_calls && event.action == SnapshotEvent::Action::alloc &&
          calls_.begins_call(contents_.stacks.meaning(with_backward_thread(event).stack)))
        mark(ModelCalled{});
      has_history_ |= event.action != SnapshotEvent::Action::snapshot;
      device->advance();
    }
    for (DeviceReplay& device : devices_) device.close();
    annotate_until(UINT64_MAX);
    add_notices();
    const Identity identity = Identity::of(out_.state());
    return {out_.finish(), identity};
  }

 private:
  ImportSink& sink() { return *this; }
  void notice(std::string sentence) { contents_.notices.push_back(std::move(sentence)); }
  void set_time(uint64_t time_us) { time_us_ = std::max(time_us_, time_us); }
  void mark(const std::optional<EventBody>& marker) {
    if (marker) out_.add({*marker, time_us_});
  }

  // An old snapshot has no settings, but its segments show the one that matters most.
  void read_settings() {
    for (const auto& [device, source] : contents_.devices) {
      for (const auto& [address, segment] : source.at_end.segments.by_address()) {
        if (segment.expandable && !contents_.settings) contents_.settings = "expandable_segments:True";
      }
    }
    try {
      settings_ = parse_allocator_settings(contents_.settings.value_or(""));
    } catch (const std::invalid_argument& error) {
      notice(
          fmt::format("the sizes of freed blocks follow the default settings, because its own were not "
                      "understood: {}",
                      error.what()));
    }
  }

  // Events that stand for earlier ones come first, on every device.
  DeviceReplay* next_device() {
    DeviceReplay* earliest = nullptr;
    const auto order = [](const SnapshotEvent* event) {
      return std::pair(!event->is_synthetic, event->time_us);
    };
    for (DeviceReplay& device : devices_) {
      const SnapshotEvent* event = device.upcoming();
      if (event && (!earliest || order(event) < order(earliest->upcoming()))) earliest = &device;
    }
    return earliest;
  }
  const SnapshotEvent* next_event() {
    DeviceReplay* device = next_device();
    return device ? device->upcoming() : nullptr;
  }

  void open() {
    if (const SnapshotEvent* first = next_event()) set_time(first->time_us);
    for (DeviceReplay& device : devices_) device.open();
    for (const SnapshotEvent* event = nullptr; (event = next_event()) && event->is_synthetic;) {
      set_time(event->time_us);
      out_.assume_step(steps_.stated_step(*event).value_or(kSetUp));
      next_device()->advance();
    }
    const bool is_under_way = out_.state().events != 0;
    const SnapshotEvent* first = next_event();
    if (first) set_time(first->time_us);
    // Annotations have a ring of their own, which reaches further back.
    if (is_under_way) {
      std::erase_if(contents_.annotations,
                    [&](const auto& edge) { return !first || edge.time_us < time_us_; });
      mark(steps_.at_start(first, true));
      state_conditions();
    } else if (!contents_.annotations.empty()) {
      time_us_ = std::min(time_us_, contents_.annotations.front().time_us);
    }
    out_.begin_history();
    if (is_under_way) return;
    state_conditions();
    mark(steps_.at_start(first, false));
  }

  // What holds from the first event on.
  void state_conditions() {
    for (DeviceReplay& device : devices_) {
      if (contents_.settings)
        mark(SettingsChanged{out_.definitions().define_text(*contents_.settings), device.torch_heap()});
      const std::optional<uint64_t> capacity = device.capacity();
      if (!capacity) continue;
      const int16_t place = out_.state().heap(device.cuda_heap()).device;
      mark(DeviceSampled{.capacity = capacity, .device = place});
      notice(
          fmt::format("the capacity of device {}, {}, is what the snapshot shows in use at its last OOM plus "
                      "what was free; the card also held CUDA's context and any other process",
                      place, format_size(*capacity)));
    }
  }

  // A range's id pairs its ends by name, since the snapshot does not say which thread each was on.
  void annotate_until(uint64_t time_us) {
    for (; next_annotation_ < contents_.annotations.size(); ++next_annotation_) {
      const SnapshotAnnotation& edge = contents_.annotations[next_annotation_];
      // Within one microsecond, an event counts as inside the range.
      if (edge.time_us > time_us || (edge.time_us == time_us && !edge.is_start)) return;
      if (steps_.shows_step(edge)) continue;
      set_time(edge.time_us);
      out_.make_room();
      const uint64_t id = uint64_t{edge.name} + 1;
      const TextId name = out_.definitions().define_text(contents_.texts[edge.name]);
      mark(edge.is_start ? EventBody(RangeBegan{id, name}) : EventBody(RangeEnded{id, name}));
      mark(steps_.after(edge));
    }
  }

  void add(EventBody body, const SnapshotEvent& stated_cause) override {
    const SnapshotEvent cause = with_backward_thread(stated_cause);
    out_.make_room();
    auto* made = std::get_if<BlockAllocated>(&body);
    PickledLabel label;
    if (made && !made->block.backs_nested_heap) {
      label = contents_.stacks.label(cause.stack);
      made->context = out_.definitions().define(context_of(made->block, cause, label));
    }
    out_.add({body, time_us_, cause.thread, out_.definitions().define(site_of(cause))});
    if (label.holder.empty()) return;
    mark(BlockHeld{made->block.address, {}, out_.definitions().define_text(label.holder), made->block.heap});
  }

  // PyTorch's events name no thread, but categories depend on which of them are the autograd engine's.
  SnapshotEvent with_backward_thread(SnapshotEvent event) const {
    if (contents_.is_ours) return event;
    const bool is_in_history = event.action != SnapshotEvent::Action::unknown;
    if (is_in_history && event.stack == 0) event.stack = stack_without_python_;
    if (event.thread == 0 && contents_.stacks.meaning(event.stack).is_in_backward) event.thread = 1;
    return event;
  }

  ModuleId number_of(const ModuleName& name) {
    if (modules_.size() + 1 >= kMaxModules) return ModuleId::none;
    const auto [place, is_new] =
        modules_.try_emplace({name.path, name.type}, static_cast<ModuleId>(modules_.size() + 1));
    if (is_new) out_.define(place->second, name);
    return place->second;
  }

  const SiteRef& site_of(const SnapshotEvent& cause) {
    constexpr size_t kMaxKeptSites = 1 << 14;
    if (sites_.size() >= kMaxKeptSites) sites_.clear();
    const auto [place, is_new] = sites_.try_emplace(uint64_t{cause.stack} << 32 | cause.forward_stack);
    if (is_new) place.value() = contents_.stacks.site(cause.stack, cause.forward_stack);
    return place->second;
  }

  // In our own pickles, it follows the step and the region.
  std::string tag_of(const SnapshotEvent& cause) const {
    const std::string& metadata = contents_.texts[cause.metadata];
    if (!contents_.is_ours) return metadata;
    if (metadata.starts_with(label_kind::kTag)) return metadata.substr(label_kind::kTag.size());
    const size_t tag = metadata.find(std::string(", ").append(label_kind::kTag));
    return tag == metadata.npos ? "" : metadata.substr(tag + 2 + label_kind::kTag.size());
  }

  ContextRef context_of(const Allocation& block, const SnapshotEvent& cause, const PickledLabel& label) {
    if (block.memory == Memory::variable)
      return make_context({.name = contents_.stacks.meaning(cause.stack).owner});
    Context context = label.context;
    if (label.module) context.module = number_of(*label.module);
    context.metadata = tag_of(cause);
    context.compile_context = contents_.texts[cause.compile_context];
    const bool is_empty = !label.module && !context.shape && context.name.empty() &&
                          context.metadata.empty() && context.compile_context.empty();
    return is_empty ? nullptr : make_context(std::move(context));
  }

  void add_notices() {
    if (!has_history_) {
      out_.set_fact(kNoHistoryFact, "true");
      notice(
          "the snapshot has no history, so its peak is only the moment at which it was taken; call "
          "torch.cuda.memory._record_memory_history() early in the job to get one");
    } else if (doubts_.earlier_blocks != 0) {
      notice(fmt::format(
          "the history begins with {} blocks already in use, because recording began late or its "
          "oldest events were dropped; an earlier peak would not show{}",
          doubts_.earlier_blocks, steps_.follows_optimizer() ? ", and steps count from there" : ""));
    }
    if (has_history_ && time_us_ == 0) notice("the snapshot's events have no times");
    if (doubts_.unsure_sizes != 0) {
      notice(
          fmt::format("{} blocks from before the history may each have been up to 1 MiB larger than shown; "
                      "requested and reserved bytes are exact",
                      doubts_.unsure_sizes));
    }
    if (doubts_.wrong_sizes != 0) {
      notice(fmt::format(
          "the sizes of freed blocks are worked out by the allocator's rules, which miss for {} of "
          "the blocks that remain, as after a change of settings; requested and reserved bytes "
          "are exact",
          doubts_.wrong_sizes));
    }
    if (doubts_.contradictions != 0) {
      notice(fmt::format(
          "the snapshot's events contradict each other or its segments in {} places, as when some "
          "actions were skipped, so its totals may be wrong",
          doubts_.contradictions));
    }
    if (doubts_.unknown_events != 0)
      notice(fmt::format("{} events of unknown kinds were left out", doubts_.unknown_events));

    std::set<std::string> said;
    for (const std::string& sentence : contents_.notices) {
      if (said.insert(sentence).second)
        out_.set_fact(fmt::format("{}snapshot.{:04}", fact::kNotice, said.size()), sentence);
    }
  }

  SnapshotContents contents_;
  SnapshotStepFinder steps_;
  SnapshotCallFinder calls_;
  AllocatorSettings settings_;
  ImportDoubts doubts_;
  std::list<DeviceReplay> devices_;
  ScratchTraceWriter out_;
  HashMap<uint64_t, SiteRef> sites_;
  std::map<std::pair<std::string, std::string>, ModuleId> modules_;
  uint32_t stack_without_python_ = 0;
  uint64_t time_us_ = 0;
  size_t next_annotation_ = 0;
  bool has_history_ = false;
};

}  // namespace

ImportedTrace import_snapshot(const std::string& path) {
  try {
    if (!std::filesystem::is_regular_file(path))
      throw SnapshotError("is not a regular file; a snapshot is read twice, so save it to a file first");
    return SnapshotImporter(SnapshotContents::read(File(path, O_RDONLY))).import();
  } catch (const SnapshotError& error) {
    throw std::runtime_error(path + " " + error.what());
  }
}

}  // namespace gpumemtrace
