// The TensorRT API under many threads, failing allocations and long use. `./dev stress` runs it.

#include <malloc.h>

#include <atomic>
#include <thread>

#include "api/tensorrt_fixture.h"

namespace {

std::atomic<int64_t> live_blocks = 0;
/// This thread's allocation of that number fails, counting from 1. At 0, none does.
thread_local int64_t countdown = 0;

}  // namespace

// These replace the library's too. ThreadSanitizer brings its own.
#ifndef __SANITIZE_THREAD__
#pragma GCC visibility push(default)
void* operator new(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  const size_t step = std::max(static_cast<size_t>(alignment), sizeof(void*));
  if ((countdown > 0 && --countdown == 0) || posix_memalign(&block, step, size) != 0) {
    throw std::bad_alloc();
  }
  ++live_blocks;
  return block;
}
void* operator new(size_t size) { return operator new(size, std::align_val_t{16}); }
void operator delete(void* block) noexcept {
  if (block) --live_blocks;
  std::free(block);
}
void operator delete(void* block, size_t) noexcept { operator delete(block); }
void operator delete(void* block, std::align_val_t) noexcept { operator delete(block); }
void operator delete(void* block, size_t, std::align_val_t) noexcept { operator delete(block); }
#pragma GCC visibility pop
#endif

namespace api_test {
namespace {

using Threads = TensorRt;
using Memory = TensorRt;
using Specialization = DynamicShapesKernelSpecializationStrategy;

/// y = relu((x x') x W), which has weights and an intermediate tensor that grows with x.
std::string model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"n", "2"})
      .weights("W", {2, 3}, {1, 0, -1, 0, 2, 1})
      .node("Transpose", {"x"}, "turned")
      .node("MatMul", {"x", "turned"}, "gram")
      .node("MatMul", {"gram", "x"}, "mixed")
      .node("MatMul", {"mixed", "W"}, "product")
      .node("Relu", {"product"}, "y")
      .output("y")
      .bytes();
}

/// Small integers, so that every tactic gives the same bits.
Floats rows_of(int count) {
  Floats rows(2 * count);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<float>((i * 7 + count) % 5) - 2;
  return rows;
}

template <class Work>
void on_eight_threads(const Work& work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Threads, WithOneCacheGiveTheResultsOfOneThread) {
  constexpr int kShapes = 3;
  load(model());
  std::vector<Floats> expected;
  for (int i = 0; i < kShapes; ++i) expected.push_back(run(*context, rows_of(1 + 4 * i)));
  load();  // A fresh engine, so that the threads also race for all that is made on first use.

  const auto cache = own(own(engine->createRuntimeConfig())->createRuntimeCache());
  on_eight_threads([&](int thread) {
    const auto settings = own(engine->createRuntimeConfig());
    settings->setRuntimeCache(*cache);
    settings->setDynamicShapesKernelSpecializationStrategy(Specialization{thread % 3});
    settings->setCudaGraphStrategy(CudaGraphStrategy{thread % 2});
    const auto mine = own(engine->createExecutionContext(settings.get()));
    for (int i = 0; i < 60; ++i) {
      const int shape = (i + thread) % kShapes;
      ASSERT_EQ(run(*mine, rows_of(1 + 4 * shape)), expected[shape]);
      const auto saved = own(cache->serialize());
      if (i % 20 == thread) cache->reset();
      ASSERT_TRUE(cache->deserialize(saved->data(), saved->size()));
    }
  });
}

TEST_F(Threads, ShareABuilderConfigWhileTheyBuild) {
  const std::string onnx = model();
  const auto timings = own(config->createTimingCache(nullptr, 0));
  on_eight_threads([&](int thread) {
    const auto my_builder = own(createInferBuilder(logger));
    const auto my_network = own(my_builder->createNetworkV2(0));
    ASSERT_TRUE(
        own(nvonnxparser::createParser(*my_network, logger))->parse(onnx.data(), onnx.size()));
    for (int i = 0; i < 10; ++i) {
      i % 2 == 0 ? config->setFlag(BuilderFlag::kFP16) : config->clearFlag(BuilderFlag::kFP16);
      config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size_t{1} << (20 + thread));
      config->setMaxAuxStreams(thread);
      if (!kOnGpu) config->setTimingCache(*timings, false);
      if (i == thread) config->reset();
      EXPECT_GE(config->getMemoryPoolLimit(MemoryPoolType::kWORKSPACE), 1 << 20);
      EXPECT_TRUE(own(my_builder->buildSerializedNetwork(*my_network, *config)));
    }
  });
}

/// Allocates nothing itself.
struct CountingLogger : ILogger {
  void log(Severity severity, const char*) noexcept override {
    errors += severity <= Severity::kERROR;
  }
  int errors = 0;
};

/// From the model to a result. False as soon as a call fails.
bool build_and_run(const std::string& onnx, ILogger& logger, void* const* bindings) {
  const auto builder = own(createInferBuilder(logger));
  const auto network = own(builder ? builder->createNetworkV2(0) : nullptr);
  const auto parser = own(network ? nvonnxparser::createParser(*network, logger) : nullptr);
  if (!parser || !parser->parse(onnx.data(), onnx.size())) return false;
  const auto config = own(builder->createBuilderConfig());
  const auto plan = own(config ? builder->buildSerializedNetwork(*network, *config) : nullptr);
  const auto runtime = own(plan ? createInferRuntime(logger) : nullptr);
  const auto engine =
      own(runtime ? runtime->deserializeCudaEngine(plan->data(), plan->size()) : nullptr);
  const auto context = own(engine ? engine->createExecutionContext() : nullptr);
  return context && context->setInputShape("x", Dims2(2, 2)) && context->executeV2(bindings);
}

TEST_F(Memory, NothingLeaksWhicheverHostAllocationFails) {
  if (kOnGpu) GTEST_SKIP() << "a driver's own allocations would fail too";
  const std::string onnx = gram_model();
  const Buffer x(kGramInput), y(16);
  void* const bindings[] = {x.get(), y.get()};
  ASSERT_TRUE(build_and_run(onnx, logger, bindings));  // Fills the library's static tables.

  int64_t failing = 1;
  for (bool has_failed = true; has_failed; ++failing) {
    CountingLogger counting;
    std::memset(y.get(), 0, 16);
    const int64_t before = live_blocks;
    countdown = failing;
    const bool succeeded = build_and_run(onnx, counting, bindings);
    has_failed = std::exchange(countdown, 0) == 0;
    const int64_t leaked = live_blocks - before;
    ASSERT_EQ(leaked, 0) << "allocation " << failing;
    ASSERT_TRUE(succeeded ? y.read(4) == kGramOutput : counting.errors > 0)
        << "allocation " << failing;
  }
  std::cout << "failed each of " << failing - 2 << " allocations\n";
  EXPECT_GT(failing, 100);
}

TEST_F(Memory, StaysFlatOverManyRunsAndShapes) {
  constexpr int kShapes = 1000;
  constexpr int kRuns = 100 * kShapes;
  load(dense_model());
  const auto settings = own(engine->createRuntimeConfig());
  const auto cache = own(settings->createRuntimeCache());
  settings->setRuntimeCache(*cache);
  settings->setCudaGraphStrategy(CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE);
  context = own(engine->createExecutionContext(settings.get()));
  const Buffer x(Floats(2 * kShapes, 1)), y(12 * kShapes);
  context->setTensorAddress("x", x.get());
  context->setTensorAddress("y", y.get());

  const auto in_use = [] {
    size_t free = 0, total = 0;
    if (kOnGpu) cuda("cuMemGetInfo_v2", &free, &total);
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<int64_t>(heap.uordblks + heap.hblkhd + total - free);
  };
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) {
      context->setInputShape("x", Dims2(1 + i * 7 % kShapes, 2));
      ASSERT_TRUE(context->enqueueV3(nullptr));
    }
  };
  run(kShapes);
  // The kernels of each size class are compiled meanwhile, until the process falls idle.
  for (bool is_busy = kOnGpu; is_busy;) {
    const clock_t before = clock();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    is_busy = clock() - before > CLOCKS_PER_SEC / 20;
  }
  run(2 * kShapes);
  const int64_t once_full = in_use();
  run(kRuns);
  EXPECT_EQ(y.read(3 * kShapes)[3 * kShapes - 2], 2);
  const int64_t growth = in_use() - once_full;
  std::cout << once_full << " bytes in use after 3,000 runs, and " << growth
            << " more at the end\n";
  EXPECT_LT(growth, kRuns);  // A leak of one block in each run would be at least 16 times this.
}

}  // namespace
}  // namespace api_test
