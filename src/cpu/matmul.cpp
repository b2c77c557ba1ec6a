// For int32, and for products of two activations. The sizes of those change from run to run in a
// decoder, so this takes any sizes and strides without generating code.

#include "cpu/kernels.h"
#include "cpu/panel.h"
#include "eval/gemm.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

template <class T>
host::Kernel matmul_of(const Operand& a, const Operand& b, const Operand& result) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kDepth = 128;
  const size_t down = result.shape.size() - 2;
  const size_t across = down + 1;
  const host::Loops batches(result.shape, {a.strides, b.strides, result.strides},
                            host::all_axes(down));
  const int64_t m = result.shape[down];
  const int64_t n = result.shape[across];
  const int64_t k = a.shape[across];
  const int64_t row_blocks = host::blocks_of(kRows, m);
  const int64_t panels = host::blocks_of(kPanelWidth, n);

  const auto task = [=](const host::Call& call, int64_t index) {
    const int64_t batch = index / panels / row_blocks;
    const int64_t row = index / panels % row_blocks * kRows;
    const int64_t column = index % panels * kPanelWidth;
    const int64_t height = std::min(kRows, m - row);
    const int64_t width = std::min(kPanelWidth, n - column);
    const host::Matrix<const T> left{
        reinterpret_cast<const T*>(call.inputs[0]) + batches.offset(0, batch), a.strides[down]};
    const T* right = reinterpret_cast<const T*>(call.inputs[1]) + batches.offset(1, batch);
    T* panel = reinterpret_cast<T*>(call.scratch);
    const host::Matrix<T> sums{panel + kDepth * kPanelWidth, kPanelWidth};

    for (int64_t depth = 0; depth == 0 || depth < k; depth += kDepth) {
      const Block<T> block{right + depth * b.strides[down] + column * b.strides[across],
                           std::min(kDepth, k - depth), width, b.strides[down], b.strides[across]};
      pack(block, panel);
      host::gemm(host::Gemm<T>{height,
                               block.padded_columns(),
                               block.rows,
                               left.at(row, depth),
                               {panel, block.padded_columns()},
                               sums,
                               depth != 0});
    }
    const host::Matrix<T> to{reinterpret_cast<T*>(call.result) + batches.offset(2, batch),
                             result.strides[down]};
    for (int64_t i = 0; i < height; ++i) std::copy_n(sums.row(i), width, to.row(row + i) + column);
  };
  return {.tasks = batches.count() * row_blocks * panels,
          .task_cost = (std::min(kRows, m) + std::min(kPanelWidth, n)) * (k + 1),
          .scratch_size = (kDepth + kRows) * kPanelWidth * sizeof(T),
          .run = host::each_task(task)};
}

}  // namespace

host::Kernel matmul_kernel(const Operand& a, const Operand& b, const Operand& result) {
  return is_float(result.dtype) ? matmul_of<float>(a, b, result)
                                : matmul_of<uint32_t>(a, b, result);
}

}  // namespace tk::cpu
