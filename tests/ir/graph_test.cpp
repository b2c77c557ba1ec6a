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

TEST(Rewrite, CopiesOnlyIfANodeIsReplacedOrDead) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::f32, {2}});
  graph.set_origin({std::make_shared<const Source>(Source{"first", "Sin"})});
  const Value sine = unary(Op::sin, x);
  graph.set_origin({std::make_shared<const Source>(Source{"second", "Cos"})});
  graph.add_output("y", unary(Op::cos, sine) + x);
  const Rule looks = [](const Node& old, Rewriter& into) {
    EXPECT_EQ(into[old.inputs[0]].op(), old.inputs[0].op());
    return Value();
  };
  EXPECT_EQ(rewrite_if_needed(graph, looks), nullptr);

  const auto changed = rewrite_if_needed(graph, [](const Node& old, Rewriter& into) {
    return old.op == Op::cos ? unary(Op::tan, into[old.inputs[0]]) : Value();
  });
  const Value tangent = changed->outputs()[0].value.input(0);
  EXPECT_EQ(tangent.op(), Op::tan);
  EXPECT_EQ(to_string(tangent.node().origin), "node 'second' (Cos)");
  EXPECT_EQ(to_string(tangent.input(0).node().origin), "node 'first' (Sin)");

  unary(Op::exp, x);
  EXPECT_EQ(rewrite_if_needed(graph, looks)->nodes().size(), 4);
}

TEST(Uses, ListsEachReadInOrder) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::f32, {2}});
  const Value square = x * x;
  const Value sum = square + x;
  const Uses uses(graph);
  EXPECT_EQ(std::vector(uses.readers(x).begin(), uses.readers(x).end()),
            (std::vector{&square.node(), &square.node(), &sum.node()}));
  EXPECT_EQ(uses.count(square), 1);
  EXPECT_EQ(uses.count(sum), 0);
}

}  // namespace
}  // namespace tk
