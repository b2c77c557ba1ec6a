#include "network/onnx/fourier.h"

#include <numbers>

#include "network/onnx/numerics.h"

namespace tk {
namespace {

/// No device rounds the operands of a product this shallow to TF32.
constexpr int64_t kExactDepth = 16;
/// A length with a greater prime factor becomes a convolution.
constexpr int64_t kGreatestRadix = 64;

/// exp(2 pi i * `steps` / `period`), with its two parts along a new first axis.
Value roots(Value steps, const Dim& period, DType dtype) {
  const Value phase = binary(Op::rem, steps, scalar_like(steps, period));
  const Value angle = cast(phase, DType::f64) * (2 * std::numbers::pi) / period;
  return cast(stack({unary(Op::cos, angle), unary(Op::sin, angle)}, 0), dtype);
}

/// The complex product.
Value times(Value x, Value factor) {
  const Value im = slice_axis(factor, 0, 1, 1);
  return x * slice_axis(factor, 0, 0, 1) + reverse(x, 0) * concat({-im, im}, 0);
}

Value as_complex(Value x) { return pad_axis(x, 0, 0, 2 - x.dim(0)); }

/// The greatest factor of `n` that fits `room`, or else its least one. 0 if that is too great.
int64_t radix_of(int64_t n, int64_t room) {
  for (int64_t radix = room; radix > 1; --radix) {
    if (n % radix == 0) return radix;
  }
  for (int64_t radix = room + 1; radix <= kGreatestRadix; ++radix) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

bool has_small_factors(int64_t n) {
  while (n > 1 && radix_of(n, 2) != 0) n /= radix_of(n, 2);
  return n == 1;
}

/// Stockham's transform. Each stage multiplies by the matrix of a short transform, and moves the
/// digit of the frequency that it has found next to the signals, so no stage has to reorder.
Value by_factors(Value x, int64_t sign) {
  Graph& graph = x.graph();
  const Shape shape = with_size(x.shape(), 0, 2);
  for (int64_t n = x.dim(1).value(); n > 1;) {
    const int64_t parts = x.dim(0).value();
    const int64_t radix = radix_of(n, kExactDepth / parts);
    const int64_t rest = n / radix;
    const DType dtype = parts * radix > kExactDepth ? DType::f64 : x.dtype();
    const Value digit = arange(graph, radix, 0, 2) * Dim(sign);
    Value matrix = roots(digit * arange(graph, radix, 1, 2), radix, dtype);
    if (parts == 2) {
      matrix = concat({matrix, stack({-pick(matrix, 0, 1), pick(matrix, 0, 0)}, 0)}, 2);
    }
    const Value columns = reshape(cast(x, dtype), {parts * radix, rest * x.dim(2)});
    Value y = cast(matmul(merge_axes(matrix, 0, 2), columns), x.dtype());
    y = reshape(y, {2, radix, rest, x.dim(2)});
    if (rest > 1)
      y = times(y, unsqueeze(roots(digit * arange(graph, rest, 1, 2), n, x.dtype()), 3));
    x = merge_axes(transpose(y, {0, 2, 1, 3}), 2, 4);
    n = rest;
  }
  return reshape(as_complex(x), shape);
}

/// The same in `stages` steps of radix 2, for a length that only a run knows.
Value by_halves(Region& region, Value x, const Dim& stages, int64_t sign) {
  const Dim n = x.dim(1);
  return repeat(region, stages, {x}, [&](const Trip& trip) {
    const Value from = trip.carried[0];
    const Value place = arange(from.graph(), n);
    const Value span = power_of_two(trip.index);
    const Value within = place & (span * 2 - 1);
    const Value source = (place - within) / 2 + (place & (span - 1));
    const Value steps = within * (scalar_like(span, n / 2) / span) * Dim(sign);
    const Value factor = unsqueeze(roots(steps, n, from.dtype()), 2);
    return Values{gather(from, source, 1) + times(gather(from, source + n / 2, 1), factor)};
  })[0];
}

/// Bluestein's: with jk = (j^2 + k^2 - (k - j)^2) / 2, a transform of any length is a convolution
/// with a chirp, which transforms of a power of two compute.
Value by_convolution(Region& region, Value x, int64_t sign) {
  Graph& graph = x.graph();
  const Dim n = x.dim(1);
  const Dim stages = region.arithmetic().abbreviate(Dims{doublings(2 * n - 1)})[0];
  const Value power = power_of_two(index_scalar(graph, stages));
  const Dim length =
      stages.is_constant() ? int64_t{1} << stages.value() : read_dims(power, "length", Range{1})[0];
  const auto transform = [&](Value y, int64_t direction) {
    return length.is_constant() ? by_factors(y, direction)
                                : by_halves(region, y, stages, direction);
  };
  const auto chirp = [&](Value j, int64_t direction) {
    return unsqueeze(roots(j * j * Dim(direction), 2 * n, x.dtype()), 2);
  };
  const Value own = chirp(arange(graph, n), sign);
  const Value place = arange(graph, length);
  const Value kernel = chirp(minimum(place, scalar_like(place, length) - place), -sign);
  const Value padded = gather(times(as_complex(x), own), place, 1);
  const Value spectrum = transform(padded, -1);
  const Value y = transform(times(spectrum, transform(kernel, -1)), 1);
  return times(slice_axis(y, 1, 0, n), own) / length;
}

}  // namespace

Value fourier_transform(Region& region, Value x, bool is_inverse) {
  keep_precision(x.graph());
  const int64_t sign = is_inverse ? 1 : -1;
  const Dim& n = x.dim(1);
  if (n.is_constant() && has_small_factors(n.value())) return by_factors(x, sign);
  return cast(by_convolution(region, cast(x, DType::f64), sign), x.dtype());
}

}  // namespace tk
