#include "cuda/compile/merge_convs.h"

#include "ir/rewrite.h"
#include "passes/pass_fixture.h"

namespace tk::cuda {
namespace {

class ConvSums : public PassTest {
 protected:
  struct Filter {
    Ints taps = {1, 1};
    Dims padding = {0, 0};
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t groups = 1;
  };

  std::shared_ptr<Graph> transform(const OptimizeOptions&) const override {
    const std::shared_ptr<Graph> merged = merge_convs(graph);
    return merged ? merged : rewrite(graph, [](const Node&, Rewriter&) { return Value(); });
  }

  /// With a bias.
  Value layer(Value from, int64_t filters, const Filter& f) {
    const Value w = weights({filters, from.dim(1).value() / f.groups, f.taps[0], f.taps[1]});
    const Window window{{f.stride, f.stride}, {f.dilation, f.dilation}, f.padding, f.padding};
    return conv(from, w, window, f.groups) + weights({1, filters, 1, 1});
  }

  Value x = input({batch, 8, length, 5});
};

TEST_F(ConvSums, ACrossGetsNoCornersThatCouldMeetANan) {
  run({layer(x, 8, {{1, 3}, {0, 1}}) + layer(x, 8, {{3, 1}, {1, 0}})});
  EXPECT_EQ(all(Op::conv).size(), 2);
}

TEST_F(ConvSums, SmallerFiltersGoIntoALargerOne) {
  run({layer(x, 8, {}) + x + layer(x, 8, {{5, 3}, {2, 1}}) + layer(x, 8, {{3, 1}, {1, 0}})});
  EXPECT_EQ(ops(), "conv add add add add");
  EXPECT_EQ(only(Op::conv).input(1).shape(), (Shape{8, 8, 5, 3}));
}

TEST_F(ConvSums, StridesDilationsAndGroupsCarryOver) {
  const Filter wide{.taps = {3, 3}, .padding = {2, 2}, .stride = 2, .dilation = 2, .groups = 8};
  run({layer(x, 8, wide) + layer(x, 8, {.stride = 2, .groups = 8})});
  EXPECT_EQ(ops(), "conv add add");
}

TEST_F(ConvSums, FiltersThatMeetOtherPixelsStayApart) {
  const Filter dense{{3, 3}, {1, 1}};
  run({layer(x, 8, {.taps = {3, 3}, .padding = {2, 2}, .dilation = 2}) + layer(x, 8, dense),
       layer(x, 8, {.taps = {2, 2}, .padding = {1, 1}, .dilation = 2}) + layer(x, 8, {}),
       layer(x, 8, dense) + layer(x, 8, {.groups = 2})});
  EXPECT_EQ(all(Op::conv).size(), 6);
}

TEST_F(ConvSums, AShortcutJoinsTheLastFilters) {
  const Value inner = unary(Op::tanh, layer(x, 8, {{3, 3}, {1, 1}, 2}));
  run({layer(inner, 16, {}) + layer(x, 16, {.stride = 2})});
  EXPECT_EQ(ops(), "conv add tanh slice concat conv add add");
}

TEST_F(ConvSums, InputsWiderThanTheResultAreNotJoined) {
  run({layer(unary(Op::tanh, x), 8, {}) + layer(x, 8, {})});
  EXPECT_EQ(all(Op::conv).size(), 2);
}

TEST_F(ConvSums, TermsThatAreReadAgainOrBroadcastStay) {
  const Value seen = layer(x, 8, {});
  const Value pooled = reduce(Reduction::mean, x, {2, 3});
  run({seen + layer(x, 8, {}), seen, layer(pooled, 16, {}) + layer(x, 16, {})});
  EXPECT_EQ(all(Op::conv).size(), 4);
}

}  // namespace
}  // namespace tk::cuda
