#include "plan/size_classes.h"

#include <gtest/gtest.h>

#include "ir/ops.h"

namespace tk {
namespace {

class SizeClassesTest : public testing::Test {
 protected:
  /// Of a product whose rows have these axes, beside a cache of `past` entries.
  SizeClasses classes_of(Shape rows) {
    graph.add_input("cache", {DType::f32, {batch, length, past}});
    rows.emplace_back(8);
    matmul(graph.add_input("x", {DType::f32, rows}), constant(graph, Tensor(DType::f32, {8, 8})));
    return SizeClasses(graph);
  }

  static Bindings sizes(const Ints& values) {
    Bindings bindings;
    for (int symbol = 0; symbol < std::ssize(values); ++symbol)
      bindings.bind(symbol, values[symbol]);
    return bindings;
  }

  Graph graph;
  Dim batch = graph.new_symbol("batch");
  Dim length = graph.new_symbol("length");
  Dim past = graph.new_symbol("past", {0, 1000});
};

TEST_F(SizeClassesTest, WhatRoundingAddsToALengthIsTakenFromTheBatch) {
  const SizeClasses classes = classes_of({batch, length});
  EXPECT_EQ(classes.typical(sizes({5, 130, 0})), sizes({4, 256, 0}));
  EXPECT_EQ(classes.typical(sizes({5, 250, 0})), sizes({8, 256, 0}));
  EXPECT_EQ(classes.finely_typical(sizes({7, 130, 0})), sizes({6, 192, 0}));
  EXPECT_EQ(classes.lowest(sizes({4, 256, 64})), sizes({4, 129, 33}));
}

TEST_F(SizeClassesTest, ACacheTakesNothingFromTheBatch) {
  const SizeClasses classes = classes_of({batch * length});
  EXPECT_EQ(classes.typical(sizes({5, 1, 300})), sizes({8, 1, 512}));
  EXPECT_EQ(classes.typical(sizes({5, 1, 600})), sizes({8, 1, 1000}));
  EXPECT_EQ(classes.lowest(sizes({8, 1, 512})), sizes({5, 1, 257}));
}

TEST_F(SizeClassesTest, TheTermsOfASumAreRoundedApart) {
  const SizeClasses classes = classes_of({batch, length + past});
  EXPECT_EQ(classes.typical(sizes({5, 130, 130})), sizes({8, 256, 256}));
}

TEST_F(SizeClassesTest, AClassCoversItsShapesAndHasUnderTwiceTheirRows) {
  const SizeClasses classes = classes_of({batch, length});
  for (int64_t entries = 1; entries <= 40; ++entries) {
    for (int64_t tokens = 1; tokens <= 300; tokens += 7) {
      const Bindings own = sizes({entries, tokens, 3});
      for (const Bindings& size_class : {classes.typical(own), classes.finely_typical(own)}) {
        const int64_t rows = size_class.evaluate(batch * length);
        ASSERT_GE(rows, entries * tokens);
        ASSERT_LT(rows, 2 * entries * tokens);
        ASSERT_TRUE(classes.covers(size_class, own));
      }
    }
  }
  EXPECT_FALSE(classes.covers(sizes({4, 256, 3}), sizes({8, 129, 3})));
  EXPECT_FALSE(classes.covers(sizes({4, 256, 3}), sizes({1, 257, 3})));
  EXPECT_EQ(classes.distance(sizes({4, 256, 3}), sizes({8, 128, 3})), 1);
}

}  // namespace
}  // namespace tk
