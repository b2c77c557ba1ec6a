#include "cuda/vendor/vendor_tactic.h"

#include "cuda_driver/gpu_fixture.h"

namespace tk::cuda {
namespace {

constexpr auto kTypes = std::to_array({DType::f16, DType::bf16, DType::f32});

Value finish(Value product, Value bias, bool has_bias, bool has_relu) {
  const Value sum = has_bias ? product + bias : product;
  return has_relu ? binary(Op::max, sum, scalar_like(sum, 0)) : sum;
}

class Vendor : public OnTarget {
 protected:
  /// Runs each tactic plainly and then from a graph. The operands are such that results are exact.
  void verify(const VendorTactics& tactics, VendorOperands operands, const Tensor& expected) {
    EXPECT_FALSE(tactics.empty()) << notes;
    notes.clear();
    operands.result = buffer(expected.bytes().size());
    for (const auto& tactic : tactics) {
      EXPECT_LE(tactic->workspace_size(), limits.workspace_size);
      operands.workspace = buffer(tactic->workspace_size());
      const auto run = [&] { tactic->run(operands, stream.get()); };
      const auto gives_expected = [&](const std::function<void()>& enqueue) {
        KILN_CUDA(cuMemsetD8Async, device_address(operands.result), 0xff, expected.bytes().size(),
                  stream.get());
        enqueue();
        return reals(download(operands.result, expected.dtype(), expected.shape())) ==
               reals(expected);
      };
      EXPECT_TRUE(gives_expected(run)) << tactic->name();
      const CapturedGraph graph(gpu, stream.get(), run);
      EXPECT_TRUE(gives_expected([&] { graph.launch(stream.get()); })) << tactic->name();
    }
  }

  void verify(MatmulProblem problem, int64_t batch_of_b) {
    const auto stored = [&](MatrixLayout& layout, int64_t batch, int64_t rows, int64_t columns) {
      if (layout.transposed) std::swap(rows, columns);
      layout.row_stride = columns;
      layout.batch_stride = batch > 1 ? rows * columns : 0;
      return small_integers(problem.dtype, {batch, rows, columns}, static_cast<uint64_t>(rows));
    };
    const Tensor a = stored(problem.a, problem.batch, problem.m, problem.k);
    const Tensor b = stored(problem.b, batch_of_b, problem.k, problem.n);
    stored(problem.result, problem.batch, problem.m, problem.n);
    const Tensor bias = small_integers(problem.dtype, {problem.n}, 3);
    const Tensor expected = on_host({a, b, bias}, [&](const Values& v) {
      const Value product = matmul(problem.a.transposed ? transpose(v[0], {0, 2, 1}) : v[0],
                                   problem.b.transposed ? transpose(v[1], {0, 2, 1}) : v[1]);
      return finish(product, v[2], problem.bias, problem.relu);
    });
    SCOPED_TRACE(str("{} {} x {}", problem.dtype, a.shape(), b.shape()));
    verify(cublas_tactics(gpu, problem, limits), {upload(a), upload(b), upload(bias)}, expected);
  }

  void verify(const ConvProblem& problem) {
    const Tensor x = small_integers(
        problem.dtype, {problem.batch, problem.image[0], problem.image[1], problem.channels}, 1);
    const Tensor weights = small_integers(
        problem.dtype,
        {problem.filters, problem.kernel[0], problem.kernel[1], problem.channels / problem.groups},
        2);
    const Tensor bias = small_integers(problem.dtype, {problem.filters}, 3);
    const Tensor expected = on_host({x, weights, bias}, [&](const Values& v) {
      const auto ints = [](const ConvProblem::Pair& pair) { return Ints{pair[0], pair[1]}; };
      const Window window{ints(problem.strides), ints(problem.dilations),
                          to_shape(ints(problem.pad_before)), to_shape(ints(problem.pad_after))};
      const Value planes =
          conv(move_axis(v[0], 3, 1), move_axis(v[1], 3, 1), window, problem.groups);
      return finish(move_axis(planes, 1, 3), v[2], problem.bias, problem.relu);
    });
    SCOPED_TRACE(
        str("{} {} * {}, bias {}", problem.dtype, x.shape(), weights.shape(), problem.bias));
    verify(cudnn_tactics(gpu, problem, limits), {upload(x), upload(weights), upload(bias)},
           expected);
  }

  std::string notes;
  VendorLimits limits{
      .count = 3, .workspace_size = 32 << 20, .log = Log([this](Severity, const std::string& note) {
                                                notes += note + "\n";
                                              })};
};

TEST_P(Vendor, CublasMatchesTheHost) {
  if (cublas_version() == 0) GTEST_SKIP() << "needs cuBLASLt";
  const MatrixLayout transposed{.transposed = true};
  for (const DType dtype : kTypes) {
    verify({.dtype = dtype,
            .m = 40,
            .n = 72,
            .k = 56,
            .b = transposed,
            .tf32 = true,
            .bias = true,
            .relu = true},
           1);
    verify({.dtype = dtype, .m = 1, .n = 24, .k = 48, .bias = true}, 1);
    verify({.dtype = dtype, .batch = 3, .m = 16, .n = 32, .k = 24, .a = transposed, .relu = true},
           1);
    verify({.dtype = dtype, .batch = 2, .m = 5, .n = 7, .k = 9}, 2);
  }
}

TEST_P(Vendor, CublasKeepsFloat32UnlessTf32IsAllowed) {
  if (cublas_version() == 0) GTEST_SKIP() << "needs cuBLASLt";
  constexpr int64_t kSize = 128;
  constexpr double kLostInTf32 = 1 + 0x1p-14;
  const auto filled = [](double value) {
    return Tensor::of_reals(DType::f32, {kSize, kSize}, std::vector(kSize * kSize, value));
  };
  const MatrixLayout dense{.row_stride = kSize};
  const MatmulProblem problem{
      .m = kSize, .n = kSize, .k = kSize, .a = dense, .b = dense, .result = dense};
  verify(cublas_tactics(gpu, problem, limits), {upload(filled(kLostInTf32)), upload(filled(1))},
         filled(kSize * kLostInTf32));
}

TEST_P(Vendor, CudnnMatchesTheHost) {
  if (cudnn_version() == 0) GTEST_SKIP() << "needs cuDNN";
  for (const DType dtype : kTypes) {
    ConvProblem problem{.dtype = dtype,
                        .batch = 2,
                        .channels = 16,
                        .filters = 32,
                        .image = {13, 10},
                        .kernel = {3, 2},
                        .strides = {2, 1},
                        .dilations = {1, 2},
                        .pad_before = {1, 2},
                        .pad_after = {1, 2}};
    verify(problem);
    problem.groups = 2;
    verify(problem);
    problem.groups = 1;
    problem.tf32 = problem.bias = problem.relu = true;
    verify(problem);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Vendor, testing::Values(Target::gpu), name_of);

TEST(VendorTactics, AreNotOfferedToAnotherDriver) {
  emulator::install();
  const MatrixLayout dense{.row_stride = 8};
  EXPECT_TRUE(cublas_tactics(open_gpu(),
                             {.m = 8, .n = 8, .k = 8, .a = dense, .b = dense, .result = dense}, {})
                  .empty());
  EXPECT_TRUE(cudnn_tactics(open_gpu(),
                            {.channels = 8, .filters = 8, .image = {4, 4}, .kernel = {1, 1}}, {})
                  .empty());
  emulator::uninstall();
}

}  // namespace
}  // namespace tk::cuda
