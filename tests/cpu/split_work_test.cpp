#include "cpu/split_work.h"

#include <algorithm>

#include "cpu/against_eval.h"
#include "eval/loops.h"

namespace tk {
namespace {

using enum DType;

class SplitWork : public AgainstEval {
 protected:
  /// The device runs the pieces, and `evaluate` the whole.
  testing::AssertionResult agrees_in_pieces(int64_t piece_size, double tolerance = 0) {
    const std::shared_ptr<const Graph> split = cpu::split_work(graph, piece_size);
    was_split = split != graph;
    return agrees_with(split, tolerance);
  }

  int64_t size_of(Value x, int64_t axis) const { return x.dim(axis).value(); }

  Value regrouped(Value x) {
    const int64_t axis = below(x.rank() - 1);
    const int64_t both = size_of(x, axis) * size_of(x, axis + 1);
    int64_t outer = 1 + below(both);
    while (both % outer != 0) --outer;
    Shape shape = x.shape();
    shape[axis] = outer;
    shape[axis + 1] = both / outer;
    return reshape(x, shape);
  }

  Value convolved(Value x) {
    const int64_t channels = size_of(x, 1);
    Ints filter = {channels, 1};
    Window window;
    for (const int axis : {2, 3}) {
      const int64_t dilation = 1 + below(2);
      filter.push_back(1 + below(std::min<int64_t>(3, 1 + (size_of(x, axis) - 1) / dilation)));
      window.strides.push_back(1 + below(2));
      window.dilations.push_back(dilation);
      window.before.emplace_back(below(4));
      window.after.emplace_back(below(4));
    }
    return conv(x, input(to_shape(filter)), window, channels);
  }

  Value random_step(Value x) {
    const int64_t axis = below(x.rank());
    const int64_t size = size_of(x, axis);
    Shape flat = x.shape();
    flat[axis] = 1;
    Ints order = host::all_axes(x.rank());
    std::ranges::shuffle(order, random);
    Dims widths(x.rank());
    widths[axis] = 1;
    switch (below(13)) {
      case 0: return x + input(flat);
      case 1: return transpose(x, order);
      case 2: return regrouped(x);
      case 3: return slice_axis(x, axis, size - 1, (size + 1) / 2, -1 - below(2));
      case 4: return concat({x, -x}, axis);
      case 5: return pad(x, scalar(*graph, f32, 1), widths, widths);
      case 6: return x - reduce(Reduction::max, x, {axis});
      case 7: return gather(x, input({1 + below(40)}, i64), axis);
      case 8: return matmul(x, input({x.dim(-1), 1 + below(8)}));
      case 9: return scan(Reduction::sum, x, axis);
      case 10: return expand(reduce(Reduction::sum, x, {axis}), x.shape());
      case 11: return softmax(x, axis);
      default: return convolved(x);
    }
  }

  bool was_split = false;
};

TEST_F(SplitWork, KeepsTheResultOfRandomGraphs) {
  int splits = 0;
  for (int trial = 0; trial < 400; ++trial) {
    start_over();
    Value x = input({1 + below(6), 1 + below(4), 1 + below(24), 1 + below(24)});
    for (int64_t steps = 2 + below(5); steps > 0; --steps) {
      x = random_step(x);
      if (below(12) == 0) output(x);
    }
    output(x);
    ASSERT_TRUE(agrees_in_pieces(64 << below(4), 1e-4)) << "trial " << trial;
    splits += was_split ? 1 : 0;
  }
  EXPECT_GT(splits, 100);
}

TEST_F(SplitWork, GivesEachBandOfAnImageItsHaloAndItsPadding) {
  for (const int64_t stride : {1, 2, 3}) {
    for (const int64_t before : {0, 1, 4}) {
      start_over();
      const Value image = unary(Op::abs, input({1, 2, 100, 16}));
      const Window window{{stride, 1}, {2, 1}, {before, 1}, {4 - before, 1}};
      output(conv(image, weight({3, 2, 3, 3}), window));
      EXPECT_TRUE(agrees_in_pieces(1024));
      EXPECT_TRUE(was_split);
    }
  }
}

TEST_F(SplitWork, LeavesAGraphWholeWhoseWeightsOutweighItsTemporaries) {
  for (const int64_t rows : {8, 4096}) {
    start_over();
    const Value picked = gather(weight({rows, 16}), input({4096}, i64), 0);
    output(reduce(Reduction::sum, scan(Reduction::sum, picked, 1), {1}));
    EXPECT_TRUE(agrees_in_pieces(1024));
    EXPECT_EQ(was_split, rows == 8);
  }
}

TEST_F(SplitWork, StoresNoRowsThatItGathersFromATableOfAnySize) {
  const Value table = input({size(50), 256});
  const Value samples = gather(table, input({4096, 4}, i64), 0) * input({4096, 4, 1});
  output(transpose(reduce(Reduction::sum, samples, {1}) * 0.25, {2, 1, 0}));
  EXPECT_TRUE(agrees());
  EXPECT_LT(program->arena_size(), 4096 * 256);
}

TEST_F(SplitWork, CutsTheInnermostAxisOfAnInputIntoWholeCacheLines) {
  const Value planes = transpose(input({4096, 64}), {1, 0});
  output(transpose(unary(Op::abs, scan(Reduction::sum, unary(Op::abs, planes), 1)), {1, 0}));
  const auto split = cpu::split_work(graph, 1024);
  const Value joined = split->outputs()[0].value;
  ASSERT_TRUE(joined.is(Op::concat));
  EXPECT_EQ(joined.node().inputs.size(), 64 / 16);
}

TEST_F(SplitWork, KeepsLessThanOneWholeTemporaryByDefault) {
  const Value rows = scan(Reduction::sum, unary(Op::abs, input({4096, 256})), 1);
  output(reduce(Reduction::max, rows, {1}));
  EXPECT_TRUE(agrees());
  EXPECT_LT(program->arena_size(), 4096 * 256);
}

}  // namespace
}  // namespace tk
