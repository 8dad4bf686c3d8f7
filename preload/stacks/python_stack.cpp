#include "preload/stacks/python_stack.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "format/base/bytes.h"
#include "preload/platform/key_sum.h"
#include "preload/platform/modules.h"
#include "preload/platform/parts.h"
#include "preload/platform/process.h"
#include "preload/platform/shield.h"
#include "preload/stacks/caches.h"
#include "preload/stacks/python_layouts.h"

namespace gpumemtrace {
namespace {

using Destructor = void (*)(void*);

const uint64_t load_time_us = now_us();  // NOLINT(cert-err58-cpp): it reads a clock

struct Interpreter {
  const PythonLayout& layout;
  Digest (*digest_frames)(const char* innermost);
  const char* (*this_thread_state)();
  int (*is_finalizing)();
};
std::atomic<const Interpreter*> found_interpreter{nullptr};

// A freed code object's address is soon another's. Each free advances the counter for its address, which
// makes later frames there differ. Addresses that share a counter merely get read again.
constexpr size_t kGenerationCounters = 1024;
std::atomic<uint32_t> generations[kGenerationCounters];
std::atomic<Destructor> destroy_code{nullptr};

std::atomic<uint32_t>& generation_of(const void* code) {
  return generations[reinterpret_cast<uintptr_t>(code) / 64 % kGenerationCounters];
}

void let_readers_finish() {
  using namespace std::chrono_literals;
  static std::atomic<int> waits_left{10'000};
  const Interpreter* python = found_interpreter;
  // A forked child has the count without the threads.
  if (!python || !python->is_finalizing() || !tracing_enabled) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (; reading_threads != 0 && waits_left > 0; --waits_left) std::this_thread::sleep_for(1ms);
}

void count_and_destroy_code(void* code) {
  let_readers_finish();
  generation_of(code).fetch_add(1, std::memory_order_relaxed);
  destroy_code.load()(code);
}

void watch_code_objects(char* code_type) {
  std::atomic_ref slot(*reinterpret_cast<Destructor*>(code_type + kPyTypeDealloc));
  Destructor none = nullptr;
  if (destroy_code.compare_exchange_strong(none, slot.load())) slot.store(count_and_destroy_code);
}

template <typename Value = const char*>
Value field(const char* object, int offset) {
  Value value;
  std::memcpy(&value, object + offset, sizeof value);
  return value;
}

// From 3.14, a frame tags its references in their lowest bits.
const char* untagged(const char* frame, int offset) {
  return reinterpret_cast<const char*>(field<uintptr_t>(frame, offset) & ~uintptr_t{3});
}

void append_utf8(std::string& out, uint32_t point) {
  // Python keeps a path's undecodable bytes as these surrogates.
  const bool escaped_byte = point >= 0xdc80 && point <= 0xdcff;
  if (point < 0x80 || escaped_byte) {
    out += static_cast<char>(point);
    return;
  }
  int trailing = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xff80 >> trailing | point >> (6 * trailing));
  while (trailing-- > 0) out += static_cast<char>(0x80 | (point >> (6 * trailing) & 0x3f));
}

// Python's own conversion allocates, which needs the GIL.
std::string read_str(const char* object, const PythonLayout& layout) {
  const auto state = field<uint8_t>(object, kPyStrState);
  const size_t width = state >> 2 & 7;
  const bool compact = state & 0x20, ascii = state & 0x40;
  const char* data = compact ? object + (ascii ? layout.ascii_header : layout.unicode_header)
                             : field(object, layout.unicode_header);
  std::string text;
  for (size_t i = 0; i < std::min(field<size_t>(object, kPyObjectLength), kMaxTextBytes); ++i) {
    uint32_t point = 0;
    std::memcpy(&point, data + i * width, std::min(width, sizeof point));
    append_utf8(text, point);
  }
  return text;
}

CodeRef read_code(const char* object, const PythonLayout& layout) {
  const char* table = field(object, layout.code_line_table);
  Code code{.python_minor = static_cast<uint32_t>(layout.minor),
            .path = read_str(field(object, layout.code_filename), layout),
            .name = read_str(field(object, layout.code_name), layout),
            .first_line = field<uint32_t>(object, layout.code_first_line),
            .line_table = {table + kPyBytesData, field<size_t>(table, kPyObjectLength)}};
  if (layout.minor >= 11)
    code.qualified_name = read_str(field(object, layout.code_name + kPyQualifiedNameAfterName), layout);
  return make_python_code(std::move(code));
}

// For a name in ASCII.
bool is_named(const char* code, std::string_view function, const PythonLayout& layout) {
  const char* name = field(code, layout.code_name);
  return field<size_t>(name, kPyObjectLength) == function.size() &&
         std::memcmp(name + layout.ascii_header, function.data(), function.size()) == 0;
}

bool is_in_file(const char* code, std::string_view ending, const PythonLayout& layout) {
  const char* path = field(code, layout.code_filename);
  constexpr uint8_t kCompactAscii = 0x60;
  if ((field<uint8_t>(path, kPyStrState) & kCompactAscii) != kCompactAscii)
    return read_str(path, layout).ends_with(ending);
  return std::string_view(path + layout.ascii_header, field<size_t>(path, kPyObjectLength)).ends_with(ending);
}

// Such a frame runs no code of the job's, and has no position in its stack.
bool is_interpreters_own(const char* frame, const PythonLayout& layout) {
  return layout.frame_owner != PythonLayout::kAbsent &&
         field<char>(frame, layout.frame_owner) >= kPyOwnedByInterpreter;
}

struct RawFrame {
  const char* address;
  const char* code;
  uint32_t generation;  // tells code objects at one address apart
  uint32_t offset;
  bool in_generator;
  bool entry;
};

CodeRef code_of(const RawFrame& frame) {
  constexpr size_t kMaxCachedBytes = 4 << 20;
  auto& cache = part<PythonCodeCache>();
  const std::lock_guard lock(cache.mutex);
  if (cache.bytes > kMaxCachedBytes) {
    cache.by_address.clear();
    cache.bytes = 0;
  }
  auto& [generation, code] = cache.by_address[reinterpret_cast<uintptr_t>(frame.code)];
  if (!code || generation != frame.generation) {
    generation = frame.generation;
    code = read_code(frame.code, found_interpreter.load()->layout);
    cache.bytes += sizeof(Code) + code->path.size() + code->line_table.size();
  }
  const CodeRef line = cache.generated.line_of(frame.code, *code, frame.offset);
  return line ? line : code;
}

// Calls `visit` with each frame and its position, and returns their number.
template <typename Visit>
[[gnu::always_inline]] inline size_t walk(const char* frame, const PythonLayout& layout, Visit visit,
                                          size_t most = kMaxFrames) {
  constexpr int kAbsent = PythonLayout::kAbsent;
  const auto owner = [&](const char* of) {
    return layout.frame_owner == kAbsent ? 0 : field<char>(of, layout.frame_owner);
  };
  size_t count = 0;
  for (const char* previous = nullptr; frame && count < most; frame = previous) {
    previous = field(frame, layout.frame_previous);
    if (owner(frame) >= kPyOwnedByInterpreter) continue;
    const char* code = untagged(frame, layout.frame_code);
    const bool inlines_calls = layout.code_instructions != kAbsent;
    const ptrdiff_t offset = inlines_calls
                                 ? field(frame, layout.frame_instruction) - (code + layout.code_instructions)
                                 : 2 * field<int>(frame, layout.frame_instruction);
    const bool entry = !inlines_calls || (layout.frame_is_entry != kAbsent
                                              ? field<bool>(frame, layout.frame_is_entry)
                                              : previous && owner(previous) >= kPyOwnedByInterpreter);
    visit(RawFrame{frame, code, generation_of(code).load(std::memory_order_relaxed),
                   static_cast<uint32_t>(std::max<ptrdiff_t>(offset, 0)), owner(frame) == kPyOwnedByGenerator,
                   entry},
          count++);
  }
  return count;
}

template <size_t version>
[[gnu::hot]] Digest digest_frames(const char* innermost) {
  KeySum sum;
  walk(innermost, kPythonLayouts[version], [&](RawFrame frame, size_t position) {
    const uint32_t place = frame.offset << 2 | uint32_t{frame.in_generator} << 1 | uint32_t{frame.entry};
    sum.add(position, reinterpret_cast<uintptr_t>(frame.code), uint64_t{frame.generation} << 32 | place);
  });
  return sum.digest();
}

// One for each layout, whose offsets are then constants.
constexpr auto kDigesters = []<size_t... version>(std::index_sequence<version...>) {
  return std::array{digest_frames<version>...};
}(std::make_index_sequence<std::size(kPythonLayouts)>());

// Needs a FrameReadGuard. Null for a thread without frames, and during finalization.
[[gnu::always_inline]] inline const char* innermost_frame(const Interpreter& python) {
  const char* thread = python.is_finalizing() ? nullptr : python.this_thread_state();
  if (!thread) return nullptr;
  const char* frame = field(thread, python.layout.thread_frame);
  // Asked again, because only this answer shows that the thread state was alive when it was read.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (python.is_finalizing()) return nullptr;
  const int cframe_frame = python.layout.cframe_frame;
  return frame && cframe_frame != PythonLayout::kAbsent ? field(frame, cframe_frame) : frame;
}

}  // namespace

CodeRef make_python_code(Code code) {
  // A file that has changed since the process began may have been imported before or after.
  if (code.path.starts_with('/') && !is_generated_file(code.path))
    code.identity = file_identity(code.path, load_time_us);
  code.authorship = settings().own.of(code.path);
  return make_code(std::move(code));
}

PythonRuntime find_python() {
  const auto get_version = find_global<const char*()>("Py_GetVersion");
  if (!get_version) return {};
  PythonRuntime runtime{get_version()};
  if (const auto module = module_at(reinterpret_cast<uintptr_t>(get_version))) runtime.code = module->range;
  runtime.version.resize(std::min(runtime.version.find(' '), runtime.version.size()));
  if (find_global<void>("_Py_DecRefShared")) return {runtime.version + " (free-threaded)"};
  if (find_global<void>("_Py_PrintReferences")) return {runtime.version + " (with traced references)"};

  auto is_finalizing = find_global<int()>("Py_IsFinalizing");
  if (!is_finalizing) is_finalizing = find_global<int()>("_Py_IsFinalizing");
  const auto this_thread_state = find_global<const char*()>("PyGILState_GetThisThreadState");
  char* code_type = find_global<char>("PyCode_Type");
  if (!is_finalizing || !this_thread_state || !code_type) return runtime;

  for (const PythonLayout& layout : kPythonLayouts) {
    if (!runtime.version.starts_with("3." + std::to_string(layout.minor) + ".")) continue;
    watch_code_objects(code_type);
    found_interpreter =
        new Interpreter{layout, kDigesters[&layout - kPythonLayouts], this_thread_state, is_finalizing};
    runtime.readable = true;
  }
  return runtime;
}

[[gnu::hot]] Digest PythonStack::capture(const FrameReadGuard& /*reading*/) {
  innermost_ = nullptr;
  digest_ = {};
  const Interpreter* python = found_interpreter.load(std::memory_order_acquire);
  if (!python) return {};
  innermost_ = innermost_frame(*python);
  return digest_ = python->digest_frames(innermost_);
}

std::optional<uint16_t> PythonStack::position_of(std::string_view function) const {
  std::optional<uint16_t> found;
  const FrameReadGuard reading;
  const Interpreter* python = found_interpreter;
  if (!innermost_ || python->is_finalizing()) return found;
  walk(innermost_, python->layout, [&](RawFrame frame, size_t position) {
    if (!found && is_named(frame.code, function, python->layout) &&
        field<int>(frame.code, python->layout.code_arguments) != 0)
      found = position;
  });
  return found;
}

[[gnu::hot]] const char* PythonStack::first_argument_at(uint16_t position) const {
  const PythonLayout& layout = found_interpreter.load(std::memory_order_relaxed)->layout;
  const char* frame = innermost_;
  while (is_interpreters_own(frame, layout) || position-- != 0) frame = field(frame, layout.frame_previous);
  return untagged(frame, layout.frame_locals);
}

[[gnu::hot]] size_t first_arguments(std::string_view function, std::span<const char*> found) {
  const Interpreter* python = found_interpreter.load(std::memory_order_acquire);
  if (!python) return 0;
  const PythonLayout& layout = python->layout;
  size_t count = 0;
  for (const char* frame = innermost_frame(*python); frame && count < found.size();
       frame = field(frame, layout.frame_previous)) {
    if (is_interpreters_own(frame, layout)) continue;
    const char* code = untagged(frame, layout.frame_code);
    if (!function.empty() && !is_named(code, function, layout)) continue;
    if (field<int>(code, layout.code_arguments) == 0) continue;
    if (const char* argument = untagged(frame, layout.frame_locals)) found[count++] = argument;
  }
  return count;
}

[[gnu::hot]] bool is_entering(const RunningFrame& earlier) {
  const Interpreter* python = found_interpreter.load(std::memory_order_acquire);
  if (!python) return false;
  const FrameReadGuard reading;
  const char* innermost = innermost_frame(*python);
  if (!innermost ||
      reinterpret_cast<uintptr_t>(untagged(innermost, python->layout.frame_code)) != earlier.code)
    return false;
  uint32_t offset = 0;
  const auto note_innermost = [&](RawFrame frame, size_t position) {
    if (position == 0) offset = frame.offset;
  };
  const size_t count = walk(innermost, python->layout, note_innermost, earlier.callers + 2);
  return count <= earlier.callers + 1 && offset < earlier.offset;
}

RunningFrame PythonStack::frame_with(uint32_t callers) const {
  RunningFrame found;
  const FrameReadGuard reading;
  const Interpreter* python = found_interpreter;
  if (!innermost_ || python->is_finalizing()) return found;
  const PythonLayout& layout = python->layout;
  const size_t count = walk(innermost_, layout, [](RawFrame /*frame*/, size_t /*position*/) {});
  walk(innermost_, layout, [&](RawFrame frame, size_t position) {
    if (position + callers + 1 != count) return;
    found = {reinterpret_cast<uintptr_t>(frame.code), frame.offset, callers};
    if (field<int>(frame.code, layout.code_arguments) != 0)
      found.first_argument = reinterpret_cast<uintptr_t>(untagged(frame.address, layout.frame_locals));
  });
  return found;
}

const char* const* outermost_locals(std::string_view function, std::string_view file) {
  const Interpreter* python = found_interpreter.load(std::memory_order_acquire);
  if (!python) return nullptr;
  const PythonLayout& layout = python->layout;
  const char* const* locals = nullptr;
  for (const char* frame = innermost_frame(*python); frame; frame = field(frame, layout.frame_previous)) {
    if (is_interpreters_own(frame, layout)) continue;
    const char* code = untagged(frame, layout.frame_code);
    if (is_named(code, function, layout) && is_in_file(code, file, layout))
      locals = reinterpret_cast<const char* const*>(frame + layout.frame_locals);
  }
  return locals;
}

StackRef PythonStack::resolve() const {
  if (!innermost_) return nullptr;
  const FrameReadGuard reading;
  const Interpreter& python = *found_interpreter;
  if (python.is_finalizing()) return nullptr;
  std::vector<Frame> frames;
  walk(innermost_, python.layout, [&](RawFrame frame, size_t /*position*/) {
    // Python itself hides a frame that is still being set up.
    const int first_traceable = python.layout.code_first_traceable;
    const bool incomplete = first_traceable != PythonLayout::kAbsent && !frame.in_generator &&
                            frame.offset < 2 * field<uint32_t>(frame.code, first_traceable);
    if (!incomplete) frames.push_back({code_of(frame), frame.offset, frame.entry});
  });
  frames.shrink_to_fit();
  return make_stack(std::move(frames));
}

}  // namespace gpumemtrace
