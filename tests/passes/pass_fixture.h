#pragma once

#include <gtest/gtest.h>

#include "base/text.h"
#include "eval/eval.h"
#include "ir/ops.h"
#include "passes/optimize.h"
#include "passes/random_graph.h"

namespace tk {

/// A test builds a graph, has it optimized and checked against itself, and looks at what is left.
class PassTest : public testing::Test {
 protected:
  Value input(const Shape& shape, DType dtype = DType::f32) {
    return graph.add_input(str("x{}", graph.inputs().size()), {dtype, shape});
  }

  /// Different at each call, and within [-scale, scale].
  Value weights(const Ints& shape, double scale = 0.25) {
    Tensor tensor(DType::f32, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      state_ = state_ * 1664525 + 1013904223;
      tensor.set_real(i, scale * (state_ / 0x1p31 - 1));
    }
    return constant(graph, tensor);
  }

  Value linear(Value x, int64_t columns) {
    return weights({columns}) + matmul(x, weights({x.dim(-1).value(), columns}));
  }

  virtual std::shared_ptr<Graph> transform(const OptimizeOptions& options) const {
    return optimize(graph, options);
  }

  /// Returns the first output of the optimized graph, after comparing runs at several sizes.
  Value run(const Values& outputs, const OptimizeOptions& options = {}, double tolerance = 1e-5) {
    for (const Value output : outputs) graph.add_output(str("y{}", graph.outputs().size()), output);
    optimized = transform(options);
    for (int seed = 0; seed < 8; ++seed) {
      const std::vector<Tensor> inputs = random_inputs(graph, seed);
      EXPECT_EQ(mismatch(evaluate(graph, inputs), evaluate(*optimized, inputs), tolerance), "");
    }
    return optimized->outputs()[0].value;
  }

  Values all(Op op) const {
    Values found;
    for (const Node* node : optimized->nodes()) {
      if (node->op == op) found.push_back(node->result());
    }
    return found;
  }

  /// The one use of `op`. Throws, and so fails the test, unless there is exactly one.
  Value only(Op op) const {
    const Values found = all(op);
    if (found.size() != 1)
      throw std::logic_error(str("{} uses of {} in {}", found.size(), op, ops()));
    return found[0];
  }

  /// The primitives left, in order, without inputs and constants.
  std::string ops() const {
    std::vector<Op> found;
    for (const Node* node : optimized->nodes()) {
      if (node->op != Op::input && node->op != Op::constant) found.push_back(node->op);
    }
    return join(found, " ");
  }

  Graph graph;
  Dim batch = graph.new_symbol("batch", {1, 3});
  Dim length = graph.new_symbol("length", {1, 6});
  Dim past = graph.new_symbol("past", {0, 4});
  std::shared_ptr<Graph> optimized;

 private:
  uint32_t state_ = 1;
};

}  // namespace tk
