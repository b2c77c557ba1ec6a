#pragma once

#include <stdexcept>

#include "api/tensorrt_fixture.h"

namespace api_test {

// Other weights for `dense_model`.
inline const Floats kNewW = {0, 1, 2, 1, 0, 3};
inline const Floats kNewB = {0, 10, -10};
inline const Floats kNewOutput = {2, 11, 0, 3, 15, 9};  // relu(q, p + 10, 2p + 3q - 10)

/// Eight products, each with a matrix that adds `step` times the first column to the second.
inline std::string chain_model(float step = 1) {
  OnnxModel model;
  model.input("h0", OnnxModel::kFloat, {"2", "2"});
  for (int i = 0; i < 8; ++i) {
    const std::string number = std::to_string(i);
    model.weights("W" + number, {2, 2}, {1, step * static_cast<float>(i + 1), 0, 1})
        .node("MatMul", {"h" + number, "W" + number}, "h" + std::to_string(i + 1));
  }
  return model.output("h8").bytes();
}
inline const Floats kChainOutput = {1, 38, 5, 183};  // The steps add up to 36.

class Refit : public TensorRt {
 protected:
  /// From a network of its own, so that a test can build several models.
  std::string plan_of(const std::string& model, uint32_t flags) {
    parser.reset();
    network = own(builder->createNetworkV2(0));
    parser = own(nvonnxparser::createParser(*network, logger));
    config->setFlags(flags);
    return parse(model) ? build() : "";
  }

  void open(const std::string& plan) {
    engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    if (!engine) throw std::runtime_error(logger.errors);
    context = own(engine->createExecutionContext());
    refitter = own(engine->isRefittable() ? createInferRefitter(*engine, logger) : nullptr);
    from_onnx = own(refitter ? nvonnxparser::createParserRefitter(*refitter, logger) : nullptr);
  }

  bool refit_from(const std::string& model) {
    return from_onnx->refitFromBytes(model.data(), model.size());
  }

  Names list(int32_t (IRefitter::*method)(int32_t, const char**) noexcept) const {
    std::vector<const char*> names((*refitter.*method)(0, nullptr));
    (*refitter.*method)(static_cast<int32_t>(names.size()), names.data());
    return {names.begin(), names.end()};
  }

  static inline const uint32_t kRefit = bit(BuilderFlag::kREFIT);
  static inline const uint32_t kStrip = bit(BuilderFlag::kSTRIP_PLAN);

  std::unique_ptr<IRefitter> refitter;
  std::unique_ptr<nvonnxparser::IParserRefitter> from_onnx;
};

}  // namespace api_test
