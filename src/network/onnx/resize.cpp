// Resizing is separable, so each axis is a gather and a weighted sum of its own.

#include <algorithm>
#include <cmath>

#include "network/onnx/interpolation.h"
#include "network/operators.h"

namespace tk {
namespace {

/// How one axis is resized. The values have rank 0 and type float32.
struct Stretch {
  int64_t axis;
  Dim from;
  Dim to;
  Value scale;
  Value length;  ///< `to` before it is rounded.
  Value roi_start;
  Value roi_end;
};

class Resizer {
 public:
  explicit Resizer(const Call& c) : c_(c), is_legacy_(c.opset() < 11) {
    mode_ = c.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
    filter_ = {mode_ == "cubic", c.real("cubic_coeff_a", -0.75)};
    if (is_legacy_) return;
    transform_ = c.choice("coordinate_transformation_mode",
                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric",
                           "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding_ = c.choice("nearest_mode",  //
                         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  Value run() const {
    Value x = c_[0];
    if (mode_ != "nearest" && !is_float(x.dtype())) x = cast(x, DType::f32);
    Value is_outside;
    for (const Stretch& stretch : stretches()) {
      const std::optional<double> scale = known(stretch.scale);
      const bool is_same = stretch.from == stretch.to && scale.value_or(1) == 1;
      if (is_same && !crops()) continue;
      if (const std::optional<int64_t> times = whole_repeats(stretch)) {
        x = repeat_each(x, stretch.axis, *times);
        continue;
      }
      const Value source = source_coordinates(stretch);
      if (crops()) {
        const Value beyond = (source < 0) | (real(stretch.from - 1) < source);
        const Value along = placed(beyond, stretch.axis, x.rank());
        is_outside = is_outside ? is_outside | along : along;
      }
      x = mode_ == "nearest" ? gather(x, nearest_index(source, stretch), stretch.axis)
                             : interpolate(x, source, stretch);
    }
    if (is_outside) x = select(~is_outside, x, c_.real("extrapolation_value", 0));
    return round_to(x, c_[0].dtype());
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }
  Value real(const Dim& size) const { return cast(index_scalar(c_.graph(), size), DType::f32); }
  Dim whole(Value x) const { return max(c_.read(cast(x, DType::i64))[0], 0); }

  std::optional<double> known(Value x) const {
    const std::optional<Tensor> tensor = c_.region().arithmetic().tensor(x);
    return tensor ? std::optional(tensor->real(0)) : std::nullopt;
  }

  /// None if the node gives sizes instead.
  Value scales() const {
    std::vector<double> listed = c_.reals("scales");
    if (c_.has_attribute("height_scale") || c_.has_attribute("width_scale")) {
      listed = {1, 1, c_.real("height_scale"), c_.real("width_scale")};
    }
    if (!listed.empty()) {
      return constant(c_.graph(), Tensor::of_reals(DType::f32, {std::ssize(listed)}, listed));
    }
    if (is_legacy_) return cast(c_.of_rank(1, 1), DType::f32);
    if (c_.has(3) && c_[3].shape() != Shape{0}) return {};
    return cast(c_.of_rank(2, 1), DType::f32);
  }

  std::vector<Stretch> stretches() const {
    const Value x = c_[0];
    const Ints axes = c_.ints("axes", axes_between(0, x.rank()));
    const int64_t count = std::ssize(axes);
    const Value factors = scales();
    const Dims sizes = factors ? Dims() : c_.dims(3);
    const Dim given = factors ? factors.dim(0) : std::ssize(sizes);
    c_.graph().require(equal(given, count), "there are {} scales or sizes for {} axes",
                       {given, count});
    std::vector<Stretch> all;
    for (int64_t i = 0; i < count; ++i) {
      Stretch& s = all.emplace_back(Stretch{normalize_axis(axes[i], x.rank()), x.dim(axes[i])});
      if (factors) {
        s.scale = pick(factors, 0, i);
        s.length = real(s.from) * s.scale;
        s.to = whole(s.length);
      } else {
        s.to = sizes[i];
        s.length = real(s.to);
        const Dim ratio = s.to / s.from;
        const bool is_multiple = ratio.is_constant() && ratio * s.from == s.to;
        s.scale = is_multiple ? real(ratio) : s.length / real(s.from);
      }
      if (!crops()) continue;
      s.roi_start = cast(pick(c_.of_rank(1, 1), 0, i), DType::f32);
      s.roi_end = cast(pick(c_[1], 0, count + i), DType::f32);
    }
    if (!factors && !all.empty()) keep_aspect_ratio(all);
    return all;
  }

  void keep_aspect_ratio(std::vector<Stretch>& all) const {
    const std::string policy =
        c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch") return;
    Value scale = all[0].scale;
    for (const Stretch& s : all) {
      scale = binary(policy == "not_larger" ? Op::min : Op::max, scale, s.scale);
    }
    for (Stretch& s : all) {
      s.scale = scale;
      s.length = real(s.from) * scale;
      s.to = whole(s.length + 0.5);
    }
  }

  /// The usual upsampling of networks, which is only a view.
  std::optional<int64_t> whole_repeats(const Stretch& s) const {
    const bool is_aligned = (transform_ == "asymmetric" && rounding_ == "floor") ||
                            ((transform_ == "half_pixel" || transform_ == "pytorch_half_pixel") &&
                             rounding_.starts_with("round"));
    const Dim times = s.to / s.from;
    if (mode_ != "nearest" || !is_aligned || !times.is_constant() || times * s.from != s.to ||
        known(s.scale) != static_cast<double>(times.value())) {
      return std::nullopt;
    }
    return times.value();
  }

  /// Where each result lies in the input.
  Value source_coordinates(const Stretch& s) const {
    const Value i = cast(arange(c_.graph(), s.to), DType::f32);
    const Value last = real(s.from - 1);
    const Value steps = real(s.to - 1);
    const Value has_several = 0 < steps;
    if (transform_ == "asymmetric") return i / s.scale;
    // By the formula alone, an axis that keeps its size, as the batch does, would shift by a half.
    if (transform_ == "tf_half_pixel_for_nn")
      return select(equals(s.scale, 1), i, (i + 0.5) / s.scale);
    if (transform_ == "align_corners") return select(has_several, i * last / steps, 0);
    if (crops()) {
      const Value stepped = s.roi_start * last + i * (s.roi_end - s.roi_start) * last / steps;
      return select(has_several, stepped, (s.roi_start + s.roi_end) * 0.5 * last);
    }
    const Value centered = (i + 0.5) / s.scale - 0.5;
    if (transform_ == "pytorch_half_pixel") return select(has_several, centered, 0);
    if (transform_ == "half_pixel") return centered;
    return centered + real(s.from) / 2 * (1.0 - real(s.to) / s.length);
  }

  Value nearest_index(Value source, const Stretch& s) const {
    if (rounding_ == "round_prefer_floor") source = source - 0.5;
    if (rounding_ == "round_prefer_ceil") source = source + 0.5;
    const bool goes_up = rounding_ == "ceil" || rounding_ == "round_prefer_floor";
    Value index = unary(goes_up ? Op::ceil : Op::floor, source);
    // Opset 10 rounds up where it shrinks.
    if (is_legacy_) index = select(s.scale < 1, unary(Op::ceil, source), index);
    return clamp_index(cast(index, DType::i64), s.from);
  }

  Value interpolate(Value x, Value source, const Stretch& s) const {
    // Antialiasing widens the filter by the factor that the axis shrinks by.
    const bool antialias = c_.flag("antialias");
    const Value narrowing = antialias ? clamp(s.scale, 0, 1) : Value();
    const Dim radius =
        antialias ? whole(unary(Op::ceil, filter_.radius() / narrowing)) : filter_.radius();
    const Value center = unsqueeze(source, 1);
    const Value steps = cast(arange(c_.graph(), 2 * radius, 1, 2) - (radius - 1), DType::f32);
    const Value taps = unary(Op::floor, center) + steps;
    Value weights = filter_.weight(antialias ? (taps - center) * narrowing : taps - center);
    if (c_.flag("exclude_outside")) weights = select(is_inside(taps, s.from), weights, 0);
    if (c_.flag("exclude_outside") || antialias) {
      weights = weights / reduce(Reduction::sum, weights, {1});
    }
    weights = cast(weights, x.dtype());
    const Value indices = clamp_index(cast(taps, DType::i64), s.from);
    if (antialias) {
      const Value terms = gather(x, indices, s.axis) * placed(weights, s.axis, x.rank() + 1);
      return squeeze(reduce(Reduction::sum, terms, {s.axis + 1}), s.axis + 1);
    }
    Value sum;
    for (int tap = 0; tap < 2 * filter_.radius(); ++tap) {
      const Value samples = gather(x, pick(indices, 1, tap), s.axis);
      const Value term = samples * placed(pick(weights, 1, tap), s.axis, x.rank());
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  const Call& c_;
  bool is_legacy_;
  std::string mode_;
  std::string transform_ = "asymmetric";
  std::string rounding_ = "floor";
  Filter filter_;
};

Value lower_resize(const Call& c) { return Resizer(c).run(); }

}  // namespace

OperatorGroup resize_operators() {
  std::vector<Operator> rows = {
      {"Resize", lower_resize},
      {"Upsample", lower_resize},
  };
  return {"Resizing", "", std::move(rows)};
}

}  // namespace tk
