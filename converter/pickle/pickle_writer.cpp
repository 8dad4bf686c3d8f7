#include "converter/pickle/pickle_writer.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "converter/output/json_text.h"
#include "converter/output/redaction.h"
#include "format/base/bytes.h"

namespace gpumemtrace {
namespace {

constexpr uint8_t kProtocol = 4;
constexpr size_t kFrameBytes = 256 << 10;
// The viewer spreads a batch into the arguments of one JavaScript call.
constexpr size_t kBatchItems = 1000;

}  // namespace

// Named as in Python's pickletools.
enum class PickleWriter::Opcode : uint8_t {
  proto = 0x80,
  frame = 0x95,
  stop = '.',
  mark = '(',
  none = 'N',
  newtrue = 0x88,
  newfalse = 0x89,
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  long1 = 0x8a,
  binfloat = 'G',
  short_binunicode = 0x8c,
  binunicode = 'X',
  empty_list = ']',
  empty_dict = '}',
  dict = 'd',
  tuple2 = 0x86,
  appends = 'e',
  setitem = 's',
  memoize = 0x94,
  binput = 'q',
  binget = 'h',
  long_binget = 'j',
};

void PickleWriter::grow(size_t bytes) { frame_.resize(frame_bytes_ + bytes + kFrameBytes); }

[[gnu::always_inline]] inline void PickleWriter::put(Opcode opcode, uint64_t argument,
                                                     size_t argument_bytes) {
  const size_t end = frame_bytes_ + 1 + argument_bytes;
  char* out = room_for(1 + sizeof argument);
  *out = static_cast<char>(opcode);
  if (argument_bytes != 0) std::memcpy(out + 1, &argument, sizeof argument);
  frame_bytes_ = end;
}

PickleWriter::PickleWriter(Sink sink, std::string_view scratch_key, std::span<const char* const> words)
    : sink_(std::move(sink)) {
  if (words.size() > kShortMemos - kRecentValues) throw std::logic_error("too many words for a pickle");
  put(Opcode::proto, kProtocol, 1);
  sink_({frame_.data(), std::exchange(frame_bytes_, 0)});
  put(Opcode::empty_dict);
  // From here on, one entry of the dict is always under way.
  text(scratch_key).list(words, [this](const char* word) { text(word).remember(); });
  while (memos_ < kShortMemos) remember();
  set(scratch_key);
  scratch_key_ = remember();
  put(Opcode::none);
}

void PickleWriter::finish() {
  end_entry();
  put(Opcode::stop);
  flush();
}

void PickleWriter::end_entry() {
  end_batch(growing_batch_);
  growing_.reset();
  put(Opcode::setitem);
}

void PickleWriter::set(std::string_view key) {
  end_entry();
  text(key);
}

// The viewer has no POP. Storing a value under a key that is set again later does the same.
void PickleWriter::set_aside() {
  end_entry();
  recall(scratch_key_);
}

void PickleWriter::append_to(Memo list) {
  if (growing_ != list) {
    set_aside();
    recall(list);
    growing_ = list;
  }
  begin_item(growing_batch_);
}

void PickleWriter::begin_item(size_t& batch) {
  if (frame_bytes_ >= kFrameBytes) flush();
  if (batch == kBatchItems) end_batch(batch);
  if (batch++ == 0) put(Opcode::mark);
}

void PickleWriter::end_batch(size_t& batch) {
  if (std::exchange(batch, 0) != 0) put(Opcode::appends);
}

void PickleWriter::flush() {
  const uint64_t size = std::exchange(frame_bytes_, 0);
  sink_(std::string(1, static_cast<char>(Opcode::frame)).append(bytes_of(size)));
  sink_({frame_.data(), size});
}

PickleWriter& PickleWriter::boolean(bool value) {
  put(value ? Opcode::newtrue : Opcode::newfalse);
  return *this;
}

PickleWriter& PickleWriter::integer(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  if (bits <= UINT8_MAX) {
    put(Opcode::binint1, bits, 1);
  } else if (bits <= UINT16_MAX) {
    put(Opcode::binint2, bits, 2);
  } else if (value >= INT32_MIN && value <= INT32_MAX) {
    put(Opcode::binint, bits, 4);
  } else {
    const size_t size = value < 0 ? sizeof bits : std::bit_width(bits) / 8 + 1;  // with room for the sign
    put(Opcode::long1, size, 1);
    std::memcpy(room_for(sizeof bits), &bits, sizeof bits);
    frame_bytes_ += size;
  }
  return *this;
}

PickleWriter& PickleWriter::number(uint64_t value) { return integer(std::min<uint64_t>(value, INT64_MAX)); }

PickleWriter& PickleWriter::text(std::string_view bytes) {
  const bool ascii = std::all_of(bytes.begin(), bytes.end(), [](uint8_t byte) { return byte < 0x80; });
  const std::string valid = ascii ? without_hosts(bytes) : valid_utf8(bytes);
  if (valid.size() <= UINT8_MAX) {
    put(Opcode::short_binunicode, valid.size(), 1);
  } else {
    put(Opcode::binunicode, valid.size(), 4);
  }
  frame_bytes_ += valid.copy(room_for(valid.size()), valid.size());
  return *this;
}

PickleWriter& PickleWriter::pair(uint64_t first, uint64_t second) {
  number(first).number(second).put(Opcode::tuple2);
  return *this;
}

PickleWriter& PickleWriter::json(const nlohmann::json& value) {
  if (value.is_object()) {
    begin_dict();
    for (const auto& entry : value.items()) text(entry.key()).json(entry.value());
    return end_dict();
  }
  if (value.is_array()) return list(value, [this](const nlohmann::json& item) { json(item); });
  if (value.is_string()) return text(value.get_ref<const std::string&>());
  if (value.is_boolean()) return boolean(value.get<bool>());
  if (value.is_number_unsigned()) return number(value.get<uint64_t>());
  if (value.is_number_integer()) return integer(value.get<int64_t>());
  if (value.is_number_float()) {
    put(Opcode::binfloat, __builtin_bswap64(std::bit_cast<uint64_t>(value.get<double>())), sizeof(double));
  } else {
    put(Opcode::none);
  }
  return *this;
}

PickleWriter& PickleWriter::recall(Memo value) {
  static_assert(static_cast<char>(Opcode::binget) == kBinget);
  put(Opcode::long_binget, static_cast<uint32_t>(value), 4);
  return *this;
}

PickleWriter::Memo PickleWriter::remember() {
  put(Opcode::memoize);
  return Memo{memos_++};
}

// No key is 0, so an unused place matches nothing.
template <typename Write>
PickleWriter& PickleWriter::recent(uint64_t key, Write write) {
  const size_t place = (key * 0x9e3779b97f4a7c15 >> 32) * kRecentValues >> 32;
  const bool is_known = std::exchange(recent_keys_[place], key) == key;
  if (!is_known) write();
  put(is_known ? Opcode::binget : Opcode::binput, kShortMemos - kRecentValues + place, 1);
  return *this;
}

PickleWriter& PickleWriter::recurring(uint64_t value) {
  if (value <= UINT8_MAX || value > INT64_MAX) return number(value);
  return recent(value, [&] { number(value); });
}

PickleWriter& PickleWriter::recurring(Memo value) {
  return recent(~static_cast<uint64_t>(value), [&] { recall(value); });
}

PickleWriter& PickleWriter::begin_dict() {
  put(Opcode::mark);
  return *this;
}

PickleWriter& PickleWriter::end_dict() {
  put(Opcode::dict);
  return *this;
}

PickleWriter& PickleWriter::empty_list() {
  put(Opcode::empty_list);
  return *this;
}

}  // namespace gpumemtrace
