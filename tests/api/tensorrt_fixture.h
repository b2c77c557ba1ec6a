#pragma once

#include <mutex>
#include <utility>

#include "NvOnnxParser.h"
#include "api/environment.h"
#include "api/models.h"

namespace api_test {

using namespace nvinfer1;

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(object);
}

/// {-99} stands for `nbDims` = -1, so that it differs from every shape.
inline const Ints kNoShape = {-99};
inline Ints sizes(const Dims& dims) {
  return dims.nbDims < 0 ? kNoShape : Ints(dims.d, dims.d + dims.nbDims);
}

template <class Enum>
uint32_t bit(Enum value) {
  return 1U << static_cast<uint32_t>(value);
}

class Logger : public ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard lock(mutex_);
    if (severity <= Severity::kWARNING) {
      (severity == Severity::kWARNING ? warnings : errors) += message + std::string("\n");
    }
  }

  std::string errors, warnings;

 private:
  std::mutex mutex_;
};

/// One of each object. A test fails if it leaves an error that it did not ask about.
class TensorRt : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(logger.errors, ""); }

  /// About the errors since the last call.
  testing::AssertionResult logged(std::initializer_list<const char*> parts) {
    return mentions(std::exchange(logger.errors, ""), parts);
  }

  bool parse(const std::string& model) { return parser->parse(model.data(), model.size()); }

  int add_profile(const char* input, const Dims& min, const Dims& max) {
    IOptimizationProfile* const profile = builder->createOptimizationProfile();
    profile->setDimensions(input, OptProfileSelector::kMIN, min);
    profile->setDimensions(input, OptProfileSelector::kOPT, max);
    profile->setDimensions(input, OptProfileSelector::kMAX, max);
    return config->addOptimizationProfile(profile);
  }

  /// Empty if the build fails.
  std::string build() {
    const auto plan = own(builder->buildSerializedNetwork(*network, *config));
    return plan ? std::string(static_cast<const char*>(plan->data()), plan->size()) : "";
  }

  /// Builds the network, with the model added if there is one, and makes `engine` and `context`.
  void load(const std::string& model = "") {
    const std::string plan = model.empty() || parse(model) ? build() : "";
    engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    if (engine) context = own(engine->createExecutionContext());
    if (!engine || !context) throw std::runtime_error(logger.errors);
  }

  /// Runs an engine whose first tensor has rows of two floats, and gives its second. Empty if that
  /// fails.
  static Floats run(IExecutionContext& on, const Floats& rows) {
    const char* const input = on.getEngine().getIOTensorName(0);
    const char* const output = on.getEngine().getIOTensorName(1);
    if (!on.setInputShape(input, Dims2(static_cast<int64_t>(rows.size()) / 2, 2))) return {};
    const size_t size = on.getMaxOutputSize(output);
    const Buffer x(rows), y(size);
    on.setTensorAddress(input, x.get());
    on.setTensorAddress(output, y.get());
    return on.enqueueV3(nullptr) ? y.read(size / sizeof(float)) : Floats();
  }

  Logger logger;
  std::unique_ptr<IBuilder> builder{createInferBuilder(logger)};
  std::unique_ptr<INetworkDefinition> network{builder->createNetworkV2(0)};
  std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  std::unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
  std::unique_ptr<IRuntime> runtime{createInferRuntime(logger)};
  std::unique_ptr<ICudaEngine> engine;
  std::unique_ptr<IExecutionContext> context;
};

}  // namespace api_test
