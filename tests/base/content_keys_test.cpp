#include "base/content_keys.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace tk {
namespace {

TEST(ContentKeys, AreEqualExactlyWhereTheBytesAre) {
  for (const size_t size : {size_t{4000}, size_t{1} << 20}) {
    std::vector<std::string> runs;
    for (int copy = 0; copy < 2; ++copy) {
      for (const size_t place : {size / 4, size / 3, size_t{0}, size - 1})
        runs.emplace_back(size, 'a')[place] = 'b';
      runs.emplace_back(size + 1, 'a');
    }
    ContentKeys keys;
    std::vector<Digest> given;
    given.reserve(runs.size());
    for (const std::string& run : runs) given.push_back(keys.of(run));
    for (size_t i = 0; i < runs.size(); ++i) {
      for (size_t j = 0; j < i; ++j) EXPECT_EQ(given[i] == given[j], runs[i] == runs[j]) << i << j;
    }
  }
}

}  // namespace
}  // namespace tk
