// Control flow, editing, per-layer precision and misuse.

#include "layers/fixture.h"

namespace api_test {
namespace {

using E = ElementWiseOperation;

class ControlFlow : public Layers {
 protected:
  ITensor& last(ILoop* loop, IRecurrenceLayer* value) {
    return out(loop->addLoopOutput(out(value), LoopOutput::kLAST_VALUE));
  }
  ILayer* stacked(ILoop* loop, ITensor& value, LoopOutput kind, float length, int32_t axis = 0) {
    ILoopOutputLayer* layer = loop->addLoopOutput(value, kind, axis);
    layer->setInput(1, index(length));
    return layer;
  }
  testing::AssertionResult refuses(ITensor& output, std::initializer_list<const char*> parts) {
    network->markOutput(output);
    const bool has_built = !build().empty();
    network->unmarkOutput(output);
    return has_built ? testing::AssertionFailure() << "it builds" : logged(parts);
  }
};

TEST_F(ControlFlow, ACountedLoopIteratesAndStacks) {
  ITensor& x = counted({2, 3});
  ILoop* loop = network->addLoop();
  loop->addTripLimit(index(3), TripLimit::kCOUNT);
  IRecurrenceLayer* sum = loop->addRecurrence(constant({2}, {0, 0}));
  ITensor& next = apply(E::kSUM, out(sum), out(loop->addIterator(x, 1)));
  EXPECT_EQ(sizes(next.getDimensions()), Ints{2});
  sum->setInput(1, next);
  EXPECT_EQ(sum->getLoop(), loop);
  expect(last(loop, sum), {2}, {6, 15});
  expect(stacked(loop, next, LoopOutput::kCONCATENATE, 4, 1), {2, 4}, {1, 3, 6, 0, 4, 9, 15, 0});
  expect(stacked(loop, out(sum), LoopOutput::kREVERSE, 3), {3, 2}, {3, 9, 1, 4, 0, 0});
  expect(stacked(loop, out(loop->addIterator(x, 1, true)), LoopOutput::kCONCATENATE, 3), {3, 2},
         {3, 6, 2, 5, 1, 4});
  check();
}

TEST_F(ControlFlow, AWhileLoopTestsBeforeEachTrip) {
  const auto doubling = [&](float start, ITensor* most, float result, const Floats& trail) {
    ILoop* loop = network->addLoop();
    IRecurrenceLayer* value = loop->addRecurrence(given({}, {start}));
    value->setInput(1, apply(E::kSUM, out(value), out(value)));
    loop->addTripLimit(apply(E::kLESS, out(value), constant({}, {20})), TripLimit::kWHILE);
    if (most) loop->addTripLimit(*most, TripLimit::kCOUNT);
    expect(last(loop, value), {}, {result});
    expect(stacked(loop, out(value), LoopOutput::kCONCATENATE, 4), {4}, trail);
  };
  doubling(3, nullptr, 24, {3, 6, 12, 0});
  doubling(21, nullptr, 21, {0, 0, 0, 0});
  doubling(3, &integers({}, {2}), 12, {3, 6, 0, 0});
  check();
}

TEST_F(ControlFlow, ConstructsNest) {
  // The steps of Collatz's rule from 6, two in each of the 3 outer trips: 3 10, 5 16, 8 4.
  ILoop* outer = network->addLoop();
  ILoop* inner = network->addLoop();
  outer->addTripLimit(index(3), TripLimit::kCOUNT);
  inner->addTripLimit(index(2), TripLimit::kCOUNT);
  IRecurrenceLayer* slow = outer->addRecurrence(integers({}, {6}));
  IRecurrenceLayer* fast = inner->addRecurrence(out(slow));
  ITensor& half = apply(E::kDIV, out(fast), index(2));
  IIfConditional* parity = network->addIfConditional();
  parity->setCondition(apply(E::kEQUAL, apply(E::kSUM, half, half), out(fast)));
  ITensor& odd =
      apply(E::kSUM, apply(E::kPROD, out(parity->addInput(out(fast))), index(3)), index(1));
  fast->setInput(1, out(parity->addOutput(half, odd)));
  ITensor& after_two = last(inner, fast);
  slow->setInput(1, after_two);
  expect(stacked(outer, after_two, LoopOutput::kCONCATENATE, 3), {3}, {10, 16, 4});
  check();
}

TEST_F(ControlFlow, OnlyTheChosenSideRuns) {
  ITensor& x = counted({3});
  IIfConditional* choice = network->addIfConditional();
  choice->setCondition(given({}, {0}, DataType::kBOOL));
  ITensor& inside = out(choice->addInput(x));
  // This side would fail, since it slices past the end.
  ISliceLayer* slice = network->addSlice(inside, dims({0}), dims({0}), dims({1}));
  slice->setInput(2, out(choice->addInput(integers({1}, {4}))));
  expect(choice->addOutput(out(slice), apply(E::kPROD, inside, inside)), {3}, {1, 4, 9});
  check();
  inputs["input 1"] = {1};
  EXPECT_FALSE(infer());
  EXPECT_TRUE(logged({"0 to 3", "size 3"}));
}

TEST_F(ControlFlow, AssertionsStopBuildsAndRuns) {
  ITensor& x = *network->addInput("x", DataType::kFLOAT, dims({-1}));
  ITensor& size = out(network->addShape(x));
  network->addAssertion(apply(E::kLESS, size, constant({1}, {3}, DataType::kINT64)),
                        "x is {too} long");
  network->addAssertion(apply(E::kLESS, integers({}, {1}), index(5)), "too large");
  network->markOutput(out(network->addUnary(x, UnaryOperation::kNEG)));
  load();
  inputs["x"] = {1, 2, 3};
  EXPECT_TRUE(context->setInputShape("x", dims({2})) && infer());
  inputs["input 0"] = {5};
  EXPECT_FALSE(infer());
  EXPECT_TRUE(logged({"too large"}));
  inputs["input 0"] = {4};
  EXPECT_FALSE(context->setInputShape("x", dims({3})) && infer());
  EXPECT_TRUE(logged({"x is {too} long"}));
  x.setDimensions(dims({7}));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"[Assertion]", "x is {too} long"}));
}

TEST_F(ControlFlow, WhatIsIncompleteIsNamed) {
  ITensor& x = counted({2});
  ILoop* loop = network->addLoop();
  loop->setName("steps");
  IRecurrenceLayer* value = loop->addRecurrence(x);
  ITensor& next = apply(E::kSUM, out(value), x);
  ITensor& result = last(loop, value);
  EXPECT_TRUE(refuses(result, {"has no next value"}));
  value->setInput(1, next);
  EXPECT_TRUE(refuses(result, {"'steps' has no trip limit"}));
  ITripLimitLayer* limit = loop->addTripLimit(x, TripLimit::kCOUNT);
  EXPECT_TRUE(refuses(result, {"[TripLimit]", "rank 0"}));
  EXPECT_EQ(loop->addTripLimit(index(1), TripLimit::kCOUNT), nullptr);
  EXPECT_TRUE(logged({"ILoop::addTripLimit", "already"}));
  limit->setInput(0, index(2));
  EXPECT_TRUE(refuses(next, {"is inside 'steps'"}));
  ILoopOutputLayer* other = loop->addLoopOutput(next, LoopOutput::kLAST_VALUE);
  EXPECT_TRUE(refuses(result, {"must read a recurrence"}));
  other->setInput(0, out(value));
  IIfConditional* choice = network->addIfConditional();
  ITensor& chosen = out(choice->addOutput(result, x));
  EXPECT_TRUE(refuses(chosen, {"has no condition"}));
  choice->setCondition(constant({}, {1}, DataType::kBOOL));
  expect(chosen, {2}, {3, 6});
  check();
}

using Editing = Layers;

TEST_F(Editing, ParsedNodesAreLayers) {
  ASSERT_TRUE(parse(dense_model("2")));
  inputs["x"] = kDenseInput;
  ASSERT_EQ(network->getNbLayers(), 3);
  ILayer* layers[] = {network->getLayer(0), network->getLayer(1), network->getLayer(2)};
  ASSERT_EQ(layers[0]->getType(), LayerType::kMATRIX_MULTIPLY);
  ASSERT_EQ(layers[1]->getType(), LayerType::kELEMENTWISE);
  ASSERT_EQ(layers[2]->getType(), LayerType::kACTIVATION);
  EXPECT_EQ(layers[1], network->getLayer(1));
  EXPECT_STREQ(layers[1]->getName(), "sum_node");
  EXPECT_EQ(layers[1]->getInput(0), layers[0]->getOutput(0));
  EXPECT_STREQ(layers[1]->getInput(1)->getName(), "b");
  EXPECT_EQ(sizes(out(layers[0]).getDimensions()), (Ints{2, 3}));

  // Reading settings leaves the engine as it was.
  const std::string before = build();
  auto* sum = static_cast<IElementWiseLayer*>(layers[1]);
  auto* activation = static_cast<IActivationLayer*>(layers[2]);
  EXPECT_EQ(sum->getOperation(), E::kSUM);
  EXPECT_EQ(activation->getActivationType(), ActivationType::kRELU);
  EXPECT_EQ(build(), before);

  sum->setOperation(E::kSUB);
  activation->setActivationType(ActivationType::kLEAKY_RELU);
  activation->setAlpha(0.5);
  sum->setInput(0, out(network->addUnary(out(layers[0]), UnaryOperation::kNEG)));
  expect(layers[0], {2, 3}, {1, 4, 1, 5, 6, -2});
  expect(activation, {2, 3}, {-1, -2, -0.5, -3, -3, 2});
  check();
}

TEST_F(Editing, ParsedWeightsAreReadAndReplaced) {
  ASSERT_TRUE(parse(OnnxModel()
                        .input("x", OnnxModel::kFloat, {"1", "1", "1", "3"})
                        .weights("W", {1, 1, 1, 2}, {10, 1})
                        .node("Conv", {"x", "W"}, "y")
                        .node("Mish", {"y"}, "z")
                        .node("Flatten", {"y"}, "flat")
                        .output("flat")
                        .bytes()));
  inputs["x"] = {1, 2, 3};
  ASSERT_EQ(network->getLayer(0)->getType(), LayerType::kCONVOLUTION);
  auto* convolution = static_cast<IConvolutionLayer*>(network->getLayer(0));
  EXPECT_EQ(sizes(convolution->getKernelSizeNd()), (Ints{1, 2}));
  ASSERT_EQ(convolution->getKernelWeights().count, 2);
  float first = 0;
  std::memcpy(&first, convolution->getKernelWeights().values, sizeof first);
  EXPECT_EQ(first, 10);
  convolution->setKernelWeights(weights({1, 100}));
  convolution->setPostPadding(dims({0, 1}));
  EXPECT_EQ(convolution->getNbInputs(), 1);

  EXPECT_EQ(network->getLayer(1)->getType(), LayerType::kPLUGIN);
  ASSERT_EQ(network->getLayer(2)->getType(), LayerType::kSHUFFLE);
  static_cast<IShuffleLayer*>(network->getLayer(2))->setReshapeDimensions(dims({3}));
  EXPECT_TRUE(logged({"setReshapeDimensions", "flat_node", "Flatten"}));
  expect(network->getLayer(2), {1, 3}, {201, 302, 3});
  check();
}

TEST_F(Editing, AnInputIsReplacedAndRemoved) {
  ASSERT_TRUE(parse(dense_model("2")));
  ITensor& old = *network->getInput(0);
  network->removeTensor(old);
  EXPECT_TRUE(mentions(logger.warnings, {"'x' stays", "product_node"}));
  IShuffleLayer* turned = network->addShuffle(given({2, 2}, {1, 5, 2, 3}));
  turned->setFirstTranspose({{1, 0}});
  network->getLayer(0)->setInput(0, out(turned));
  network->removeTensor(old);
  EXPECT_EQ(network->getNbInputs(), 1);
  expect(*network->getOutput(0), {2, 3}, kDenseOutput);
  check();
}

TEST_F(Editing, InferredShapesFollowEdits) {
  IShuffleLayer* shuffle = network->addShuffle(counted({2, 3}));
  ITensor& end = out(network->addIdentity(out(shuffle)));
  EXPECT_EQ(sizes(out(shuffle).getDimensions()), (Ints{2, 3}));
  shuffle->setReshapeDimensions(dims({-1}));
  EXPECT_EQ(sizes(end.getDimensions()), Ints{6});
  shuffle->setReshapeDimensions(dims({-1, 2}));
  EXPECT_EQ(sizes(end.getDimensions()), (Ints{3, 2}));
  network->getInput(0)->setDimensions(dims({-1, 4}));
  EXPECT_EQ(sizes(end.getDimensions()), (Ints{-1, 2}));
  shuffle->setInput(0, end);
  EXPECT_EQ(sizes(end.getDimensions()), kNoShape);
  EXPECT_TRUE(logged({"depends on its own result"}));
}

TEST_F(Editing, NamesAndMarks) {
  const Weights shared = weights({1, 2}), other = weights({3});
  network->addConstant(dims({2}), shared);
  ITensor& tensor = out(network->addConstant(dims({1}), other));
  EXPECT_TRUE(network->setWeightsName(shared, "w") && network->markWeightsRefittable("w"));
  EXPECT_TRUE(network->areWeightsMarkedRefittable("w"));
  EXPECT_TRUE(network->unmarkWeightsRefittable("w") && !network->areWeightsMarkedRefittable("w"));
  EXPECT_FALSE(network->setWeightsName(other, "w"));
  EXPECT_FALSE(network->setWeightsName({DataType::kFLOAT, shared.values, 1}, "v"));
  EXPECT_FALSE(network->setWeightsName(weights({4}), "unused"));
  EXPECT_TRUE(network->setWeightsName(shared, nullptr));
  EXPECT_FALSE(network->markWeightsRefittable("w"));
  EXPECT_TRUE(logged(
      {"other weights are named 'w'", "2 elements", "no layer uses", "no weights are named 'w'"}));

  ITensor& shape = out(network->addShape(tensor));
  EXPECT_TRUE(network->markOutputForShapes(shape) && shape.isShapeTensor());
  EXPECT_FALSE(network->markOutputForShapes(shape));
  EXPECT_TRUE(network->unmarkOutputForShapes(shape) && !shape.isNetworkOutput());
  EXPECT_FALSE(network->unmarkOutputForShapes(shape));
  EXPECT_FALSE(tensor.setDynamicRange(1, -1));
  tensor.setLocation(TensorLocation::kHOST);
  EXPECT_TRUE(logged({"already", "no output for shapes", "no range", "cannot move"}));
}

/// 2049 needs 12 bits, so half precision rounds it to 2048.
class Precision : public Layers {
 protected:
  void SetUp() override {
    Layers::SetUp();
    product =
        network->addMatrixMultiply(given({1, 2}, {2049, 1}), MatrixOperation::kNONE,
                                   constant({2, 2}, {1, 1, 0, -2048}), MatrixOperation::kNONE);
    out(product).setName("y");
    network->markOutput(out(product));
  }
  Floats result(std::initializer_list<BuilderFlag> flags) {
    config->setFlags(0);
    for (const BuilderFlag flag : flags) config->setFlag(flag);
    load();
    return infer() ? results["y"].values() : Floats();
  }

  ILayer* product = nullptr;
  const Floats exact = {2049, 1}, rounded = {2048, 0};
};

TEST_F(Precision, ALayerStaysInFloat32UnderTheConstraintFlags) {
  using F = BuilderFlag;
  EXPECT_EQ(result({F::kFP16, F::kOBEY_PRECISION_CONSTRAINTS}), rounded);
  product->setPrecision(DataType::kFLOAT);
  EXPECT_EQ(result({F::kFP16}), rounded);
  for (const F flag :
       {F::kOBEY_PRECISION_CONSTRAINTS, F::kPREFER_PRECISION_CONSTRAINTS, F::kSTRICT_TYPES}) {
    EXPECT_EQ(result({F::kFP16, flag}), exact);
  }
  product->resetPrecision();
  product->setOutputType(0, DataType::kFLOAT);
  EXPECT_EQ(result({F::kFP16, F::kOBEY_PRECISION_CONSTRAINTS}), exact);
}

TEST_F(Precision, ALayerIsHeldToHalf) {
  constexpr BuilderFlag kObey = BuilderFlag::kOBEY_PRECISION_CONSTRAINTS;
  product->setOutputType(0, DataType::kHALF);
  EXPECT_EQ(result({kObey}), (Floats{2048, 1}));
  product->resetOutputType(0);
  product->setPrecision(DataType::kHALF);
  EXPECT_EQ(result({kObey}), rounded);
  EXPECT_EQ(out(product).getType(), DataType::kFLOAT);
  product->setPrecision(DataType::kINT4);
  EXPECT_EQ(result({BuilderFlag::kPREFER_PRECISION_CONSTRAINTS}), exact);
  config->setFlags(bit(kObey));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"[MatrixMultiply]", "cannot be held to int4"}));
}

using Misuse = Layers;

TEST_F(Misuse, ABadArgumentAddsNoLayer) {
  ITensor& x = counted({1, 1, 2, 2});
  const auto elsewhere = own(builder->createNetworkV2(0));
  ITensor* with_null[] = {&x, nullptr};
  const auto refused = [&](const void* layer, std::initializer_list<const char*> parts) {
    return layer != nullptr ? testing::AssertionFailure() << "it was added" : logged(parts);
  };
  EXPECT_TRUE(refused(elsewhere->addIdentity(x), {"addIdentity", "another network"}));
  EXPECT_TRUE(refused(network->addConcatenation(with_null, 2), {"input 1 is null"}));
  EXPECT_TRUE(refused(network->addConcatenation(nullptr, 1), {"input 0 is null"}));
  EXPECT_TRUE(refused(network->addConcatenation(with_null, 0), {"the count is 0"}));
  EXPECT_TRUE(refused(network->addActivation(x, static_cast<ActivationType>(14)), {"at most 13"}));
  EXPECT_TRUE(refused(network->addConvolutionNd(x, 0, dims({1, 1}), {}, {}), {"at least 1"}));
  EXPECT_TRUE(refused(network->addPoolingNd(x, PoolingType::kMAX, Dims{9, {}}), {"nbDims is 9"}));
  EXPECT_TRUE(refused(network->addConstant(dims({1}), {DataType::kFLOAT, nullptr, 1}), {"null"}));
  EXPECT_TRUE(refused(network->addTopK(x, TopKOperation::kMAX, 1, 0b11), {"exactly one axis"}));
  EXPECT_TRUE(refused(network->addNonZero(x, DataType::kFLOAT), {"[int32, int64]"}));
  EXPECT_TRUE(refused(network->addLRN(x, 2, 1, 1, 1), {"odd"}));
  EXPECT_TRUE(refused(network->addEinsum(with_null, 1, "a->b->c"), {"not an equation"}));
  EXPECT_TRUE(refused(network->addAssertion(x, nullptr), {"the message is null"}));
  EXPECT_TRUE(refused(network->addDistCollective(x, CollectiveOperation::kALL_REDUCE,
                                                 ReduceOperation::kSUM, -1, nullptr, 0),
                      {"one device"}));
  EXPECT_TRUE(refused(network->getLayer(0), {"getLayer", "no layer 0"}));
}

TEST_F(Misuse, ABadSettingChangesNothing) {
  ITensor& x = counted({1, 1, 1, 2});
  IPoolingLayer* pool = network->addPoolingNd(x, PoolingType::kMAX, dims({1, 2}));
  pool->setName("pool");
  pool->setName(nullptr);
  pool->setStrideNd(dims({1, 0}));
  EXPECT_TRUE(logged({"the name is null", "ILayer::setStrideNd: layer 'pool'", "[1, 0]"}));
  pool->setInput(1, x);
  EXPECT_EQ(pool->getInput(-1), nullptr);
  EXPECT_EQ(pool->getOutput(1), nullptr);
  pool->setOutputType(2, DataType::kHALF);
  pool->setPrecision(static_cast<DataType>(40));
  EXPECT_FALSE(pool->setNbRanks(2) || pool->precisionIsSet());
  EXPECT_TRUE(
      logged({"no input 1", "no input -1", "no output 1", "no output 2", "40", "1 device"}));
  expect(pool, {1, 1, 1, 1}, {2});
  check();
}

TEST_F(Misuse, SettingsThatDoNotFitTheInputsAreNamed) {
  ITensor& x = counted({1, 2, 2, 2});
  ITensor& row = counted({2});
  IShuffleLayer* shuffle = network->addShuffle(x);
  shuffle->setFirstTranspose({{0, 1, 1, 3}});
  const std::pair<ILayer*, const char*> cases[] = {
      {network->addElementWise(x, row, E::kSUM), "ranks 4 and 1"},
      {network->addElementWise(x, x, E::kAND), "bool"},
      {network->addConvolutionNd(x, 3, dims({1, 1}), weights({1, 2}), {}), "2 values, but needs 6"},
      {network->addConvolutionNd(row, 1, dims({1, 1}), weights({1}), {}), "rank 4 or more"},
      {network->addConstant(dims({3}), weights({1, 2})), "2 values, but needs 3"},
      {network->addReduce(row, ReduceOperation::kSUM, 0b10, false), "past rank 1"},
      {network->addSlice(row, dims({1}), dims({2}), dims({1})), "1 to 2 lie outside"},
      {network->addSlice(x, dims({0}), dims({1}), dims({1})), "must each have 4 values"},
      {network->addQuantize(x, row), "setAxis"},
      {network->addResize(x), "output dimensions or scales"},
      {network->addMoE(counted({1, 1, 1}), integers({1, 1, 1}, {0}), counted({1, 1, 1})),
       "setGatedWeights"},
      {shuffle, "no permutation"},
  };
  for (const auto& [layer, cause] : cases) {
    EXPECT_EQ(sizes(out(layer).getDimensions()), kNoShape);
    EXPECT_TRUE(logged({layer->getName(), cause}));
    network->markOutput(out(layer));
    EXPECT_EQ(build(), "");
    EXPECT_TRUE(logged({layer->getName(), cause}));
    network->unmarkOutput(out(layer));
  }
}

}  // namespace
}  // namespace api_test
