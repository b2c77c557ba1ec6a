#include "format/engine_file.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "format/ports.h"
#include "format/seal.h"
#include "ir/ops.h"

namespace tk {
namespace {

Tensor ramp(Ints shape) {
  Tensor tensor(DType::f32, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_real(i, static_cast<double>(i));
  return tensor;
}

/// Has every kind of attribute and of expression, a requirement and a subgraph.
EngineFile sample() {
  const auto graph = std::make_shared<Graph>();
  const Dim rows = graph->new_symbol("rows {0} 行", {1, 64});
  const Dim other = graph->new_symbol("other");
  const Value x = graph->add_input("x", {DType::f32, {rows, 4}});
  const Value y = graph->add_input("y", {DType::f32, {other, 1}});
  const Value flag = graph->add_input("flag", {DType::boolean, {}});

  graph->set_origin({std::make_shared<Source>(Source{"dense", "Gemm"})});
  graph->require(equal(rows % 2, 0), "{} rows are not even", {rows});
  const Value dense = softmax(matmul(x, constant(*graph, ramp({4, 3}))) + y);
  graph->add_output("dense", normalize(transpose(dense, {1, 0}), -0.0));
  graph->add_output(
      "sizes",
      dims_tensor(*graph, {rows / 3 - 7, min(rows, other) * max(rows, other), less(rows, other)},
                  {3}));

  const auto body = graph->relative();
  body->add_output("", body->add_input("", x.type()) * 2);
  const std::shared_ptr<const Graph> shared = body;
  graph->add_output(
      "twice",
      graph->add(Op::branch, {flag, x}, {{"then", shared}, {"else", shared}, {"shapes", x.shape()}})
          .result());

  const Profile profile{.shapes = {{"x", {{2, 4}, {8, 4}, {64, 4}}},
                                   {"y", {{0, 1}, {1, 1}, {Range::kUnbounded, 1}}},
                                   {"flag", {}}}};
  return {.name = "sample",
          .settings = {.precision = DType::bf16,
                       .optimization_level = 1,
                       .tf32 = false,
                       .cudnn = false,
                       .workspace_limit = 1 << 20,
                       .shared_limit = 50'000,
                       .profiling_verbosity = 2},
          .graph = graph,
          .profiles = {profile, profile}};
}

EngineFile file_of(const std::shared_ptr<Graph>& graph) {
  return {.graph = graph, .profiles = {{}}};
}

testing::AssertionResult is_refused(const Bytes& bytes, std::string_view words) {
  try {
    read_engine(bytes);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

Bytes bytes_of(std::string_view text) { return Bytes::copy(text.data(), text.size()); }

/// The sample with a name of the same length in place of `from`.
Bytes renamed(std::string_view from, std::string_view to) {
  const Bytes good = write_engine(sample());
  std::string body(good.view().substr(kEngineHeaderSize));
  body.replace(body.find(from), from.size(), to);
  return seal(body, read_header(good.view()).graph_size);
}

TEST(EngineFile, GivesBackWhatWasWritten) {
  const EngineFile written = sample();
  const EngineFile read = read_engine(write_engine(written));
  EXPECT_EQ(read.name, "sample");
  EXPECT_EQ(read.settings, written.settings);
  EXPECT_EQ(read.profiles, written.profiles);
  EXPECT_EQ(to_string(*read.graph), to_string(*written.graph));
  EXPECT_EQ(read.graph->symbols()[0].range(), (Range{1, 64}));
  EXPECT_TRUE(std::signbit(read.graph->outputs()[0].value.attributes().real("epsilon")));

  const Requirement& even = read.graph->requirements()[0];
  Bindings bindings;
  bindings.bind(0, 5);
  EXPECT_EQ(explain(even, bindings), "5 rows are not even");
  EXPECT_EQ(to_string(even.origin), "node 'dense' (Gemm)");
}

TEST(EngineFile, HasTheSameBytesEveryTime) {
  const Bytes first = write_engine(sample());
  EXPECT_EQ(write_engine(sample()).view(), first.view());
  EXPECT_EQ(write_engine(read_engine(first)).view(), first.view());
}

TEST(EngineFile, StoresEqualWeightsOnceAndReadsThemInPlace) {
  const auto graph = std::make_shared<Graph>();
  graph->add_output("odd", constant(*graph, Tensor::of_integers(DType::i8, {3}, {1, -2, 3})));
  graph->add_output("empty", constant(*graph, ramp({0})));
  graph->add_output("a", constant(*graph, ramp({100, 100})));
  graph->add_output("b", constant(*graph, ramp({10000})));
  const Bytes bytes = write_engine(file_of(graph));
  EXPECT_LT(bytes.size(), 42000U);

  const EngineFile file = read_engine(bytes);
  const auto weight = [&](int output) { return *file.graph->outputs()[output].value.constant(); };
  EXPECT_EQ(weight(0).integer(1), -2);
  EXPECT_EQ(weight(3).real(9999), 9999);
  EXPECT_EQ(weight(2).bytes().data(), weight(3).bytes().data());
  const auto offset = static_cast<size_t>(weight(2).bytes().data() - bytes.data());
  EXPECT_LT(offset, bytes.size());
  EXPECT_EQ(offset % 64, 0U);
}

TEST(EngineFile, ReadsFromAnyAddress) {
  const std::string shifted = " " + std::string(write_engine(sample()).view());
  const EngineFile file = read_engine(Bytes::borrow(shifted.data() + 1, shifted.size() - 1));
  EXPECT_EQ(to_string(*file.graph), to_string(*sample().graph));
}

TEST(EngineFile, NamesFilesThatAreNotOurs) {
  EXPECT_TRUE(is_refused({}, "empty"));
  EXPECT_TRUE(is_refused(bytes_of("\x08\x0a\x12\x07pytorch"), "not a Tensorkiln engine"));
  EXPECT_TRUE(is_refused(bytes_of("ftrt...."), "NVIDIA"));
  EXPECT_TRUE(is_refused(bytes_of("ptrt...."), "NVIDIA"));
}

TEST(EngineFile, NamesEveryTruncation) {
  const Bytes bytes = write_engine(sample());
  for (size_t size = 1; size < bytes.size(); ++size) {
    ASSERT_TRUE(is_refused(bytes_of(bytes.view().substr(0, size)), "truncated")) << size;
  }
}

TEST(EngineFile, NamesDamageToAnyByteAfterTheMagic) {
  const Bytes bytes = write_engine(sample());
  for (size_t i = 8; i < bytes.size(); ++i) {
    bytes.mutable_data()[i] ^= std::byte{4};
    ASSERT_TRUE(is_refused(bytes, "damaged")) << i;
    bytes.mutable_data()[i] ^= std::byte{4};
  }
  EXPECT_TRUE(is_refused(bytes_of(std::string(bytes.view()) + "\n"), "damaged"));
}

TEST(EngineFile, NamesWhatOnlyANewerReleaseKnows) {
  EXPECT_TRUE(is_refused(bytes_of(write_header({.version = 2})), "newer"));
  EXPECT_TRUE(is_refused(bytes_of(write_header({.needs = 1})), "newer"));
  EXPECT_TRUE(is_refused(renamed("softmax", "hardmax"), "primitive 'hardmax', which only a newer"));
  EXPECT_TRUE(is_refused(renamed("bfloat16", "bfloat24"), "element type 'bfloat24'"));
  EXPECT_TRUE(is_refused(renamed("product", "produce"), "expression 'produce'"));
}

TEST(EngineFile, ChecksEachNodeAgain) {
  EXPECT_TRUE(is_refused(renamed("matmul", "gather"), "(gather)"));
  EXPECT_TRUE(is_refused(renamed("epsilon", "upsilon"), "(normalize)"));
}

TEST(EngineFile, ChecksProfilesAgainstTheInputs) {
  EngineFile file = sample();
  file.profiles[1].shapes["x"].max = {65, 4};
  EXPECT_TRUE(is_refused(write_engine(file), "input 'x'"));
  file.profiles[1].shapes.erase("x");
  EXPECT_TRUE(is_refused(write_engine(file), "leaves out input 'x'"));
  file.profiles.clear();
  EXPECT_TRUE(is_refused(write_engine(file), "no profile"));
}

TEST(EngineFile, RefusesOrReadsAnyChangeBehindAValidChecksum) {
  const Bytes good = write_engine(sample());
  const uint64_t graph_size = read_header(good.view()).graph_size;
  int refused = 0;
  for (size_t i = 0; i < graph_size; ++i) {
    for (const int bits : {0x01, 0x80}) {
      std::string body(good.view().substr(kEngineHeaderSize));
      body[i] = static_cast<char>(body[i] ^ bits);
      try {
        read_engine(seal(body, graph_size));
      } catch (const Error& error) {
        ASSERT_NE(error.fault(), Fault::internal) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(EngineFile, ReadsTheDeepestNestingThatItWrites) {
  const auto nest = [](int depth) {
    const Graph root;
    std::shared_ptr<Graph> leaf = root.relative();
    leaf->add_output("", scalar(*leaf, DType::f32, 1));
    std::shared_ptr<Graph> graph = leaf;
    for (int level = 0; level < depth; ++level) {
      const std::shared_ptr<const Graph> inner = std::exchange(graph, root.relative());
      const Node& branch = graph->add(
          Op::branch, {scalar(*graph, DType::boolean, 1)},
          {{"then", inner}, {"else", std::shared_ptr<const Graph>(leaf)}, {"shapes", Dims()}});
      graph->add_output("", branch.result());
    }
    return file_of(graph);
  };
  EXPECT_NO_THROW(read_engine(write_engine(nest(128))));
  EXPECT_THROW(write_engine(nest(129)), Error);
}

TEST(Ports, TellShapeInputsAndDataDependentOutputs) {
  Graph graph;
  const Value sizes = graph.add_input("sizes", {DType::i32, {2}});
  const Value count = graph.add_input("count", {DType::i64, {}});
  graph.add_output("given", iota(graph, read_dims(sizes, "size", {}), 0));
  graph.add_output("computed", iota(graph, read_dims(count * count, "square", {}), 0));

  const std::vector<Port> ports = ports_of(graph);
  EXPECT_TRUE(ports[0].is_shape_input);
  EXPECT_FALSE(ports[1].is_shape_input);
  EXPECT_FALSE(ports[2].is_data_dependent);
  EXPECT_TRUE(ports[3].is_data_dependent);
}

}  // namespace
}  // namespace tk
