#include "cuda/compile/legalize_conv.h"

#include <algorithm>

#include "cuda/compile/folded.h"
#include "cuda/compile/legalize_matmul.h"
#include "cuda/tactics/patch_conv.h"
#include "ir/ops.h"
#include "plan/indexing.h"

namespace tk::cuda {
namespace {

Value pad_channels(Value x, int64_t extra) {
  Dims after(x.rank(), 0);
  after[1] = extra;
  return pad(x, scalar_like(x, 0), Dims(x.rank(), 0), after);
}

/// A convolution of one group, with constant weights.
struct Conv {
  Value x;
  Value weights;
  Window window;
  Shape result;

  int axes() const { return x.rank() - 2; }
  int64_t channels() const { return weights.dim(1).value(); }
  int64_t taps(int axis) const { return weights.dim(axis + 2).value(); }
  /// Tensor cores take channels in runs of 16 bytes.
  int64_t run() const { return 128 / bit_width(x.dtype()); }

  /// Whether the windows cover the image without gaps or overlap.
  bool tiles() const {
    for (int i = 0; i < axes(); ++i) {
      if (window.strides[i] != taps(i) || window.dilations[i] != 1 || window.before[i] != 0 ||
          window.after[i] != 0) {
        return false;
      }
    }
    return true;
  }
};

/// conv(x, w) = patches(x) w', in two dimensions.
Value patches_times_weights(const Conv& c) {
  const auto [n, filters, p, q] = std::tuple(c.result[0], c.result[1], c.result[2], c.result[3]);
  const Dim k = c.channels() * c.taps(0) * c.taps(1);
  Value x = slice(c.x, Dims(4, 0), Ints(4, 1), {n, c.channels(), p * c.taps(0), q * c.taps(1)});
  x = transpose(reshape(x, {n, c.channels(), p, c.taps(0), q, c.taps(1)}), {0, 2, 4, 1, 3, 5});
  const Value weights = folded(reshape(c.weights, {filters, k}));
  return move_axis(matmul_of_whole_runs(reshape(x, {n, p, q, k}), transpose(weights, {1, 0})), 3,
                   1);
}

/// Zero channels fill the last run.
Value pad_channels(const Conv& c) {
  const int64_t extra = c.run() - c.channels() % c.run();
  return conv(pad_channels(c.x, extra), folded(pad_channels(c.weights, extra)), c.window);
}

bool has_ragged_channels(const Conv& c, bool tf32) {
  const DType dtype = c.x.dtype();
  const bool is_one_pixel = product({c.x.shape().begin() + 2, c.x.shape().end()}) == 1;
  // A shallow product stays out of TF32, so padding must not make it a deep one.
  constexpr int64_t kShallow = 16;
  const bool is_deep = product(c.weights.shape()).value() > kShallow * c.weights.dim(0).value();
  return (is_half(dtype) || (dtype == DType::f32 && tf32 && is_deep)) &&
         c.channels() % c.run() != 0 && !is_one_pixel;
}

Value restate(const Conv& c, const Gpu& gpu, bool tf32) {
  const Value plain = conv(c.x, c.weights, c.window);
  if (!has_ragged_channels(c, tf32)) return plain;
  const bool is_thin = is_thin_conv(plain.node(), gpu);
  if (c.axes() == 2 && c.tiles()) {
    const int64_t depth = c.channels() * c.taps(0) * c.taps(1);
    if (depth % c.run() == 0 || (!is_thin && depth > c.channels())) return patches_times_weights(c);
  }
  return is_thin ? plain : pad_channels(c);
}

/// A transposed convolution by phases. With s the stride, the results at s m + f depend only on the
/// taps f, f + s and so on, and are a plain convolution over m. The phases become more filters,
/// which are then spread out again.
class Phases {
 public:
  Phases(const Conv& c, const Gpu& gpu, bool tf32)
      : c_(c), strides_(to_shape(c.window.strides)), gpu_(gpu), tf32_(tf32) {}

  bool apply() const {
    constexpr int64_t kMostApart = 16;
    for (int i = 0; i < c_.axes(); ++i) {
      if (c_.window.dilations[i] != 1 || c_.taps(i) < c_.window.strides[i] ||
          !c_.window.before[i].is_constant() || c_.window.before[i].value() < 0 ||
          first(i) >= c_.taps(i) / c_.window.strides[i]) {
        return false;
      }
    }
    return are_alike() || count() <= kMostApart;
  }

  Value build() const {
    Values parts;
    const Value by_filter = folded(move_axis(c_.weights, 1, 0));
    for (int64_t phase = 0; phase < count(); ++phase) parts.push_back(taps_of(by_filter, phase));
    if (are_alike()) parts = {concat(parts, 0)};
    for (Value& part : parts) part = convolve(folded(part));
    return spread(concat(parts, 1));
  }

 private:
  int64_t count() const { return product(strides_).value(); }
  /// Whether all phases have as many taps, so that one convolution computes them.
  bool are_alike() const {
    for (int i = 0; i < c_.axes(); ++i) {
      if (c_.taps(i) % c_.window.strides[i] != 0) return false;
    }
    return true;
  }
  /// The first m that is not cut off, and how many there are from it on.
  int64_t first(int axis) const { return c_.window.before[axis].value() / c_.window.strides[axis]; }
  Dim length(int axis) const {
    return ceil_div(c_.result[axis + 2] + c_.window.before[axis], strides_[axis]) - first(axis);
  }

  Value taps_of(Value weights, int64_t phase) const {
    const Index offsets = unflatten(phase, strides_);
    for (int i = 0; i < c_.axes(); ++i) {
      const Dim taps = ceil_div(c_.taps(i) - offsets[i], strides_[i]);
      weights = slice_axis(weights, i + 2, offsets[i] + (taps - 1) * strides_[i], taps,
                           -c_.window.strides[i]);
    }
    return weights;
  }

  Value convolve(Value weights) const {
    const Ints ones(c_.axes(), 1);
    Conv plain{c_.x, weights, {ones, ones}, {c_.result[0], weights.dim(0)}};
    for (int i = 0; i < c_.axes(); ++i) {
      const Dim missing = first(i) + length(i) - c_.x.dim(i + 2);
      plain.window.before.emplace_back(plain.taps(i) - 1 - first(i));
      plain.window.after.push_back(max(missing, 0));
      plain.result.push_back(length(i) + max(-missing, 0));
    }
    return restate(plain, gpu_, tf32_);
  }

  /// From [N, phases * filters, m...].
  Value spread(Value y) const {
    const int axes = c_.axes();
    Shape apart = {y.dim(0)};
    apart.insert(apart.end(), strides_.begin(), strides_.end());
    apart.push_back(c_.result[1]);
    Shape whole = {y.dim(0), c_.result[1]};
    Ints order = {0, axes + 1};
    Dims starts = {0, 0};
    for (int i = 0; i < axes; ++i) {
      apart.push_back(y.dim(i + 2));
      whole.push_back(y.dim(i + 2) * strides_[i]);
      order.insert(order.end(), {axes + 2 + i, 1 + i});
      starts.push_back(c_.window.before[i] % strides_[i]);
    }
    y = reshape(transpose(reshape(y, apart), order), whole);
    return slice(y, starts, Ints(y.rank(), 1), c_.result);
  }

  const Conv& c_;
  Shape strides_;
  const Gpu& gpu_;
  bool tf32_;
};

/// The image of which `x` repeats each pixel, as nearest-neighbour upsampling does; or none.
Value repeated_image(Value x) {
  const Index loops = variables(x.shape());
  Index index = loops;
  for (Value image = x; is_view(image.op());) {
    index = Indexer().source(image.node(), 0, index);
    image = image.input(0);
    bool repeats = image.rank() == x.rank() && image.shape() != x.shape();
    for (int axis = 0; repeats && axis < x.rank(); ++axis) {
      const Dim factor = axis < 2 ? 1 : x.dim(axis) / image.dim(axis);
      repeats = factor.is_constant() && factor != 0 && factor * image.dim(axis) == x.dim(axis) &&
                index[axis] == loops[axis] / factor;
    }
    if (repeats) return image;
  }
  return {};
}

/// A convolution of an image whose pixels are repeated s times, as a transposed one of stride s
/// over the image itself. The taps that meet one pixel are added up, which leaves 4 of 9 for s = 2.
std::optional<Conv> as_transposed(const Conv& c) {
  const Value image = repeated_image(c.x);
  // Beside few pixels, adding up the weights would delay the first result more than it ever saves.
  const Dim pixels = c.result[0] * product({c.result.begin() + 2, c.result.end()});
  if (!image || !is_float(image.dtype()) || provably_at_most(pixels, 4 * c.channels()))
    return std::nullopt;
  Conv transposed{image, {}, c.window, c.result};
  Value weights = cast(c.weights, is_half(image.dtype()) ? DType::f32 : image.dtype());
  for (int i = 0; i < c.axes(); ++i) {
    const int64_t stride = (c.x.dim(i + 2) / image.dim(i + 2)).value();
    if (c.window.strides[i] != 1 || c.window.dilations[i] != 1 || c.taps(i) < stride ||
        (c.taps(i) - 1) % stride != 0)
      return std::nullopt;
    transposed.window.strides[i] = stride;
    transposed.window.before[i] = c.taps(i) - 1 - c.window.before[i];
    const Value flipped = folded(slice_axis(weights, i + 2, c.taps(i) - 1, c.taps(i), -1));
    for (int64_t shift = 0; shift < stride; ++shift) {
      Dims before(image.rank(), 0);
      Dims after = before;
      std::tie(before[i + 2], after[i + 2]) = std::pair(shift, stride - 1 - shift);
      const Value shifted = pad(flipped, scalar_like(flipped, 0), before, after);
      weights = shift == 0 ? shifted : weights + shifted;
    }
  }
  transposed.weights = folded_sum(move_axis(cast(weights, image.dtype()), 1, 0));
  return transposed.weights ? std::optional(transposed) : std::nullopt;
}

}  // namespace

Value legalize_conv(const Node& node, const Values& inputs, const Gpu& gpu, bool tf32) {
  const Conv c{inputs[0], inputs[1], Window::of(node.attributes), node.types[0].shape};
  if (c.axes() > 3 || !c.weights.is(Op::constant) || c.weights.constant()->size() == 0 ||
      node.attributes.integer("groups") != 1 || product(c.result) == 0) {
    return {};
  }
  if (const auto transposed = node.op == Op::conv ? as_transposed(c) : c) {
    if (const Phases phases(*transposed, gpu, tf32); phases.apply()) return phases.build();
  }
  return node.op == Op::conv && has_ragged_channels(c, tf32) ? restate(c, gpu, tf32) : Value();
}

}  // namespace tk::cuda
