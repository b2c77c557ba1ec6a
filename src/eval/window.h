#pragma once

#include <algorithm>

#include "eval/kernel.h"

namespace tk::host {

/// The positions from `begin` up to `end`.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// The i in [0, count) for which `start + i * step` lies in [0, limit). `step` is positive.
inline Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t limit) {
  const int64_t begin = start >= 0 ? 0 : (-start - 1) / step + 1;
  const int64_t end = start >= limit ? 0 : std::min(count, (limit - start - 1) / step + 1);
  return {std::min(begin, end), end};
}

/// One spatial axis of a convolution or a pool at known sizes.
struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t before;

  /// The input position under a tap of the window at `position`.
  int64_t source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - before;
  }
  /// The taps of that window which miss the padding.
  Interval taps(int64_t position) const {
    return steps_inside(source(position, 0), dilation, kernel, input);
  }
};

/// `input` and `output` are whole shapes, and `kernel` has the spatial axes alone.
inline std::vector<WindowAxis> window_axes(const Attributes& attributes, const Bindings& bindings,
                                           const Ints& input, const Ints& output,
                                           std::span<const int64_t> kernel) {
  const Window window = Window::of(attributes);
  std::vector<WindowAxis> axes(kernel.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {input[i + 2],      output[i + 2],       kernel[i],
               window.strides[i], window.dilations[i], bindings.evaluate(window.before[i])};
  }
  return axes;
}

}  // namespace tk::host
