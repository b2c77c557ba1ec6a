#include <gtest/gtest.h>

#include "base/error.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk {
namespace {

TEST(Graph, ConvolutionSizesAreSymbolic) {
  Graph graph;
  const Dim height = graph.new_symbol("height");
  const Value x = graph.add_input("x", {DType::f32, {1, 3, height, 224}});
  const Value w = graph.add_input("w", {DType::f32, {64, 3, 7, 7}});
  const Value y = conv(x, w, {{2, 2}, {1, 1}, {3, 3}, {3, 3}});
  EXPECT_EQ(y.shape(), (Shape{1, 64, (height + 1) / 2, 112}));
}

TEST(Graph, WhatCannotBeProvenBecomesARequirement) {
  Graph graph;
  const Value a = graph.add_input("a", {DType::f32, {2, graph.new_symbol("k")}});
  matmul(a, graph.add_input("b", {DType::f32, {5, 3}}));
  ASSERT_EQ(graph.requirements().size(), 1);
  Bindings bindings;
  bindings.bind(0, 4);
  EXPECT_EQ(bindings.evaluate(graph.requirements()[0].holds), 0);
  EXPECT_EQ(explain(graph.requirements()[0], bindings),
            "a matrix of 4 columns cannot multiply one of 5 rows");
}

TEST(Graph, UnsafeNodesAreRefused) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::f32, {2, 3}});
  EXPECT_THROW(slice_axis(x, 1, 2, 2), Error);
  EXPECT_THROW(slice_axis(x, 1, 0, 2, -1), Error);
  EXPECT_THROW(reshape(x, {-2, -3}), Error);
  EXPECT_THROW(transpose(x, {0, 0}), Error);
  EXPECT_THROW(expand(x, {4, 3}), Error);
  EXPECT_THROW(x + cast(x, DType::f16), Error);
  EXPECT_THROW(graph.add(Op::softmax, {}), Error);
}

TEST(Rewrite, KeepsAHostStepOnlyWhileItsSymbolIsUsed) {
  for (const bool used : {true, false}) {
    Graph graph;
    const Value count = graph.add_input("count", {DType::i64, {1}});
    const Value range = iota(graph, read_dims(count, "n"), 0);
    graph.add_output("y", used ? range : count);
    const auto copy = rewrite(graph, [](const Node&, Rewriter&) { return Value(); });
    EXPECT_EQ(copy->nodes().size(), used ? 3 : 1);
    EXPECT_EQ(copy->requirements().size(), used ? 1 : 0);
  }
}

}  // namespace
}  // namespace tk
