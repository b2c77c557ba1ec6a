#include <bit>

#include "base/error.h"
#include "base/float_formats.h"
#include "eval/expressions.h"

namespace tk {
namespace {

using enum DType;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

TEST(FloatFormats, HaveThePublishedLimits) {
  struct Limits {
    DType type;
    uint16_t largest_code;
    double largest;
    double smallest;
  };
  for (const Limits& limits : {Limits{f16, 0x7bff, 65504, 0x1p-24},
                               {bf16, 0x7f7f, 0x1.fep127, 0x1p-133},
                               {f8e4m3fn, 0x7e, 448, 0x1p-9},
                               {f8e4m3fnuz, 0x7f, 240, 0x1p-10},
                               {f8e5m2, 0x7b, 57344, 0x1p-16},
                               {f8e5m2fnuz, 0x7f, 57344, 0x1p-17},
                               {f4e2m1, 0x7, 6, 0.5}}) {
    SCOPED_TRACE(to_string(limits.type));
    EXPECT_EQ(decode_float(limits.type, limits.largest_code), limits.largest);
    EXPECT_EQ(decode_float(limits.type, 1), limits.smallest);
    // Every value encodes to itself, and every midpoint to its even neighbour.
    for (uint16_t code = 0; code < limits.largest_code; ++code) {
      const double low = decode_float(limits.type, code);
      const double middle = (low + decode_float(limits.type, code + 1)) / 2;
      ASSERT_EQ(encode_float(limits.type, low), code);
      ASSERT_EQ(encode_float(limits.type, std::nextafter(middle, 0)), code);
      ASSERT_EQ(encode_float(limits.type, middle), code + code % 2);
      ASSERT_EQ(encode_float(limits.type, std::nextafter(middle, kInf)), code + 1);
    }
  }
}

TEST(FloatFormats, ArraysConvertAsSingleValuesDo) {
  std::vector<float> values;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 0x7000) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (const DType type : {f16, bf16}) {
    std::vector<uint16_t> codes(values.size());
    std::vector<float> decoded(values.size());
    encode_halves(type, values.data(), codes.data(), values.size());
    decode_halves(type, codes.data(), decoded.data(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(std::isnan(decoded[i]), std::isnan(values[i]));
      if (std::isnan(values[i])) continue;
      ASSERT_EQ(codes[i], encode_float(type, values[i]));
      ASSERT_EQ(decoded[i], decode_float(type, codes[i]));
    }
  }
}

TEST(Tensor, PacksFromTheLowBitsUpAndClearsTheRest) {
  EXPECT_EQ(Tensor::of_integers(i4, {3}, {1, -2, 7}).bytes().view(), "\xe1\x07");
  EXPECT_EQ(Tensor::of_integers(u2, {5}, {1, 2, 3, 0, 6}).bytes().view(), "\x39\x02");
  EXPECT_EQ(Tensor::of_integers(i2, {1}, {2}).integer(0), -2);
}

TEST(Tensor, RefusesImpossibleSizes) {
  EXPECT_THROW(Tensor(f32, {2, -1}), Error);
  EXPECT_THROW(Tensor(f32, {0, kHighest, 2}), Error);
  EXPECT_THROW(Tensor(f32, {2}, Bytes::allocate(7)), Error);
  EXPECT_THROW(Tensor::of_reals(f32, {2}, {1}), Error);
}

using Casts = Expressions;

TEST_F(Casts, ToFloat8FollowOnnxsTables) {
  const Value x = floats({kInf, -kInf, 1e6, -1e6, kNaN});
  EXPECT_TRUE(gives(cast(x, f8e4m3fn), {448, -448, 448, -448, kNaN}));
  EXPECT_TRUE(gives(cast(x, f8e4m3fnuz), {240, -240, 240, -240, kNaN}));
  EXPECT_TRUE(gives(cast(x, f8e5m2), {57344, -57344, 57344, -57344, kNaN}));
  EXPECT_TRUE(gives(cast(x, f8e5m2, false), {kInf, -kInf, kInf, -kInf, kNaN}));
  for (const DType type : {f8e4m3fn, f8e4m3fnuz, f8e5m2fnuz}) {
    EXPECT_TRUE(gives(cast(x, type, false), Reals(5, kNaN)));
  }
  EXPECT_TRUE(gives(cast(floats({464, 465}), f8e4m3fn, false), {448, kNaN}));
  EXPECT_TRUE(gives(cast(floats({-1e-9}), f8e5m2fnuz), {0}));
  EXPECT_TRUE(gives(cast(x, f4e2m1), {6, -6, 6, -6, 0}));
  EXPECT_TRUE(gives(cast(floats({0, 0.124, 0.25, 1.1, kInf, kNaN}), f8e8m0),
                    {0x1p-127, 0.125, 0.25, 2, 0x1p127, kNaN}));
}

TEST_F(Casts, RoundOnlyOnce) {
  EXPECT_TRUE(gives(cast(floats({65519, 65520, 2049, 2051}), f16), {65504, kInf, 2048, 2052}));
  EXPECT_TRUE(gives(cast(of(f64, {2049 + 0x1p-30}), f16), {2050}));
  const int64_t past_tie = (int64_t{257} << 52) + 1;
  EXPECT_TRUE(
      gives(cast(integers(i64, {past_tie, -past_tie}), bf16), {258 * 0x1p52, -258 * 0x1p52}));
  EXPECT_TRUE(gives(cast(integers(u64, {-1}), f32), {0x1p64}));
}

TEST_F(Casts, ToIntegersClampFloatsAndWrapIntegers) {
  const Value x = floats({-1e30, -2.9, 2.9, 300, kInf, kNaN});
  EXPECT_EQ(exactly(cast(x, i64)), (Ints{kLowest, -2, 2, 300, kHighest, 0}));
  EXPECT_EQ(exactly(cast(x, u64)), (Ints{0, 0, 2, 300, -1, 0}));
  EXPECT_EQ(exactly(cast(x, i8)), (Ints{-128, -2, 2, 127, 127, 0}));
  EXPECT_EQ(exactly(cast(x, i4)), (Ints{-8, -2, 2, 7, 7, 0}));
  EXPECT_EQ(exactly(cast(x, u2)), (Ints{0, 0, 2, 3, 3, 0}));
  EXPECT_EQ(exactly(cast(integers(i16, {200, -1}), i8)), (Ints{-56, -1}));
  EXPECT_EQ(exactly(cast(integers(i4, {-1, 5}), u8)), (Ints{255, 5}));
  EXPECT_EQ(exactly(cast(floats({-0.0, 0.1, kNaN}), boolean)), (Ints{0, 1, 1}));
  EXPECT_EQ(exactly(cast(integers(i64, {256, 0}), boolean)), (Ints{1, 0}));
  EXPECT_EQ(exactly(bitcast(floats({1}), i32)), (Ints{0x3f800000}));
}

using Elementwise = Expressions;

TEST_F(Elementwise, FunctionsMatchTables) {
  const std::pair<Op, double> at_one_half[] = {
      {Op::exp, 1.6487212707},     {Op::log, -0.6931471806},  {Op::log1p, 0.4054651081},
      {Op::sqrt, 0.7071067812},    {Op::erf, 0.5204998778},   {Op::tanh, 0.4621171573},
      {Op::sigmoid, 0.6224593312}, {Op::gelu, 0.3457312306},  {Op::gelu_tanh, 0.3457140098},
      {Op::sin, 0.4794255386},     {Op::cos, 0.8775825619},   {Op::tan, 0.5463024898},
      {Op::asin, 0.5235987756},    {Op::acos, 1.0471975512},  {Op::atan, 0.4636476090},
      {Op::sinh, 0.5210953055},    {Op::cosh, 1.1276259652},  {Op::asinh, 0.4812118251},
      {Op::acosh, kNaN},           {Op::atanh, 0.5493061443},
  };
  for (const auto& [op, value] : at_one_half) {
    EXPECT_TRUE(gives(unary(op, of(f64, {}, {0.5})), {value}, 1e-10)) << to_string(op);
  }
  const Value x = of(f16, {-2.5, -0.5, 1.5, kNaN});
  EXPECT_TRUE(gives(unary(Op::round, x), {-2, 0, 2, kNaN}));
  EXPECT_TRUE(gives(unary(Op::floor, x), {-3, -1, 1, kNaN}));
  EXPECT_TRUE(gives(unary(Op::ceil, x), {-2, 0, 2, kNaN}));
  EXPECT_TRUE(gives(unary(Op::sign, x), {-1, -1, 1, kNaN}));
  EXPECT_TRUE(gives(unary(Op::is_nan, x), {0, 0, 0, 1}));
}

TEST_F(Elementwise, FloatsPassNaNOn) {
  const Value a = floats({kNaN, 1, -7, 2});
  const Value b = floats({1, kNaN, 2, 2});
  EXPECT_TRUE(gives(binary(Op::min, a, b), {kNaN, kNaN, -7, 2}));
  EXPECT_TRUE(gives(binary(Op::max, a, b), {kNaN, kNaN, 2, 2}));
  EXPECT_TRUE(gives(binary(Op::rem, a, b), {kNaN, kNaN, -1, 0}));
  EXPECT_TRUE(gives(binary(Op::less, a, b), {0, 0, 1, 0}));
  EXPECT_TRUE(gives(binary(Op::less_equal, a, b), {0, 0, 1, 1}));
  EXPECT_TRUE(gives(binary(Op::equal, a, b), {0, 0, 0, 1}));
}

TEST_F(Elementwise, IntegersNeverTrap) {
  const Value a = integers(i64, {-7, 7, 5, kLowest, kHighest});
  const Value b = integers(i64, {2, -2, 0, -1, 10});
  EXPECT_EQ(exactly(a / b), (Ints{-3, -3, 0, kLowest, kHighest / 10}));
  EXPECT_EQ(exactly(binary(Op::rem, a, b)), (Ints{-1, 1, 0, 0, 7}));
  EXPECT_EQ(exactly(a * b), (Ints{-14, -14, 0, kLowest, -10}));
  EXPECT_EQ(exactly(unary(Op::abs, a)), (Ints{7, 7, 5, kLowest, kHighest}));
  EXPECT_EQ(exactly(integers(i8, {127}) + 1), (Ints{-128}));
  EXPECT_EQ(exactly(integers(u64, {-2}) / integers(u64, {-1, 2})), (Ints{0, kHighest}));
  EXPECT_EQ(exactly(binary(Op::less, integers(u64, {1}), integers(u64, {-1}))), (Ints{1}));
  EXPECT_EQ(exactly(binary(Op::pow, integers(i64, {3, 2, -1, -1, 1, 0, 0}),
                           integers(i64, {39, -1, -3, -2, -5, -1, 0}))),
            (Ints{4052555153018976267, 0, -1, 1, 1, 0, 1}));
}

TEST_F(Elementwise, BitOperations) {
  const Value counts = integers(i8, {1, 7, 8, -1});
  EXPECT_EQ(exactly(binary(Op::shift_left, integers(i8, {3}), counts)), (Ints{6, -128, 0, 0}));
  EXPECT_EQ(exactly(binary(Op::shift_right, integers(i8, {-6}), counts)), (Ints{-3, -1, -1, -1}));
  EXPECT_EQ(exactly(binary(Op::shift_right, integers(u64, {-1}), integers(u64, {63, 64}))),
            (Ints{1, 0}));
  EXPECT_EQ(exactly(unary(Op::bit_not, integers(u8, {0, 5}))), (Ints{255, 250}));
  EXPECT_EQ(exactly(unary(Op::bit_not, bitcast(integers(u8, {0, 1, 2}), boolean))),
            (Ints{1, 0, 0}));
  EXPECT_EQ(exactly(binary(Op::bit_xor, integers(i32, {12}), integers(i32, {10}))), (Ints{6}));
}

TEST_F(Elementwise, Broadcasts) {
  EXPECT_TRUE(gives(floats({2, 1}, {10, 20}) - floats({1, 2, 3}), {9, 8, 7, 19, 18, 17}));
  EXPECT_TRUE(gives(floats({0, 1}, {}) + floats({1, 2}), {}));
  EXPECT_TRUE(gives(select(of(boolean, {2, 1}, {1, 0}), of(i4, {-8, 1, 7}), of(i4, {}, {-1})),
                    {-8, 1, 7, -1, -1, -1}));
  Reals expected(2100);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = static_cast<double>(i);
  EXPECT_TRUE(gives(counting({3, 1, 1}) * 700 + counting({100, 7}), expected));
}

TEST(LargestMagnitude, IsFoundInAnyPartOfLargeWeights) {
  Tensor weights(f32, {3'000'001});
  for (int64_t i = 0; i < weights.size(); ++i) weights.set_real(i, i % 1000 == 1 ? INFINITY : 0.5);
  double largest = 1;
  for (const int64_t place : {0, 1'499'999, 1'500'000, 3'000'000}) {
    weights.set_real(place, -++largest);
    EXPECT_EQ(largest_magnitude(weights), largest);
  }
}

}  // namespace
}  // namespace tk
