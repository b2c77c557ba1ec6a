// What a context on the CUDA device compiles, waits for and asks of the driver.

#include "runtime/context.h"

#include <atomic>
#include <future>
#include <thread>

#include "cuda/cuda_device.h"
#include "cuda/jit/work_queue.h"
#include "cuda/open_environment.h"
#include "cuda_driver/gpu_fixture.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

/// Counts the kernels that it is asked for, and can hold them back.
class WatchedCompiler final : public Compiler {
 public:
  std::string identity() const override { return inner_.load()->identity(); }
  std::string compile(const KernelSource& source, const std::string& architecture) const override {
    ++count;
    is_held.wait(true);
    return inner_.load()->compile(source, architecture);
  }

  void watch() {
    inner_ = &compiler();
    count = 0;
    install_compiler(this);
  }
  void release() {
    is_held = false;
    is_held.notify_all();
  }

  mutable std::atomic<int> count = 0;
  std::atomic<bool> is_held = false;

 private:
  std::atomic<const Compiler*> inner_ = nullptr;
};

/// y = (x W) W for any number of rows. The device keeps W transposed, which takes a kernel.
class CudaContext : public OnTarget {
 protected:
  static constexpr int64_t kWidth = 24;

  void SetUp() override {
    OnTarget::SetUp();
    wait_for_tasks();  // What an earlier test left to compile is not to be counted.
    if (!IsSkipped()) watched.watch();
  }

  Value model(Value x) const {
    const Value w = constant(x.graph(), weights);
    return matmul(matmul(x, w), w);
  }

  std::shared_ptr<Engine> load() const {
    const auto graph = std::make_shared<Graph>();
    const Value x = graph->add_input("x", {DType::f32, {graph->new_symbol("n", {1, 64}), kWidth}});
    graph->add_output("y", model(x));
    const Profile profile{.shapes = {{"x", {{1, kWidth}, {1, kWidth}, {64, kWidth}}}}};
    return std::make_shared<Engine>(EngineFile{.graph = graph, .profiles = {profile}},
                                    open_cuda_device({}, {.tf32 = false, .cublas = false}));
  }

  void expect_right_result(Context& context, int64_t rows) {
    const Tensor x = small_integers(DType::f32, {rows, kWidth}, rows);
    void* const y = buffer(x.bytes().size());
    context.set_input_shape(0, x.shape());
    context.set_address(0, upload(x));
    context.set_address(1, y);
    context.enqueue(stream.get());
    EXPECT_EQ(reals(download(y, DType::f32, x.shape())),
              reals(on_host({x}, [&](const Values& inputs) { return model(inputs[0]); })));
  }

  const Tensor weights = small_integers(DType::f32, {kWidth, kWidth}, 1);
  /// It outlives the tests, as a background thread may still be inside it.
  static inline WatchedCompiler& watched = *new WatchedCompiler;
};
INSTANTIATE_TEST_SUITE_P(, CudaContext, testing::Values(Target::emulator, Target::gpu), name_of);

TEST_P(CudaContext, AWarmCacheLeavesNothingToCompile) {
  for (const Specialization strategy : {Specialization::lazy, Specialization::eager}) {
    std::string saved = RuntimeCache().serialize();
    const auto compiled_by_a_start = [&] {
      const int before = watched.count;
      const auto cache = std::make_shared<RuntimeCache>();
      cache->merge(saved);
      Context context(load(), {.programs = {.specialization = strategy, .cache = cache}});
      expect_right_result(context, 5);
      saved = cache->serialize();
      return watched.count - before;
    };
    EXPECT_GT(compiled_by_a_start(), 0);
    EXPECT_EQ(compiled_by_a_start(), 0);
  }
}

TEST_P(CudaContext, AnUnseenShapeNeverWaitsForTheCompiler) {
  Context context(load(), {.programs = {.cuda_graphs = true}, .cached_shapes = 4});
  expect_right_result(context, 1);
  const int generic = watched.count;

  // A shape that repeats is specialized. While that hangs, others come and it is evicted.
  watched.is_held = true;
  for (int i = 0; i < 6000 && watched.count == generic; ++i) {
    expect_right_result(context, 10);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_GT(watched.count, generic);
  auto runs = std::async(std::launch::async, [&] {
    const ContextScope current(*gpu);
    for (int64_t rows = 22; rows < 40; ++rows) expect_right_result(context, rows / 2);
  });
  EXPECT_EQ(runs.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  watched.release();
}

TEST_P(CudaContext, AnUnseenShapeTakesTheKernelsOfItsClass) {
  Context context(load(), {.cached_shapes = 1});
  const auto tactic_for = [&](int64_t rows) {
    expect_right_result(context, rows);
    return context.layers()[0].tactic;
  };
  const bool has_tf32 = usable(*gpu).has_mma(DType::f32);  // As KILN_ARCH has it.
  EXPECT_TRUE(tactic_for(33).starts_with(has_tf32 ? "pipelined" : "tiled"));
  expect_right_result(context, 5);  // The second shape, whose class is made in the background.
  wait_for_tasks();
  const int compiled = watched.count;
  EXPECT_TRUE(tactic_for(7).starts_with("gemv"));
  wait_for_tasks();
  EXPECT_EQ(watched.count, compiled);
}

TEST_P(CudaContext, ActivationsPersistOnlyWhileTheLimitIsSet) {
  Context context(load(),
                  {.programs = {.specialization = Specialization::none, .cuda_graphs = true}});
  for (const size_t limit : {0, 100, 1 << 20, 0}) {
    context.launch_options().persisting_size = limit;
    const size_t before = emulator::counters().kernels_persisting;
    expect_right_result(context, 3);  // As a graph, from the second run on.
    expect_right_result(context, 4 + static_cast<int64_t>(limit % 7));
    if (GetParam() == Target::emulator) {
      EXPECT_EQ(emulator::counters().kernels_persisting - before, limit > 0 ? 4 : 0);
    }
    CUstreamAttrValue left{};
    KILN_CUDA(cuStreamGetAttribute, stream.get(), CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &left);
    EXPECT_EQ(left.accessPolicyWindow.num_bytes, 0);
  }
}

}  // namespace
}  // namespace tk::cuda
