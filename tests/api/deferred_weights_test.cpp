#include <utility>

#include "api/refit_fixture.h"

namespace api_test {
namespace {

using DeferredWeights = Refit;

TEST_F(DeferredWeights, RunsWaitForThePlanThatWasDeserialized) {
  const std::string plan = plan_of(dense_model(), 0), other = plan_of(chain_model(), 0);
  runtime->setDeferredWeightsLoading(true);
  open(plan);
  EXPECT_FALSE(engine->areWeightsLoaded());
  EXPECT_EQ(run(*context, kDenseInput), Floats());
  EXPECT_TRUE(logged({"call loadWeights first"}));
  EXPECT_FALSE(engine->loadWeights(other.data(), static_cast<int64_t>(other.size())));
  EXPECT_TRUE(logged({"not the plan"}));

  ASSERT_TRUE(engine->loadWeights(plan.data(), static_cast<int64_t>(plan.size())));
  EXPECT_TRUE(engine->areWeightsLoaded());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_FALSE(engine->loadWeights(plan.data(), static_cast<int64_t>(plan.size())));
  EXPECT_TRUE(logged({"loaded already"}));
}

/// A file in which a plan may come after something else. It takes either kind of memory.
struct PlanReader : IStreamReaderV2 {
  explicit PlanReader(const std::string& plan, const std::string& before = "")
      : file(before + plan), position(before.size()) {}

  int64_t read(void* to, int64_t size, cudaStream_t stream) noexcept override {
    const std::string part = file.substr(std::min(position, file.size()), size);
    if (is_past_header && kOnGpu) {
      cuda("cuMemcpyHtoDAsync_v2", to, part.data(), part.size(), stream);
      cuda("cuStreamSynchronize", stream);
    } else {
      part.copy(static_cast<char*>(to), size);
    }
    position += part.size();
    return static_cast<int64_t>(part.size());
  }
  bool seek(int64_t offset, SeekPosition where) noexcept override {
    if (where == SeekPosition::kCUR && !can_skip) return false;
    is_past_header = where == SeekPosition::kCUR;
    position = is_past_header ? position + offset : offset;
    return true;
  }

  std::string file;
  size_t position;
  bool can_skip = true;
  bool is_past_header = false;
};

TEST_F(DeferredWeights, ComeFromTheStreamThatTheEngineCameFrom) {
  for (const bool can_skip : {true, false}) {
    PlanReader reader(plan_of(dense_model(), 0));
    reader.can_skip = can_skip;
    runtime->setDeferredWeightsLoading(true);
    engine = own(runtime->deserializeCudaEngine(reader));
    context = own(engine->createExecutionContext());
    ASSERT_TRUE(engine->loadWeightsAsync(reader, nullptr));
    EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  }
}

TEST_F(DeferredWeights, GoFromTheStreamStraightToTheGpu) {
  if (!kOnGpu) GTEST_SKIP() << "the CPU device uses the engine's copy in place";
  const std::string plan = plan_of(dense_model("2"), 0);
  runtime->setDeferredWeightsLoading(true);
  open(plan);
  PlanReader cut_short(plan.substr(0, 100));
  EXPECT_FALSE(engine->loadWeightsAsync(cut_short, nullptr));
  EXPECT_TRUE(logged({"ends before"}));
  EXPECT_FALSE(engine->areWeightsLoaded());

  // Only the stream has these values.
  PlanReader reader(plan, "other");
  const auto bytes_of = [](const Floats& values) {
    return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  };
  for (const auto& [old, values] :
       {std::pair{Floats{1, 0, -1, 0, 2, 1}, kNewW}, {{1, 0, 0}, kNewB}}) {
    reader.file.replace(reader.file.rfind(bytes_of(old)), bytes_of(old).size(), bytes_of(values));
  }
  ASSERT_TRUE(engine->loadWeightsAsync(reader, nullptr));
  EXPECT_EQ(run(*context, kDenseInput), kNewOutput);
}

}  // namespace
}  // namespace api_test
