// Noise is a hash of each element's position and a key, which the runtime draws anew each time.

#include <bit>
#include <numbers>

#include "network/operators.h"

namespace tk {
namespace {

Value draw_key(const Call& c) {
  Attributes attributes;
  if (c.has_attribute("seed")) {
    const bool is_integer = c.node().op_type == "Dropout";
    attributes.set("seed", is_integer ? c.integer("seed") : std::bit_cast<int64_t>(c.real("seed")));
  }
  return c.graph().add(Op::draw, {}, std::move(attributes)).result();
}

/// float32 in (0, 1).
Value uniform(Value key, const Shape& shape) {
  const auto word = [&](uint64_t bits) {
    return constant(key.graph(), Tensor::of_integers(DType::u64, {}, {static_cast<int64_t>(bits)}));
  };
  const auto shifted = [&](Value x, int bits) { return binary(Op::shift_right, x, word(bits)); };
  const auto mix = [&](Value x, int bits) { return binary(Op::bit_xor, x, shifted(x, bits)); };
  // SplitMix64
  Value x = cast(arange(key.graph(), product(shape)), DType::u64) * word(0x9e3779b97f4a7c15);
  x = x + key;
  x = mix(x, 30) * word(0xbf58476d1ce4e5b9);
  x = mix(x, 27) * word(0x94d049bb133111eb);
  constexpr int kBits = 23;
  return reshape((cast(shifted(x, 64 - kBits), DType::f32) + 0.5) / (1 << kBits), shape);
}

Value uniform_between(const Call& c, const Shape& shape, DType fallback) {
  const double low = c.real("low", 0);
  return cast(uniform(draw_key(c), shape) * (c.real("high", 1) - low) + low,
              c.dtype("dtype", fallback));
}

/// By the Box-Muller transform.
Value normal(const Call& c, const Shape& shape, DType fallback) {
  const Value key = draw_key(c);
  const Value radius = unary(Op::sqrt, unary(Op::log, uniform(key, shape)) * -2);
  const Value standard = radius * unary(Op::cos, uniform(~key, shape) * (2 * std::numbers::pi));
  return cast(standard * c.real("scale", 1) + c.real("mean", 0), c.dtype("dtype", fallback));
}

Value lower_bernoulli(const Call& c) {
  const Value is_one = uniform(draw_key(c), c[0].shape()) < cast(c[0], DType::f32);
  return cast(is_one, c.dtype("dtype", c[0].dtype()));
}

Value lower_multinomial(const Call& c) {
  const Value odds = scan(Reduction::sum, softmax(cast(c.of_rank(0, 2), DType::f32)), 1);
  const Value draws = uniform(draw_key(c), {odds.dim(0), c.count("sample_size", 1), 1}) *
                      unsqueeze(slice_axis(odds, 1, odds.dim(1) - 1, 1), 2);
  const Value passed = cast(unsqueeze(odds, 1) < draws, c.dtype("dtype", DType::i32));
  return squeeze(reduce(Reduction::sum, passed, {2}), 2);
}

Values lower_dropout(const Call& c) {
  const Value x = c[0];
  const std::optional<Tensor> mode = c.has(2) ? c.folded(2) : std::nullopt;
  if (!c.has(2) || (mode && mode->size() == 1 && mode->integer(0) == 0)) {
    return {x, full(c.graph(), c.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  }
  const Value given = c.has(1) ? cast(c.scalar(1), DType::f32) : scalar(c.graph(), DType::f32, 0.5);
  const Value ratio = select(c.scalar(2), given, 0);
  const Value is_kept = ratio <= uniform(draw_key(c), x.shape());
  const Value wide = widened(x);
  return {cast(select(is_kept, wide / cast(1.0 - ratio, wide.dtype()), 0), x.dtype()), is_kept};
}

}  // namespace

OperatorGroup random_operators() {
  std::vector<Operator> rows = {
      {"Bernoulli", lower_bernoulli},
      {"Dropout", lower_dropout},
      {"Multinomial", lower_multinomial},
      {"RandomNormal",
       [](const Call& c) { return normal(c, to_shape(c.ints("shape")), DType::f32); }},
      {"RandomNormalLike", [](const Call& c) { return normal(c, c[0].shape(), c[0].dtype()); }},
      {"RandomUniform",
       [](const Call& c) { return uniform_between(c, to_shape(c.ints("shape")), DType::f32); }},
      {"RandomUniformLike",
       [](const Call& c) { return uniform_between(c, c[0].shape(), c[0].dtype()); }},
  };
  return {"Random numbers", "", std::move(rows),
          "Each run and each trip of a loop draws new numbers. With `seed`, every session or "
          "execution context draws the same sequence, which is not ONNX Runtime's."};
}

}  // namespace tk
