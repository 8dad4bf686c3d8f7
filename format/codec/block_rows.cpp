#include "format/codec/block_rows.h"

#include <array>
#include <bit>

#include "format/codec/checkpoint.h"
#include "format/codec/fields.h"

namespace gpumemtrace {
namespace {

// Each record's first block takes some bytes, however regular the job. Readers bound their memory by those.
constexpr size_t kBlocksPerRecord = 32;
// In order of birth, neighbours resemble each other. Sorting so many at a time takes little time and room.
constexpr size_t kBlocksPerSort = 1 << 14;

// A block with numbers for its references.
struct StoredBlock {
  Allocation allocation;
  uint64_t index = 0, time_us = 0;
  uint64_t step = 0;  // zigzag-coded
  SiteId site = SiteId::none;
  uint32_t thread = 0;
  ContextId context = ContextId::none;
  bool free_pending = false;
  BlockRole role = BlockRole::unknown;
  ContextId variable = ContextId::none;
  TextId holder = TextId::none;
  std::optional<uint64_t> viewed_bytes;

  static auto fields(auto& b) {
    return std::tuple_cat(Allocation::fields(b.allocation),
                          std::tie(b.index, b.time_us, b.step, b.site, b.thread, b.context, b.free_pending,
                                   b.role, b.variable, b.holder, b.viewed_bytes));
  }
};

using BlockRow = std::array<uint64_t, kFieldsOf<StoredBlock>>;
constexpr size_t kHolderField = kFieldsOf<StoredBlock> - 2;

// The last field is there only with a holder.
size_t fields_in_full(const BlockRow& row) { return row.size() - (row[kHolderField] == 0 ? 1 : 0); }

class BlockRowWriter {
 public:
  BlockRowWriter(DefinitionWriter& definitions, const std::function<void(std::string_view)>& sink)
      : definitions_(definitions), sink_(sink) {}

  void add(const BlockTable& blocks, BlockTable::Place place) {
    blocks.expand(place, block_);
    stored_.allocation = block_;
    stored_.index = block_.birth.index;
    stored_.time_us = block_.birth.time_us;
    stored_.step = zigzag(block_.birth.step);
    stored_.thread = block_.birth.thread;
    stored_.free_pending = block_.free_pending;
    if (const Site* site = block_.birth.site.get(); std::exchange(site_, site) != site)
      stored_.site = definitions_.define(block_.birth.site);
    if (const BlockNotes* notes = &blocks.notes(place); std::exchange(notes_, notes) != notes) number_notes();

    BlockRow row;
    for_each_field(stored_, [next = row.data()](const auto& field) mutable { *next++ = to_stored(field); });
    count_ == 0 ? put_in_full(row) : put_differences(row);
    latest_ = row;
    if (++count_ == kBlocksPerRecord) flush();
  }

  void flush() {
    if (std::exchange(count_, 0) != 0) sink_({room_.data(), std::exchange(end_, room_.data())});
  }

 private:
  void number_notes() {
    stored_.context = definitions_.define(block_.context);
    stored_.role = block_.role;
    stored_.variable = definitions_.define(block_.variable);
    stored_.holder = block_.holder ? definitions_.define_text(block_.holder->path) : TextId::none;
    stored_.viewed_bytes = stored_.holder == TextId::none ? std::nullopt : block_.holder->viewed_bytes;
  }

  void put_in_full(const BlockRow& row) {
    static_assert(kFieldsOf<Allocation> * kMaxVarintBytes < 0x80, "their length takes one byte");
    char* const length = end_++;
    for (size_t field = 0; field < fields_in_full(row); ++field) {
      if (field == kFieldsOf<Allocation>) *length = static_cast<char>(end_ - length - 1);
      end_ = put_varint(end_, row[field]);
    }
  }

  void put_differences(const BlockRow& row) {
    uint32_t changed = 0;
#pragma GCC unroll 32
    for (size_t field = 0; field < row.size(); ++field)
      changed |= uint32_t{row[field] != latest_[field]} << field;
    char* out = put_varint(end_, changed);
    for (; changed != 0; changed &= changed - 1) {
      const int field = std::countr_zero(changed);
      out = put_varint(out, zigzag(row[field] - latest_[field]));
    }
    end_ = out;
  }

  DefinitionWriter& definitions_;
  const std::function<void(std::string_view)>& sink_;
  Block block_;
  StoredBlock stored_;
  const Site* site_ = nullptr;  // these two are what `stored_` has numbers for
  const BlockNotes* notes_ = nullptr;
  BlockRow latest_{};
  size_t count_ = 0;
  std::array<char, kBlocksPerRecord*(kFieldsOf<StoredBlock> + 1) * kMaxVarintBytes> room_{};
  char* end_ = room_.data();
};

BlockRow read_in_full(ByteReader& in) {
  BlockRow row{};
  ByteReader allocation(in.text());
  for (size_t field = 0; field < fields_in_full(row); ++field)
    row[field] = (field < kFieldsOf<Allocation> ? allocation : in).number();
  return row;
}

void read_differences(ByteReader& in, BlockRow& row) {
  for (uint64_t changed = in.number(); changed != 0; changed &= changed - 1) {
    const uint64_t difference = unzigzag(in.number());
    if (const size_t field = std::countr_zero(changed); field < row.size()) row[field] += difference;
  }
}

void restore_row(const BlockRow& row, const Definitions& definitions, Block& block, RunState& state) {
  StoredBlock stored;
  for_each_field(stored, [next = row.data()](auto& field) mutable { from_stored(*next++, field); });
  static_cast<Allocation&>(block) = stored.allocation;
  block.birth.index = stored.index;
  block.birth.time_us = stored.time_us;
  block.birth.step = static_cast<int64_t>(unzigzag(stored.step));
  block.birth.site = definitions[stored.site];
  block.birth.thread = stored.thread;
  block.free_pending = stored.free_pending;
  block.context = definitions[stored.context];
  block.role = stored.role;
  block.variable = definitions[stored.variable];
  block.holder = stored.holder == TextId::none
                     ? nullptr
                     : state.ledger.share_holder(definitions[stored.holder], stored.viewed_bytes);
  restore_block(block, state);
}

}  // namespace

void write_blocks(const BlockTable& blocks, DefinitionWriter& definitions,
                  const std::function<void(std::string_view)>& sink) {
  BlockRowWriter writer(definitions, sink);
  std::vector<std::pair<uint64_t, BlockTable::Place>> by_birth;
  for (BlockTable::Place next = 0; next < blocks.size(); by_birth.clear()) {
    for (; next < blocks.size() && by_birth.size() < kBlocksPerSort; ++next)
      by_birth.emplace_back(blocks.born(next), next);
    if (!std::is_sorted(by_birth.begin(), by_birth.end())) std::sort(by_birth.begin(), by_birth.end());
    for (const auto& [born, place] : by_birth) writer.add(blocks, place);
  }
  writer.flush();
}

void read_blocks(ByteReader in, const Definitions& definitions, RunState& state) {
  Block block;
  BlockRow row = read_in_full(in);
  restore_row(row, definitions, block, state);
  for (size_t count = 1; count < kBlocksPerRecord && !in.done(); ++count) {
    read_differences(in, row);
    restore_row(row, definitions, block, state);
  }
  if (!in.done()) throw FormatError("a record has too many blocks");
}

}  // namespace gpumemtrace
