#include "converter/pickle/snapshot_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "converter/model/label.h"
#include "converter/pickle/driver_layer.h"
#include "converter/symbols/pickled_words.h"

namespace gpumemtrace {

// The actions come first, in the order of Action.
// clang-format off
#define GPUMEMTRACE_WORDS(X) \
  X(alloc) X(free_requested) X(free_completed) X(segment_alloc) X(segment_free) X(segment_map) \
  X(segment_unmap) X(snapshot) X(oom) \
  X(action) X(addr) X(device_free) X(size) X(stream) X(time_us) X(frames) X(forward_frames) \
  X(compile_context) X(user_metadata) X(thread) X(pool_id) X(synthetic) X(name) X(filename) X(line) \
  X(stage) X(START) X(END) X(device) X(address) X(total_size) X(allocated_size) X(active_size) \
  X(requested_size) X(segment_type) X(small) X(large) X(segment_pool_id) X(is_expandable) X(blocks) \
  X(state) X(active_allocated) X(active_pending_free) X(inactive) X(category) X(unknown)
// clang-format on

enum class SnapshotWriter::Word : uint8_t {
#define GPUMEMTRACE_ENUMERATOR(word) word,
  GPUMEMTRACE_WORDS(GPUMEMTRACE_ENUMERATOR) not_available
};

namespace {

#define GPUMEMTRACE_SPELLING(word) #word,
constexpr const char* kWords[] = {GPUMEMTRACE_WORDS(GPUMEMTRACE_SPELLING) "N/A"};

std::string traceback_line(const ResolvedFrame& call) {
  return fmt::format("  File \"{}\", line {}, in {}\n", call.file, call.line, call.name);
}

}  // namespace

SnapshotWriter::SnapshotWriter(PickleWriter::Sink sink, Symbolizer& symbolizer,
                               const std::vector<ModuleRef>& modules)
    : out_(std::move(sink), "device_traces", kWords), symbolizer_(symbolizer), labels_(modules) {
  out_.set_aside();
  default_pool_ = out_.pair(0, 0).remember();
  no_frames_ = new_list();
  annotations_ = new_list();
  device_traces_.push_back(new_list());
}

PickleWriter::Memo SnapshotWriter::new_list() {
  out_.set_aside();
  return out_.empty_list().remember();
}

[[gnu::always_inline]] inline PickleWriter& SnapshotWriter::word(Word word) {
  return out_.word(static_cast<uint8_t>(word));
}

template <typename Memos, typename Key, typename Write>
void SnapshotWriter::shared(Memos& memos, const Key& key, Write write) {
  if (const auto known = memos.find(key); known != memos.end()) {
    out_.recurring(known->second);
  } else {
    write();
    memos.emplace(key, out_.remember());
  }
}

PickleWriter& SnapshotWriter::shared_text(const std::string& text) {
  shared(texts_, text, [&] { out_.text(text); });
  return out_;
}

void SnapshotWriter::frame(const ResolvedFrame& frame) {
  shared(frames_, &frame, [&] {
    out_.begin_dict();
    word(Word::name);
    shared_text(frame.name);
    word(Word::filename);
    shared_text(frame.file);
    word(Word::line).number(frame.line);
    if (frame.origin) origin(*frame.origin);
    out_.end_dict();
  });
}

// PyTorch has these for FX alone. The viewer shows them, so Inductor's frames get the trace too.
void SnapshotWriter::origin(const ResolvedOrigin& origin) {
  const CodeOrigin& facts = origin.facts;
  std::string trace = facts.fx_trace;
  for (size_t i = facts.fx_trace.empty() ? origin.calls.size() : 0; i-- > 0;)
    trace += traceback_line(*origin.calls[i]);
  const auto field = [&](const char* key, const std::string& value) {
    if (value.empty()) return;
    shared_text(key);
    shared_text(value);
  };
  field("fx_node_op", facts.fx_op);
  field("fx_node_name", facts.fx_name);
  field("fx_node_target", facts.fx_target.empty() ? facts.operator_name : facts.fx_target);
  field("fx_original_trace", trace);
}

// The viewer shows nothing of a block but its frames, so an owner is given as the outermost one.
void SnapshotWriter::stacks(const ShownEvent& event, const SiteRef& site) {
  word(Word::frames);
  if (const auto key = LabelFrames::key_of(event, site)) {
    labelled_stack(event, site, *key);
    return forward_stack(site);
  }
  const std::string owner = event.from_driver ? ownership(event, site) : std::string();
  if (!site && owner.empty() && event.cycle.empty()) {
    out_.recurring(no_frames_);
    return;
  }
  Digest key = site ? site->digest : Digest();
  if (!owner.empty()) key.low ^= digest_of(owner).low;
  if (!event.cycle.empty()) key.high ^= digest_of(event.cycle).high;
  shared(stacks_, key, [&] {
    std::optional<ResolvedFrame> remark;
    if (!event.cycle.empty()) remark = cycle_frame(std::string(event.cycle));
    const bool is_variable = event.from_driver && event.from_driver->memory == Memory::variable;
    if (is_variable && event.context) remark = variable_frame(event.context->name);
    ResolvedStack frames = symbolizer_.resolve(site ? *site : Site(), std::move(remark));
    if (!owner.empty()) frames.push_back(&*owners_.insert({.name = owner, .file = kOwnerFile}).first);
    out_.list(frames, [this](const ResolvedFrame* resolved) { frame(*resolved); });
  });
  forward_stack(site);
}

void SnapshotWriter::labelled_stack(const ShownEvent& event, const SiteRef& site, Digest key) {
  constexpr size_t kMaxLabelledStacks = 1 << 18;
  if (labelled_stacks_.size() >= kMaxLabelledStacks) labelled_stacks_.clear();
  shared(labelled_stacks_, key, [&] {
    ResolvedStack frames = labels_.of(event, site);
    if (site) {
      auto [known, is_new] = resolved_.try_emplace(site->digest);
      if (is_new) known.value() = symbolizer_.resolve(*site);
      frames.insert(frames.end(), known->second.begin(), known->second.end());
    }
    out_.list(frames, [this](const ResolvedFrame* resolved) { frame(*resolved); });
  });
}

void SnapshotWriter::forward_stack(const SiteRef& site) {
  if (!site || !site->forward) return;
  word(Word::forward_frames);
  shared(forward_stacks_, site->forward->digest, [&] {
    // The lines of a Python traceback, which is what PyTorch's anomaly mode keeps there.
    ResolvedStack forward = symbolizer_.resolve(*site->forward);
    std::reverse(forward.begin(), forward.end());
    out_.list(forward, [this](const ResolvedFrame* call) { shared_text(traceback_line(*call)); });
  });
}

void SnapshotWriter::set_metadata(std::string text) {
  if (text == metadata_) return;
  metadata_ = std::move(text);
  metadata_memo_.reset();
}

void SnapshotWriter::tags(const Context* context) {
  word(Word::compile_context);
  context && !context->compile_context.empty() ? shared_text(context->compile_context)
                                               : word(Word::not_available);
  word(Word::user_metadata);
  if (context && !context->metadata.empty()) {
    shared_text(fmt::format("{}{}{}{}", metadata_, metadata_.empty() ? "" : ", ", label_kind::kTag,
                            context->metadata));
  } else if (metadata_memo_) {
    out_.recurring(*metadata_memo_);
  } else {
    metadata_memo_ = out_.text(metadata_).remember();
  }
}

void SnapshotWriter::event(const ShownEvent& event, const SiteRef& site) {
  if (event.device == kHost && !host_trace_) host_trace_ = new_list();
  while (std::cmp_less_equal(device_traces_.size(), event.device)) device_traces_.push_back(new_list());
  out_.append_to(event.device == kHost ? *host_trace_ : device_traces_[event.device]);
  out_.begin_dict();
  word(Word::action);
  word(static_cast<Word>(event.action));
  event.action == Action::oom ? word(Word::device_free).recurring(event.device_free)
                              : word(Word::addr).recurring(event.address);
  word(Word::size).recurring(event.size);
  word(Word::stream).recurring(event.stream);
  // The two halves of a free mostly share their time.
  const bool frees = event.action == Action::free_requested || event.action == Action::free_completed;
  frees ? word(Word::time_us).recurring(event.time_us) : word(Word::time_us).number(event.time_us);
  word(Word::thread).recurring(event.thread);
  if (event.pool == PoolId()) {
    word(Word::pool_id).recurring(default_pool_);
  } else {
    word(Word::pool_id).pair(event.pool.first, event.pool.second);
  }
  tags(event.context.get());
  if (event.synthetic) word(Word::synthetic).boolean(true);
  const bool adds_segment = event.action == Action::segment_alloc || event.action == Action::segment_map;
  if (!category_.empty() && (adds_segment || event.action == Action::alloc)) {
    word(Word::category);
    // The viewer throws unless some event is "unknown", and every block has a segment.
    adds_segment ? word(Word::unknown) : shared_text(category_);
  }
  stacks(event, site);
  out_.end_dict();
}

void SnapshotWriter::annotation(Stage stage, std::string_view name, int device, uint64_t time_us) {
  out_.append_to(annotations_);
  out_.begin_dict();
  word(Word::stage);
  word(stage == Stage::start ? Word::START : Word::END);
  word(Word::name).text(name);
  word(Word::device).integer(device);
  word(Word::time_us).number(time_us).end_dict();
}

void SnapshotWriter::segment(const ShownSegment& segment, const ShownMemory& memory) {
  struct Tile {
    uint64_t address, size;
    const ShownBlock* block;  // null for free space
  };
  std::vector<Tile> tiles;
  uint64_t next = segment.address, allocated = 0, active = 0, requested = 0;
  const auto free_up_to = [&](uint64_t address) {
    if (next < address) tiles.push_back({next, address - next, nullptr});
  };
  const auto last = memory.blocks().lower_bound(segment.end_address());
  for (auto found = memory.blocks().lower_bound(next); found != last; ++found) {
    const ShownBlock& block = found->second;
    free_up_to(block.address);
    tiles.push_back({block.address, block.block_size, &found->second});
    next = block.address + block.block_size;
    allocated += block.free_pending ? 0 : block.block_size;
    active += block.block_size;
    requested += block.size;
  }
  free_up_to(segment.end_address());

  out_.begin_dict();
  word(Word::device).integer(segment.device);
  word(Word::address).number(segment.address);
  word(Word::total_size).number(segment.size);
  word(Word::allocated_size).number(allocated);
  word(Word::active_size).number(active);
  word(Word::requested_size).number(requested);
  word(Word::stream).number(segment.stream);
  word(Word::segment_type);
  word(segment.small_segment ? Word::small : Word::large);
  word(Word::segment_pool_id).pair(segment.pool.first, segment.pool.second);
  word(Word::is_expandable).boolean(segment.action == Action::segment_map);
  stacks(segment, segment.site);
  word(Word::blocks).list(tiles, [this](const Tile& tile) {
    const ShownBlock* block = tile.block;
    const bool pending = block && block->free_pending;
    out_.begin_dict();
    word(Word::address).number(tile.address);
    word(Word::size).number(tile.size);
    word(Word::requested_size).number(block ? block->size : 0);
    word(Word::state);
    word(!block ? Word::inactive : pending ? Word::active_pending_free : Word::active_allocated);
    block ? stacks(*block, block->site) : stacks({}, nullptr);
    out_.end_dict();
  });
  out_.end_dict();
}

void SnapshotWriter::finish(const ShownMemory& memory, const ShownMemory& host,
                            const nlohmann::json& settings, const nlohmann::json& about) {
  std::vector<const ShownSegment*> segments;
  for (const auto& [address, segment] : memory.segments()) segments.push_back(&segment);
  std::stable_sort(segments.begin(), segments.end(),
                   [](const ShownSegment* a, const ShownSegment* b) { return a->device < b->device; });
  out_.set("segments");
  out_.list(segments, [&](const ShownSegment* entry) { segment(*entry, memory); });
  out_.set("device_traces");
  out_.list(device_traces_, [this](Memo events) { out_.recall(events); });
  if (host_trace_) {
    out_.set("host_segments");
    out_.list(host.segments(), [&](const auto& entry) { segment(entry.second, host); });
    out_.set("host_traces");
    out_.recall(*host_trace_);
  }
  out_.set("external_annotations");
  out_.recall(annotations_);
  out_.set("allocator_settings");
  out_.json(settings);
  out_.set("gpumemtrace");
  out_.json(about).finish();
}

}  // namespace gpumemtrace
