// Weighted groups without oneDNN.

#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "eval/copy.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

/// Gives a kernel the weights as its second input, and `first` and `result` in place of the step's
/// own where they are not empty.
host::Kernel redirect(host::Kernel kernel, const Bytes& first, const Tensor& weights,
                      const Bytes& result) {
  kernel.run = [=, run = std::move(kernel.run)](const host::Call& call, int64_t begin,
                                                int64_t end) {
    const std::byte* const inputs[] = {first.data() != nullptr ? first.data() : call.inputs[0],
                                       weights.bytes().data()};
    run({inputs, result.data() != nullptr ? result.mutable_data() : call.result, call.scratch},
        begin, end);
  };
  return kernel;
}

/// The plain convolution, between two copies that the program owns, since it has channels first.
host::Kernels convolve(const Problem& problem, const Tensor& weights) {
  const Operand& x = problem.inputs[0];
  const Operand& y = problem.result;
  const Bytes plain_x = Tensor(DType::f32, x.shape).bytes();
  const Bytes plain_y = Tensor(DType::f32, y.shape).bytes();
  const host::Placement x_rows{0, host::dense_strides(x.shape)};
  const host::Placement y_rows{0, host::dense_strides(y.shape)};

  host::Kernels kernels = {redirect(host::copy_kernel(x.dtype, x.shape, 0, {0, x.strides}, x_rows),
                                    {}, weights, plain_x)};
  for (host::Kernel& kernel : host::prepare(problem.node(), problem.bindings)) {
    kernels.push_back(redirect(std::move(kernel), plain_x, weights, plain_y));
  }
  kernels.push_back(redirect(host::copy_kernel(y.dtype, y.shape, 0, y_rows, {0, y.strides}),
                             plain_y, weights, {}));
  return kernels;
}

}  // namespace

host::Kernel bias_kernel(const Problem& problem) {
  const int64_t width = element_count(problem.inputs[1].shape);
  return {.tasks = element_count(problem.result.shape) / width,
          .task_cost = width,
          .run = host::each_task([width](const host::Call& call, int64_t row) {
            scale_floats(floats(call.result) + row * width, 1, floats(call.inputs[1]), width);
          })};
}

Tactic unpacked_tactic(const Problem& problem) {
  const Tensor& weights = problem.step.weights->plain();
  Tactic tactic;
  if (problem.node().op == Op::matmul) {
    // All batches meet the same weights, so their rows go through them together.
    const int64_t n = problem.result.shape.back();
    const int64_t m = element_count(problem.result.shape) / n;
    const int64_t k = weights.size() / n;
    const auto matrix = [](int64_t rows, int64_t columns) {
      return Operand{DType::f32, {rows, columns}, {columns, 1}};
    };
    const host::Kernel kernel = matmul_kernel(matrix(m, k), matrix(k, n), matrix(m, n));
    tactic = {"panels", {redirect(kernel, {}, weights, {})}};
  } else {
    tactic = {"plain", convolve(problem, weights)};
  }
  if (problem.inputs.size() > 1) tactic.kernels.push_back(bias_kernel(problem));
  return tactic;
}

}  // namespace tk::cpu
