#include "plan/plan.h"

#include <gtest/gtest.h>

#include <random>

#include "base/text.h"
#include "ir/ops.h"
#include "plan/arena.h"

namespace tk {
namespace {

class Planner : public testing::Test {
 protected:
  Value input(const Shape& shape, DType dtype = DType::f32) {
    return graph.add_input("x", {dtype, shape});
  }
  Value weight(const Ints& shape) { return constant(graph, Tensor(DType::f32, shape)); }

  /// The names of the groups, for a device that wants matrices and channels-last images.
  std::string groups(Value output) {
    graph.add_output("y", output);
    const auto need = [](const Node& node, size_t position) -> Need {
      const int rank = node.inputs[position].rank();
      if (node.op == Op::conv) return {Need::Kind::dense, channels_last(rank)};
      if (node.op == Op::matmul) return {Need::Kind::matrix, row_major(rank)};
      if (node.op == Op::attention && position < 3) return {Need::Kind::strided, row_major(rank)};
      return {};
    };
    plan = make_plan(graph, {need, [](const Node&) { return true; }}, Indexer());
    std::vector<std::string> names;
    for (const Group& group : plan.groups) names.push_back(name_of(group));
    return join(names, " ");
  }

  const Buffer& written_by(size_t group) const {
    return plan.buffers[plan.groups[group].writes.at(0)];
  }

  Graph graph;
  Dim batch = graph.new_symbol("batch");
  Dim length = graph.new_symbol("length");
  Plan plan;
};

TEST_F(Planner, AResidualJoinsTheLaterConvolution) {
  const Window same = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Value x = input({batch, 8, length, 5});
  const Value first = conv(x, weight({8, 8, 3, 3}), same);
  const Value second = conv(first, weight({8, 8, 3, 3}), same);
  EXPECT_EQ(groups(unary(Op::tanh, second + first)), "input conv conv+add+tanh");
  EXPECT_EQ(written_by(1).order, (AxisOrder{0, 2, 3, 1}));
  EXPECT_EQ(written_by(2).home, Buffer::Home::output);
}

TEST_F(Planner, AModulatedNormAddsOneToItsScaleItself) {
  EXPECT_EQ(
      groups(normalize(input({batch, 5, 8}), 1e-5) * (input({batch, 1, 8}) + weight({1, 1, 1}))),
      "normalize+mul");
}

TEST_F(Planner, ATableThatLayersShareIsJoinedOnce) {
  const Value table = concat({input({1, 5, 2}), input({1, 5, 6})}, 2);
  Value x = input({3, 5, 8});
  for (int layer = 0; layer < 3; ++layer) x = softmax(x * table);
  EXPECT_EQ(groups(x), "concat softmax+mul softmax+mul softmax");
}

TEST_F(Planner, ATableOfRepeatedColumnsKeepsItsRows) {
  const Value table =
      reshape(expand(reshape(input({1, 5, 4}), {1, 5, 4, 1}), {1, 5, 4, 2}), {1, 5, 8});
  EXPECT_EQ(groups(input({3, 5, 8}) * unary(Op::cos, table)), "cos mul");
  EXPECT_EQ(written_by(0).order, row_major(3));
}

TEST_F(Planner, WhatAMaskLooksUpIsStoredAsNarrowAsItIs) {
  const Value x = input({batch, 2, length, 8});
  const Value table = input({9}, DType::f16);
  const Value bias = cast(gather(table, input({1, 2, length, length}, DType::i64), 0), DType::f32);
  const Value is_seen =
      gather(input({9}, DType::boolean), input({batch, 1, 1, length}, DType::i64), 0);
  const Value mask = select(is_seen, bias, scalar_like(bias, -3e38));
  EXPECT_EQ(groups(attention(x, x, x, {.mask = mask})), "gather+cast gather attention");
  EXPECT_EQ(written_by(0).dtype(), DType::f16);
}

TEST_F(Planner, AttentionNeedsNoCopyOnEitherSide) {
  const Value qkv = matmul(input({batch, length, 16}), weight({16, 48}));
  const auto heads = [&](int64_t start) {
    return transpose(reshape(slice_axis(qkv, 2, start, 16), {batch, length, 2, 8}), {0, 2, 1, 3});
  };
  const Value mixed = attention(heads(0), heads(16), heads(32), {});
  const Value joined = reshape(transpose(mixed, {0, 2, 1, 3}), {batch, length, 16});
  EXPECT_EQ(groups(matmul(joined, weight({16, 16}))), "matmul attention matmul");
  EXPECT_EQ(plan.groups[0].writes.size(), 1);
}

TEST_F(Planner, WorkThatIsBroadcastIsDoneOnceAndFirst) {
  const Value product = matmul(input({batch, 16}), weight({16, 4}));
  EXPECT_EQ(groups(product * unary(Op::exp, input({4}))), "exp matmul+mul");
}

TEST_F(Planner, AValueMetAtTwoIndicesDoesNotJoin) {
  const Value square = matmul(input({4, 16}), weight({16, 4}));
  EXPECT_EQ(groups(square + transpose(square, {1, 0})), "matmul add");
}

TEST_F(Planner, QuantizedDataIsStoredNarrow) {
  const Value codes = cast(softmax(input({batch, 16})), DType::i8);
  EXPECT_EQ(groups(softmax(cast(codes, DType::f32) * 0.5)), "softmax+cast softmax");
  EXPECT_EQ(written_by(0).value.dtype(), DType::i8);
}

TEST_F(Planner, AHalfValueIsStoredNarrowForItsWideReaders) {
  const Value half = cast(matmul(input({batch, 16}), weight({16, 4})), DType::f16);
  const Value wide = cast(half, DType::f32);
  groups(wide / reduce(Reduction::sum, wide * wide, {0}));
  EXPECT_EQ(plan.groups[0].writes.size(), 1);
  EXPECT_EQ(written_by(0).value, half);
}

TEST_F(Planner, ASumOfBroadcastIndicesIsNeverStored) {
  const Value places = input({1, length}, DType::i64) + input({batch, 1}, DType::i64);
  EXPECT_EQ(groups(gather(input({64}), places, 0) * gather(input({32}), places, 0)), "mul");
}

TEST(Arena, BlocksThatAreAliveTogetherNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> blocks;
  for (int first = 0; first < 300; ++first)
    blocks.push_back({random() % 5000, first, first + static_cast<int>(random() % 70)});
  const ArenaPlan arena = plan_arena(blocks);
  for (size_t a = 0; a < blocks.size(); ++a) {
    ASSERT_LE(arena.offsets[a] + blocks[a].size, arena.size);
    for (size_t b = a + 1; b < blocks.size() && blocks[b].first <= blocks[a].last; ++b) {
      ASSERT_TRUE(arena.offsets[a] + blocks[a].size <= arena.offsets[b] ||
                  arena.offsets[b] + blocks[b].size <= arena.offsets[a]);
    }
  }
}

TEST(Arena, AChainNeedsRoomForTwo) {
  const std::vector<Lifetime> chain = {{1024, 0, 1}, {1024, 1, 2}, {1024, 2, 3}, {1024, 3, 4}};
  EXPECT_EQ(plan_arena(chain).size, 2048);
}

}  // namespace
}  // namespace tk
