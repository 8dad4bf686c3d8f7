#include "converter/snapshots/snapshot_contents.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "converter/snapshots/call_finder.h"
#include "converter/snapshots/snapshot_about.h"
#include "converter/snapshots/snapshot_fields.h"
#include "converter/symbols/pickled_words.h"

namespace gpumemtrace {
namespace {

// No sum of a few addresses and sizes overflows.
constexpr uint64_t kMaxExtent = uint64_t{1} << 60;
constexpr uint64_t kMaxEntries = 1 << 25;
constexpr uint64_t kMaxLists = 1 << 20;

[[noreturn]] void fail_as_too_many(std::string_view things, uint64_t limit) {
  throw SnapshotError(fmt::format("is beyond the reader's limit of {} {}", limit, things));
}

[[noreturn]] void fail_as_other(std::string_view reason) {
  throw SnapshotError(fmt::format("is a pickle, but not a memory snapshot: {}", reason));
}

// Events, blocks, segments and annotations are known by their keys, and made compact as they go into a list.
// Which list that is shows only at the end, since the snapshot's own keys may come in any order.
class SnapshotReader {
 public:
  explicit SnapshotReader(const File& file) : unpickler_(file) {
    add_snapshot_words(contents_.texts);
    not_available_ = contents_.texts.number_of("N/A");
  }

  SnapshotContents read() {
    const PickleValue top =
        unpickler_.load([this](PickleObject& list, PickleObject& dict) { return take(list, dict); });
    // torch.cuda.memory_snapshot() gives the segments alone.
    const PickleValue& segments = top.list() ? top : entry_of(top, "segments");
    if (!segments.list()) fail_as_other("it has no list of 'segments'");
    for (const ListedSegment& segment : claim(segments, "'segments'").segments) add_segment(segment);

    if (const PickleObject* traces = entry_of(top, "device_traces").list()) {
      for (size_t device = 0; device < traces->items.size(); ++device) {
        EventSpool events = claim(traces->items[device], "'device_traces'").events;
        if (events.size() != 0) device_at(device).events = std::move(events);
      }
    }
    if (const PickleObject* annotations = entry_of(top, "external_annotations").list())
      contents_.annotations = std::move(collections_[annotations->as_collection].annotations);
    read_about(top, contents_);
    return std::move(contents_);
  }

 private:
  using Word = SnapshotWord;

  struct ListedBlock : SnapshotBlock {
    bool is_free = false;
  };
  struct ListedSegment : SnapshotSegment {
    uint64_t device = 0;
    uint32_t blocks = 0;  // a collection
  };
  // What was taken from one list.
  struct Collection {
    EventSpool events;
    std::vector<ListedBlock> blocks;
    std::vector<ListedSegment> segments;
    std::vector<SnapshotAnnotation> annotations;
  };

  bool take(PickleObject& list, PickleObject& dict) {
    if (dict.as_frames != 0) return false;
    const SnapshotFields fields(dict, contents_.texts);
    if (fields.has(Word::action) && is_extent(fields, Word::addr, Word::size)) {
      const SnapshotEvent event = event_in(fields);
      contents_.has_event_in_model |= contents_.stacks.meaning(event.stack).is_in_model;
      if (event.action == SnapshotEvent::Action::alloc &&
          calls_.begins_call(contents_.stacks.meaning(event.stack)))
        contents_.shows_model_calls |= calls_.has_seen_repetition();
      collection_of(list).events.push_back(event);
    } else if (fields.has(Word::state) && is_extent(fields, Word::address, Word::size)) {
      collection_of(list).blocks.push_back(block_in(fields));
    } else if (fields[Word::blocks].list() && is_extent(fields, Word::address, Word::total_size)) {
      collection_of(list).segments.push_back(segment_in(fields));
    } else if (fields.has(Word::stage) && fields.has(Word::time_us)) {
      collection_of(list).annotations.push_back(
          {fields.number(Word::time_us), fields.text(Word::name), fields.word(Word::stage) == Word::START});
    } else {
      return false;
    }
    if (!fields.has(Word::action) && ++entries_ > kMaxEntries)
      fail_as_too_many("blocks, segments and annotations", kMaxEntries);
    return true;
  }

  // An OOM's size is whatever was asked for.
  static bool is_extent(const SnapshotFields& fields, Word address, Word size) {
    return fields[size].integer() && (fields.word(Word::action) == Word::oom ||
                                      std::max(fields.number(size), fields.number(address)) < kMaxExtent);
  }

  Collection& collection_of(PickleObject& list) {
    if (list.as_collection == 0) {
      if (collections_.size() > kMaxLists) fail_as_too_many("segments", kMaxLists);
      list.as_collection = collections_.size();
      collections_.emplace_back();
    }
    return collections_[list.as_collection];
  }

  // Whatever is still in the list was not understood.
  Collection claim(const PickleValue& list, std::string_view name) {
    if (!list.list() || !list.list()->items.empty())
      fail_as_other(fmt::format("an entry of {} lacks the keys and numbers that PyTorch gives it", name));
    return std::exchange(collections_[list.list()->as_collection], {});
  }

  uint32_t frame_in(const PickleValue& value) {
    PickleObject* frame = value.dict() ? value.dict() : value.text();
    if (!frame) return 0;
    if (frame->as_frames != 0) return frame->as_frames;
    if (value.text())
      return frame->as_frames = contents_.stacks.frame_number(frame->text.substr(0, kMaxTextBytes));
    const SnapshotFields fields(*frame, contents_.texts);
    const uint64_t line = fields.number(Word::line);
    return frame->as_frames = contents_.stacks.frame_number(contents_.texts[fields.text(Word::name)],
                                                            contents_.texts[fields.text(Word::filename)],
                                                            line <= INT32_MAX ? line : 0);
  }

  uint32_t stack_in(const PickleValue& value) {
    PickleObject* list = value.list();
    if (!list) return 0;
    if (list->items.empty()) return list->as_frames;
    std::vector<uint32_t> frames;
    frames.reserve(list->items.size());
    for (const PickleValue& frame : list->items) frames.push_back(frame_in(frame));
    unpickler_.drop_items(*list);
    return list->as_frames = contents_.stacks.stack_number(std::move(frames));
  }

  // Our own pickles must give the viewer a number, and say beside it when there was none.
  uint64_t free_bytes_in(const SnapshotFields& fields) const {
    const uint64_t free = fields[Word::device_free].integer().value_or(kMaxExtent);
    const std::string& remarks = contents_.texts[fields.text(Word::user_metadata)];
    const bool is_known = free < kMaxExtent && remarks.find(kFreeUnknown) == std::string::npos;
    return is_known ? free : SnapshotEvent::kUnknownFreeBytes;
  }

  SnapshotEvent event_in(const SnapshotFields& fields) {
    const Word action = fields.word(Word::action);
    const uint32_t compile_context = fields.text(Word::compile_context);
    return {.address = action == Word::oom ? free_bytes_in(fields) : fields.number(Word::addr),
            .size = fields.number(Word::size),
            .stream = fields.number(Word::stream),
            .time_us = fields.number(Word::time_us),
            .pool = fields.pool(Word::pool_id),
            .stack = stack_in(fields[Word::frames]),
            .forward_stack = stack_in(fields[Word::forward_frames]),
            .metadata = fields.text(Word::user_metadata),
            .compile_context = compile_context == not_available_ ? 0 : compile_context,
            .thread = static_cast<uint32_t>(fields.number(Word::thread)),
            .action = action >= Word::alloc && action <= Word::annotate
                          ? static_cast<SnapshotEvent::Action>(static_cast<int>(action) - 1)
                          : SnapshotEvent::Action::unknown,
            .is_synthetic = fields.number(Word::synthetic) != 0};
  }

  ListedBlock block_in(const SnapshotFields& fields) {
    const Word state = fields.word(Word::state);
    ListedBlock block{{.size = fields.number(Word::size),
                       .requested = fields.number(Word::requested_size),
                       .stack = stack_in(fields[Word::frames]),
                       .forward_stack = stack_in(fields[Word::forward_frames]),
                       .free_pending = state != Word::active_allocated},
                      state == Word::inactive};
    // Up to PyTorch 2.0, a block has a list of those that have lain in it.
    const PickleObject* history = fields[Word::history].list();
    if (const PickleObject* own = history && !history->items.empty() ? history->items[0].dict() : nullptr) {
      const SnapshotFields latest(*own, contents_.texts);
      block.stack = stack_in(latest[Word::frames]);
      if (block.requested == 0) block.requested = latest.number(Word::real_size);
    }
    if (block.requested == 0 || block.requested > block.size) block.requested = block.size;
    return block;
  }

  ListedSegment segment_in(const SnapshotFields& fields) {
    const PickleObject& blocks = *fields[Word::blocks].list();
    if (!blocks.items.empty()) fail_as_other("a block lacks the keys and numbers that PyTorch gives it");
    return {{{.address = fields.number(Word::address),
              .size = fields.number(Word::total_size),
              .stream = fields.number(Word::stream),
              .pool = fields.pool(Word::segment_pool_id),
              .expandable = fields.number(Word::is_expandable) != 0,
              .for_small_blocks = fields.word(Word::segment_type) == Word::small},
             stack_in(fields[Word::frames])},
            fields.number(Word::device),
            blocks.as_collection};
  }

  SnapshotDevice& device_at(uint64_t device) {
    if (device >= kMaxDevices) fail_as_too_many("devices", kMaxDevices);
    return contents_.devices[static_cast<int>(device)];
  }

  // Blocks tile their segment, and older ones have no address of their own.
  void add_segment(const ListedSegment& segment) {
    DeviceMemory& memory = device_at(segment.device).at_end;
    memory.segments.add(segment);
    uint64_t address = segment.address;
    for (ListedBlock& block : std::exchange(collections_[segment.blocks].blocks, {})) {
      block.address = std::exchange(address, address + block.size);
      if (address > segment.end_address())
        throw SnapshotError("is damaged: its blocks overrun their segment");
      if (!block.is_free && block.size != 0) memory.blocks[block.address] = block;
    }
  }

  Unpickler unpickler_;
  SnapshotContents contents_;
  SnapshotCallFinder calls_;
  std::deque<Collection> collections_{1};  // the first stays empty
  uint64_t entries_ = 0;
  uint32_t not_available_ = 0;
};

}  // namespace

SnapshotContents SnapshotContents::read(const File& file) { return SnapshotReader(file).read(); }

}  // namespace gpumemtrace
