// The layers that work on images, against values worked out by hand.

#include "layers/fixture.h"

namespace api_test {
namespace {

constexpr Weights kNone = {};

TEST_F(Layers, Convolutions) {
  ITensor& row = counted({1, 1, 1, 5});
  const auto pairs = [&] {
    return network->addConvolutionNd(row, 1, dims({1, 2}), weights({10, 1}), kNone);
  };
  IConvolutionLayer* layer = pairs();
  EXPECT_EQ(sizes(layer->getStrideNd()), (Ints{1, 1}));
  layer->setBiasWeights(weights({0.5}));
  layer->setDilationNd(dims({1, 2}));
  layer->setPrePadding(dims({0, 1}));
  expect(layer, {1, 1, 1, 4}, {2.5, 13.5, 24.5, 35.5});
  const std::pair<PaddingMode, Floats> modes[] = {{PaddingMode::kEXPLICIT_ROUND_DOWN, {12, 34}},
                                                  {PaddingMode::kEXPLICIT_ROUND_UP, {12, 34, 50}},
                                                  {PaddingMode::kSAME_UPPER, {12, 34, 50}},
                                                  {PaddingMode::kSAME_LOWER, {1, 23, 45}}};
  for (const auto& [mode, values] : modes) {
    layer = pairs();
    layer->setStrideNd(dims({1, 2}));
    layer->setPaddingMode(mode);
    expect(layer, {1, 1, 1, static_cast<int64_t>(values.size())}, values);
  }
  layer = network->addConvolutionNd(counted({1, 4, 1, 1, 1}), 2, dims({1, 1, 1}), kNone, kNone);
  layer->setNbGroups(2);
  layer->setInput(1, given({2, 2, 1, 1, 1}, {10, 1, 100, 1}));
  expect(layer, {1, 2, 1, 1, 1}, {12, 304});

  const auto spread = [&] {
    IDeconvolutionLayer* made = network->addDeconvolutionNd(counted({1, 1, 1, 2}), 1, dims({1, 3}),
                                                            weights({1, 10, 100}), kNone);
    made->setStrideNd(dims({1, 2}));
    return made;
  };
  expect(spread(), {1, 1, 1, 5}, {1, 10, 102, 20, 200});
  IDeconvolutionLayer* trimmed = spread();
  trimmed->setPaddingNd(dims({0, 1}));
  expect(trimmed, {1, 1, 1, 3}, {10, 102, 20});
  trimmed = spread();
  trimmed->setPaddingMode(PaddingMode::kSAME_LOWER);
  expect(trimmed, {1, 1, 1, 4}, {10, 102, 20, 200});
  expect(network->addDeconvolutionNd(counted({1, 2, 1, 1}), 2, dims({1, 1}),
                                     weights({1, 2, 10, 20}), weights({0, 100})),
         {1, 2, 1, 1}, {21, 142});
  check();
}

TEST_F(Layers, PoolsAndPadding) {
  ITensor& row = given({1, 1, 1, 5}, {-3, -6, 9, 3, 12});
  const auto pool = [&](PoolingType type) {
    IPoolingLayer* layer = network->addPoolingNd(row, type, dims({1, 3}));
    layer->setStrideNd(dims({1, 2}));
    layer->setPrePadding(dims({0, 1}));
    layer->setPaddingMode(PaddingMode::kEXPLICIT_ROUND_UP);
    return layer;
  };
  expect(pool(PoolingType::kMAX), {1, 1, 1, 3}, {-3, 9, 12});
  expect(pool(PoolingType::kAVERAGE), {1, 1, 1, 3}, {-4.5, 2, 7.5});
  IPoolingLayer* layer = pool(PoolingType::kAVERAGE);
  layer->setAverageCountExcludesPadding(false);
  expect(layer, {1, 1, 1, 3}, {-3, 2, 7.5});
  layer = pool(PoolingType::kMAX_AVERAGE_BLEND);
  layer->setBlendFactor(0.25);
  expect(layer, {1, 1, 1, 3}, {-3.375, 7.25, 10.875});
  expect(network->addPoolingNd(counted({2, 1, 1, 2, 2}), PoolingType::kMAX, dims({2, 2})),
         {2, 1, 1, 1, 1}, {4, 8});
  expect(network->addPaddingNd(counted({1, 1, 2, 2}), dims({-1, 1}), dims({1, 0})), {1, 1, 2, 3},
         {0, 3, 4, 0, 0, 0});
  check();
}

TEST_F(Layers, ResizingAndSampling) {
  using T = ResizeCoordinateTransformation;
  ITensor& x = given({1, 2}, {0, 12});
  const auto resize = [&](InterpolationMode mode, T transform, int64_t size) {
    IResizeLayer* layer = network->addResize(x);
    layer->setResizeMode(mode);
    layer->setCoordinateTransformation(transform);
    layer->setOutputDimensions(dims({1, size}));
    return layer;
  };
  expect(resize(InterpolationMode::kLINEAR, T::kALIGN_CORNERS, 4), {1, 4}, {0, 4, 8, 12});
  expect(resize(InterpolationMode::kLINEAR, T::kASYMMETRIC, 4), {1, 4}, {0, 6, 12, 12});
  expect(resize(InterpolationMode::kLINEAR, T::kHALF_PIXEL, 4), {1, 4}, {0, 3, 9, 12});
  expect(resize(InterpolationMode::kLINEAR, T::kHALF_PIXEL, 1), {1, 1}, {6});
  IResizeLayer* layer = resize(InterpolationMode::kLINEAR, T::kHALF_PIXEL, 1);
  layer->setSelectorForSinglePixel(ResizeSelector::kUPPER);
  expect(layer, {1, 1}, {0});
  // With A = -1 the weights at a half are -1/8, 5/8, 5/8 and -1/8.
  layer = resize(InterpolationMode::kCUBIC, T::kASYMMETRIC, 4);
  layer->setCubicCoeff(-1);
  expect(layer, {1, 4}, {0, 6, 12, 13.5});
  layer = resize(InterpolationMode::kCUBIC, T::kASYMMETRIC, 4);
  layer->setCubicCoeff(-1);
  layer->setExcludeOutside(true);
  expect(layer, {1, 4}, {0, 6, 12, 15});
  const Floats by_rounding[] = {{0, 0, 12, 12}, {0, 0, 0, 12}, {0, 0, 0, 0}, {0, 12, 12, 12}};
  for (int32_t mode = 0; mode < 4; ++mode) {
    layer = resize(InterpolationMode::kNEAREST, T::kASYMMETRIC, 8);
    layer->setNearestRounding(static_cast<ResizeRoundMode>(mode));
    expect(network->addSlice(out(layer), dims({0, 0}), dims({1, 4}), dims({1, 1})), {1, 4},
           by_rounding[mode]);
  }
  layer = network->addResize(x);
  Floats scales = {1, 2.7};
  layer->setScales(scales.data(), 2);
  scales = {0, 0};
  EXPECT_EQ(layer->getScales(2, scales.data()), 2);
  EXPECT_EQ(scales, (Floats{1, 2.7}));
  expect(layer, {1, 5}, {0, 0, 0, 12, 12});
  layer = network->addResize(x);
  layer->setInput(1, indices({2, 2}));
  expect(layer, {2, 2}, {0, 12, 0, 12});

  ITensor& image = given({1, 1, 1, 2}, {4, 8});
  ITensor& grid = given({1, 1, 2, 2}, {0, 0, 1, 0});
  expect(network->addGridSample(image, grid), {1, 1, 1, 2}, {6, 4});
  IGridSampleLayer* clamped = network->addGridSample(image, grid);
  clamped->setSampleMode(SampleMode::kCLAMP);
  expect(clamped, {1, 1, 1, 2}, {6, 8});
  IGridSampleLayer* aligned = network->addGridSample(image, given({1, 1, 1, 2}, {0.5, 0}));
  aligned->setAlignCorners(true);
  expect(aligned, {1, 1, 1, 1}, {7});
  check();
}

}  // namespace
}  // namespace api_test
