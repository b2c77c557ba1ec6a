// Pooling with channels last. oneDNN's drops a NaN, and gives no -inf for a window of padding.

#include <array>

#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "eval/arithmetic.h"
#include "eval/window.h"

namespace tk::cpu {
namespace {

/// Calls `visit` with the number of each input pixel under a window.
template <class Visit>
void for_each_tap(std::span<const host::WindowAxis> axes, const int64_t* position, int64_t slab,
                  const Visit& visit) {
  const host::WindowAxis& axis = axes.front();
  const host::Interval taps = axis.taps(*position);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const int64_t source = slab * axis.input + axis.source(*position, tap);
    if (axes.size() == 1) {
      visit(source);
    } else {
      for_each_tap(axes.subspan(1), position + 1, source, visit);
    }
  }
}

}  // namespace

host::Kernel pool_kernel(const Problem& problem) {
  const Attributes& attributes = problem.node().attributes;
  const std::vector<host::WindowAxis> axes =
      host::window_axes(attributes, problem.bindings, problem.inputs[0].shape, problem.result.shape,
                        attributes.ints("kernel"));
  const Reduction kind = attributes.kind();
  const int64_t channels = problem.result.shape[1];

  const auto task = [=](const host::Call& call, int64_t pixel) {
    std::array<int64_t, kMaxRank> position{};
    int64_t image = pixel;
    for (size_t i = axes.size(); i-- > 0; image /= axes[i].output) {
      position[i] = image % axes[i].output;
    }
    float* totals = floats(call.result) + pixel * channels;
    std::fill_n(totals, channels, host::identity<float>(kind, DType::f32));
    int64_t count = 0;
    for_each_tap(axes, position.data(), image, [&](int64_t source) {
      const float* const operands[] = {totals, floats(call.inputs[0]) + source * channels};
      map_floats(kind == Reduction::max ? Op::max : Op::add, operands, totals, channels);
      ++count;
    });
    if (kind == Reduction::mean) {
      scale_floats(totals, 1 / static_cast<float>(count), nullptr, channels);
    }
  };
  return {.tasks = element_count(problem.result.shape) / channels,
          .task_cost = 4 * channels + 64,
          .run = host::each_task(task)};
}

}  // namespace tk::cpu
