// For int32, for products of two activations, and where oneDNN is slower. A decoder's sizes change
// from run to run, so this takes any sizes and strides without generating code.

#include "cpu/kernels.h"
#include "cpu/panel.h"
#include "eval/gemm.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

template <class T>
host::Kernel matmul_of(const Operand& a, const Operand& b, const Operand& result) {
  constexpr int64_t kRows = 256;
  const size_t down = result.shape.size() - 2;
  const size_t across = down + 1;
  const host::Loops batches(result.shape, {a.strides, b.strides, result.strides},
                            host::all_axes(down));
  const int64_t m = result.shape[down];
  const int64_t n = result.shape[across];
  const int64_t k = a.shape[across];
  const int64_t row_blocks = host::blocks_of(kRows, m);
  const bool has_runs = n >= panel_columns(m) && b.strides[across] == 1;
  const int64_t panel_width = has_runs ? panel_columns(m) : kPanelWidth;
  // The fewest rows do not repay a copy of `b`, and read it in place.
  const bool streams = has_runs && m < 8 && n % 16 == 0;
  const int64_t panel_depth = streams ? 8 : 128;
  const int64_t panels = host::blocks_of(panel_width, n);

  const auto task = [=](const host::Call& call, int64_t index) {
    const int64_t batch = index / panels / row_blocks;
    const int64_t row = index / panels % row_blocks * kRows;
    const int64_t column = index % panels * panel_width;
    const int64_t height = std::min(kRows, m - row);
    const int64_t width = std::min(panel_width, n - column);
    const host::Matrix<const T> left{
        reinterpret_cast<const T*>(call.inputs[0]) + batches.offset(0, batch), a.strides[down]};
    const T* right = reinterpret_cast<const T*>(call.inputs[1]) + batches.offset(1, batch);
    T* panel = reinterpret_cast<T*>(call.scratch);
    const host::Matrix<T> sums{panel + panel_depth * panel_width, panel_width};

    for (int64_t depth = 0; depth == 0 || depth < k; depth += panel_depth) {
      const Block<T> block{right + depth * b.strides[down] + column * b.strides[across],
                           std::min(panel_depth, k - depth), width, b.strides[down],
                           b.strides[across]};
      host::Matrix<const T> factors{block.data, block.row_stride};
      if (!streams) {
        pack(block, panel);
        factors = {panel, block.padded_columns()};
      }
      host::gemm(host::Gemm<T>{height, block.padded_columns(), block.rows, left.at(row, depth),
                               factors, sums, depth != 0});
    }
    const host::Matrix<T> to{reinterpret_cast<T*>(call.result) + batches.offset(2, batch),
                             result.strides[down]};
    for (int64_t i = 0; i < height; ++i) std::copy_n(sums.row(i), width, to.row(row + i) + column);
  };
  return {.tasks = batches.count() * row_blocks * panels,
          .task_cost = (std::min(kRows, m) + std::min(panel_width, n)) * (k + 1),
          .scratch_size = (panel_depth + std::min(kRows, m)) * panel_width * sizeof(T),
          .run = host::each_task(task)};
}

}  // namespace

host::Kernel matmul_kernel(const Operand& a, const Operand& b, const Operand& result) {
  return is_float(result.dtype) ? matmul_of<float>(a, b, result)
                                : matmul_of<uint32_t>(a, b, result);
}

}  // namespace tk::cpu
