#include "api/refit_fixture.h"

namespace api_test {
namespace {

class Streaming : public Refit {
 protected:
  static inline const uint32_t kStream = bit(BuilderFlag::kWEIGHT_STREAMING);

  bool set_budget(int64_t bytes) {
    context.reset();
    const bool accepted = engine->setWeightStreamingBudgetV2(bytes);
    context = own(engine->createExecutionContext());
    return accepted;
  }
};

TEST_F(Streaming, NeedsTheFlagAndNoContext) {
  open(plan_of(chain_model(), 0));
  EXPECT_EQ(engine->getStreamableWeightsSize(), 0);
  EXPECT_FALSE(set_budget(0));
  EXPECT_TRUE(logged({"kWEIGHT_STREAMING"}));

  open(plan_of(chain_model(), kStream));
  EXPECT_FALSE(engine->setWeightStreamingBudgetV2(0));
  EXPECT_FALSE(set_budget(-1));
  EXPECT_TRUE(logged({"execution context", "negative"}));
  EXPECT_EQ(engine->getWeightStreamingBudgetV2(), engine->getStreamableWeightsSize());
  EXPECT_EQ(engine->getWeightStreamingAutomaticBudget(), engine->getStreamableWeightsSize());
  EXPECT_EQ(run(*context, kDenseInput), kChainOutput);
  EXPECT_TRUE(set_budget(0));
  EXPECT_EQ(run(*context, kDenseInput), kChainOutput);
}

TEST_F(Streaming, KeepsWithinEachBudget) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  struct Counting : IGpuAllocator {
    void* allocate(uint64_t size, uint64_t, AllocatorFlags) noexcept override {
      void* const memory = device_allocate(size);
      held += sizes[memory] = static_cast<int64_t>(size);
      return memory;
    }
    bool deallocate(void* memory) noexcept override {
      held -= sizes[memory];
      return device_free(memory), true;
    }
    std::map<void*, int64_t> sizes;
    int64_t held = 0;
  };
  static Counting allocator;
  runtime->setGpuAllocator(&allocator);
  const std::string plan = plan_of(chain_model(), kStream | kRefit);
  engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  EXPECT_EQ(allocator.held, 0);
  const int64_t all = engine->getStreamableWeightsSize();
  const int64_t arena = engine->getDeviceMemorySizeV2();
  EXPECT_EQ(all, 8 * 16);
  for (const int64_t budget : {all / 4, all, int64_t{0}, all / 2}) {
    ASSERT_TRUE(set_budget(budget));
    for (int turn = 0; turn < 2; ++turn) EXPECT_EQ(run(*context, kDenseInput), kChainOutput);
    const int64_t scratch = engine->getWeightStreamingScratchMemorySize();
    EXPECT_EQ(scratch, budget == all ? 0 : 2 * 256);  // Two matrices, each aligned.
    EXPECT_EQ(engine->getWeightStreamingBudgetV2(), budget);
    EXPECT_EQ(engine->getDeviceMemorySizeV2(), arena + scratch);
    EXPECT_EQ(allocator.held, budget + arena + scratch);
  }

  refitter = own(createInferRefitter(*engine, logger));
  from_onnx = own(nvonnxparser::createParserRefitter(*refitter, logger));
  ASSERT_TRUE(refit_from(chain_model(2)));
  EXPECT_EQ(run(*context, kDenseInput), (Floats{1, 74, 5, 363}));
  ASSERT_TRUE(set_budget(0));
  EXPECT_EQ(run(*context, kDenseInput), (Floats{1, 74, 5, 363}));

  context.reset();
  const int64_t least = engine->getMinimumWeightStreamingBudget();
  EXPECT_FALSE(engine->setWeightStreamingBudget(least - 1));
  EXPECT_TRUE(logged({"at least 512 bytes"}));
  ASSERT_TRUE(engine->setWeightStreamingBudget(least + 16));
  EXPECT_EQ(engine->getWeightStreamingBudgetV2(), 16);
  EXPECT_EQ(engine->getWeightStreamingBudget(), least + 16);
  ASSERT_TRUE(engine->setWeightStreamingBudget(0));
  EXPECT_EQ(engine->getWeightStreamingScratchMemorySize(), 0);
}

TEST_F(Streaming, ACapturedRunStreamsAndSeesARefit) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  open(plan_of(chain_model(), kStream | kRefit));
  ASSERT_TRUE(set_budget(engine->getStreamableWeightsSize() / 4));
  const Buffer x(kDenseInput), y(4 * sizeof(float));
  context->setTensorAddress("h0", x.get());
  context->setTensorAddress("h8", y.get());
  cudaStream_t stream = nullptr;
  void* graph = nullptr;
  void* executable = nullptr;
  cuda("cuStreamCreate", &stream, 1U);
  cuda("cuStreamBeginCapture_v2", stream, 0);
  EXPECT_TRUE(context->enqueueV3(stream));
  EXPECT_FALSE(refitter->refitCudaEngineAsync(stream));
  EXPECT_TRUE(logged({"cannot be captured"}));
  cuda("cuStreamEndCapture", stream, &graph);
  cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  const auto replay = [&] {
    cuda("cuGraphLaunch", executable, stream);
    cuda("cuStreamSynchronize", stream);
    return y.read(4);
  };
  EXPECT_EQ(replay(), kChainOutput);
  ASSERT_TRUE(refit_from(chain_model(2)));
  EXPECT_EQ(replay(), (Floats{1, 74, 5, 363}));
  cuda("cuGraphExecDestroy", executable);
  cuda("cuGraphDestroy", graph);
  cuda("cuStreamDestroy_v2", stream);
}

}  // namespace
}  // namespace api_test
