// What the layers compute, against values that follow from their definitions.

#include "layers/fixture.h"

namespace api_test {
namespace {

constexpr Weights kNone = {};

TEST_F(Layers, Activations) {
  using A = ActivationType;
  const Floats points = {-2, -0.5, 0.25, 3};
  ITensor& x = given({4}, points);
  // With alpha 0.3 and beta 2.
  const std::pair<A, double (*)(double)> cases[] = {
      {A::kRELU, [](double v) { return std::max(v, 0.0); }},
      {A::kSIGMOID, [](double v) { return 1 / (1 + std::exp(-v)); }},
      {A::kTANH, [](double v) { return std::tanh(v); }},
      {A::kLEAKY_RELU, [](double v) { return v < 0 ? 0.3 * v : v; }},
      {A::kELU, [](double v) { return v < 0 ? 0.3 * std::expm1(v) : v; }},
      {A::kSELU, [](double v) { return 2 * (v < 0 ? 0.3 * std::expm1(v) : v); }},
      {A::kSOFTSIGN, [](double v) { return v / (1 + std::abs(v)); }},
      {A::kSOFTPLUS, [](double v) { return 0.3 * std::log1p(std::exp(2 * v)); }},
      {A::kCLIP, [](double v) { return std::clamp(v, 0.3, 2.0); }},
      {A::kHARD_SIGMOID, [](double v) { return std::clamp(0.3 * v + 2, 0.0, 1.0); }},
      {A::kSCALED_TANH, [](double v) { return 0.3 * std::tanh(2 * v); }},
      {A::kTHRESHOLDED_RELU, [](double v) { return v > 0.3 ? v : 0; }},
      {A::kGELU_ERF, [](double v) { return v / 2 * (1 + std::erf(v / std::sqrt(2))); }},
      {A::kGELU_TANH,
       [](double v) { return v / 2 * (1 + std::tanh(0.7978845608 * (v + 0.044715 * v * v * v))); }},
  };
  for (const auto& [type, function] : cases) {
    IActivationLayer* layer = network->addActivation(x, type);
    layer->setAlpha(0.3F);
    layer->setBeta(2);
    Floats values;
    for (const float point : points) values.push_back(static_cast<float>(function(point)));
    expect(layer, {4}, values);
  }
  IActivationLayer* unset = network->addActivation(x, A::kHARD_SIGMOID);
  EXPECT_EQ(unset->getAlpha(), 0.2F);
  expect(unset, {4}, {0.1, 0.4, 0.55, 1});
  expect(network->addParametricReLU(x, constant({1}, {3})), {4}, {-6, -1.5, 0.25, 3});
  check();
}

TEST_F(Layers, UnaryOperationsInTheOrderOfTheirEnum) {
  const float v = 0.6F;
  const Floats values = {std::exp(v),
                         std::log(v),
                         std::sqrt(v),
                         1 / v,
                         v,
                         -v,
                         std::sin(v),
                         std::cos(v),
                         std::tan(v),
                         std::sinh(v),
                         std::cosh(v),
                         std::asin(v),
                         std::acos(v),
                         std::atan(v),
                         std::asinh(v),
                         std::acosh(2.0F),
                         std::atanh(v),
                         1,
                         0,
                         std::erf(v)};
  ITensor& x = given({1}, {v});
  for (size_t i = 0; i < values.size(); ++i) {
    const auto op = static_cast<UnaryOperation>(i);
    expect(network->addUnary(op == UnaryOperation::kACOSH ? given({1}, {2}) : x, op), {1},
           {values[i]});
  }
  expect(network->addUnary(given({2}, {0, 1}, DataType::kBOOL), UnaryOperation::kNOT), {2}, {1, 0});
  ITensor& halves = given({3}, {-1.5, 0, 2.5});
  expect(network->addUnary(halves, UnaryOperation::kSIGN), {3}, {-1, 0, 1});
  expect(network->addUnary(halves, UnaryOperation::kROUND), {3}, {-2, 0, 2});
  ITensor& odd = given({3}, {-INFINITY, NAN, 1});
  expect(network->addUnary(odd, UnaryOperation::kISINF), {3}, {1, 0, 0});
  expect(network->addUnary(odd, UnaryOperation::kISNAN), {3}, {0, 1, 0});
  check();
}

TEST_F(Layers, ElementWiseAndSelect) {
  using E = ElementWiseOperation;
  ITensor& a = given({3}, {-7, 2, 5});
  ITensor& b = given({1}, {2});
  const std::pair<E, Floats> cases[] = {
      {E::kSUM, {-5, 4, 7}},    {E::kPROD, {-14, 4, 10}},    {E::kMAX, {2, 2, 5}},
      {E::kMIN, {-7, 2, 2}},    {E::kSUB, {-9, 0, 3}},       {E::kDIV, {-3.5, 1, 2.5}},
      {E::kPOW, {49, 4, 25}},   {E::kFLOOR_DIV, {-4, 1, 2}}, {E::kEQUAL, {0, 1, 0}},
      {E::kGREATER, {0, 0, 1}}, {E::kLESS, {1, 0, 0}}};
  for (const auto& [op, values] : cases) expect(apply(op, a, b), {3}, values);
  expect(apply(E::kFLOOR_DIV, integers({4}, {-7, 7, -7, 6}), integers({4}, {2, -2, -2, 3})), {4},
         {-4, -4, 3, 2});
  expect(apply(E::kSUM, given({1}, {1}, DataType::kHALF), given({1}, {0.0001})), {1}, {1.0001});
  ITensor& p = given({4}, {0, 0, 1, 1}, DataType::kBOOL);
  ITensor& q = given({4}, {0, 1, 0, 1}, DataType::kBOOL);
  expect(apply(E::kAND, p, q), {4}, {0, 0, 0, 1});
  expect(apply(E::kOR, p, q), {4}, {0, 1, 1, 1});
  expect(apply(E::kXOR, p, q), {4}, {0, 1, 1, 0});
  expect(network->addSelect(q, counted({4}), b), {4}, {2, 2, 2, 4});
  check();
}

TEST_F(Layers, ScalesAndConversions) {
  ITensor& x = counted({1, 2, 1, 2});
  const Ints shape = {1, 2, 1, 2};
  expect(network->addScale(x, ScaleMode::kUNIFORM, weights({1}), weights({2}), weights({2})), shape,
         {9, 25, 49, 81});
  expect(network->addScale(x, ScaleMode::kCHANNEL, kNone, weights({2, 10}), kNone), shape,
         {2, 4, 30, 40});
  expect(network->addScale(x, ScaleMode::kELEMENTWISE, weights({4, 2, 0, -2}), kNone, kNone), shape,
         {5, 4, 3, 2});
  expect(network->addScaleNd(x, ScaleMode::kCHANNEL, kNone, weights({2, 10}), kNone, 3), shape,
         {2, 20, 6, 40});
  IIdentityLayer* identity = network->addIdentity(given({2}, {1.9, -1.9}));
  EXPECT_EQ(out(identity).getType(), DataType::kFLOAT);
  identity->setOutputType(0, DataType::kINT32);
  EXPECT_EQ(out(identity).getType(), DataType::kINT32);
  expect(identity, {2}, {1, -1});
  check();
}

TEST_F(Layers, AlongAxes) {
  using R = ReduceOperation;
  ITensor& x = counted({2, 3});
  expect(network->addReduce(x, R::kSUM, 0b10, true), {2, 1}, {6, 15});
  expect(network->addReduce(x, R::kPROD, 0b01, false), {3}, {4, 10, 18});
  expect(network->addReduce(x, R::kMAX, 0b11, false), {}, {6});
  expect(network->addReduce(x, R::kMIN, 0b10, false), {2}, {1, 4});
  expect(network->addReduce(x, R::kAVG, 0b01, true), {1, 3}, {2.5, 3.5, 4.5});
  expect(network->addCumulative(x, index(1), CumulativeOperation::kSUM, false, false), {2, 3},
         {1, 3, 6, 4, 9, 15});
  expect(network->addCumulative(x, index(1), CumulativeOperation::kSUM, true, true), {2, 3},
         {5, 3, 0, 11, 6, 0});

  ITensor& logs = out(network->addUnary(counted({1, 2, 1, 2}), UnaryOperation::kLOG));
  ISoftMaxLayer* softmax = network->addSoftMax(logs);
  EXPECT_EQ(softmax->getAxes(), 0b10);
  expect(softmax, {1, 2, 1, 2}, {1 / 4.0, 2 / 6.0, 3 / 4.0, 4 / 6.0});
  softmax = network->addSoftMax(logs);
  softmax->setAxes(0b1000);
  expect(softmax, {1, 2, 1, 2}, {1 / 3.0, 2 / 3.0, 3 / 7.0, 4 / 7.0});
  ITensor& rows = out(network->addUnary(counted({1, 3, 3}), UnaryOperation::kLOG));
  expect(network->addRaggedSoftMax(rows, integers({1, 3, 1}, {2, 0, 3})), {1, 3, 3},
         {1 / 3.0, 2 / 3.0, 0, 0, 0, 0, 7 / 24.0, 8 / 24.0, 9 / 24.0});
  check();
}

TEST_F(Layers, Normalizations) {
  // Any two different values become -1 and 1.
  INormalizationLayer* first_axis = network->addNormalizationV2(
      given({2, 2}, {1, 9, 3, 5}), constant({1, 2}, {2, 3}), constant({1, 1}, {10}), 0b01);
  first_axis->setEpsilon(0);
  expect(first_axis, {2, 2}, {8, 13, 12, 7});
  ITensor& x = given({1, 4, 1}, {1, 5, 8, 2});
  for (const bool is_v2 : {false, true}) {
    ITensor& scale = is_v2 ? constant({1, 4, 1}, {1, 2, 3, 4}) : constant({1, 2, 1}, {2, 5});
    INormalizationLayer* layer = is_v2 ? network->addNormalizationV2(x, scale, scale, 0b100)
                                       : network->addNormalization(x, scale, scale, 0b100);
    EXPECT_EQ(layer->isV2(), is_v2);
    layer->setNbGroups(2);
    layer->setEpsilon(0);
    expect(layer, {1, 4, 1}, is_v2 ? Floats{0, 4, 6, 0} : Floats{0, 4, 10, 0});
  }
  // x / (1 + the sum of three neighbours' squares)
  expect(network->addLRN(counted({1, 3, 1, 1}), 3, 3, 1, 1), {1, 3, 1, 1},
         {1 / 6.0, 2 / 15.0, 3 / 14.0});
  check();
}

TEST_F(Layers, Matrices) {
  using M = MatrixOperation;
  ITensor& a = counted({2, 3});
  ITensor& v = given({3}, {1, 0, -2});
  expect(network->addMatrixMultiply(a, M::kNONE, a, M::kTRANSPOSE), {2, 2}, {14, 32, 32, 77});
  expect(network->addMatrixMultiply(a, M::kTRANSPOSE, counted({2, 1}), M::kNONE), {3, 1},
         {9, 12, 15});
  expect(network->addMatrixMultiply(a, M::kNONE, v, M::kVECTOR), {2}, {-5, -8});
  expect(network->addMatrixMultiply(v, M::kVECTOR, a, M::kTRANSPOSE), {2}, {-5, -8});
  expect(network->addMatrixMultiply(a, M::kVECTOR, a, M::kVECTOR), {2}, {14, 77});
  ITensor* operands[] = {&a, &v};
  expect(network->addEinsum(operands, 2, "ij,j->ji"), {3, 2}, {1, 4, 0, 0, -6, -12});
  check();
}

TEST_F(Layers, ShapesAndSlices) {
  ITensor& x = counted({2, 3});
  expect(network->addShape(x), {2}, {2, 3});
  IShuffleLayer* shuffle = network->addShuffle(x);
  shuffle->setFirstTranspose({{1, 0}});
  shuffle->setReshapeDimensions(dims({0, 1, -1}));
  shuffle->setSecondTranspose({{1, 0, 2}});
  expect(shuffle, {1, 3, 2}, {1, 4, 2, 5, 3, 6});
  shuffle = network->addShuffle(x);
  shuffle->setInput(1, indices({6, 1}));
  EXPECT_EQ(sizes(shuffle->getReshapeDimensions()), kNoShape);
  expect(network->addSqueeze(out(shuffle), indices({-1})), {6}, counting(6));
  expect(network->addUnsqueeze(x, indices({0, 3})), {1, 2, 3, 1}, counting(6));
  ITensor* parts[] = {&counted({1, 1, 1, 2}), &given({1, 1, 1, 2}, {8, 9})};
  expect(network->addConcatenation(parts, 2), {1, 2, 1, 2}, {1, 2, 8, 9});

  expect(network->addSlice(x, dims({1, 2}), dims({2, 2}), dims({0, -2})), {2, 2}, {6, 4, 6, 4});
  const std::pair<SampleMode, Floats> modes[] = {{SampleMode::kWRAP, {2, 3, 1, 2, 3, 1, 2, 3}},
                                                 {SampleMode::kCLAMP, {1, 1, 1, 2, 3, 3, 3, 3}},
                                                 {SampleMode::kFILL, {0, 0, 1, 2, 3, 0, 0, 0}},
                                                 {SampleMode::kREFLECT, {3, 2, 1, 2, 3, 2, 1, 2}}};
  for (const auto& [mode, values] : modes) {
    ISliceLayer* slice = network->addSlice(x, dims({0, -2}), dims({1, 8}), dims({1, 1}));
    slice->setMode(mode);
    expect(slice, {1, 8}, values);
  }
  ISliceLayer* slice = network->addSlice(x, dims({-1}), dims({1}), dims({2}));
  slice->setAxes(dims({-1}));
  slice->setMode(SampleMode::kFILL);
  slice->setInput(2, integers({1}, {3}));
  slice->setInput(4, given({}, {9}));
  EXPECT_EQ(slice->getNbInputs(), 5);
  EXPECT_EQ(slice->getInput(1), nullptr);
  expect(slice, {2, 3}, {9, 2, 9, 9, 5, 9});
  check();
}

TEST_F(Layers, Fills) {
  IFillLayer* fill = network->addFill(dims({3}), FillOperation::kLINSPACE);
  fill->setAlpha(1);
  fill->setBeta(0.5);
  expect(fill, {3}, {1, 1.5, 2});
  fill = network->addFill(Dims{-1, {}}, FillOperation::kLINSPACE);
  fill->setInput(0, indices({2, 2}));
  fill->setInput(1, integers({}, {1}));
  fill->setInput(2, integers({2}, {100, 10}));
  EXPECT_EQ(fill->getAlpha(), -1);
  EXPECT_EQ(out(fill).getType(), DataType::kINT32);
  expect(fill, {2, 2}, {1, 11, 101, 111});
  // No double holds 2^60 + 1.
  const auto from = [&](int64_t start) -> ITensor& {
    fill = network->addFill(dims({1}), FillOperation::kLINSPACE, DataType::kINT64);
    fill->setAlphaInt64(start);
    return out(fill);
  };
  expect(apply(ElementWiseOperation::kSUB, from((1LL << 60) + 1), from(1LL << 60)), {1}, {1});
  EXPECT_TRUE(fill->isAlphaBetaInt64());

  for (const auto op : {FillOperation::kRANDOM_UNIFORM, FillOperation::kRANDOM_NORMAL}) {
    fill = network->addFill(dims({4096}), op, DataType::kFLOAT);
    fill->setAlpha(2);
    fill->setBeta(3);
    out(fill).setName(op == FillOperation::kRANDOM_UNIFORM ? "uniform" : "normal");
    network->markOutput(out(fill));
  }
  check();
  for (const auto& [name, mean, deviation] :
       {std::tuple("uniform", 2.5, std::sqrt(1 / 12.0)), {"normal", 2, 3}}) {
    double sum = 0, squares = 0;
    for (const float value : results[name].values())
      sum += value, squares += std::pow(value - mean, 2);
    EXPECT_NEAR(sum / 4096, mean, 4 * deviation / 64) << name;
    EXPECT_NEAR(std::sqrt(squares / 4096), deviation, deviation / 20) << name;
  }
}

TEST_F(Layers, Indexing) {
  ITensor& x = counted({2, 3});
  expect(network->addGather(x, integers({3}, {2, -3, 7}), 1), {2, 3}, {3, 1, 0, 6, 4, 0});
  IGatherLayer* gather = network->addGatherV2(x, integers({2, 1}, {2, 0}), GatherMode::kELEMENT);
  gather->setGatherAxis(1);
  expect(gather, {2, 1}, {3, 4});
  expect(network->addGatherV2(x, integers({2, 2}, {1, 1, 0, 2}), GatherMode::kND), {2}, {5, 3});
  gather = network->addGather(counted({2, 2, 2}), integers({2, 3}, {1, 1, 0, 0, 1, 0}), 2);
  gather->setNbElementWiseDims(1);
  expect(gather, {2, 2, 3}, {2, 2, 1, 4, 4, 3, 5, 6, 5, 7, 8, 7});
  ITensor& updates = given({2, 1}, {-1, -2});
  IScatterLayer* scatter =
      network->addScatter(x, integers({2, 1}, {2, 0}), updates, ScatterMode::kELEMENT);
  scatter->setAxis(1);
  expect(scatter, {2, 3}, {1, 2, -1, -2, 5, 6});
  expect(network->addScatter(x, integers({1, 2}, {1, 1}), given({1}, {0}), ScatterMode::kND),
         {2, 3}, {1, 2, 3, 4, 0, 6});
  expect(network->addOneHot(integers({2}, {2, 0}), given({2}, {-1, 5}), index(3), 0), {3, 2},
         {-1, 5, -1, -1, 5, -1});
  IReverseSequenceLayer* reverse = network->addReverseSequence(x, integers({2}, {2, 3}));
  reverse->setBatchAxis(0);
  reverse->setSequenceAxis(1);
  expect(reverse, {2, 3}, {2, 1, 3, 6, 5, 4});
  check();
}

TEST_F(Layers, Choosing) {
  ITensor& x = given({2, 3}, {5, 0, 7, 0, 9, 1});
  ITopKLayer* top = network->addTopK(x, TopKOperation::kMAX, 2, 0b10);
  EXPECT_EQ(out(top, 1).getType(), DataType::kINT32);
  expect(top, {2, 2}, {7, 5, 9, 1});
  expect(out(top, 1), {2, 2}, {2, 0, 1, 2});
  top = network->addTopK(x, TopKOperation::kMIN, 2, 0b01, DataType::kINT64);
  top->setInput(1, index(1));
  EXPECT_EQ(top->getK(), -1);
  EXPECT_EQ(top->getOutputType(1), DataType::kINT64);
  expect(out(top, 1), {1, 3}, {1, 0, 1});
  expect(network->addNonZero(x), {2, 4}, {0, 0, 1, 1, 0, 2, 1, 2});

  // The first two boxes overlap by 0.9, and the third is apart.
  ITensor& boxes = given({1, 3, 4}, {0, 0, 10, 10, 0, 0, 10, 9, 20, 20, 30, 30});
  ITensor& scores = given({1, 3, 2}, {0.9, 0.3, 0.8, 0.7, 0.6, 0.1});
  const auto suppress = [&](ITensor& which, float most) {
    INMSLayer* layer = network->addNMS(which, scores, index(most));
    layer->setInput(3, constant({}, {0.5}));
    return layer;
  };
  INMSLayer* nms = suppress(boxes, 3);
  nms->setInput(4, constant({}, {0.2}));
  expect(nms, {3, 3}, {0, 0, 0, 0, 1, 1, 0, 0, 2});
  expect(out(nms, 1), {}, {3});
  expect(suppress(boxes, 1), {2, 3}, {0, 0, 0, 0, 1, 1});
  nms = suppress(boxes, 3);
  nms->setTopKBoxLimit(2);
  expect(nms, {1, 3}, {0, 0, 0});
  // By centre and size. Those of class 0 are all apart, and those of class 1 all the same.
  nms = suppress(
      given({1, 3, 2, 4}, {0, 0, 2, 2, 9, 9, 2, 2, 3, 0, 2, 2, 9, 9, 2, 2, 6, 0, 2, 2, 9, 9, 2, 2}),
      3);
  nms->setBoundingBoxFormat(BoundingBoxFormat::kCENTER_SIZES);
  expect(nms, {4, 3}, {0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 0, 2});
  check();
}

TEST_F(Layers, Quantization) {
  ITensor& x = given({2, 2}, {1.25, 1.75, -100, 100});
  ITensor& half = constant({}, {0.5});
  ITensor& codes = out(network->addQuantize(x, half, DataType::kINT8));
  expect(codes, {2, 2}, {2, 4, -128, 127});
  expect(network->addDequantize(codes, half, DataType::kFLOAT), {2, 2}, {1, 2, -64, 63.5});
  IQuantizeLayer* by_row = network->addQuantize(x, constant({2}, {0.25, 20}));
  by_row->setAxis(0);
  by_row->setOutputType(0, DataType::kINT4);
  EXPECT_EQ(by_row->getToType(), DataType::kINT4);
  expect(by_row, {2, 2}, {5, 7, -5, 5});
  // Between 64 and 128, float8 has steps of 8.
  expect(network->addQuantize(x, constant({}, {1}), DataType::kFP8), {2, 2}, {1.25, 1.75, -96, 96});
  ITensor& ones = given({1, 5}, {1, 1, 1, 1, 1}, DataType::kINT8);
  ITensor& two_scales = constant({1, 2}, {2, 3});
  expect(network->addDequantize(ones, two_scales), {1, 5}, {2, 2, 2, 3, 3});
  IDequantizeLayer* blocked = network->addDequantize(ones, two_scales);
  EXPECT_TRUE(blocked->setBlockShape(dims({-1, 4})));
  expect(blocked, {1, 5}, {2, 2, 2, 2, 3});

  ITensor& row = given({1, 6}, {12, -3.1, 0, 0, 1, -3});
  IDynamicQuantizeLayer* dynamic =
      network->addDynamicQuantize(row, 1, 2, DataType::kFP4, DataType::kFP8);
  dynamic->setInput(1, constant({}, {0.25}));
  expect(dynamic, {1, 6}, {6, -1.5, 0, 0, 2, -6});
  expect(out(dynamic, 1), {1, 3}, {8, 0, 2});
  // 12 / 448 is rounded up to 1 / 32.
  dynamic = network->addDynamicQuantizeV2(row, dims({1, -1}), DataType::kFP8, DataType::kE8M0);
  expect(dynamic, {1, 6}, {384, -96, 0, 0, 32, -96});
  expect(out(dynamic, 1), {1, 1}, {1 / 32.0});
  check();
}

}  // namespace
}  // namespace api_test
