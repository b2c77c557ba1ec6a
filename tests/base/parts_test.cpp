#include "base/parts.h"

#include <gtest/gtest.h>

#include <stdexcept>
#include <vector>

namespace tk {
namespace {

TEST(Parts, TakeEachItemOnce) {
  for (const int64_t count : {0, 1, 19, 20, 21, 1003}) {
    std::vector<int> visits(count);
    in_parts(count, 10, [&](int64_t begin, int64_t end) {
      EXPECT_GE(end - begin, std::min<int64_t>(count, 10));
      for (int64_t i = begin; i < end; ++i) ++visits[i];
    });
    EXPECT_EQ(visits, std::vector<int>(count, 1));
  }
}

TEST(Parts, PassOnAnErrorOfTheLast) {
  const auto work = [](int64_t, int64_t end) {
    if (end == 100) throw std::range_error("the last");
  };
  EXPECT_THROW(in_parts(100, 1, work), std::range_error);
}

}  // namespace
}  // namespace tk
