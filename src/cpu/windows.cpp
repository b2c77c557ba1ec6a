// Pools and depthwise convolutions with channels last, where a vector holds neighbouring channels.
// A pool of planes takes the pixels of a row for channels, and then slides along that row.
// oneDNN's pool drops a NaN, and gives no -inf for a window of padding.

#include <array>
#include <cstring>

#include "base/vectorized.h"
#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "eval/window.h"

namespace tk::cpu {
namespace {

using host::WindowAxis;
using Vector = float __attribute__((vector_size(32)));

/// The taps of a window along its last axis. Both starts are in floats.
struct Line {
  int64_t source;
  int64_t weight;
  int64_t taps;
};

/// What lies under one window.
struct Patch {
  const float* x;
  const float* weights;  ///< [taps, channels], or null for a pool.
  std::span<const Line> lines;
  int64_t step;  ///< In `x`, from one tap of a line to the next.
  int64_t channels;
};

constexpr float kNothing = -std::numeric_limits<float>::infinity();

template <class T>
[[gnu::always_inline]] inline void keep_greater(T& total, const T& x) {
  total = x > total ? x : total;
  total = x == x ? total : x;  // NOLINT(misc-redundant-expression): passes a NaN on.
}

/// Folds the taps of `kCount` Ts of channels at a time, in registers, for as long as they last.
template <class T, int kCount, class Fold>
[[gnu::always_inline]] inline void fold_channels(const Patch& patch, float start, const Fold& fold,
                                                 float* result, int64_t& channel) {
  constexpr int64_t kWidth = std::is_same_v<T, Vector> ? 8 : 1;
  for (; channel + kCount * kWidth <= patch.channels; channel += kCount * kWidth) {
    T totals[kCount];
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) totals[i] = T{} + start;
    for (const Line& line : patch.lines) {
      const float* x = patch.x + line.source + channel;
      int64_t weight = line.weight + channel;
      for (int64_t tap = 0; tap < line.taps; ++tap, x += patch.step, weight += patch.channels) {
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) {
          T value;
          std::memcpy(&value, x + i * kWidth, sizeof value);
          fold(totals[i], value, weight + i * kWidth);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      const T total = totals[i];
      std::memcpy(result + channel + i * kWidth, &total, sizeof total);
    }
  }
}

KILN_VECTORIZED void fold_patch(const Patch& patch, bool takes_greatest, float* result) {
  const auto fold_all = [&](float start, const auto& fold) {
    int64_t channel = 0;
    fold_channels<Vector, 8>(patch, start, fold, result, channel);
    fold_channels<Vector, 4>(patch, start, fold, result, channel);
    fold_channels<Vector, 1>(patch, start, fold, result, channel);
    fold_channels<float, 1>(patch, start, fold, result, channel);
  };
  if (takes_greatest) {
    fold_all(kNothing, []<class T>(T& total, const T& x, int64_t) { keep_greater(total, x); });
  } else if (patch.weights == nullptr) {
    fold_all(0, []<class T>(T& total, const T& x, int64_t) { total += x; });
  } else {
    fold_all(0, [weights = patch.weights]<class T>(T& total, const T& x, int64_t at) {
      T weight;
      std::memcpy(&weight, weights + at, sizeof weight);
      total += x * weight;
    });
  }
}

/// Folds each window along one row.
KILN_VECTORIZED void slide(const float* row, const WindowAxis& axis, bool takes_greatest,
                           float* result) {
  std::fill_n(result, axis.output, takes_greatest ? kNothing : 0);
  const int64_t last_tap = axis.taps(0).end;
  for (int64_t tap = axis.taps(axis.output - 1).begin; tap < last_tap; ++tap) {
    const host::Interval inside =
        host::steps_inside(axis.source(0, tap), axis.stride, axis.output, axis.input);
    if (inside.size() == 0) continue;
    const float* const x = row + axis.source(inside.begin, tap);
    float* const totals = result + inside.begin;
    const auto fold = [&](int64_t stride) {
      if (!takes_greatest)
        return fill(totals, inside.size(), [&](int64_t i) { return totals[i] + x[i * stride]; });
      fill(totals, inside.size(), [&](int64_t i) {
        float total = totals[i];
        keep_greater(total, x[i * stride]);
        return total;
      });
    };
    axis.stride == 1 ? fold(1) : fold(2);
  }
}

/// Appends the lines of the window at `position`, and gives their end.
Line* list_lines(std::span<const WindowAxis> axes, const int64_t* position, int64_t channels,
                 const Line& outer, Line* lines) {
  const WindowAxis& axis = axes.front();
  const host::Interval taps = axis.taps(*position);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const int64_t source = outer.source * axis.input + axis.source(*position, tap);
    const int64_t weight = outer.weight * axis.kernel + tap;
    if (axes.size() == 1) {
      *lines = {source * channels, weight * channels, taps.size()};
      return lines + 1;
    }
    lines = list_lines(axes.subspan(1), position + 1, channels, {source, weight}, lines);
  }
  return lines;
}

int64_t tap_count(const Patch& patch) {
  int64_t taps = 0;
  for (const Line& line : patch.lines) taps += line.taps;
  return taps;
}

/// Calls `compute(call, patch, result)` for each window, which has `results` results. The scratch
/// memory has room for a float for each channel first.
template <class Compute>
host::Kernel window_kernel(const Problem& problem, const std::vector<WindowAxis>& axes,
                           int64_t channels, int64_t results, Compute compute) {
  const size_t own_size = (channels + 7) / 8 * sizeof(Vector);
  int64_t most_lines = 1;
  int64_t most_taps = 1;
  for (const WindowAxis& axis : axes) {
    most_lines = most_taps;
    most_taps *= std::min(axis.kernel, axis.input);
  }
  const auto task = [=](const host::Call& call, int64_t pixel) {
    std::array<int64_t, kMaxRank> position{};
    int64_t image = pixel;
    for (size_t i = axes.size(); i-- > 0; image /= axes[i].output) {
      position[i] = image % axes[i].output;
    }
    Line* const lines = elements<Line>(call.scratch + own_size);
    const Line* const end = list_lines(axes, position.data(), channels, {image}, lines);
    const WindowAxis& last = axes.back();
    const int64_t step = std::min(last.dilation, last.input) * channels;
    compute(call, Patch{floats(call.inputs[0]), nullptr, {lines, end}, step, channels},
            floats(call.result) + pixel * results);
  };
  return {.tasks = element_count(problem.result.shape) / results,
          .task_cost = most_taps * channels / 4 + 64,
          .scratch_size = own_size + most_lines * sizeof(Line),
          .run = host::each_task(task)};
}

std::vector<WindowAxis> axes_of(const Problem& problem, std::span<const int64_t> kernel) {
  return host::window_axes(problem.node().attributes, problem.bindings, problem.inputs[0].shape,
                           problem.result.shape, kernel);
}

host::Kernel pool_planes(const Problem& problem, std::vector<WindowAxis> axes, bool is_max) {
  const WindowAxis last = axes.back();
  axes.pop_back();
  if (axes.empty()) axes = {{1, 1, 1, 1, 1, 0}};
  std::vector<float> taps(last.output);
  for (int64_t i = 0; i < last.output; ++i) taps[i] = static_cast<float>(last.taps(i).size());
  return window_kernel(problem, axes, last.input, last.output,
                       [=](const host::Call& call, const Patch& patch, float* result) {
                         fold_patch(patch, is_max, floats(call.scratch));
                         slide(floats(call.scratch), last, is_max, result);
                         if (is_max) return;
                         const auto rows = static_cast<float>(tap_count(patch));
                         fill(result, last.output,
                              [&](int64_t i) { return result[i] / (rows * taps[i]); });
                       });
}

/// The packing [taps, channels].
struct TapsFirst {};

Weights::Packing pack_taps_first(const Tensor& plain) {
  const int64_t channels = plain.shape()[0];
  const int64_t taps = plain.size() / channels;
  const Bytes data = Bytes::allocate(plain.bytes().size());
  for (int64_t i = 0; i < plain.size(); ++i) {
    floats(data.mutable_data())[i % taps * channels + i / taps] = floats(plain.bytes().data())[i];
  }
  return {TapsFirst{}, data};
}

}  // namespace

host::Kernel pool_kernel(const Problem& problem) {
  const Attributes& attributes = problem.node().attributes;
  std::vector<WindowAxis> axes = axes_of(problem, attributes.ints("kernel"));
  const bool is_max = attributes.kind() == Reduction::max;
  if (problem.step.order.back() != 1) return pool_planes(problem, axes, is_max);
  // Last axes that the window leaves as they are only add to the channels.
  int64_t channels = problem.result.shape[1];
  for (; axes.size() > 1; axes.pop_back()) {
    const WindowAxis& last = axes.back();
    if (last.kernel != 1 || last.stride != 1 || last.before != 0 || last.input != last.output)
      break;
    channels *= last.input;
  }
  return window_kernel(problem, axes, channels, channels,
                       [is_max](const host::Call&, const Patch& patch, float* result) {
                         fold_patch(patch, is_max, result);
                         if (is_max) return;
                         const auto taps = static_cast<float>(tap_count(patch));
                         scale_floats(result, 1 / taps, nullptr, patch.channels);
                       });
}

bool is_depthwise(const Problem& problem) {
  if (problem.node().op != Op::conv) return false;
  const int64_t groups = problem.node().attributes.integer("groups");
  return groups > 1 && problem.inputs[0].shape[1] == groups && problem.result.shape[1] == groups;
}

host::Kernel depthwise_kernel(const Problem& problem) {
  const Ints shape = problem.bindings.evaluate(problem.node().inputs[1].shape());
  const auto suits = [](const Weights::Packing& packing) {
    return packing.layout.type() == typeid(TapsFirst);
  };
  const Bytes weights = problem.step.weights->packed(suits, pack_taps_first).data;
  return window_kernel(problem, axes_of(problem, std::span(shape).subspan(2)), shape[0], shape[0],
                       [weights](const host::Call& call, Patch patch, float* result) {
                         patch.weights = floats(weights.data());
                         fold_patch(patch, false, result);
                         if (call.inputs.size() == 1) return;
                         scale_floats(result, 1, floats(call.inputs[1]), patch.channels);
                       });
}

}  // namespace tk::cpu
