// The small parts from which the record path is built.
#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "preload/platform/brief_mutex.h"
#include "preload/platform/key_sum.h"
#include "preload/platform/memo.h"
#include "preload/sources/torch/role_table.h"

namespace gpumemtrace {
namespace {

TEST(Memo, GivesEachKeyItsOwnValueInAnyOrder) {
  Memo<uint64_t, 64> memo;
  std::map<Digest, uint64_t> expected;
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp,cert-msc32-c): a failure must repeat
  for (int turn = 0; turn < 20'000; ++turn) {
    const uint64_t number = random() % 8 != 0 ? turn % 30 : random() % 40;
    const Digest key{number % 7, number / 7};
    ASSERT_EQ(memo[key]++, expected[key]++);
  }
}

TEST(Memo, ForgetsAllWhenItIsFullAndNeverGivesAnotherKeysValue) {
  Memo<uint64_t, 4> memo;
  for (uint64_t key = 0; key < 5; ++key) memo[{key, 0}] = key + 1;
  EXPECT_EQ((memo[{4, 0}]), 5);
  EXPECT_EQ((memo[{0, 0}]), 0);

  const Digest same_hash{4 ^ KeyHash()(uint64_t{1}), 1};
  EXPECT_EQ(memo[same_hash], 0);
}

TEST(KeySum, TellsOrderAndLengthApart) {
  const auto digest = [](std::initializer_list<uint64_t> words) {
    KeySum sum;
    for (size_t position = 0; const uint64_t word : words) sum.add(position++, word, 0);
    return sum.digest();
  };
  EXPECT_EQ(digest({}), Digest());
  const std::set<Digest> all{digest({}),     digest({0}),       digest({0, 0}),   digest({2, 3}),
                             digest({3, 2}), digest({2, 2, 2}), digest({3, 0, 3})};
  EXPECT_EQ(all.size(), 7);
}

TEST(RoleTable, AgreesWithAMapThroughGrowthAndErasure) {
  torch::RoleTable table;
  std::map<uint64_t, uint64_t> expected;
  std::mt19937_64 random(2);  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  for (uint64_t turn = 1; turn < 50'000; ++turn) {
    const uint64_t address = 512 * (1 + random() % (1 + turn / 50));
    table.prefetch(address);
    torch::RoleTable::Entry* found = table.find(address);
    ASSERT_EQ(found != nullptr, expected.contains(address));
    if (found) {
      ASSERT_EQ(found->requested, expected[address]);
    }
    if (found && random() % 2 == 0) {
      table.erase(*found);
      expected.erase(address);
    } else {
      table.put({.address = address, .requested = expected[address] = turn});
    }
    ASSERT_EQ(table.size(), expected.size());
  }
  EXPECT_EQ(table.find(0), nullptr);
}

TEST(BriefMutex, AdmitsOneThreadAtATimeAlsoWhenItsHolderSleeps) {
  BriefMutex mutex;
  uint64_t count = 0;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 2000; ++turn) {
        const std::lock_guard lock(mutex);
        const uint64_t before = count;
        if (turn % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        count = before + 1;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(count, 16'000);
}

}  // namespace
}  // namespace gpumemtrace
