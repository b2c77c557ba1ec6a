#include <numbers>

#include "network/onnx/axes.h"
#include "network/onnx/fourier.h"
#include "network/operators.h"

namespace tk {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Value real_range(Graph& graph, const Dim& count, int64_t axis = 0, int rank = 1) {
  return cast(arange(graph, count, axis, rank), DType::f64);
}

/// a0 - a1 * cos(angle) + a2 * cos(2 * angle)
Value cosine_window(const Call& c, double a0, double a1, double a2) {
  const Dim size = c.dim(0);
  const Value angle = real_range(c.graph(), size) * kTurn / (size - !c.flag("periodic", true));
  Value y = a0 - unary(Op::cos, angle) * a1;
  if (a2 != 0) y = y + unary(Op::cos, angle * 2) * a2;
  return cast(y, c.dtype("output_datatype", DType::f32));
}

Value lower_hamming_window(const Call& c) {
  if (c.opset() < 29) return cosine_window(c, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(c, c.real("alpha", 0.54), c.real("beta", 0.46), 0);
}

struct Transform {
  Dim length;
  bool is_inverse;
  bool is_onesided;
};

/// All frequencies [2, n, signals] of a real signal, from those up to the middle.
Value mirrored(Value half, const Dim& n) {
  const Value bin = arange(half.graph(), n);
  const Value is_upper = scalar_like(bin, n) < bin * 2;
  const Value all = gather(half, select(is_upper, scalar_like(bin, n) - bin, bin), 1);
  return select(equals(positions(all, 0), 1) & placed(is_upper, 1, 3), -all, all);
}

/// Of `x` [before, points, after, 1 or 2], along the points.
Value transformed(const Call& c, Value x, const Transform& transform) {
  const Dim& n = transform.length;
  const Dim parts = x.dim(3);
  expect(parts == 1 || parts == 2, "the last axis must have size 1 or 2, not {}", parts);
  c.graph().require(less(0, n), "a transform cannot have a length of {}", {n});
  const bool from_half = transform.is_onesided && transform.is_inverse;
  const Dim used = from_half ? n / 2 + 1 : n;
  const Dim points = min(x.dim(1), used);
  Value signal = merge_axes(transpose(widened(x), {3, 1, 0, 2}), 2, 4);
  signal = pad_axis(slice_axis(signal, 1, 0, points), 1, 0, used - points);
  if (from_half) signal = mirrored(signal, n);

  Value y = fourier_transform(c.region(), signal, transform.is_inverse);
  if (from_half) y = slice_axis(y, 0, 0, 1);
  if (transform.is_onesided && !from_half) y = slice_axis(y, 1, 0, n / 2 + 1);
  if (transform.is_inverse) y = y / n;
  return cast(transpose(split_axis(y, 2, {x.dim(0), x.dim(2)}), {2, 1, 3, 0}), x.dtype());
}

Value lower_dft(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const Dim listed = c.has(2) ? c.dim(2) : Dim(c.integer("axis", c.opset() < 20 ? 1 : -2));
  const Dim axis = checked_axis(c.graph(), listed, x.rank());
  c.graph().require(less(axis, x.rank() - 1), "the last axis holds the parts of complex numbers");
  Shape shape = sizes_between(x, 0, -1);
  const Shape parts = around_axis(shape, axis);
  Transform transform{parts[1], c.flag("inverse"), c.flag("onesided")};
  if (transform.is_inverse && transform.is_onesided) transform.length = 2 * (parts[1] - 1);
  if (c.has(1)) transform.length = c.dim(1);
  const Value y = transformed(c, reshape(x, joined(parts, {x.dim(-1)})), transform);
  for (int i = 0; i < std::ssize(shape); ++i) {
    shape[i] = choose_size(equal(axis, i), y.dim(1), shape[i]);
  }
  return reshape(y, joined(shape, {y.dim(-1)}));
}

Value lower_stft(const Call& c) {
  const Value x = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c.of_rank(0, 3);
  const Dim step = c.dim(1);
  c.graph().require(less(0, step), "frames cannot be {} apart", {step});
  const Dim length = c.has(2) ? c.of_rank(2, 1).dim(0) : c.has(3) ? c.dim(3) : x.dim(1);
  const Value starts = arange(c.graph(), (x.dim(1) - length) / step + 1, 0, 2) * step;
  Value frames = gather(x, starts + arange(c.graph(), length, 1, 2), 1);
  if (c.has(2)) frames = frames * unsqueeze(c[2], 1);
  const Value y = transformed(c, unsqueeze(merge_axes(frames, 0, 2), 2),
                              {length, false, c.flag("onesided", true)});
  return split_axis(squeeze(y, 2), 0, sizes_between(frames, 0, 2));
}

Value lower_mel_weight_matrix(const Call& c) {
  // The mel scale is a multiple of log(1 + hertz / 700), and the multiple cancels.
  constexpr double kKnee = 700;
  const Dim bands = c.dim(0);
  const Dim length = c.dim(1);
  const auto real = [&](size_t input) { return cast(c.scalar(input), DType::f64); };
  const Value low = unary(Op::log1p, real(3) / kKnee);
  const Value step = (unary(Op::log1p, real(4) / kKnee) - low) / (bands + 2);
  const auto corner = [&](int shift) {
    const Value mel = (real_range(c.graph(), bands, 1, 2) + shift) * step + low;
    return unary(Op::floor, (unary(Op::exp, mel) - 1) * kKnee * (length + 1) / real(2));
  };
  const Value left = corner(0);
  const Value center = corner(1);
  const Value right = corner(2);
  const Value bin = real_range(c.graph(), length / 2 + 1, 0, 2);
  const Value slope = select(bin < center, (bin - left) / (center - left),  //
                             (right - bin) / (right - center));
  const Value y = select(~equals(bin, center), clamp(slope, 0, 1), 1);
  return cast(y, c.dtype("output_datatype", DType::f32));
}

}  // namespace

OperatorGroup signal_operators() {
  std::vector<Operator> rows = {
      {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", lower_dft},
      {"HammingWindow", lower_hamming_window},
      {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", lower_mel_weight_matrix},
      {"STFT", lower_stft},
  };
  return {"Signals", "", std::move(rows)};
}

}  // namespace tk
