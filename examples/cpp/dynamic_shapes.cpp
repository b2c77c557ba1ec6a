// Builds one engine for batches of 1 to 32 through TensorRT's API, and runs it at several sizes.

#include <NvOnnxParser.h>
#include <kiln/kiln.h>

#include <cstdio>
#include <memory>

#include "seven.h"

using namespace nvinfer1;

struct Logger : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
} logger;

std::unique_ptr<IHostMemory> build(const char* model) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  if (!parser->parseFromFile(model, 0)) return nullptr;

  IOptimizationProfile* const profile = builder->createOptimizationProfile();
  profile->setDimensions("image", OptProfileSelector::kMIN, Dims4(1, 1, 8, 8));
  profile->setDimensions("image", OptProfileSelector::kOPT, Dims4(8, 1, 8, 8));
  profile->setDimensions("image", OptProfileSelector::kMAX, Dims4(32, 1, 8, 8));
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->addOptimizationProfile(profile);
  return std::unique_ptr<IHostMemory>(builder->buildSerializedNetwork(*network, *config));
}

int main(int argc, char** argv) try {
  const auto engine = build(argc > 1 ? argv[1] : "examples/digits/model.onnx");
  if (!engine) return 1;

  const kiln::Session session = kiln::Session::open({engine->data(), engine->size()}).value();
  for (const int batch : {1, 32, 33}) {
    const kiln::Result<kiln::Tensors> outputs = session.run({{"image", sevens(batch)}});
    if (outputs) {
      std::printf("batch %d: %zu digits\n", batch, kiln::find(*outputs, "digit")->size());
    } else {
      std::printf("batch %d is refused: %s\n", batch, outputs.error().what());
    }
  }
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
