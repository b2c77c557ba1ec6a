#include "base/flat_map.h"

#include <gtest/gtest.h>

namespace tk {
namespace {

struct FewHashes {
  size_t operator()(int key) const { return key % 7; }
};

TEST(FlatMap, KeepsTheFirstValueOfEachKeyThroughGrowthAndCollisions) {
  FlatMap<int, int, FewHashes> map;
  for (int key = 0; key < 500; ++key) {
    ASSERT_EQ(map.find(key), nullptr);
    ASSERT_TRUE(map.insert(key, -key).second);
  }
  for (int key = 0; key < 500; ++key) {
    ASSERT_FALSE(map.insert(key, 1).second);
    ASSERT_EQ(*map.find(key), -key);
  }
}

}  // namespace
}  // namespace tk
