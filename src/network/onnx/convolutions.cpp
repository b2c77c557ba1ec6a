#include "network/onnx/convolutions.h"

#include <cmath>

#include "ir/index_check.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

Shape spatial_shape(Value x) { return sizes_between(x, 2, x.rank()); }

Dim reach(const Window& window, const Shape& kernel, size_t axis) {
  return (kernel[axis] - 1) * window.dilations[axis] + 1;
}

std::string auto_pad(const Call& c) {
  if (c.text("auto_pad", "").empty()) return "NOTSET";
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Window explicit_window(const Call& c, size_t rank) {
  const Dims pads =
      auto_pad(c) == "VALID" ? Dims(2 * rank, 0) : to_shape(c.ints("pads", 2 * rank, 0));
  const auto middle = pads.begin() + static_cast<int64_t>(rank);
  return {c.ints("strides", rank, 1),
          c.ints("dilations", rank, 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

}  // namespace

Window window_of(const Call& c, const Shape& image, const Shape& kernel) {
  expect(kernel.size() == image.size(), "a kernel of {} does not fit an image of {}", kernel,
         image);
  Window window = explicit_window(c, image.size());
  const std::string mode = auto_pad(c);
  if (!mode.starts_with("SAME")) return window;
  for (size_t i = 0; i < image.size(); ++i) {
    const Dim last_start = (ceil_div(image[i], window.strides[i]) - 1) * window.strides[i];
    const Dim total = max(last_start + reach(window, kernel, i) - image[i], 0);
    window.before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.after[i] = total - window.before[i];
  }
  return window;
}

Shape window_counts(const Window& window, const Shape& image, const Shape& kernel) {
  Shape counts;
  for (size_t i = 0; i < image.size(); ++i) {
    const Dim room = image[i] + window.before[i] + window.after[i] - reach(window, kernel, i);
    counts.push_back(room / window.strides[i] + 1);
  }
  return counts;
}

Values window_coordinates(Graph& graph, const Window& window, const Shape& places,
                          const Shape& kernel) {
  const auto rank = static_cast<int>(places.size());
  Values coordinates;
  for (int i = 0; i < rank; ++i) {
    const Value start = arange(graph, places[i], i, 2 * rank) * Dim(window.strides[i]);
    const Value offset = arange(graph, kernel[i], rank + i, 2 * rank) * Dim(window.dilations[i]);
    coordinates.push_back(start + offset - window.before[i]);
  }
  return coordinates;
}

Value convolve(const Call& c, Value x, Value weights) {
  return conv(x, weights, window_of(c, spatial_shape(x), spatial_shape(weights)),
              c.count("group", 1));
}

Value add_channel_bias(Value x, Value bias) { return bias ? x + placed(bias, 1, x.rank()) : x; }

namespace {

Value lower_conv_transpose(const Call& c) {
  const Value x = c.of_rank_from(0, 3);
  const Shape image = spatial_shape(x);
  const Shape kernel = spatial_shape(c.of_rank(1, x.rank()));
  const size_t rank = image.size();
  Window window = explicit_window(c, rank);
  const std::string mode = auto_pad(c);
  const Ints extra = c.ints("output_padding", rank, 0);
  const Ints wanted = c.ints("output_shape", Ints());
  expect(wanted.empty() || wanted.size() >= rank, "output_shape {} is too short", wanted);
  for (size_t i = 0; i < rank; ++i) {
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const Dim size =
          wanted.empty() ? image[i] * window.strides[i] : wanted[wanted.size() - rank + i];
      const Dim total =
          (image[i] - 1) * window.strides[i] + reach(window, kernel, i) + extra[i] - size;
      window.before[i] = max(mode == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      window.after[i] = total - window.before[i];
    }
    window.after[i] = window.after[i] - extra[i];
  }
  return add_channel_bias(conv_transpose(x, c[1], window, c.count("group", 1)), c.optional(2));
}

struct Pooling {
  Ints kernel;
  Window declared;
  Window window;  ///< With the padding that makes room for the last place of `ceil_mode`.
};

Pooling pooling_of(const Call& c) {
  const Shape image = spatial_shape(c.of_rank_from(0, 3));
  const Ints kernel = c.ints("kernel_shape");
  const Window declared = window_of(c, image, to_shape(kernel));
  Window window = declared;
  if (!c.flag("ceil_mode") || auto_pad(c).starts_with("SAME")) return {kernel, declared, window};
  for (size_t i = 0; i < image.size(); ++i) {
    const int64_t stride = window.strides[i];
    const Dim span = reach(window, to_shape(kernel), i);
    const Dim filled = window.before[i] + image[i];
    // A window that would start in the padding after the image is dropped.
    const Dim last = min(ceil_div(filled + window.after[i] - span, stride), (filled - 1) / stride);
    window.after[i] = max(last * stride + span - filled, 0);
  }
  return {kernel, declared, window};
}

/// Averages with the padding in `zeros` counted.
Value pool_with_zeros(Value x, Pooling pooling, const Window& zeros) {
  Window& window = pooling.window;
  Dims after = {0, 0};
  const Dims before = joined(after, window.before);
  for (size_t i = 0; i < window.after.size(); ++i) {
    after.push_back(min(zeros.after[i], window.after[i]));
    window.before[i] = 0;
    window.after[i] = window.after[i] - after.back();
  }
  return pool(Reduction::mean, pad(x, scalar_like(x, 0), before, after), pooling.kernel, window);
}

Value lower_average_pool(const Call& c) {
  const Pooling pooling = pooling_of(c);
  if (c.flag("count_include_pad")) return pool_with_zeros(c[0], pooling, pooling.declared);
  return pool(Reduction::mean, c[0], pooling.kernel, pooling.window);
}

Value power(Value x, double exponent) { return binary(Op::pow, x, scalar_like(x, exponent)); }

/// Version 1 has a float, and the later ones an integer.
double order_of_norm(const Call& c) {
  const double p = number(c, "p", 2);
  expect(p > 0, "attribute 'p' is {}, but must be positive", p);
  return p;
}

Value lower_lp_pool(const Call& c) {
  const double p = order_of_norm(c);
  const Pooling pooling = pooling_of(c);
  const Value powers = power(unary(Op::abs, widened(c[0])), p);
  const Value sums =
      pool_with_zeros(powers, pooling, pooling.window) * product(to_shape(pooling.kernel));
  return cast(power(sums, 1 / p), c[0].dtype());
}

Value lower_global_lp_pool(const Call& c) {
  const double p = order_of_norm(c);
  const Value powers = power(unary(Op::abs, widened(c[0])), p);
  return cast(power(reduce(Reduction::sum, powers, axes_between(2, c[0].rank())), 1 / p),
              c[0].dtype());
}

/// The flat position in `x` of the first element of each window that equals its maximum in `y`.
Value positions_of_maxima(const Call& c, const Pooling& pooling, Value y) {
  const Value x = c[0];
  const Shape image = spatial_shape(x);
  const Shape kernel = to_shape(pooling.kernel);
  const Values coordinates =
      window_coordinates(c.graph(), pooling.window, spatial_shape(y), kernel);
  const Shape table = {product(spatial_shape(y)), product(kernel)};
  const Value places = reshape(flat_index(coordinates, image), table);
  const Value values = gather(merge_axes(x, 2, x.rank()), places, 2);
  const Value is_maximum = equals(values, unsqueeze(merge_axes(y, 2, y.rank()), 3));
  const Value is_chosen = is_maximum & is_inside(places, product(image));
  const Value first = arg_reduce(Reduction::max, cast(is_chosen, DType::u8), 3);

  Value numbers = places;
  if (c.flag("storage_order")) {
    const Values reversed(coordinates.rbegin(), coordinates.rend());
    numbers = reshape(flat_index(reversed, {image.rbegin(), image.rend()}), table);
  }
  const Value planes = positions(first, 0) * x.dim(1) + positions(first, 1);
  const Value inner = gather_elements(expand(numbers, values.shape()), first, 3);
  return reshape(planes * product(image) + inner, y.shape());
}

Values lower_max_pool(const Call& c) {
  const Pooling pooling = pooling_of(c);
  const Value y = pool(Reduction::max, c[0], pooling.kernel, pooling.window);
  return {y, c.wants(1) ? positions_of_maxima(c, pooling, y) : Value()};
}

Value lower_max_unpool(const Call& c) {
  const Value x = c.of_rank_from(0, 3);
  const Shape kernel = to_shape(c.ints("kernel_shape"));
  const Window window = window_of(c, spatial_shape(x), kernel);
  Shape shape = x.shape();
  for (size_t i = 0; i < kernel.size(); ++i) {
    shape[i + 2] =
        (shape[i + 2] - 1) * window.strides[i] + kernel[i] - window.before[i] - window.after[i];
  }
  if (c.has(2)) shape = c.dims(2);
  expect(std::ssize(shape) == x.rank(), "output_shape must have {} values", x.rank());
  const Value zeros = full(c.graph(), x.dtype(), {product(shape)}, 0);
  const Value places = check_index(flatten(c[1]), product(shape), Negative::refused);
  return reshape(scatter(Reduction::none, zeros, places, flatten(x)), shape);
}

/// The image that windows make if they cover it once, or else none. `x` is [N, C * taps, windows].
Value tiled_image(Value x, const Window& window, const Shape& image, const Shape& kernel) {
  const auto rank = static_cast<int>(image.size());
  Shape counts;
  Ints order = {0, 1};
  for (int i = 0; i < rank; ++i) {
    if (kernel[i] != window.strides[i] || window.dilations[i] != 1 || window.before[i] != 0 ||
        window.after[i] != 0 || image[i] % kernel[i] != 0)
      return {};
    counts.push_back(image[i] / kernel[i]);
    order.insert(order.end(), {2 + rank + i, 2 + i});
  }
  const Shape outer = {x.dim(0), x.dim(1) / product(kernel)};
  const Value apart = reshape(x, joined(joined(outer, kernel), counts));
  return reshape(transpose(apart, order), joined(outer, image));
}

Value lower_col2im(const Call& c) {
  const Value x = c.of_rank(0, 3);
  const Shape image = c.dims(1);
  const Shape kernel = c.dims(2);
  expect(!image.empty(), "image_shape is empty");
  const Window window = window_of(c, image, kernel);
  if (const Value tiled = tiled_image(x, window, image, kernel)) return tiled;
  const Shape counts = window_counts(window, image, kernel);
  const Value places =
      flatten(flat_index(window_coordinates(c.graph(), window, counts, kernel), image));
  const Dim channels = x.dim(1) / product(kernel);
  const Value columns = reshape(x, {x.dim(0) * channels, product(kernel), product(counts)});
  const Value updates = merge_axes(transpose(columns, {2, 1, 0}), 0, 2);
  const Value zeros = full(c.graph(), x.dtype(), {product(image), columns.dim(0)}, 0);
  const Value sums = transpose(scatter(Reduction::sum, zeros, places, updates), {1, 0});
  return reshape(sums, joined({x.dim(0), channels}, image));
}

template <Reduction kind>
Value lower_global_pool(const Call& c) {
  return reduce(kind, c[0], axes_between(2, c[0].rank()));
}

}  // namespace

OperatorGroup convolution_operators() {
  std::vector<Operator> rows = {
      {"AveragePool", lower_average_pool},
      {"Col2Im", lower_col2im},
      {"Conv",
       [](const Call& c) { return add_channel_bias(convolve(c, c[0], c[1]), c.optional(2)); }},
      {"ConvTranspose", lower_conv_transpose},
      {"GlobalAveragePool", lower_global_pool<Reduction::mean>},
      {"GlobalLpPool", lower_global_lp_pool},
      {"GlobalMaxPool", lower_global_pool<Reduction::max>},
      {"LpPool", lower_lp_pool},
      {"MaxPool", lower_max_pool},
      {"MaxUnpool", lower_max_unpool},
  };
  return {"Convolution and pooling", "", std::move(rows)};
}

}  // namespace tk
