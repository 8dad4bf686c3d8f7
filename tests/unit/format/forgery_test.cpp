// Segments whose checksums are right, and whose sizes and counts are not. Each is read under a memory cap.
#include <fcntl.h>
#include <sys/resource.h>

#include "format/codec/checkpoint.h"
#include "format/reader/trace.h"
#include "tests/unit/support/temporary_folder.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kHuge = uint64_t{1} << 60;
constexpr const char* kExpands = "expands to more memory";

std::string record(Record type, const ByteWriter& payload) {
  ByteWriter list;
  append_record(list, type, payload.bytes());
  return list.take();
}

std::string repeated(const std::string& bytes, size_t times) {
  std::string all;
  for (size_t i = 0; i < times; ++i) all += bytes;
  return all;
}

// Zero is a valid value of every field.
std::string zeros(size_t count) { return std::string(count, '\0'); }

constexpr HeapId kHeap{1};

std::string heap_definition() {
  ByteWriter list;
  append_record(list, Record::heap, heap_record(kHeap, {"heap", 0}));
  return list.take();
}

Event allocation(uint64_t address, uint32_t site = 0) {
  return {.body = BlockAllocated{{.address = address, .heap = kHeap}}, .site = SiteId{site}};
}

std::string deepest_stack() {
  ByteWriter list;
  append_record(list, Record::stack, ByteWriter().number(kMaxFrames).take() + zeros(2 * kMaxFrames));
  return list.take();
}

class Forgery : public InTemporaryFolder {
 protected:
  void add(ChunkType type, const std::string& raw) {
    bytes_ += encoder_.chunk({.type = type, .next_event = events}, raw);
  }
  void add_checkpoint(const std::string& records = {}) {
    add(ChunkType::checkpoint_end, heap_definition() + records);
  }
  void add(const Batch& batch) {
    std::string raw;
    batch.encode(raw);
    events += batch.events.size();
    add(ChunkType::batch, raw);
  }

  void add_with_header(const std::string& raw, const std::function<void(ChunkHeader&)>& forge) {
    std::string chunk = encoder_.chunk({}, raw);
    ChunkHeader header;
    std::memcpy(&header, chunk.data(), sizeof header);
    forge(header);
    chunk.replace(0, sizeof header, bytes_of(header));
    header.checksum =
        XXH3_64bits(chunk.data() + sizeof header.checksum, chunk.size() - sizeof header.checksum);
    bytes_ += chunk.replace(0, sizeof header, bytes_of(header));
  }

  // Reads what was added, in a child that has this much address space, and begins a new file.
  void expect_refusal(const char* complaint, uint64_t cap = 128 * kMiB) {
    File(folder / segment_name(0), O_WRONLY | O_CREAT | O_TRUNC).write(0, bytes_);
    EXPECT_EXIT(read_capped(cap), testing::ExitedWithCode(0),
                std::string("segment-00000000.gmt: .*") + complaint);
    bytes_ = encoder_.begin();
    events = 0;
  }

  uint64_t events = 0;

 private:
  void read_capped([[maybe_unused]] uint64_t cap) const {
#ifndef GPUMEMTRACE_SANITIZED  // ASan's shadow alone is terabytes
    const rlimit limit{cap, cap};
    if (setrlimit(RLIMIT_AS, &limit) != 0) std::_Exit(1);
#endif
    std::cerr << complaint_of([&] {
      const Trace trace(folder);
      for (const TraceDamage& damage : trace.damage()) std::cerr << damage.sentence;
    });
    std::_Exit(0);
  }

  ChunkWriter encoder_;
  std::string bytes_ = encoder_.begin();
};

TEST_F(Forgery, AChunksSizes) {
  const std::pair<std::function<void(ChunkHeader&)>, const char*> forgeries[] = {
      {[](ChunkHeader& chunk) { chunk.raw_size = kHuge; }, "impossible size"},
      {[](ChunkHeader& chunk) { chunk.stored_size = UINT32_MAX; }, "impossible size"},
      {[](ChunkHeader& chunk) { chunk.stored_size = kMaxChunkBytes; }, "cut short"},
      {[](ChunkHeader& chunk) { chunk.raw_size = kMaxChunkBytes; }, "the size that it states"},
      {[](ChunkHeader& chunk) { chunk.raw_size = 10; }, "the size that it states"},
      {[](ChunkHeader& chunk) { chunk.next_event = kHuge; }, "the events that it states"}};
  for (const auto& [forge, complaint] : forgeries) {
    add_checkpoint();
    add_with_header(zeros(kMiB), forge);
    expect_refusal(complaint);
  }
}

TEST_F(Forgery, CountsInABatch) {
  for (const uint64_t count : {kHuge, uint64_t{kMaxBatchEvents + 1}}) {
    add_checkpoint();
    add(ChunkType::batch, ByteWriter().text("").number(count).take() + zeros(kMiB));
    expect_refusal("out of range");
  }
  for (const Record type : {Record::stack, Record::fact}) {
    add_checkpoint();
    add({record(type, ByteWriter().number(kHuge)), {}});
    expect_refusal("out of range");
  }
}

TEST_F(Forgery, ListsInACheckpoint) {
  const auto filled = [](Record type, const std::string& start) {
    ByteWriter list;
    append_record(list, type, start + zeros(30));
    return list.take();
  };
  const std::string series = zeros(2) + "\1";  // of the heap that is defined
  const std::pair<std::string, const char*> lists[] = {
      {filled(Record::device, ""), "too many devices"},
      {filled(Record::dump, ""), "too many dumps"},
      {filled(Record::cycle, ""), "too many reference cycles"},
      {filled(Record::span, ""), "too many open spans"},
      {filled(Record::span, zeros(7) + "\1"), "too many finished spans"},
      {filled(Record::history_sample, ""), "too many history samples"},
      {filled(Record::history_series, series), "does not fit its history"}};
  for (const auto& [item, complaint] : lists) {
    add_checkpoint(repeated(item, 5000));
    expect_refusal(complaint);
  }
  add_checkpoint(filled(Record::history_sample, "") +
                 repeated(filled(Record::history_series, series + zeros(1) + "\1"), 5000));
  expect_refusal("too many history series");
}

TEST_F(Forgery, BlocksInOneRecord) {
  const std::string first = ByteWriter().text(zeros(6) + "\1" + zeros(3)).take() + zeros(10);
  ByteWriter list;
  append_record(list, Record::block, first + zeros(32));
  add_checkpoint(list.take());
  expect_refusal("too many blocks");
}

TEST_F(Forgery, OverlongTextsKeepNoMemory) {
  add_checkpoint();
  const std::string site =
      record(Record::site, ByteWriter().number(0).number(0).number(0).text(zeros(8 * kMiB)));
  for (int i = 0; i < 20; ++i) add({site, {}});
  add({{}, {allocation(0, 21)}});
  expect_refusal("names a definition");
}

// Each of these stays within the limits of a chunk, and goes on for too many.
class Bomb : public Forgery {
 protected:
  void expect_defused() { expect_refusal(kExpands, 1280 * kMiB); }
};

TEST_F(Bomb, DefinitionsInACheckpoint) {
  const std::string stacks = repeated(deepest_stack(), 1024);
  for (int i = 0; i < 16; ++i) add(ChunkType::checkpoint_part, stacks);
  add_checkpoint();
  expect_defused();
}

TEST_F(Bomb, DefinitionsInBatches) {
  add_checkpoint();
  const std::string codes = repeated(
      record(Record::code, ByteWriter().number(0).text("").text("").text("").number(0).text("")), kMiB);
  for (int i = 0; i < 4; ++i) add({codes, {}});
  expect_defused();
}

TEST_F(Bomb, DefinitionsThatLiveBlocksKeepAcrossEpochs) {
  constexpr uint32_t kSites = 256;
  std::string definitions = repeated(deepest_stack(), kSites);
  for (uint32_t i = 1; i <= kSites; ++i)
    definitions += record(Record::site, ByteWriter().number(i).number(0).number(0).text(""));
  add_checkpoint();
  for (int epoch = 0; epoch < 64; ++epoch) {
    Batch batch{record(Record::epoch, ByteWriter().number(events)) + definitions, {}};
    for (uint32_t i = 1; i <= kSites; ++i) batch.events.push_back(allocation(events + i, i));
    add(batch);
  }
  expect_defused();
}

TEST_F(Bomb, LiveBlocks) {
  add_checkpoint();
  Batch batch{{}, std::vector<Event>(kMaxBatchEvents)};
  for (uint64_t address = 0; events < 5'000'000; add(batch)) {
    for (Event& event : batch.events) event = allocation(address += 512);
  }
  expect_defused();
}

TEST_F(Bomb, Facts) {
  add_checkpoint();
  const std::string value = zeros(16 * kMiB);
  for (int i = 0; i < 40; ++i)
    add({record(Record::fact, ByteWriter().text(std::to_string(i)).text(value)), {}});
  expect_defused();
}

// However many they are, each pays for its memory with stored bytes of its own.
TEST(Expansion, TheMostRegularBlocksAreNoBomb) {
  constexpr uint64_t kBlocks = 100'000;
  RunState state;
  BlockTable& blocks = state.ledger.to_change(HeapId{1}).blocks;
  for (uint64_t i = 0; i < kBlocks; ++i)
    blocks.add({.address = 512 * i, .heap = HeapId{1}}, {.index = i, .time_us = i}, nullptr, nullptr);
  ChunkWriter writer;
  uint64_t stored = 0;
  for (const std::string& part : make_checkpoint(state).parts) stored += writer.chunk({}, part).size();
  EXPECT_GE(Replayer::kExpansionPerStoredByte * stored, Replayer::kBytesPerItem * kBlocks);
}

// What a job with ever-new stacks writes is no bomb.
TEST(Expansion, ForgottenDefinitionsDoNotCount) {
  Replayer replayer;
  const auto read = [&](const std::string& list) {
    for_each_record(list, [&](Record type, std::string_view payload) { replayer.read(type, payload); });
  };
  read(deepest_stack() + record(Record::site, ByteWriter().number(1).number(0).number(0).text("")));
  EXPECT_GT(replayer.definition_reader.footprint(), kMaxFrames * sizeof(Frame));
  read(record(Record::epoch, ByteWriter().number(0)));
  EXPECT_EQ(replayer.definition_reader.footprint(), 0);
}

}  // namespace
}  // namespace gpumemtrace
