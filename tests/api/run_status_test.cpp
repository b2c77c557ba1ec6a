// Faults that only a run finds, in calls that wait and in those that only enqueue, and new noise.

#include <cmath>
#include <set>

#include "api/tensorrt_fixture.h"
#include "kiln/enqueue.h"

namespace api_test {
namespace {

/// y = table[i], of the elements 10, 20 and 30.
std::string lookup_model() {
  return OnnxModel()
      .input("i", OnnxModel::kInt64, {"2"})
      .weights("table", {3}, {10, 20, 30})
      .node("Gather", {"table", "i"}, "y")
      .output("y")
      .bytes();
}

/// y = relu(x A) B: the row (p, q) gives (p + q, 0) if neither is negative, by way of 128 times
/// that.
std::string swelling_model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"1", "2"})
      .weights("A", {2, 2}, {128, 0, 128, 0})
      .weights("B", {2, 2}, {1.F / 128, 0, 0, 1})
      .node("MatMul", {"x", "A"}, "swollen")
      .node("Relu", {"swollen"}, "positive")
      .node("MatMul", {"positive", "B"}, "y")
      .output("y")
      .bytes();
}
const Floats kSmall = {1, 2}, kLarge = {1024, 2048};

size_t count(const std::string& text, const std::string& part) {
  size_t found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

class RunStatus : public TensorRt {
 protected:
  void load_in_f16(const std::string& model) {
    config->setFlag(BuilderFlag::kFP16);
    load(model);
  }

  void bind(IExecutionContext& on, const Buffer& input) const {
    on.setTensorAddress(engine->getIOTensorName(0), input.get());
    on.setTensorAddress("y", y.get());
  }

  bool enqueue(const Buffer& input) const {
    bind(*context, input);
    const bool is_enqueued = context->enqueueV3(nullptr);
    y.read(2);
    return is_enqueued;
  }

  bool execute(IExecutionContext& on, const Buffer& input) const {
    void* const bindings[] = {input.get(), y.get()};
    return on.executeV2(bindings);
  }

  /// The bound run as a CUDA graph, which the function launches and waits for.
  std::function<void()> capture() {
    cudaStream_t stream = nullptr;
    void *graph = nullptr, *executable = nullptr;
    cuda("cuStreamCreate", &stream, 1U);
    cuda("cuStreamBeginCapture_v2", stream, 0);
    EXPECT_TRUE(context->enqueueV3(stream));
    cuda("cuStreamEndCapture", stream, &graph);
    cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    const std::shared_ptr<void> owner(executable, [=](void*) {
      cuda("cuGraphExecDestroy", executable);
      cuda("cuGraphDestroy", graph);
      cuda("cuStreamDestroy_v2", stream);
    });
    return [owner, stream] {
      cuda("cuGraphLaunch", owner.get(), stream);
      cuda("cuStreamSynchronize", stream);
    };
  }

  const Buffer y{64};
};

TEST_F(RunStatus, ACallThatWaitsFailsByItsOwnIndex) {
  load(lookup_model());
  EXPECT_FALSE(execute(*context, Buffer(Ints{0, -4})));
  EXPECT_TRUE(logged({"'y_node' (Gather)", "is -4", "from -3 to 2"}));
  EXPECT_TRUE(execute(*context, Buffer(Ints{-3, 2})));
  EXPECT_EQ(y.read(2), (Floats{10, 30}));
}

TEST_F(RunStatus, ACallThatOnlyEnqueuesIsReportedByTheNextAndOnce) {
  load(lookup_model());
  const Buffer wrong(Ints{3, 0}), right(Ints{1, 0});
  EXPECT_EQ(enqueue(wrong), kOnGpu);
  if (kOnGpu) {
    EXPECT_FALSE(enqueue(right));
  }
  EXPECT_TRUE(logged({kOnGpu ? "an earlier run" : "", "'y_node'", "is 3"}));
  EXPECT_TRUE(enqueue(right));
  EXPECT_EQ(y.read(2), (Floats{20, 10}));
}

TEST_F(RunStatus, TheLastRunsFaultIsLoggedAsTheContextGoes) {
  load(lookup_model());
  enqueue(Buffer(Ints{0, 7}));
  context.reset();
  EXPECT_EQ(count(logger.errors, "is 7"), 1);
  logger.errors.clear();
}

TEST_F(RunStatus, ACapturedGraphReportsToo) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  load(lookup_model());
  const Buffer wrong(Ints{3, 0}), right(Ints{1, 0});
  ASSERT_TRUE(enqueue(right));
  bind(*context, wrong);
  capture()();
  EXPECT_FALSE(enqueue(right));
  EXPECT_TRUE(logged({"an earlier run", "is 3"}));
}

TEST_F(RunStatus, TheGatherLayerKeepsItsDocumentedZeros) {
  const Floats values = {10, 20, 30};
  ITensor& indices = *network->addInput("i", DataType::kINT64, Dims2(2, 1));
  ITensor& table =
      *network->addConstant(Dims{1, {3}}, {DataType::kFLOAT, values.data(), 3})->getOutput(0);
  ITensor& picked = *network->addGatherV2(table, indices, GatherMode::kND)->getOutput(0);
  picked.setName("y");
  network->markOutput(picked);
  load();
  EXPECT_TRUE(execute(*context, Buffer(Ints{3, 1})));
  EXPECT_EQ(y.read(2), (Floats{0, 20}));
}

TEST_F(RunStatus, AnOverflowWidensTheEngineForAllItsContexts) {
  load_in_f16(swelling_model());
  const auto other = own(engine->createExecutionContext());
  ASSERT_TRUE(execute(*other, Buffer(kSmall)));
  EXPECT_EQ(logger.warnings, "");
  for (IExecutionContext* each : {context.get(), other.get()}) {
    ASSERT_TRUE(execute(*each, Buffer(kLarge)));
    EXPECT_EQ(y.read(2), (Floats{3072, 0}));
  }
  EXPECT_EQ(count(logger.warnings, "'swollen_node' (MatMul) overflowed float16"), 1);
}

TEST_F(RunStatus, AnOverflowThatNothingWaitsForIsAnErrorAndLaterRunsAreRight) {
  load_in_f16(swelling_model());
  const Buffer large(kLarge);
  ASSERT_TRUE(enqueue(large));
  if (kOnGpu) {
    EXPECT_FALSE(enqueue(large));
    EXPECT_TRUE(logged({"an earlier run", "'swollen_node'", "overflowed float16"}));
  }
  for (int run = 0; run < 2; ++run) {
    ASSERT_TRUE(enqueue(large));
    EXPECT_EQ(y.read(2), (Floats{3072, 0}));
  }
}

TEST_F(RunStatus, WideningStaysInsideTheCallersMemory) {
  load_in_f16(swelling_model());
  const auto size = static_cast<size_t>(engine->getDeviceMemorySizeV2());
  const Buffer memory(std::vector<uint8_t>(size + 4096, 7));
  const auto lent =
      own(engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED));
  lent->setDeviceMemoryV2(memory.get(), static_cast<int64_t>(size));
  ASSERT_TRUE(execute(*lent, Buffer(kLarge)));
  EXPECT_EQ(y.read(2), (Floats{3072, 0}));
  const std::vector<uint8_t> after = memory.read<uint8_t>(size + 4096);
  EXPECT_EQ(std::count(after.end() - 4096, after.end(), 7), 4096);
}

TEST_F(RunStatus, NoiseIsNewInEachReplayOfACapturedGraph) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  load(OnnxModel()
           .input("x", OnnxModel::kFloat, {"2"})
           .node("RandomUniformLike", {"x"}, "y")
           .output("y")
           .bytes());
  const Buffer x(kSmall);
  ASSERT_TRUE(enqueue(x));
  std::set<Floats> draws = {y.read(2)};
  const auto replay = capture();
  for (int i = 0; i < 3; ++i) {
    replay();
    draws.insert(y.read(2));
  }
  EXPECT_EQ(draws.size(), 4);
}

TEST_F(RunStatus, DebugSyncLeavesEnqueueAlone) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  load(swelling_model());
  context->setDebugSync(true);
  const Buffer x(kSmall), other(kLarge);
  ASSERT_TRUE(enqueue(other));
  EXPECT_TRUE(context->isStreamCapturable(nullptr));
  bind(*context, x);
  capture()();
  EXPECT_EQ(y.read(2), (Floats{3, 0}));
}

kiln::Session open(const std::string& bytes) {
  kiln::Options options;
  options.cache_folder = "";
  return *kiln::Session::open({bytes.data(), bytes.size()}, options);
}

TEST(SessionStatus, AnEnqueuedFaultIsNeverBlamedOnALaterRun) {
  const kiln::Session session = open(lookup_model());
  const Buffer wrong(Ints{3, 0}), y(8);
  const auto enqueue_wrong = [&] {
    return kiln::enqueue(
        session, {{"i", kiln::DataType::int64, {2}, wrong.get(), kOnGpu}},
        [&](size_t, const kiln::Shape&) { return y.get(); }, nullptr);
  };
  const kiln::Tensors right = {{"i", kiln::Tensor({2}, Ints{1, 0})}};
  ASSERT_EQ(bool(enqueue_wrong()), kOnGpu);
  if (kOnGpu) {
    EXPECT_TRUE(mentions(kiln::synchronize(session).error().message(), {"earlier run", "is 3"}));
    ASSERT_TRUE(enqueue_wrong());
    EXPECT_TRUE(mentions(session.run(right).error().message(), {"earlier run", "is 3"}));
  }
  EXPECT_TRUE(kiln::synchronize(session));
  EXPECT_EQ(*session.run(right)->at(0).tensor.values<float>(), (Floats{20, 10}));
}

TEST(SessionStatus, LimitsEndOneCallOnly) {
  const kiln::Session session = open(dense_model());
  const kiln::Tensors inputs = {{"x", kiln::Tensor({2, 2}, kDenseInput)}};
  EXPECT_EQ(session.run(inputs, {0, nullptr}).error().code(), kiln::ErrorCode::cancelled);
  EXPECT_EQ(session.run(inputs, {NAN, nullptr}).error().code(), kiln::ErrorCode::invalid_argument);
  session.cancel();
  EXPECT_EQ(*session.run(inputs)->at(0).tensor.values<float>(), kDenseOutput);
}

}  // namespace
}  // namespace api_test
