#include "plan/streams.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "plan/arena.h"

namespace tk {
namespace {

/// Group g writes buffer g, and reads those that `reads[g]` lists.
Plan plan_of(const std::vector<std::vector<int>>& reads) {
  Plan plan;
  for (int g = 0; g < std::ssize(reads); ++g) {
    plan.buffers.push_back({.first = g, .last = g});
    plan.groups.push_back({.reads = reads[g], .writes = {g}});
    for (const int id : reads[g]) plan.buffers[id].last = g;
  }
  return plan;
}

/// Bit a of entry b says that group a ends before group b starts.
std::vector<uint64_t> predecessors(const StreamAssignment& streams) {
  std::vector<uint64_t> before(streams.steps.size());
  for (size_t b = 0; b < before.size(); ++b) {
    for (size_t a = 0; a < b; ++a) {
      const bool is_awaited = std::ranges::count(streams.steps[b].awaits, a) > 0;
      EXPECT_TRUE(!is_awaited || streams.steps[a].is_awaited);
      if (is_awaited || streams.steps[a].stream == streams.steps[b].stream) {
        before[b] |= before[a] | uint64_t{1} << a;
      }
    }
  }
  return before;
}

TEST(StreamAssignment, AChainTakesOneAndADiamondTwo) {
  Plan chain = plan_of({{}, {0}, {0, 1}, {2}});
  EXPECT_EQ(assign_streams(chain, 3).count, 1);
  Plan diamonds = plan_of({{}, {0}, {0}, {1, 2}, {3}, {3}, {4, 5}});
  EXPECT_EQ(assign_streams(diamonds, 0).count, 1);
  EXPECT_EQ(assign_streams(diamonds, 3).count, 2);
  EXPECT_EQ(diamonds.buffers[1].last, 3);  // What the first diamond used is free for the second.
}

TEST(StreamAssignment, OrderEveryTwoGroupsThatTouchTheSameMemory) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::vector<int>> reads(40);
    for (int g = 1; g < std::ssize(reads); ++g) {
      for (auto n = random() % 3; n > 0; --n) {
        reads[g].push_back(g - 1 - static_cast<int>(random() % std::min(g, 6)));
      }
    }
    Plan plan = plan_of(reads);
    const int extra = 1 + trial % 4;
    const StreamAssignment streams = assign_streams(plan, extra);
    ASSERT_GT(streams.count, 1);
    ASSERT_LE(streams.count, extra + 1);

    std::vector<Lifetime> blocks;
    for (const Buffer& buffer : plan.buffers) blocks.push_back({256, buffer.first, buffer.last});
    const std::vector<size_t> offsets = plan_arena(blocks).offsets;
    const auto touches = [&](int group, int written) {
      const auto aliases = [&](int id) { return offsets[id] == offsets[written]; };
      return aliases(group) || std::ranges::any_of(reads[group], aliases);
    };
    const std::vector<uint64_t> before = predecessors(streams);
    for (int b = 0; b < std::ssize(reads); ++b) {
      for (int a = 0; a < b; ++a) {
        if (touches(a, b) || touches(b, a)) {
          ASSERT_TRUE(before[b] >> a & 1) << "trial " << trial << ": " << a << " and " << b;
        }
      }
    }
  }
}

}  // namespace
}  // namespace tk
