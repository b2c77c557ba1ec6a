// Launches, graphs, the JIT, and the faults that the emulator must catch.

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "cuda_driver/gpu_fixture.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

const KernelSource kIncrement = kernel_with("wait_for_prior_grid(); ++((i32*)p[0])[i];");

class Launches : public OnTarget {
 protected:
  void* zeros(int64_t count) {
    return upload(Tensor::of_integers(DType::i32, {count}, Ints(count)));
  }

  /// Overlapped where the GPU can, since that changes the edges of a graph.
  LaunchShape shape() const {
    LaunchShape shape = threads(2);
    shape.pdl = gpu->capability >= 90;
    return shape;
  }
};

TEST_P(Launches, BarriersAndAtomicsSumAGrid) {
  void* total = zeros(1);
  run(R"(__shared__ i32 parts[96];
         const int t = threadIdx.y * blockDim.x + threadIdx.x;
         parts[t] = t + 1000 * blockIdx.z;
         __syncthreads();
         if (t >= 32) return;
         i32 sum = parts[t] + parts[t + 32] + parts[t + 64];
         for (int mask = 16; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
         if (t == 0) atomicAdd((i32*)p[0], sum);)",
      {.grid = {2, 1, 3}, .block = {12, 8, 1}}, {total});
  EXPECT_EQ(integers(total, 1), Ints{6 * (95 * 96 / 2) + 2 * 96 * 3000});
}

TEST_P(Launches, AKernelMayUseAllTheSharedMemory) {
  void* result = zeros(1);
  run(str("volatile i32* words = dynamic_shared<i32>(); words[{0}] = 7; *(i32*)p[0] = words[{0}];",
          gpu->shared_per_block / 4 - 1),
      threads(1, 1, static_cast<unsigned>(gpu->shared_per_block)), {result});
  EXPECT_EQ(integers(result, 1), Ints{7});
}

TEST_P(Launches, AGraphReplaysAndCanBePatched) {
  const Kernel kernel = compile(gpu, kIncrement);
  const Pointers first = {zeros(2)};
  const Pointers second = {zeros(2)};
  const auto counts = [&] { return Ints{integers(first[0], 1)[0], integers(second[0], 1)[0]}; };

  LaunchGraph graph(gpu);
  std::array<CUgraphNode, 3> nodes{};
  for (CUgraphNode& node : nodes) node = graph.append(kernel.get(), shape(), &first);
  EXPECT_EQ(counts(), (Ints{0, 0}));
  graph.launch(stream.get());
  EXPECT_EQ(counts(), (Ints{3, 0}));

  graph.patch(nodes[1], kernel.get(), shape(), &second);
  graph.launch(stream.get());
  EXPECT_EQ(counts(), (Ints{5, 1}));
}

TEST_P(Launches, CompilingAndAllocatingDoNotBreakACallersCapture) {
  const Pointers pointers = {zeros(2)};
  KILN_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  const Kernel kernel = compile(gpu, kIncrement);
  while (!kernel.ready()) std::this_thread::yield();
  allocate(gpu, 1024);
  launch(kernel.get(), threads(2), &pointers, stream.get());
  CUgraph graph = nullptr;
  KILN_CUDA(cuStreamEndCapture, stream.get(), &graph);
  size_t count = 0;
  KILN_CUDA(cuGraphGetNodes, graph, nullptr, &count);
  KILN_CUDA(cuGraphDestroy, graph);
  EXPECT_EQ(count, 1U);
}

TEST_P(Launches, ErrorsSayWhatWentWrong) {
  EXPECT_TRUE(contains(error_of([] { open_gpu(99); }), "there is no GPU 99"));
  EXPECT_TRUE(
      contains(error_of([&] { allocate(gpu, size_t{1} << 42); }), "cannot allocate 4194304 MiB"));
  EXPECT_TRUE(
      contains(error_of([&] { compile(gpu, kernel_with("misspelled();")).get(); }), "misspelled"));
  const Kernel kernel = compile(gpu, kIncrement);
  const Pointers pointers = {};
  EXPECT_TRUE(
      contains(error_of([&] { launch(kernel.get(), threads(2048), &pointers, stream.get()); }),
               "cuLaunchKernelEx failed: CUDA_ERROR_INVALID_VALUE"));
}

INSTANTIATE_TEST_SUITE_P(On, Launches, testing::Values(Target::emulator, Target::gpu), name_of);

/// Notes the sources that it is asked for, and waits while it is closed.
class GatedCompiler final : public Compiler {
 public:
  std::string identity() const override { return "gated"; }

  std::string compile(const KernelSource& source, const std::string& architecture) const override {
    std::unique_lock lock(mutex_);
    asked_ += source.text.back();
    changed_.notify_all();
    changed_.wait(lock, [this] { return open_; });
    return inner_.compile(kIncrement, architecture);
  }

  void set_open(bool open) {
    const std::scoped_lock lock(mutex_);
    open_ = open;
    changed_.notify_all();
  }

  /// The last letter of each source, once there are `count`.
  std::string asked(size_t count) const {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return asked_.size() >= count; });
    return asked_;
  }

 private:
  const Compiler& inner_ = compiler();
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  mutable std::string asked_;
  bool open_ = true;
};

using Jit = OnTarget;

TEST_P(Jit, TakesUrgentJobsFirstAndSkipsDuplicatesAndOrphans) {
  GatedCompiler gated;
  install_compiler(&gated);
  const auto request = [&](const char* text, Urgency urgency) {
    return compile(gpu, {"test", text}, {.urgency = urgency, .threads = 1});
  };
  gated.set_open(false);
  const Kernel running = request("r", Urgency::background);
  gated.asked(1);
  request("o", Urgency::background);
  const Kernel background = request("b", Urgency::background);
  const Kernel promoted = request("p", Urgency::background);
  const Kernel urgent = request("u", Urgency::urgent);
  const Kernel again = request("p", Urgency::urgent);
  EXPECT_FALSE(running.ready());

  gated.set_open(true);
  EXPECT_EQ(gated.asked(4), "rupb");
  EXPECT_EQ(again.get(), promoted.get());
  EXPECT_NE(background.get(), urgent.get());
}

TEST_P(Jit, FillsEveryCacheAndReplacesAnImageThatDoesNotLoad) {
  GatedCompiler gated;
  install_compiler(&gated);
  const auto first = std::make_shared<RuntimeCache>();
  const auto second = std::make_shared<RuntimeCache>();
  const auto key = [&](const char* text) {
    return image_key(gated, {"test", text}, architecture(*gpu));
  };

  const Kernel kernel = compile(gpu, {"test", "a"}, {.cache = first});
  kernel.get();
  compile(gpu, {"test", "a"}, {.cache = second});
  EXPECT_TRUE(is_cached(*gpu, {"test", "a"}, *second));
  EXPECT_FALSE(is_cached(*gpu, {"test", "b"}, *second));

  const std::string image(first->find(key("a")).value_or(Bytes()).view());
  first->insert(key("b"), image);
  first->insert(key("c"), "no image");
  compile(gpu, {"test", "b"}, {.cache = first}).get();
  compile(gpu, {"test", "c"}, {.cache = first}).get();
  EXPECT_EQ(gated.asked(2), "ac");
  EXPECT_EQ(first->find(key("c")).value_or(Bytes()).view(), image);
}

TEST_P(Jit, TheProcessMayExitWhileNvrtcIsAtWork) {
  if (const std::string why = error_of([] { nvrtc(); }); !why.empty()) GTEST_SKIP() << why;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_compiling = [&] {
    install_compiler(nullptr);
    static const auto* const kernel =
        new Kernel(compile(gpu, kernel_with("*(f64*)p[0] = op::tan((f64)i);")));
    usleep(kernel->ready() ? 0 : 20000);
    std::exit(3);
  };
  EXPECT_EXIT(exit_while_compiling(), testing::ExitedWithCode(3), "");
}

INSTANTIATE_TEST_SUITE_P(On, Jit, testing::Values(Target::emulator), name_of);

class Emulator : public OnTarget {
 protected:
  /// Runs one block of 64 threads, with 256 bytes each of device and dynamic shared memory.
  std::string fault_of(const std::string& body) {
    return error_of([&] { run(body, threads(64, 1, 256), {buffer(256)}); });
  }

  Ints result_of(const std::string& body, int64_t count) {
    void* result = buffer(256);
    run(body, threads(64, 1, 256), {result});
    return integers(result, count);
  }
};

TEST_P(Emulator, CatchesBadAccesses) {
  EXPECT_TRUE(contains(fault_of("((f32*)p[0])[i + 1] = 0;"),
                       "thread 63 of block (0, 0, 0) makes an out-of-bounds 4-byte write at offset "
                       "256 of 256 bytes of device memory"));
  EXPECT_TRUE(contains(fault_of("load<1>((f16*)p[0], i - 1);"), "2-byte read at offset -2"));
  EXPECT_TRUE(contains(fault_of("load<8>((f16*)p[0], 4);"), "misaligned 16-byte read"));
  EXPECT_TRUE(contains(fault_of("load<8>((f32*)p[0], 2);"), "misaligned 32-byte read"));
  EXPECT_TRUE(contains(fault_of("dynamic_shared<i64>()[i] = 0;"), "of 256 bytes of shared memory"));
  EXPECT_TRUE(
      contains(fault_of("[&](auto zero) { __shared__ f32 a[63], b[64]; b[i] = a[i] = zero; }(0);"),
               "offset 252 of 252 bytes of shared memory"));
  EXPECT_TRUE(contains(fault_of("u32 r[4]; ldmatrix_x4(r, p[0]);"), "gives ldmatrix offset 0"));
  EXPECT_TRUE(contains(fault_of("cp_async_16(dynamic_shared(), (u8*)p[0] + 8);"),
                       "gives cp.async offset 8"));
  EXPECT_TRUE(contains(fault_of("if (i % 2) shuffle(i, 0); __syncthreads();"), "deadlocked"));
}

TEST_P(Emulator, PoisonsWhatHasNotBeenWritten) {
  const std::string body = R"(
      i32* out = (i32*)p[0];
      i32* words = dynamic_shared<i32>();
      if (i > 0) return;
      out[1] = words[9];
      words[0] = 1;
      store<4>(out, 8, {5, 5, 5, 5});
      cp_async_16(words, out + 8);
      cp_async_commit();
      cp_async_wait<1>();
      out[2] = words[0];
      cp_async_wait<0>();
      out[3] = words[0];)";
  EXPECT_EQ(result_of(body, 4), (Ints{-1, -1, -1, 5}));
}

TEST_P(Emulator, AMissingBarrierShowsInOneOrder) {
  const std::string body = "__shared__ i32 x; if (i == 0) x = 7; if (i == 40) *(i32*)p[0] = x;";
  emulator::install({.order = emulator::ThreadOrder::forward});
  EXPECT_EQ(result_of(body, 1), Ints{7});
  emulator::install({.order = emulator::ThreadOrder::reverse});
  EXPECT_EQ(result_of(body, 1), Ints{-1});
}

TEST_P(Emulator, PresentsTuringOnRequest) {
  emulator::install({.capability = 75});
  gpu = open_gpu();
  EXPECT_EQ(result_of("*(i32*)p[0] = __CUDA_ARCH__;", 1), Ints{750});
  EXPECT_EQ(gpu->shared_per_block, 64 << 10);
}

TEST_P(Emulator, EnforcesTheRulesOfCapture) {
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  KILN_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(driver().cuMemAlloc(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(driver().cuStreamEndCapture(stream.get(), &graph),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  const SharedStream side = create_stream(gpu);
  const SharedEvent event = create_event(gpu, EventUse::ordering);
  void* word = buffer(4);
  const auto order = [&](CUstream before, CUstream after) {
    KILN_CUDA(cuEventRecord, event.get(), before);
    KILN_CUDA(cuStreamWaitEvent, after, event.get(), 0);
  };
  const auto fork = [&] {
    order(stream.get(), side.get());
    KILN_CUDA(cuMemsetD32Async, device_address(word), 9, 1, side.get());
  };
  EXPECT_TRUE(
      contains(error_of([&] { const CapturedGraph forked(gpu, stream.get(), fork); }), "UNJOINED"));
  CapturedGraph(gpu, stream.get(), [&] {
    fork();
    order(side.get(), stream.get());
  }).launch(nullptr);
  EXPECT_EQ(integers(word, 1), Ints{9});
}

INSTANTIATE_TEST_SUITE_P(On, Emulator, testing::Values(Target::emulator), name_of);

}  // namespace
}  // namespace tk::cuda
