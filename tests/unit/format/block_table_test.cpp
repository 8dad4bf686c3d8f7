#include "format/state/block_table.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "format/codec/checkpoint.h"

namespace gpumemtrace {
namespace {

constexpr HeapId kOnlyHeap{1};

auto facts_of(const Block& b) {
  const auto name = [](const ContextRef& context) { return context ? context->name : "none"; };
  const Holder holder = b.holder ? *b.holder : Holder();
  return std::tuple(b.address, b.size, b.requested, b.stream, b.pool.first, b.pool.second, b.heap, b.memory,
                    b.backs_nested_heap, b.uncharged, b.birth.index, b.birth.time_us, b.birth.step,
                    b.birth.site ? b.birth.site->node : "none", b.birth.thread, name(b.context),
                    b.free_pending, b.role, name(b.variable), holder.path, holder.viewed_bytes);
}

class BlockTableTest : public testing::Test {
 protected:
  // Each field is now the same as in other blocks, and now as wide as it can be.
  Block random_block(uint64_t address) {
    const auto number = [&] { return random() % 4 == 0 ? random() : random() % 3; };
    const auto flag = [&] { return random() % 2 == 0; };
    const auto name = [&] { return std::to_string(random() % 50); };
    Block block{{address,
                 number(),
                 number(),
                 number(),
                 {number(), number()},
                 kOnlyHeap,
                 static_cast<Memory>(number()),
                 flag(),
                 flag()}};
    block.birth = {number(), number(), static_cast<int64_t>(number() - 1), nullptr,
                   static_cast<uint32_t>(number())};
    if (flag()) block.birth.site = make_site({.node = name()});
    if (flag()) block.context = make_context({.name = name()});
    if (flag()) block.variable = make_context({.name = name()});
    if (flag()) {
      block.holder =
          std::make_shared<const Holder>(Holder{name(), flag() ? std::optional(number() / 2) : std::nullopt});
    }
    block.role = static_cast<BlockRole>(number());
    block.free_pending = flag();
    return block;
  }

  void put(BlockTable& table, uint64_t address) { table.put(expected[address] = random_block(address)); }

  void expect_all_in(const BlockTable& table) {
    ASSERT_EQ(table.size(), expected.size());
    Block found;
    for (const auto& [address, block] : expected) {
      ASSERT_NE(table.find(address), BlockTable::kNowhere);
      table.expand(table.find(address), found);
      ASSERT_EQ(facts_of(found), facts_of(block));
    }
  }

  std::mt19937_64 random{1};
  std::map<uint64_t, Block> expected;
};

TEST_F(BlockTableTest, AgreesWithAMapAsItGrowsAndShrinks) {
  BlockTable table;
  for (const uint64_t puts_in_ten : {8, 1, 6, 0}) {
    for (int round = 0; round < 12'000; ++round) {
      const uint64_t address = random() % 4000 * 256;
      const BlockTable::Place place = table.find(address);
      ASSERT_EQ(place != BlockTable::kNowhere, expected.contains(address));
      if (random() % 10 < puts_in_ten) {
        put(table, address);
      } else if (expected.erase(address) != 0) {
        table.erase(place);
      }
      if (round == 9000) table.tidy();
    }
    table = BlockTable(table);
    expect_all_in(table);
  }
}

TEST_F(BlockTableTest, EveryFieldSurvivesACheckpoint) {
  RunState state;
  state.heaps = {std::nullopt, Heap{"cuda", 0}};
  for (int i = 0; i < 1000; ++i) put(state.ledger.to_change(kOnlyHeap).blocks, random());
  Replayer restored;
  for (const std::string& part : make_checkpoint(state).parts) {
    for_each_record(part, [&](Record type, std::string_view payload) {
      read_checkpoint_record(type, payload, restored);
    });
  }
  expect_all_in(restored.state.ledger[kOnlyHeap].blocks);
}

TEST(BlockTable, LetsGoOfWhatOnlyFreedBlocksUsed) {
  BlockTable table;
  const SiteRef kept = make_site({}), dropped = make_site({});
  table.add({.address = 1}, {}, kept, nullptr);
  table.add({.address = 2}, {}, dropped, nullptr);
  table.erase(table.find(2));
  table.tidy();
  EXPECT_EQ(std::pair(kept.use_count(), dropped.use_count()), std::pair(2L, 1L));

  // Without being told to, when ever-new ones come.
  const ContextRef first = make_context({});
  for (int i = 0; i < 10'000; ++i) {
    table.add({.address = 2}, {}, kept, i == 0 ? first : std::make_shared<const Context>());
    table.erase(table.find(2));
  }
  EXPECT_EQ(first.use_count(), 1);
}

}  // namespace
}  // namespace gpumemtrace
