// Streams a pickle of protocol 4 whose value is a dict, in the opcodes that the viewer's unpickler knows.
#pragma once

#include <array>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>

namespace gpumemtrace {

class PickleWriter {
 public:
  using Sink = std::function<void(std::string_view)>;
  // A value that was written, and can be named again in five bytes.
  enum class Memo : uint32_t {};

  // `scratch_key` is a key of the dict, which must be set after the last call of set_aside() or append_to().
  // `words` are the first memos, in order.
  PickleWriter(Sink sink, std::string_view scratch_key, std::span<const char* const> words);
  void finish();

  // Each of these three is followed by one value.
  void set(std::string_view key);
  // For a value that is only there to be remembered.
  void set_aside();
  // Any number of remembered lists can grow in turn, so that all are filled in one pass over a trace.
  void append_to(Memo list);

  PickleWriter& boolean(bool value);
  PickleWriter& integer(int64_t value);
  // Held below 2^63, since older viewers reject wider integers.
  PickleWriter& number(uint64_t value);
  PickleWriter& text(std::string_view bytes);
  PickleWriter& pair(uint64_t first, uint64_t second);
  PickleWriter& json(const nlohmann::json& value);
  PickleWriter& recall(Memo value);
  // One of `words`, by its place.
  [[gnu::always_inline]] PickleWriter& word(uint8_t place) {
    const size_t end = frame_bytes_ + 2;
    char* out = room_for(2);
    out[0] = kBinget;
    out[1] = static_cast<char>(place);
    frame_bytes_ = end;
    return *this;
  }
  // Of the value just written.
  Memo remember();
  // As number() and recall(), but in two bytes for a value that was written this way a moment ago.
  PickleWriter& recurring(uint64_t value);
  PickleWriter& recurring(Memo value);

  // Keys and values alternate between these two.
  PickleWriter& begin_dict();
  PickleWriter& end_dict();

  PickleWriter& empty_list();
  // `write_item` writes one value for each of `items`.
  template <typename Items, typename WriteItem>
  PickleWriter& list(const Items& items, WriteItem write_item) {
    empty_list();
    size_t batch = 0;
    for (const auto& item : items) {
      begin_item(batch);
      write_item(item);
    }
    end_batch(batch);
    return *this;
  }

 private:
  enum class Opcode : uint8_t;

  // Only the first 256 memos have short names. Those that the words leave are overwritten as values recur.
  static constexpr size_t kShortMemos = 256, kRecentValues = 200;
  static constexpr char kBinget = 'h';

  [[gnu::cold, gnu::noinline]] void grow(size_t bytes);
  [[gnu::always_inline]] char* room_for(size_t bytes) {
    if (frame_.size() - frame_bytes_ < bytes) grow(bytes);
    return &frame_[frame_bytes_];
  }
  void put(Opcode opcode, uint64_t argument = 0, size_t argument_bytes = 0);
  template <typename Write>
  PickleWriter& recent(uint64_t key, Write write);
  void begin_item(size_t& batch);
  void end_batch(size_t& batch);
  void end_entry();
  void flush();

  Sink sink_;
  std::string frame_;  // grows, and is never cleared
  size_t frame_bytes_ = 0;
  std::array<uint64_t, kRecentValues> recent_keys_{};
  uint32_t memos_ = 0;
  Memo scratch_key_{};
  std::optional<Memo> growing_;
  size_t growing_batch_ = 0;
};

}  // namespace gpumemtrace
