#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "eval/arithmetic.h"
#include "eval/loops.h"
#include "eval/primitives.h"
#include "eval/wide.h"

namespace tk::host {
namespace {

double gelu_tanh(double x) {
  const double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + std::tanh(scale * (x + 0.044715 * x * x * x)));
}

template <class T>
T sign(T x) {
  if (x == 0 || is_nan(x)) return x;
  return x > 0 ? T{1} : static_cast<T>(-1);
}

template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <class T>
T divide(T a, T b) {
  if (is_minus_one(b)) return subtract(T{0}, a);  // The lowest value over -1 would trap.
  return b == 0 ? 0 : a / b;
}

template <class T>
T power(T base, T exponent) {
  if (sign(exponent) != 1 && exponent != 0) {
    if (is_minus_one(base)) return (exponent & 1) != 0 ? base : 1;
    return base == 1 ? 1 : 0;
  }
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if ((exponent & 1) != 0) result = multiply(result, base);
  }
  return result;
}

/// One block of each input. The result replaces the first.
template <class T>
struct Blocks {
  std::array<std::array<T, kBlock>, 3> values;
  int64_t count;

  template <class Function>
  void map(Function function) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        values[0][i] = static_cast<T>(function(values[0][i]));
      } else {
        values[0][i] = static_cast<T>(function(values[0][i], values[1][i]));
      }
    }
  }
};

void compute_by_kind(Op op, DType /*type*/, Blocks<double>& blocks) {
  switch (op) {
    case Op::div: return blocks.map([](double a, double b) { return a / b; });
    case Op::rem: return blocks.map([](double a, double b) { return std::fmod(a, b); });
    case Op::pow: return blocks.map([](double a, double b) { return std::pow(a, b); });
    default: return blocks.map(real_function(op));
  }
}

template <class T>
void compute_by_kind(Op op, DType type, Blocks<T>& blocks) {
  const auto fits = [width = static_cast<uint64_t>(bit_width(type))](T count) {
    return static_cast<uint64_t>(count) < width;
  };
  switch (op) {
    case Op::neg: return blocks.map([](T x) { return subtract(T{0}, x); });
    case Op::abs: return blocks.map([](T x) { return multiply(x, sign(x)); });
    case Op::sign: return blocks.map([](T x) { return sign(x); });
    case Op::floor:
    case Op::ceil:
    case Op::round: return;
    case Op::is_nan: return blocks.map([](T) { return false; });
    case Op::bit_not:
      return blocks.map([type](T x) { return type == DType::boolean ? x ^ 1 : ~x; });
    case Op::div: return blocks.map([](T a, T b) { return divide(a, b); });
    case Op::rem: return blocks.map([](T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; });
    case Op::pow: return blocks.map([](T a, T b) { return power(a, b); });
    case Op::bit_and: return blocks.map([](T a, T b) { return a & b; });
    case Op::bit_or: return blocks.map([](T a, T b) { return a | b; });
    case Op::bit_xor: return blocks.map([](T a, T b) { return a ^ b; });
    case Op::shift_left: return blocks.map([&](T a, T b) { return fits(b) ? a << b : 0; });
    case Op::shift_right:
      return blocks.map([&](T a, T b) { return fits(b) ? a >> b : a >> 63 >> 1; });
    default: fail(Fault::internal, "{} is not defined on {}", op, type);
  }
}

template <class T>
void compute(Op op, DType type, Blocks<T>& blocks) {
  switch (op) {
    case Op::add: return blocks.map([](T a, T b) { return add(a, b); });
    case Op::sub: return blocks.map([](T a, T b) { return subtract(a, b); });
    case Op::mul: return blocks.map([](T a, T b) { return multiply(a, b); });
    case Op::min: return blocks.map([](T a, T b) { return minimum(a, b); });
    case Op::max: return blocks.map([](T a, T b) { return maximum(a, b); });
    case Op::equal: return blocks.map([](T a, T b) { return a == b; });
    case Op::less: return blocks.map([](T a, T b) { return a < b; });
    case Op::less_equal: return blocks.map([](T a, T b) { return a <= b; });
    case Op::select:
      for (int64_t i = 0; i < blocks.count; ++i) {
        blocks.values[0][i] = blocks.values[blocks.values[0][i] != 0 ? 1 : 2][i];
      }
      return;
    default: return compute_by_kind(op, type, blocks);
  }
}

template <class T>
Kernel broadcast_kernel(Op op, const std::vector<Array>& inputs, const Array& result) {
  std::vector<Ints> strides;
  strides.reserve(inputs.size());
  for (const Array& input : inputs) strides.push_back(dense_strides(input.shape));
  Loops outer(result.shape, strides);
  const Loops::Axis inner = outer.pop();
  const int64_t size = result.size();

  const auto task = [=, type = result.dtype](const Call& call, int64_t block) {
    Blocks<T> blocks;
    const int64_t first = block * kBlock;
    blocks.count = std::min(kBlock, size - first);
    for (int64_t done = 0; done < blocks.count;) {
      const int64_t row = (first + done) / inner.size;
      const int64_t column = (first + done) % inner.size;
      const int64_t count = std::min(blocks.count - done, inner.size - column);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Run run{outer.offset(i, row) + column * inner.strides[i], count, inner.strides[i]};
        load(inputs[i].dtype, call.inputs[i], run, &blocks.values[i][done]);
      }
      done += count;
    }
    compute(op, inputs[0].dtype, blocks);
    store(type, call.result, {first, blocks.count}, blocks.values[0].data());
  };
  return {.tasks = blocks_of(kBlock, size), .task_cost = 4 * kBlock, .run = each_task(task)};
}

/// Selects between bit patterns, so that every NaN and every storage-only type passes unchanged.
Kernel select_kernel(const Problem& problem) {
  DType bits = DType::u64;
  for (const DType type : {DType::u32, DType::u16, DType::u8, DType::u4, DType::u2}) {
    if (bit_width(type) == bit_width(problem.result.dtype)) bits = type;
  }
  std::vector<Array> inputs = problem.inputs;
  inputs[1].dtype = inputs[2].dtype = bits;
  return broadcast_kernel<uint64_t>(Op::select, inputs, {bits, problem.result.shape});
}

/// T holds every value of the input exactly, so the store is the only rounding.
template <class T>
Kernel cast_kernel(const Problem& problem) {
  const int64_t size = problem.result.size();
  const auto task = [size, from = problem.inputs[0].dtype, to = problem.result.dtype,
                     saturate = problem.attributes.flag("saturate")](const Call& call,
                                                                     int64_t block) {
    T values[kBlock];
    const Run run{block * kBlock, std::min(kBlock, size - block * kBlock)};
    load(from, call.inputs[0], run, values);
    store(to, call.result, run, values, saturate);
  };
  return {.tasks = blocks_of(kBlock, size), .task_cost = kBlock, .run = each_task(task)};
}

}  // namespace

RealFunction real_function(Op op) {
  switch (op) {
    case Op::neg: return [](double x) { return -x; };
    case Op::abs: return std::fabs;
    case Op::sign: return sign<double>;
    case Op::floor: return std::floor;
    case Op::ceil: return std::ceil;
    case Op::round: return std::nearbyint;
    case Op::exp: return std::exp;
    case Op::log: return std::log;
    case Op::log1p: return std::log1p;
    case Op::sqrt: return std::sqrt;
    case Op::erf: return std::erf;
    case Op::tanh: return std::tanh;
    case Op::sigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Op::gelu: return [](double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); };
    case Op::gelu_tanh: return gelu_tanh;
    case Op::sin: return std::sin;
    case Op::cos: return std::cos;
    case Op::tan: return std::tan;
    case Op::asin: return std::asin;
    case Op::acos: return std::acos;
    case Op::atan: return std::atan;
    case Op::sinh: return std::sinh;
    case Op::cosh: return std::cosh;
    case Op::asinh: return std::asinh;
    case Op::acosh: return std::acosh;
    case Op::atanh: return std::atanh;
    case Op::is_nan: return [](double x) { return is_nan(x) ? 1.0 : 0.0; };
    default: fail(Fault::internal, "{} is not a function of one float", op);
  }
}

Kernel elementwise_kernel(const Problem& problem) {
  const DType type = problem.inputs[0].dtype;
  if (problem.op == Op::select) return select_kernel(problem);
  if (problem.op != Op::cast) {
    return with_wide_type(type, [&]<class T>(T) {
      return broadcast_kernel<T>(problem.op, problem.inputs, problem.result);
    });
  }
  const bool through_float =
      is_float(type) ? type != DType::f64 : bit_width(type) <= 16 && is_float(problem.result.dtype);
  if (through_float) return cast_kernel<float>(problem);
  return with_wide_type(type, [&]<class T>(T) { return cast_kernel<T>(problem); });
}

}  // namespace tk::host
