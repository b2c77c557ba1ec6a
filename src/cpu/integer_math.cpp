#include "cpu/integer_math.h"

#include "base/vectorized.h"
#include "eval/arithmetic.h"

namespace tk::cpu {
namespace {

int64_t negated(int64_t x) { return host::subtract<int64_t>(0, x); }

// The lowest value over -1 would trap.
int64_t quotient(int64_t a, int64_t b) { return b == -1 ? negated(a) : b == 0 ? 0 : a / b; }
int64_t remainder(int64_t a, int64_t b) { return b == -1 || b == 0 ? 0 : a % b; }

}  // namespace

KILN_VECTORIZED void load_run(DType type, const std::byte* data, host::Run run, int64_t* values) {
  if (type != DType::i64 || run.stride != 0 || run.count == 0)
    return host::load(type, data, run, values);
  const int64_t value = reinterpret_cast<const int64_t*>(data)[run.first];
  fill(values, run.count, [=](int64_t) { return value; });
}

KILN_VECTORIZED void map_integers(Op op, DType type, const int64_t* x, const int64_t* y,
                                  int64_t* result, int64_t count) {
  const auto map = [=](auto element) { fill(result, count, element); };
  switch (op) {
    case Op::neg: map([=](int64_t i) { return negated(x[i]); }); break;
    case Op::abs: map([=](int64_t i) { return x[i] < 0 ? negated(x[i]) : x[i]; }); break;
    case Op::add: map([=](int64_t i) { return host::add(x[i], y[i]); }); break;
    case Op::sub: map([=](int64_t i) { return host::subtract(x[i], y[i]); }); break;
    case Op::mul: map([=](int64_t i) { return host::multiply(x[i], y[i]); }); break;
    case Op::div: map([=](int64_t i) { return quotient(x[i], y[i]); }); break;
    case Op::rem: map([=](int64_t i) { return remainder(x[i], y[i]); }); break;
    case Op::min: map([=](int64_t i) { return host::minimum(x[i], y[i]); }); break;
    case Op::max: map([=](int64_t i) { return host::maximum(x[i], y[i]); }); break;
    case Op::bit_and: map([=](int64_t i) { return x[i] & y[i]; }); break;
    case Op::bit_or: map([=](int64_t i) { return x[i] | y[i]; }); break;
    default: map([=](int64_t i) { return x[i] ^ y[i]; });
  }
  if (type == DType::i32) map([=](int64_t i) { return static_cast<int32_t>(result[i]); });
}

KILN_VECTORIZED void compare_integers(Op op, const int64_t* x, const int64_t* y, float* result,
                                      int64_t count) {
  const auto map = [=](auto holds) {
    fill(result, count, [=](int64_t i) { return holds(x[i], y[i]) ? 1.0F : 0.0F; });
  };
  if (op == Op::equal) return map([](int64_t a, int64_t b) { return a == b; });
  if (op == Op::less) return map([](int64_t a, int64_t b) { return a < b; });
  map([](int64_t a, int64_t b) { return a <= b; });
}

KILN_VECTORIZED void select_integers(const float* condition, const int64_t* x, const int64_t* y,
                                     int64_t* result, int64_t count) {
  fill(result, count, [=](int64_t i) {
    const int64_t a = x[i];
    const int64_t b = y[i];
    return condition[i] != 0 ? a : b;
  });
}

KILN_VECTORIZED void wrap_integers(DType type, const int64_t* x, const int64_t* limit,
                                   const int64_t* size, int64_t* result, int64_t count) {
  fill(result, count,
       [=](int64_t i) { return host::add(x[i], size[i] & -int64_t{x[i] < limit[i]}); });
  if (type == DType::i32)
    fill(result, count, [=](int64_t i) { return static_cast<int32_t>(result[i]); });
}

KILN_VECTORIZED bool all_between(const int64_t* x, int64_t count, int64_t low, int64_t end) {
  int64_t outside = 0;
#pragma omp simd reduction(| : outside)
  for (int64_t i = 0; i < count; ++i) outside |= int64_t{x[i] < low} | int64_t{x[i] >= end};
  return outside == 0;
}

}  // namespace tk::cpu
