// Refitting and stripping. Expected values are worked out by hand, or come from
// an ordinary build of a model that has the new weights.

#include <cmath>
#include <map>
#include <utility>

#include "api/refit_fixture.h"
#include "kiln/build.h"

namespace api_test {
namespace {

constexpr int kFloat = OnnxModel::kFloat;

Weights weights_of(const Floats& values) {
  return {DataType::kFLOAT, values.data(), static_cast<int64_t>(values.size())};
}

std::string text_of(IHostMemory* plan) {
  const auto owner = own(plan);
  return plan ? std::string(static_cast<const char*>(plan->data()), plan->size()) : "";
}

/// Between 0.1 and 1.1 in magnitude, and all positive unless `is_signed`.
Floats noise(size_t count, int seed, bool is_signed = true) {
  Floats values;
  for (size_t i = 0; i < count; ++i) {
    const auto wave = static_cast<float>(std::sin(seed * 7.7 + static_cast<double>(i * i) * 0.37));
    values.push_back((std::abs(wave) + 0.1F) * (is_signed && wave < 0 ? -1.0F : 1.0F));
  }
  return values;
}

/// A convolution of three channels, which the GPU pads in half precision, with a batch norm to fold
/// into it; and two matmuls to merge. Under seed 0 the weights invite every shortcut: all are 1.
std::string folded_model(int seed) {
  OnnxModel model;
  model.input("x", kFloat, {"1", "3", "3", "9"});
  const std::map<std::string, Ints> shapes = {
      {"kernel", {4, 3, 2, 2}}, {"bias", {4}}, {"gamma", {4}}, {"beta", {4}}, {"mean", {4}},
      {"variance", {4}},        {"Q", {8, 8}}, {"K", {8, 8}},  {"gain", {}},  {"offset", {1}}};
  int salt = 0;
  for (const auto& [name, shape] : shapes) {
    size_t count = 1;
    for (const int64_t size : shape) count *= size;
    model.weights(name, shape,
                  seed == 0 ? Floats(count, 1) : noise(count, seed + ++salt, name != "variance"));
  }
  return model.node("Conv", {"x", "kernel", "bias"}, "conv")
      .node("BatchNormalization", {"conv", "gamma", "beta", "mean", "variance"}, "norm")
      .node("MatMul", {"norm", "Q"}, "q")
      .node("MatMul", {"norm", "K"}, "k")
      .node("Mul", {"q", "gain"}, "scaled")
      .node("Add", {"scaled", "k"}, "sum")
      .node("Mul", {"sum", "offset"}, "y")
      .output("y")
      .bytes();
}

Floats run_folded(IExecutionContext& context) {
  const Buffer x(noise(81, 99)), y(64 * sizeof(float));
  context.setTensorAddress("x", x.get());
  context.setTensorAddress("y", y.get());
  return context.enqueueV3(nullptr) ? y.read(64) : Floats();
}

TEST_F(Refit, AnObserverLearnsEnoughToRefitWithoutTheParser) {
  struct Observer : nvonnxparser::IRefitterObserver {
    void onRefittableWeight(const nvonnxparser::RefitRecord& record) noexcept override {
      EXPECT_EQ(record.kind, nvonnxparser::RefitTransformKind::kIDENTITY);
      EXPECT_TRUE(record.onnxDtype == kFloat && record.trtDtype == DataType::kFLOAT);
      EXPECT_TRUE(record.nbSources == 1 && !record.fixedData);
      by_source[record.sourceOnnxNames[0]] = {record.trtName, record.count};
    }
    std::map<std::string, std::pair<std::string, int64_t>> by_source;
  } observer;
  open(plan_of(dense_model(), kRefit));
  from_onnx->setRefitObserver(&observer);
  ASSERT_TRUE(refit_from(dense_model()));
  ASSERT_EQ(observer.by_source.size(), 2);
  for (const auto& [source, values] : {std::pair{"W", &kNewW}, {"b", &kNewB}}) {
    const auto& [name, count] = observer.by_source.at(source);
    ASSERT_TRUE(refitter->setNamedWeights(name.c_str(), {DataType::kFLOAT, values->data(), count}));
  }
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_EQ(run(*context, kDenseInput), kNewOutput);
}

TEST_F(Refit, ReplacesWeightsByNameAndByRoleUnderALiveContext) {
  open(plan_of(dense_model(), kRefit));
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(list(&IRefitter::getAllWeights), (Names{"W", "b"}));
  const Weights prototype = refitter->getWeightsPrototype("W");
  EXPECT_TRUE(prototype.type == DataType::kFLOAT && !prototype.values && prototype.count == 6);

  Floats bias = kNewB;
  ASSERT_TRUE(refitter->setNamedWeights("W", weights_of(kNewW)));
  ASSERT_TRUE(refitter->setWeights("b", WeightsRole::kCONSTANT, weights_of(bias)));
  EXPECT_EQ(refitter->getNamedWeights("b").values, bias.data());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  ASSERT_TRUE(refitter->refitCudaEngine());
  bias[0] = 100;  // The engine has its own copy, until the next refit reads this one again.
  EXPECT_EQ(run(*context, kDenseInput), kNewOutput);
  EXPECT_EQ(run(*context, {1, 1}), (Floats{1, 11, 0}));
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_EQ(run(*context, {1, 1}), (Floats{101, 11, 0}));

  open(text_of(engine->serialize()));
  EXPECT_EQ(run(*context, {1, 1}), (Floats{101, 11, 0}));
}

TEST_F(Refit, TakesDeviceMemoryInAStream) {
  open(plan_of(dense_model(), kRefit));
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  const Buffer matrix(kNewW);
  const Weights on_device = {DataType::kFLOAT, matrix.get(), 6};
  ASSERT_TRUE(refitter->setNamedWeights("W", on_device, TensorLocation::kDEVICE));
  ASSERT_TRUE(refitter->setNamedWeights("b", weights_of(kNewB)));
  EXPECT_EQ(refitter->getWeightsLocation("W"), TensorLocation::kDEVICE);
  ASSERT_TRUE(refitter->refitCudaEngineAsync(nullptr));
  EXPECT_EQ(run(*context, kDenseInput), kNewOutput);
}

TEST_F(Refit, EqualsAFreshBuildThroughFoldedAndPackedWeights) {
  for (const uint32_t precision : {0U, bit(BuilderFlag::kFP16)}) {
    open(plan_of(folded_model(1), precision));
    const Floats expected = run_folded(*context);
    const int32_t layers = engine->getNbLayers();

    open(plan_of(folded_model(0), precision | kRefit));
    EXPECT_EQ(engine->getNbLayers(), layers);
    EXPECT_EQ(refitter->getAllWeights(0, nullptr), 10);
    EXPECT_NE(run_folded(*context), expected);
    ASSERT_TRUE(refitter->setMaxThreads(3));
    ASSERT_TRUE(refit_from(folded_model(1)));
    EXPECT_EQ(run_folded(*context), expected);
    EXPECT_EQ(text_of(engine->serialize()), plan_of(folded_model(1), precision | kRefit));
    // No pass has read a value, or these would differ.
    EXPECT_EQ(plan_of(folded_model(0), precision | kRefit | kStrip),
              plan_of(folded_model(1), precision | kRefit | kStrip));
  }
}

TEST_F(Refit, NamesWhatIsMissingAndKeepsTheOldWeights) {
  open(plan_of(folded_model(1), kRefit));
  const Floats before = run_folded(*context);
  const Floats kernel = noise(48, 50), matrix = noise(64, 51);
  ASSERT_TRUE(refitter->setWeights("conv_node", WeightsRole::kKERNEL, weights_of(kernel)));
  EXPECT_EQ(list(&IRefitter::getMissingWeights),
            (Names{"bias", "gamma", "beta", "mean", "variance"}));
  const char* layer = nullptr;
  WeightsRole role = WeightsRole::kANY;
  EXPECT_EQ(refitter->getMissing(1, &layer, &role), 5);
  EXPECT_TRUE(layer == std::string("conv_node") && role == WeightsRole::kBIAS);
  EXPECT_FALSE(refitter->refitCudaEngine());
  EXPECT_TRUE(logged({"missing", "'gamma'"}));
  EXPECT_EQ(run_folded(*context), before);

  EXPECT_TRUE(refitter->unsetNamedWeights("kernel"));
  EXPECT_FALSE(refitter->unsetNamedWeights("kernel"));
  ASSERT_TRUE(refitter->setNamedWeights("K", weights_of(matrix)));
  EXPECT_EQ(list(&IRefitter::getMissingWeights).front(), "Q");
}

TEST_F(Refit, RefusesMisuseAndStaysUsable) {
  open(plan_of(dense_model(), 0));
  EXPECT_EQ(createInferRefitter(*engine, logger), nullptr);
  EXPECT_TRUE(logged({"not refittable", "kREFIT"}));
  EXPECT_EQ(plan_of(dense_model(), kRefit | bit(BuilderFlag::kREFIT_INDIVIDUAL)), "");
  EXPECT_TRUE(logged({"kREFIT_INDIVIDUAL excludes"}));

  open(plan_of(dense_model(), kRefit));
  EXPECT_FALSE(refitter->setNamedWeights(nullptr, weights_of(kNewW)));
  EXPECT_FALSE(refitter->setNamedWeights("V", weights_of(kNewW)));
  EXPECT_FALSE(refitter->setNamedWeights("W", weights_of(kNewB)));
  EXPECT_FALSE(refitter->setNamedWeights("W", {DataType::kHALF, kNewW.data(), 6}));
  EXPECT_FALSE(refitter->setNamedWeights("W", {DataType::kFLOAT, nullptr, 6}));
  EXPECT_FALSE(refitter->setWeights("W", WeightsRole::kBIAS, weights_of(kNewW)));
  EXPECT_TRUE(logged({"name is null", "no weights 'V'", "3 of float32", "6 of float16", "are null",
                      "role kBIAS"}));
  EXPECT_EQ(refitter->getWeightsPrototype("V").count, -1);
  EXPECT_EQ(refitter->getNamedWeights("W").values, nullptr);
  EXPECT_FALSE(refitter->setMaxThreads(0));
  EXPECT_FALSE(refitter->setDynamicRange("x", -1, 1));
  EXPECT_TRUE(logged({"'W' are not set", "fewer than 1", "no dynamic range"}));

  EXPECT_FALSE(refit_from("not a model"));
  EXPECT_FALSE(refit_from(chain_model()));
  EXPECT_FALSE(refit_from(sum_model()));
  EXPECT_TRUE(logged({"has weights 'W0'", "lacks the weights 'W'"}));
  ASSERT_EQ(from_onnx->getNbErrors(), 3);
  EXPECT_EQ(from_onnx->getError(0)->code(), nvonnxparser::ErrorCode::kMODEL_DESERIALIZE_FAILED);
  EXPECT_EQ(from_onnx->getError(1)->code(), nvonnxparser::ErrorCode::kREFIT_FAILED);
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);

  const std::string model = dense_model();
  ASSERT_TRUE(from_onnx->loadModelProto(model.data(), model.size()));
  EXPECT_FALSE(from_onnx->loadInitializer("W", kNewW.data(), 4));
  EXPECT_TRUE(logged({"takes 24 bytes"}));
  ASSERT_TRUE(from_onnx->loadInitializer("W", kNewW.data(), 24));
  ASSERT_TRUE(from_onnx->loadInitializer("b", kNewB.data(), 12));
  ASSERT_TRUE(from_onnx->refitModelProto());
  EXPECT_EQ(run(*context, kDenseInput), kNewOutput);
}

TEST_F(Refit, KeepsTheOldWeightsIfTheAllocatorFails) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  struct Scarce : IGpuAllocator {
    void* allocate(uint64_t size, uint64_t, AllocatorFlags) noexcept override {
      return is_exhausted ? nullptr : device_allocate(size);
    }
    bool deallocate(void* memory) noexcept override { return device_free(memory), true; }
    bool is_exhausted = false;
  };
  static Scarce allocator;
  runtime->setGpuAllocator(&allocator);
  const std::string plan = plan_of(dense_model(), kRefit);
  open(plan);
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  refitter->setNamedWeights("W", weights_of(kNewW));
  refitter->setNamedWeights("b", weights_of(kNewB));
  allocator.is_exhausted = true;
  EXPECT_FALSE(refitter->refitCudaEngine());
  allocator.is_exhausted = false;
  EXPECT_TRUE(logged({"gave no memory"}));
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(text_of(engine->serialize()), plan);
}

TEST_F(Refit, RefusesOverflowUnlessValidationIsOff) {
  open(plan_of(dense_model(), kRefit | bit(BuilderFlag::kFP16)));
  const Floats huge(6, 1e6);
  refitter->setNamedWeights("W", weights_of(huge));
  refitter->setWeightsValidation(false);
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_EQ(logger.warnings, "");
  refitter->setWeightsValidation(true);
  EXPECT_FALSE(refitter->refitCudaEngine());
  EXPECT_TRUE(logged({"'W'", "not finite in float16"}));
  const Floats meant(6, -INFINITY);
  refitter->setNamedWeights("W", weights_of(meant));
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_TRUE(mentions(logger.warnings, {"'W'", "not finite in float16"}));
}

TEST_F(Refit, RefusesOtherValuesForWeightsThatAreBuiltIn) {
  const auto model = [](float exponent, float width, float gain) {
    return OnnxModel()
        .input("x", kFloat, {"2", "2"})
        .weights("exponent", {}, {exponent})
        .weights("scales", {2}, {1, width})
        .weights("gain", {}, {gain})
        .node("Pow", {"x", "exponent"}, "power")
        .node("Resize", {"power", "", "scales"}, "wide")
        .node("Mul", {"wide", "gain"}, "y")
        .output("y")
        .bytes();
  };
  open(plan_of(model(2, 2, 1), kRefit));
  EXPECT_EQ(list(&IRefitter::getAllWeights), Names{"gain"});
  EXPECT_FALSE(refit_from(model(3, 2, 2)));
  EXPECT_FALSE(refit_from(model(2, 3, 2)));
  EXPECT_TRUE(logged({"'exponent' differ", "'scales' differ", "built in"}));
  ASSERT_TRUE(refit_from(model(2, 2, 3)));
  EXPECT_EQ(run(*context, kDenseInput), (Floats{3, 3, 12, 12, 75, 75, 27, 27}));
}

TEST_F(Refit, ReplacesOnlyTheMarkedWeightsOfAddedLayers) {
  const Floats ones = {1, 1}, shifts = {10, 20}, gains = {2, 3};
  const auto apply = [&](ITensor* x, ElementWiseOperation op, const Dims& shape, const Floats& by) {
    ITensor* const operand = network->addConstant(shape, weights_of(by))->getOutput(0);
    return network->addElementWise(*x, *operand, op)->getOutput(0);
  };
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims2(2, 2));
  x = apply(x, ElementWiseOperation::kPROD, Dims2(1, 2), ones);
  x = apply(x, ElementWiseOperation::kPROD, Dims2(2, 1), ones);
  network->markOutput(*apply(x, ElementWiseOperation::kSUM, Dims2(1, 2), shifts));
  network->getLayer(4)->setName("shift");
  ASSERT_TRUE(network->setWeightsName(weights_of(ones), "gain"));
  ASSERT_TRUE(network->markWeightsRefittable("gain"));
  config->setFlag(BuilderFlag::kREFIT_INDIVIDUAL);
  open(build());
  EXPECT_EQ(list(&IRefitter::getAllWeights), Names{"gain"});
  EXPECT_EQ(refitter->getAll(0, nullptr, nullptr), 2);
  EXPECT_FALSE(refitter->setWeights("shift", WeightsRole::kCONSTANT, weights_of(gains)));
  EXPECT_TRUE(logged({"'shift CONSTANT' were not marked"}));
  ASSERT_TRUE(refitter->setNamedWeights("gain", weights_of(gains)));
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_EQ(run(*context, kDenseInput), (Floats{14, 32, 40, 47}));
}

TEST_F(Refit, FillsAStrippedEngine) {
  const std::string plan = plan_of(dense_model(), kStrip);
  EXPECT_EQ(plan.find(std::string(reinterpret_cast<const char*>(Floats{-1, 0, 2}.data()), 12)),
            std::string::npos);
  open(plan);
  EXPECT_EQ(engine->getEngineStat(EngineStat::kSTRIPPED_WEIGHTS_SIZE), 9 * 4);
  EXPECT_EQ(list(&IRefitter::getMissingWeights), (Names{"W", "b"}));
  EXPECT_EQ(run(*context, kDenseInput), Floats());
  EXPECT_TRUE(logged({"stripped", "refit it first"}));
  const auto settings = own(engine->createSerializationConfig());
  EXPECT_EQ(settings->getFlags(), bit(SerializationFlag::kEXCLUDE_WEIGHTS));
  settings->clearFlag(SerializationFlag::kEXCLUDE_WEIGHTS);
  EXPECT_EQ(engine->serializeWithConfig(*settings), nullptr);
  EXPECT_FALSE(settings->setFlags(8));
  EXPECT_TRUE(logged({"stripped", "no SerializationFlag"}));

  // Alone, the flag promises the same weights.
  refitter->setNamedWeights("W", weights_of(kNewW));
  refitter->setNamedWeights("b", weights_of(kNewB));
  EXPECT_FALSE(refitter->refitCudaEngine());
  EXPECT_TRUE(logged({"'W' differ", "identical"}));
  const TemporaryFile file(dense_model());
  ASSERT_TRUE(from_onnx->refitFromFile(file.path().c_str()));
  ASSERT_TRUE(refitter->refitCudaEngine());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);

  const std::string sealed = text_of(engine->serializeWithConfig(*settings));
  settings->setFlag(SerializationFlag::kINCLUDE_REFIT);
  open(text_of(engine->serializeWithConfig(*settings)));
  EXPECT_TRUE(engine->isRefittable());
  settings->setFlags(bit(SerializationFlag::kEXCLUDE_WEIGHTS));
  EXPECT_EQ(text_of(engine->serializeWithConfig(*settings)), plan);
  open(sealed);
  EXPECT_FALSE(engine->isRefittable());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(engine->serializeWithConfig(*settings), nullptr);
  EXPECT_TRUE(logged({"not refittable"}));
}

TEST_F(Refit, WorksThroughASession) {
  const std::string model = dense_model();
  kiln::Options options;
  options.refit = options.strip = true;
  options.cache_folder = "";
  const auto stripped = kiln::build({model.data(), model.size()}, options).value();
  const auto session = kiln::Session::open({stripped.data(), stripped.size()}, options).value();
  const kiln::Tensors inputs = {{"x", kiln::Tensor({2, 2}, kDenseInput)}};
  const auto result = [&] {
    const kiln::Tensors outputs = session.run(inputs).value();
    return Floats(outputs[0].tensor.data<float>(), outputs[0].tensor.data<float>() + 6);
  };
  EXPECT_EQ(session.refittable_weights().at(0).shape, (kiln::Shape{2, 3}));
  EXPECT_TRUE(mentions(session.run(inputs).error().message(), {"stripped"}));
  EXPECT_TRUE(mentions(session.tune(inputs).error().message(), {"stripped"}));
  session.refit_from({model.data(), model.size()}).value();
  for (int run = 0; run < 3; ++run) EXPECT_EQ(result(), kDenseOutput);  // By now as a CUDA graph.

  EXPECT_TRUE(mentions(session.refit({{"W", kiln::Tensor({3, 2}, kNewW)}}).error().message(),
                       {"'W' are float32[2, 3]"}));
  session.refit({{"W", kiln::Tensor({2, 3}, kNewW)}, {"b", kiln::Tensor({3}, kNewB)}}).value();
  EXPECT_EQ(result(), kNewOutput);
}

}  // namespace
}  // namespace api_test
