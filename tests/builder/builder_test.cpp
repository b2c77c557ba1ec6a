#include "builder/builder.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "format/ports.h"

namespace tk {
namespace {

constexpr int64_t kAny = Range::kUnbounded;

/// y = (a + b) w, for a and b of [batch, 3].
class Builder : public testing::Test {
 protected:
  Builder() {
    const Extents shape = {{.name = "batch"}, {.size = 3}};
    NetworkTensor& a = network.add_input("a", DType::f32, shape);
    NetworkTensor& b = network.add_input("b", DType::f32, shape);
    NetworkTensor& weights = network.new_tensor("w");
    weights.weights = Tensor::of_reals(DType::f32, {3, 2}, {1, 2, 3, 4, 5, 6});
    network.mark_output(apply("MatMul", {&apply("Add", {&a, &b}), &weights}));
  }

  NetworkTensor& apply(const std::string& op_type, NetworkTensors inputs) {
    NetworkTensor& result = network.new_tensor(op_type + " result");
    network.add_node({.name = op_type,
                      .op_type = op_type,
                      .opset = 17,
                      .inputs = std::move(inputs),
                      .outputs = {&result}});
    return result;
  }

  static Bounds batches(int64_t min, int64_t opt, int64_t max) {
    return {{min, 3}, {opt, 3}, {max, 3}};
  }

  EngineFile build(std::vector<Profile> profiles) const {
    return read_engine(build_engine(network, {.profiles = std::move(profiles)}));
  }

  void expect_refused(const Profile& profile, const char* words) const {
    try {
      build({profile});
      ADD_FAILURE() << "accepted: " << words;
    } catch (const Error& error) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error.what());
    }
  }

  Network network;
};

TEST_F(Builder, AcceptsAnySizeWithoutAProfile) {
  const EngineFile file = build({});
  ASSERT_EQ(file.profiles.size(), 1U);
  EXPECT_EQ(file.profiles[0].shapes.at("a"), batches(0, 1, kAny));
  EXPECT_EQ(to_string(ports_of(*file.graph)[2].type), "float32[batch, 2]");
}

TEST_F(Builder, BoundsEveryInputThatSharesADimension) {
  const EngineFile file =
      build({{.shapes = {{"a", batches(2, 4, 8)}}},
             {.shapes = {{"a", batches(1, 16, 32)}, {"b", batches(20, 20, 64)}}}});
  EXPECT_EQ(file.profiles[0].shapes.at("b"), batches(2, 4, 8));
  EXPECT_EQ(file.profiles[1].shapes.at("a"), batches(20, 20, 32));
  EXPECT_EQ(file.graph->inputs()[1].dim(0).range(), (Range{1, 32}));
}

TEST_F(Builder, FixesADimensionThatHasOneSize) {
  const EngineFile file = build({{.shapes = {{"b", batches(5, 5, 5)}}}});
  EXPECT_EQ(to_string(ports_of(*file.graph)[2].type), "float32[5, 2]");
  EXPECT_EQ(file.profiles[0].shapes.at("a"), batches(5, 5, 5));
}

TEST_F(Builder, ExplainsABadProfile) {
  expect_refused({.shapes = {{"c", batches(1, 1, 1)}}},
                 "'c', but the model's inputs are ['a', 'b']");
  expect_refused({.shapes = {{"a", {{1}, {1}, {1}}}}}, "[1] has 1 entries, but needs 2");
  expect_refused({.shapes = {{"a", batches(4, 2, 8)}}}, "must not decrease");
  expect_refused({.shapes = {{"a", batches(-1, 2, 8)}}}, "negative");
  expect_refused({.shapes = {{"a", {{1, 3}, {1, 3}, {1, 4}}}}}, "fixes dimension 1 at 3");
  expect_refused({.shapes = {{"a", batches(1, 1, 2)}, {"b", batches(3, 3, 4)}}}, "batch");
  expect_refused({.values = {{"a", {}}}}, "a shape input must hold integers");
}

TEST_F(Builder, MakesAShapeInputOfOneThatIsGivenValues) {
  network.mark_output(apply("Neg", {&network.add_input("count", DType::i32, {{.size = 1}})}));
  EXPECT_FALSE(ports_of(*build({}).graph)[2].is_shape_input);
  EXPECT_TRUE(ports_of(*build({{.values = {{"count", {{1}, {2}, {3}}}}}}).graph)[2].is_shape_input);
  expect_refused({.values = {{"count", {{1, 1}, {2, 2}, {3, 3}}}}}, "needs 1");
}

TEST_F(Builder, BoundsSizesByTheValuesOfAShapeInput) {
  NetworkTensor& sizes = network.add_input("sizes", DType::i64, {{.size = 2}});
  network.mark_output(apply("ConstantOfShape", {&sizes}));
  const EngineFile file = build({{.values = {{"sizes", {{1, 2}, {1, 2}, {5, 2}}}}},
                                 {.values = {{"sizes", {{3, 2}, {3, 2}, {9, 2}}}}}});
  const std::vector<Port> ports = ports_of(*file.graph);
  EXPECT_TRUE(ports[2].is_shape_input);
  EXPECT_FALSE(ports[4].is_data_dependent);
  EXPECT_EQ(ports[4].type.shape[0].range(), (Range{1, 9}));
  EXPECT_EQ(ports[4].type.shape[1].range(), (Range{2, 2}));
}

TEST_F(Builder, LowersThePrecisionInsideOnly) {
  const EngineFile file =
      read_engine(build_engine(network, {.settings = {.precision = DType::f16}}));
  const auto& nodes = file.graph->nodes();
  const auto product = std::ranges::find(nodes, Op::matmul, &Node::op);
  ASSERT_NE(product, nodes.end());
  EXPECT_EQ((*product)->types[0].dtype, DType::f16);
  for (const Port& port : ports_of(*file.graph)) EXPECT_EQ(port.type.dtype, DType::f32);
}

TEST_F(Builder, GivesTheSameBytesAfterACancelledBuild) {
  const Bytes first = build_engine(network, {});
  struct Cancelled {};
  const auto cancel = [](const std::string&, int done, int) {
    if (done == 2) throw Cancelled();
  };
  EXPECT_THROW(build_engine(network, {.progress = cancel}), Cancelled);
  EXPECT_EQ(build_engine(network, {}).view(), first.view());
}

}  // namespace
}  // namespace tk
