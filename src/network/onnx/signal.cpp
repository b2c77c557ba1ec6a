#include <numbers>

#include "network/onnx/axes.h"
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

struct Transform {
  Dim length;
  bool is_inverse;
  bool is_onesided;
};

/// Of `x` [..., points, 1 or 2], as a product with a table of roots of unity. That is in float64,
/// where its long sums lose no more than a fast transform in float32 would.
Value fourier(Value x, const Transform& transform) {
  Graph& graph = x.graph();
  const Dim& n = transform.length;
  const int64_t parts = x.dim(-1).value();
  expect(parts == 1 || parts == 2, "the last axis must have size 1 or 2, not {}", parts);
  const bool from_half = transform.is_onesided && transform.is_inverse;
  const Dim points = min(x.dim(-2), from_half ? n / 2 + 1 : n);
  const Dim bins = transform.is_onesided && !transform.is_inverse ? n / 2 + 1 : n;

  const Value point = arange(graph, points, 0, 2);
  const Value phase = binary(Op::rem, point * arange(graph, bins, 1, 2), scalar_like(point, n));
  const Value angle = cast(phase, DType::f64) * (transform.is_inverse ? kTurn : -kTurn) / n;
  const Value cos = unary(Op::cos, angle);
  const Value sin = unary(Op::sin, angle);

  Value signal = cast(slice_axis(x, -2, 0, points), DType::f64);
  if (from_half) {
    // Each frequency also stands for its mirror image, but for those that are their own.
    const Value is_own = equals(point, 0) | equals(point * 2, scalar_like(point, n));
    signal = select(is_own, signal, signal * 2);
  }
  const Value re = pick(signal, -1, 0);
  const Value im = parts == 2 ? pick(signal, -1, 1) : Value();
  Values results = {im ? matmul(re, cos) - matmul(im, sin) : matmul(re, cos)};
  if (!from_half) results.push_back(im ? matmul(re, sin) + matmul(im, cos) : matmul(re, sin));
  const Value y = stack(results, -1);
  return cast(transform.is_inverse ? y / n : y, x.dtype());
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
  const Value y = fourier(move_axis(reshape(x, joined(parts, {x.dim(-1)})), 1, 2), transform);
  for (int i = 0; i < std::ssize(shape); ++i) {
    shape[i] = choose_size(equal(axis, i), y.dim(2), shape[i]);
  }
  return reshape(move_axis(y, 2, 1), joined(shape, {y.dim(-1)}));
}

Value lower_stft(const Call& c) {
  const Value x = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c.of_rank(0, 3);
  const Dim step = c.dim(1);
  c.graph().require(less(0, step), "frames cannot be {} apart", {step});
  const Dim length = c.has(2) ? c.of_rank(2, 1).dim(0) : c.has(3) ? c.dim(3) : x.dim(1);
  const Value starts = arange(c.graph(), (x.dim(1) - length) / step + 1, 0, 2) * step;
  Value frames = gather(x, starts + arange(c.graph(), length, 1, 2), 1);
  if (c.has(2)) frames = frames * unsqueeze(c[2], 1);
  return fourier(frames, {length, false, c.flag("onesided", true)});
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
  constexpr std::string_view kQuadratic = "A matrix product in float64: quadratic in the length.";
  std::vector<Operator> rows = {
      {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", lower_dft, kQuadratic},
      {"HammingWindow", [](const Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }},
      {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", lower_mel_weight_matrix},
      {"STFT", lower_stft, kQuadratic},
  };
  return {"Signals", "", std::move(rows)};
}

}  // namespace tk
