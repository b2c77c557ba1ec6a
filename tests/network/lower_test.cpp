#include "network/lower.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/file.h"
#include "eval/eval.h"
#include "ir/rewrite.h"
#include "network/model_limits.h"
#include "network/onnx/reader.h"
#include "network/onnx/tensor_proto.h"

namespace tk {
namespace {

#define EXPECT_REFUSAL(statement, words)                                                 \
  try {                                                                                  \
    statement;                                                                           \
    ADD_FAILURE() << "it was accepted";                                                  \
  } catch (const Error& error) {                                                         \
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what(); \
  }

class Lowering : public testing::Test {
 protected:
  using T = NetworkTensor*;

  T input(const std::string& name, Extents shape, DType dtype = DType::f32) {
    return &network.add_input(name, dtype, std::move(shape));
  }

  T weights(Tensor tensor) {
    NetworkTensor& result = network.new_tensor("weights");
    result.weights = std::move(tensor);
    return &result;
  }

  T ints(const Ints& values) {
    return weights(Tensor::of_integers(DType::i64, {std::ssize(values)}, values));
  }

  T op(const std::string& op_type, NetworkTensors inputs, NetworkAttributes attributes = {}) {
    const std::string name = str("{}{}", op_type, network.nodes().size());
    T output = &network.new_tensor(name);
    network.add_node({name, op_type, "", 21, std::move(attributes), std::move(inputs), {output}});
    return output;
  }

  T size(T x, int64_t axis) { return op("Gather", {op("Shape", {x}), ints({axis})}); }
  T list(NetworkTensors parts) { return op("Concat", std::move(parts), {{"axis", int64_t{0}}}); }
  std::string type_of(T x) { return to_string(infer_types(network, {x}, options)[0]); }

  /// Without the primitives that nothing reads.
  std::shared_ptr<Graph> graph_of(T output) {
    network.mark_output(*output);
    return rewrite(*lower(network, options), [](const Node&, Rewriter&) { return Value(); });
  }

  std::string primitives_of(T output) {
    const std::shared_ptr<Graph> graph = graph_of(output);
    std::vector<Op> ops;
    for (const Node* node : graph->nodes()) ops.push_back(node->op);
    return join(ops, " ");
  }

  Network network;
  LowerOptions options;
  const Extent batch{-1, "batch"};
  const Extent seq{-1, "seq"};
};

TEST_F(Lowering, ShapeArithmeticLeavesNoPrimitives) {
  T x = input("x", {batch, seq, {768}});
  T heads = op("Reshape", {x, list({size(x, 0), size(x, 1), ints({-1, 64})})});
  EXPECT_EQ(type_of(heads), "float32[batch, seq, 12, 64]");
  EXPECT_EQ(primitives_of(heads), "input reshape");
}

TEST_F(Lowering, PyTorchsExpandKeepsPlainSizes) {
  T x = input("x", {batch, {1}, seq});
  T wanted = list({ints({-1}), size(x, 2), ints({-1})});
  T shape = op("Where", {op("Equal", {wanted, ints({-1})}), ints({1, 1, 1}), wanted});
  EXPECT_EQ(type_of(op("Expand", {x, shape})), "float32[batch, seq, seq]");
}

TEST_F(Lowering, SizesPassThroughFloats) {
  T x = input("x", {seq});
  T third = op("Div", {op("Cast", {size(x, 0)}, {{"to", int64_t{1}}}),
                       weights(Tensor::of_reals(DType::f32, {}, {3}))});
  T y = op("ConstantOfShape", {op("Cast", {op("Ceil", {third})}, {{"to", int64_t{7}}})});
  EXPECT_EQ(type_of(y), "float32[((seq + 2) / 3)]");
}

TEST_F(Lowering, ASliceMustFitOnlyWhereTheModelReliesOnIt) {
  T x = input("x", {seq, {2}});
  T rows = op("Slice", {weights(Tensor(DType::f32, {512, 2})), ints({0}), size(x, 0)});
  EXPECT_EQ(type_of(rows), "float32[min(seq, 512), 2]");

  const std::shared_ptr<Graph> graph = graph_of(op("Add", {x, rows}));
  EXPECT_EQ(to_string(graph->outputs()[0].value.input(1).type()), "float32[seq, 2]");
  Bindings bindings;
  bindings.bind(0, 513);
  const Requirement& requirement = graph->requirements().at(0);
  EXPECT_EQ(bindings.evaluate(requirement.holds), 0);
  EXPECT_EQ(explain(requirement, bindings),
            "513 positions are asked for, but the model has only 512");
}

TEST_F(Lowering, PaddingToAnotherSizeGivesThatSize) {
  T x = input("x", {batch});
  T missing = op("Sub", {size(input("skip", {seq}), 0), size(x, 0)});
  T before = op("Div", {missing, ints({2})});
  EXPECT_EQ(type_of(op("Pad", {x, list({before, op("Sub", {missing, before})})})), "float32[seq]");
}

TEST_F(Lowering, AShapeInputIsReadOnceAtItsSource) {
  T n = input("n", {{1}}, DType::i64);
  options.values["n"] = {{1, 8}};
  T a = op("ConstantOfShape", {list({op("Mul", {n, ints({2})}), ints({3})})});
  T b = op("ConstantOfShape", {list({n, ints({3})})});
  T both = list({a, b});
  EXPECT_EQ(type_of(both), "float32[3 * n, 3]");
  const std::shared_ptr<Graph> graph = graph_of(both);
  EXPECT_TRUE(graph->nodes().at(1)->op == Op::read_dims);
  EXPECT_TRUE(graph->nodes()[1]->inputs[0].is(Op::input));
  EXPECT_EQ(graph->outputs()[0].value.dim(0).range().high, 24);
}

TEST_F(Lowering, LongChainsOfSizesStayWithinWhatAnExpressionHolds) {
  T x = input("x", {seq});
  T other = input("other", {batch});
  for (int i = 0; i < 100; ++i) x = list({op("Slice", {x, ints({-5}), size(other, 0)}), other});
  EXPECT_LT(type_of(x).size(), 2000);
}

TEST_F(Lowering, RangesOfOneNameIntersectAndOneValueIsAConstant) {
  T sum = op("Add", {input("a", {batch, seq}), input("b", {batch, seq})});
  options.dimensions = {{"a", {{1, 4}, {1, 9}}}, {"b", {{4, 8}, {2, 16}}}};
  EXPECT_EQ(type_of(sum), "float32[4, seq]");
  EXPECT_TRUE(infer_types(network, {sum}, options)[0].shape[1].range() == (Range{2, 9}));
  options.dimensions["b"][0] = {5, 8};
  EXPECT_REFUSAL(type_of(sum), "'batch'");
}

TEST_F(Lowering, WeightsAreShared) {
  const Tensor matrix(DType::f32, {64, 64});
  T y = op("Gemm", {input("x", {batch, {64}}), weights(matrix)}, {{"transB", int64_t{1}}});
  const std::shared_ptr<Graph> graph = graph_of(y);
  const Value product = graph->outputs()[0].value;
  EXPECT_EQ(product.input(1).input(0).constant()->bytes().data(), matrix.bytes().data());
  EXPECT_EQ(to_string(product.node().origin), "node 'Gemm0' (Gemm)");
}

TEST_F(Lowering, EditsShowInTheNextLowering) {
  T x = input("x", {{2}});
  T inner = op("Neg", {x});
  T last = op("Relu", {inner});
  graph_of(last);
  network.unmark_output(*last);
  network.rename(*x, "pixels");
  network.set_shape(*x, {{3}});
  network.set_io_dtype(*x, DType::u8);
  network.set_io_dtype(*inner, DType::i32);
  const std::shared_ptr<Graph> graph = graph_of(inner);
  EXPECT_EQ(graph->inputs()[0].attributes().text("name"), "pixels");
  const Tensor pixels = Tensor::of_integers(DType::u8, {3}, {1, 2, 200});
  const std::vector<Tensor> outputs = evaluate(*graph, {&pixels, 1});
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_TRUE(outputs[0].dtype() == DType::i32);
  EXPECT_EQ(outputs[0].integer(2), -200);
  EXPECT_REFUSAL(network.rename(*inner, "pixels"), "already named");
  EXPECT_REFUSAL(network.set_shape(*inner, {}), "not an input");
}

TEST_F(Lowering, AllUnsupportedNodesThatAreNeededAreListed) {
  T x = input("x", {{2}});
  op("Unused", {x});
  T y = op("Second", {op("Relu", {op("First", {x})})});
  EXPECT_REFUSAL(graph_of(y), "'First1'\n  operator Second is not supported: node 'Second3'");
  const std::vector<UnsupportedNode> found = find_unsupported(network);
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[1].position, 3);
}

TEST_F(Lowering, AnErrorNamesTheNodeAndItsInputs) {
  T y = op("MatMul", {input("a", {{2}, {3}}), input("b", {{4}, {5}})});
  EXPECT_REFUSAL(type_of(y),
                 "node 'MatMul0' (MatMul): a matrix of 3 columns cannot multiply one of 4 rows "
                 "(inputs: float32[2, 3], float32[4, 5])");
}

TEST_F(Lowering, CyclesAndEndlessFunctionsAreRefused) {
  T x = input("x", {{2}});
  Block& body = network.new_block();
  body.inputs = {&network.new_tensor("in")};
  body.outputs = {&network.new_tensor("out")};
  body.nodes = {&network.new_node({"again", "Self", "", 21, {}, body.inputs, body.outputs})};
  network.define_function("", "Self", {&body});
  EXPECT_REFUSAL(type_of(op("Self", {x})), str("limit of {}", kMaxNesting));

  T y = op("Neg", {op("Neg", {x})});
  network.nodes()[1]->inputs = {y};
  EXPECT_REFUSAL(type_of(y), "depends on its own result");
}

TEST_F(Lowering, AChainOfAnyLengthLowersInReverseOrderToo) {
  constexpr int kLength = 100'000;
  T output = &network.new_tensor("y");
  T result = output;
  for (int i = 1; i <= kLength; ++i) {
    T operand = i == kLength ? input("x", {batch}) : &network.new_tensor("t");
    network.add_node({"n", "Neg", "", 21, {}, {operand}, {result}});
    result = operand;
  }
  EXPECT_EQ(graph_of(output)->nodes().size(), kLength + 1);
}

TEST(Reader, EachTruncationOfAModelIsRefused) {
  const Bytes model = read_file("tests/cases/loop_growing_sequence/model.onnx");
  for (size_t size = 1; size < model.size(); ++size) {
    Network network;
    EXPECT_REFUSAL(read_onnx(model.slice(0, size), {}, network), "truncated");
    EXPECT_TRUE(network.nodes().empty());
  }
}

TEST(Reader, ExternalDataNeedsAFolder) {
  const Bytes model = read_file("tests/cases/external_data_offsets/model.onnx");
  Network network;
  EXPECT_REFUSAL(read_onnx(model, {}, network), "must be given with its path");
  EXPECT_REFUSAL(read_onnx(model, "tests", network), "'weights.bin' is not in 'tests'");
  read_onnx(model, "tests/cases/external_data_offsets", network);
  EXPECT_EQ(lower(network)->outputs().size(), 1);
}

TEST(TensorProto, IsWrittenAsOnnxWritesIt) {
  // From onnx.numpy_helper.from_array(np.int16([[1, -2]]), "t").
  const std::string expected("\x08\x01\x08\x02\x10\x05\x42\x01t\x4a\x04\x01\x00\xfe\xff", 15);
  EXPECT_EQ(write_tensor_proto("t", Tensor::of_integers(DType::i16, {1, 2}, {1, -2})), expected);
  const Bytes message = Bytes::borrow(expected.data(), expected.size());
  EXPECT_EQ(read_tensor_proto(message).tensor.bytes().data(), message.data() + 11);
  EXPECT_REFUSAL(read_tensor_proto(message.slice(2, 9 - 2)), "takes 4 bytes, but it has 0");
}

TEST(Manual, ListsTheOperatorsOfTheTable) {
  EXPECT_EQ(read_file("docs/operators.md").view(), describe_operators())
      << "run build/bin/describe_operators > docs/operators.md";
}

}  // namespace
}  // namespace tk
