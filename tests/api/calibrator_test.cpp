// TensorRT 10's INT8 calibrators, the calibration cache, and dynamic ranges.

#include <cmath>
#include <random>

#include "api/tensorrt_fixture.h"

namespace api_test {
namespace {

constexpr int kWidth = 16;

/// y = x I. The weights quantize exactly, so y shows what quantization makes of x.
std::string identity_product() {
  Floats identity(kWidth * kWidth);
  for (int i = 0; i < kWidth; ++i) identity[i * kWidth + i] = 1;
  return OnnxModel()
      .input("x: 0", OnnxModel::kFloat, {"n", "16"})
      .weights("I", {kWidth, kWidth}, identity)
      .node("MatMul", {"x: 0", "I"}, "y")
      .output("y")
      .bytes();
}

template <class Kind>
class Feeder : public Kind {
 public:
  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    EXPECT_EQ(Names(names, names + count), Names{"x: 0"});
    if (given == batches.size()) return false;
    bindings[0] = buffer_.emplace(batches[given++]).get();
    return true;
  }
  const void* readCalibrationCache(size_t& length) noexcept override {
    length = cache.size();
    return cache.data();
  }
  void writeCalibrationCache(const void* text, size_t length) noexcept override {
    cache.assign(static_cast<const char*>(text), length);
  }

  std::vector<Floats> batches;
  size_t given = 0;
  std::string cache;

 private:
  std::optional<Buffer> buffer_;
};

class LegacyFeeder : public Feeder<IInt8LegacyCalibrator> {
 public:
  double getQuantile() const noexcept override { return quantile; }
  double getRegressionCutoff() const noexcept override { return 1; }
  const void* readHistogramCache(size_t& length) noexcept override {
    length = histograms.size();
    return histograms.data();
  }
  void writeHistogramCache(const void* text, size_t length) noexcept override {
    histograms.assign(static_cast<const char*>(text), length);
  }

  double quantile = 1;
  std::string histograms;
};

class Calibrator : public TensorRt {
 protected:
  void SetUp() override {
    ASSERT_TRUE(parse(identity_product()));
    ASSERT_TRUE(builder->platformHasFastInt8());  // Programs calibrate only if it says so.
    config->setFlag(BuilderFlag::kINT8);
    config->clearFlag(BuilderFlag::kTF32);
    add_profile("x: 0", Dims2(1, kWidth), Dims2(1, kWidth));
  }

  void calibrate_on_rows(int64_t rows) {
    IOptimizationProfile* const profile = builder->createOptimizationProfile();
    for (const auto selector :
         {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
      profile->setDimensions("x: 0", selector, Dims2(rows, kWidth));
    }
    ASSERT_TRUE(config->setCalibrationProfile(profile));
  }

  /// Builds, and gives what the engine makes of a value.
  float image_of(float value) {
    load();
    const Buffer x(Floats(kWidth, value)), y(kWidth * sizeof(float));
    context->setTensorAddress("x: 0", x.get());
    context->setTensorAddress("y", y.get());
    EXPECT_TRUE(context->enqueueV3(nullptr));
    return y.read(1)[0];
  }
};

TEST_F(Calibrator, MinMaxWritesTensorRtsCacheAndBuildsTheSameFromIt) {
  Feeder<IInt8MinMaxCalibrator> feeder;
  feeder.batches = {Floats(kWidth, 3), Floats(kWidth, -63.5), Floats(kWidth, 1)};
  config->setInt8Calibrator(&feeder);
  const std::string plan = build();
  // 63.5 / 127 is 0.5.
  EXPECT_EQ(feeder.cache, "TRT-101699-MinMaxCalibration\nx: 0: 3f000000\ny: 3f000000\n");

  feeder.given = 0;
  EXPECT_EQ(build(), plan);
  EXPECT_EQ(feeder.given, 0U);
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.5F);
  EXPECT_EQ(logger.warnings, "");
}

TEST_F(Calibrator, EntropyClipsAnOutlier) {
  Feeder<IInt8EntropyCalibrator2> feeder;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  feeder.batches.assign(2, Floats(2048 * kWidth));
  for (Floats& batch : feeder.batches) {
    for (float& value : batch) value = normal(random);
  }
  feeder.batches[1].back() = 50;
  calibrate_on_rows(2048);
  config->setInt8Calibrator(&feeder);
  const float limit = image_of(50);
  EXPECT_GT(limit, 3);
  EXPECT_LT(limit, 5);
  EXPECT_TRUE(mentions(feeder.cache, {"-EntropyCalibration2\n"}));
}

TEST_F(Calibrator, EntropyKeepsTheRangeOfEvenlySpreadValues) {
  Feeder<IInt8EntropyCalibrator> feeder;
  feeder.batches = {Floats()};
  for (int i = 0; i < kWidth; ++i) feeder.batches[0].push_back(10 + static_cast<float>(i));
  config->setInt8Calibrator(&feeder);
  EXPECT_FLOAT_EQ(image_of(100), 25);
}

TEST_F(Calibrator, LegacyTakesAnotherQuantileFromItsHistograms) {
  LegacyFeeder feeder;
  for (const float value : {1.0F, 10.0F, 100.0F, 1000.0F})
    feeder.batches.emplace_back(kWidth, value);
  config->setInt8Calibrator(&feeder);
  EXPECT_FLOAT_EQ(image_of(2000), 1000);
  feeder.quantile = 0.75;
  EXPECT_NEAR(image_of(2000), 100, 1000.0 / 2048);
  feeder.quantile = 0;
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"quantile is 0"}));
}

TEST_F(Calibrator, ReadsAForeignCacheAndPrefersADynamicRange) {
  Feeder<IInt8EntropyCalibrator2> feeder;
  feeder.cache = "TRT-8601-EntropyCalibration2\r\nx: 0: 3e800000\r\nother: 3c010a14\r\n";
  config->setInt8Calibrator(&feeder);
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.25F);
  ASSERT_TRUE(network->getInput(0)->setDynamicRange(-254, 100));
  EXPECT_FLOAT_EQ(image_of(1.3F), 2);
  config->setInt8Calibrator(nullptr);
  EXPECT_FLOAT_EQ(image_of(1000), 254);
  config->clearFlag(BuilderFlag::kINT8);
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.3F);
}

TEST_F(Calibrator, LeavesALayerThatIsConstrainedToFloat) {
  ASSERT_TRUE(network->getInput(0)->setDynamicRange(-127, 127));
  network->getLayer(0)->setPrecision(DataType::kFLOAT);
  config->setFlag(BuilderFlag::kOBEY_PRECISION_CONSTRAINTS);
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.3F);
  network->getLayer(0)->setPrecision(DataType::kINT8);
  EXPECT_FLOAT_EQ(image_of(1.3F), 1);
}

TEST_F(Calibrator, SaysWhyItCannotQuantize) {
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.3F);
  EXPECT_TRUE(mentions(logger.warnings, {"kINT8 has no effect without a calibrator"}));

  Feeder<IInt8MinMaxCalibrator> feeder;
  config->setInt8Calibrator(&feeder);
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"neither a cache nor a single batch"}));
  for (const char* cache : {"{}", "TRT-x-MinMaxCalibration", "TRT-1-MinMaxCalibration\nx: 0.5"}) {
    feeder.cache = cache;
    EXPECT_EQ(build(), "");
    EXPECT_TRUE(logged({"the calibration cache has the line"}));
  }
  feeder.cache = "TRT-1-MinMaxCalibration\nother: 3f000000";
  EXPECT_FLOAT_EQ(image_of(1.3F), 1.3F);
  EXPECT_TRUE(mentions(logger.warnings, {"y_node", "neither a calibrated scale"}));

  feeder.cache.clear();
  config = own(builder->createBuilderConfig());
  config->setFlag(BuilderFlag::kINT8);
  config->setInt8Calibrator(&feeder);
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"input 'x: 0'", "setCalibrationProfile"}));
}

}  // namespace
}  // namespace api_test
