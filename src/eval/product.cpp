// Matmul and both convolutions, as batches of matrix products that differ in how a row is read.

#include "eval/gemm.h"
#include "eval/loops.h"
#include "eval/primitives.h"
#include "eval/wide.h"
#include "eval/window.h"

namespace tk::host {
namespace {

constexpr int64_t kRows = 128;
constexpr int64_t kColumns = 128;
constexpr int64_t kDepth = 128;
static_assert(kColumns <= kBlock);

/// The result is a dense [batches, m, n].
struct Sizes {
  int64_t batches;
  int64_t m;
  int64_t n;
  int64_t k;
};

/// Some columns of one row of one matrix of a batch.
struct Segment {
  int64_t batch;
  int64_t row;
  int64_t column;
  int64_t count;
};

struct Matmul {
  DType type;
  Sizes sizes;
  Loops batches;

  explicit Matmul(const Problem& problem) : type(problem.result.dtype) {
    const Ints& a = problem.inputs[0].shape;
    const Ints& b = problem.inputs[1].shape;
    const size_t rank = a.size();
    batches = Loops(problem.result.shape, {dense_strides(a), dense_strides(b)}, all_axes(rank - 2));
    sizes = {batches.count(), a[rank - 2], b[rank - 1], a[rank - 1]};
  }

  template <class T>
  void read_left(const Call& call, const Segment& at, T* values) const {
    const int64_t first = batches.offset(0, at.batch) + at.row * sizes.k + at.column;
    load(type, call.inputs[0], {first, at.count}, values);
  }

  template <class T>
  void read_right(const Call& call, const Segment& at, T* values) const {
    const int64_t first = batches.offset(1, at.batch) + at.row * sizes.n + at.column;
    load(type, call.inputs[1], {first, at.count}, values);
  }
};

/// For each image and group: weights [filter, (channel, tap)] times patches [(channel, tap),
/// place].
struct Convolution {
  DType type;
  bool transposed;
  int64_t groups;
  int64_t channels;  ///< Of one group.
  int64_t taps;
  std::vector<WindowAxis> axes;
  Sizes sizes;

  explicit Convolution(const Problem& problem)
      : type(problem.result.dtype),
        transposed(problem.op == Op::conv_transpose),
        groups(problem.attributes.integer("groups")),
        channels(problem.inputs[0].shape[1] / groups) {
    const Ints& output = problem.result.shape;
    const auto kernel = std::span(problem.inputs[1].shape).subspan(2);
    taps = element_count(kernel);
    axes =
        window_axes(problem.attributes, problem.bindings, problem.inputs[0].shape, output, kernel);
    sizes = {output[0] * groups, output[1] / groups, element_count(std::span(output).subspan(2)),
             channels * taps};
    if (axes.empty()) axes.push_back({1, 1, 1, 1, 1, 0});
  }

  template <class T>
  void read_left(const Call& call, const Segment& at, T* values) const {
    const int64_t group = at.batch % groups * sizes.m * sizes.k;
    if (!transposed) {
      return load(type, call.inputs[1], {group + at.row * sizes.k + at.column, at.count}, values);
    }
    for (int64_t done = 0; done < at.count;) {
      const int64_t channel = (at.column + done) / taps;
      const int64_t tap = (at.column + done) % taps;
      const int64_t count = std::min(at.count - done, taps - tap);
      load(type, call.inputs[1], {group + (channel * sizes.m + at.row) * taps + tap, count},
           values + done);
      done += count;
    }
  }

  /// The input position that a tap connects to an output position, or -1.
  int64_t source(const WindowAxis& axis, int64_t position, int64_t tap) const {
    int64_t found = axis.source(position, tap);
    if (transposed) {
      const int64_t spread = position + axis.before - tap * axis.dilation;
      found = spread % axis.stride == 0 ? spread / axis.stride : -1;
    }
    return found >= 0 && found < axis.input ? found : -1;
  }

  /// The number of the input's line along its last axis that a line of the output reads, or -1.
  int64_t source_line(int64_t plane, int64_t line, int64_t tap) const {
    int64_t found = 0;
    int64_t lines = 1;
    for (size_t i = axes.size() - 1; i-- > 0;) {
      const WindowAxis& axis = axes[i];
      const int64_t position = source(axis, line % axis.output, tap % axis.kernel);
      if (position < 0) return -1;
      found += position * lines;
      lines *= axis.input;
      line /= axis.output;
      tap /= axis.kernel;
    }
    return plane * lines + found;
  }

  /// Fills in what the output positions in `span` read of the line that starts at `first`.
  template <class T>
  void read_line(const std::byte* x, int64_t first, Interval span, int64_t tap, T* values) const {
    const WindowAxis& axis = axes.back();
    if (!transposed) {
      const Interval inside =
          steps_inside(axis.source(span.begin, tap), axis.stride, span.size(), axis.input);
      const int64_t start = first + axis.source(span.begin + inside.begin, tap);
      return load(type, x, {start, inside.size(), axis.stride}, values + inside.begin);
    }
    const int64_t start = axis.source(0, tap) - span.begin;
    const Interval inside = steps_inside(start, axis.stride, axis.input, span.size());
    T loaded[kColumns];
    load(type, x, {first + inside.begin, inside.size()}, loaded);
    for (int64_t i = inside.begin; i < inside.end; ++i) {
      values[start + i * axis.stride] = loaded[i - inside.begin];
    }
  }

  template <class T>
  void read_right(const Call& call, const Segment& at, T* values) const {
    const WindowAxis& last = axes.back();
    const int64_t plane = at.batch * channels + at.row / taps;
    const int64_t tap = at.row % taps;
    std::fill_n(values, at.count, T{0});
    for (int64_t done = 0; done < at.count;) {
      const int64_t position = (at.column + done) % last.output;
      const int64_t count = std::min(at.count - done, last.output - position);
      const int64_t line = source_line(plane, (at.column + done) / last.output, tap / last.kernel);
      if (line >= 0) {
        read_line(call.inputs[0], line * last.input, {position, position + count},
                  tap % last.kernel, values + done);
      }
      done += count;
    }
  }
};

template <class T, class Operands>
Kernel blocked_product(const Operands& operands) {
  const Sizes sizes = operands.sizes;
  const int64_t down = blocks_of(kRows, sizes.m);
  const int64_t across = blocks_of(kColumns, sizes.n);

  const auto task = [=](const Call& call, int64_t index) {
    const int64_t batch = index / across / down;
    const int64_t row = index / across % down * kRows;
    const int64_t column = index % across * kColumns;
    const int64_t m = std::min(kRows, sizes.m - row);
    const int64_t n = std::min(kColumns, sizes.n - column);
    const Matrix<T> a{reinterpret_cast<T*>(call.scratch), kDepth};
    const Matrix<T> b{a.row(kRows), kColumns};
    const Matrix<T> c{b.row(kDepth), kColumns};

    std::fill(c.row(0), c.row(m), T{0});
    for (int64_t depth = 0; depth < sizes.k; depth += kDepth) {
      const int64_t k = std::min(kDepth, sizes.k - depth);
      for (int64_t i = 0; i < m; ++i)
        operands.read_left(call, {batch, row + i, depth, k}, a.row(i));
      for (int64_t i = 0; i < k; ++i) {
        operands.read_right(call, {batch, depth + i, column, n}, b.row(i));
      }
      gemm(Gemm<T>{m, n, k, {a.data, a.stride}, {b.data, b.stride}, c, true});
    }
    for (int64_t i = 0; i < m; ++i) {
      const int64_t first = (batch * sizes.m + row + i) * sizes.n + column;
      store(operands.type, call.result, {first, n}, c.row(i));
    }
  };
  return {.tasks = sizes.batches * down * across,
          .task_cost = (std::min(kRows, sizes.m) + std::min(kColumns, sizes.n)) * (sizes.k + 1) * 4,
          .scratch_size = (kRows * kDepth + (kDepth + kRows) * kColumns) * sizeof(T),
          .run = each_task(task)};
}

template <class Operands>
Kernel product_of(const Operands& operands) {
  // Sums and products that wrap around have the same bits whether signed or not.
  return is_float(operands.type) ? blocked_product<double>(operands)
                                 : blocked_product<uint64_t>(operands);
}

}  // namespace

Kernel product_kernel(const Problem& problem) {
  return problem.op == Op::matmul ? product_of(Matmul(problem)) : product_of(Convolution(problem));
}

}  // namespace tk::host
