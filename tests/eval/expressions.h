#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Builds expressions over constants and compares what they evaluate to.
class Expressions : public testing::Test {
 protected:
  using Reals = std::vector<double>;

  /// At an odd address, as weights in a mapped file may be.
  Value unaligned(const Tensor& tensor) {
    const size_t size = tensor.bytes().size();
    const Bytes bytes = Bytes::allocate(size + 1).slice(1, size);
    std::memcpy(bytes.mutable_data(), tensor.bytes().data(), size);
    return constant(graph, Tensor(tensor.dtype(), tensor.shape(), bytes));
  }
  Value of(DType type, const Ints& shape, const Reals& values) {
    return unaligned(Tensor::of_reals(type, shape, values));
  }
  Value of(DType type, const Reals& values) { return of(type, {std::ssize(values)}, values); }
  Value floats(const Ints& shape, const Reals& values) { return of(DType::f32, shape, values); }
  Value floats(const Reals& values) { return of(DType::f32, values); }
  Value integers(DType type, const Ints& values) {
    return unaligned(Tensor::of_integers(type, {std::ssize(values)}, values));
  }
  /// 0, 1, 2 and so on in row-major order.
  Value counting(const Ints& shape, DType type = DType::f32) {
    return cast(reshape(iota(graph, {element_count(shape)}, 0), to_shape(shape)), type);
  }

  static Tensor result(Value value) {
    std::vector<Tensor> inputs;
    for (const Value input : value.node().inputs) inputs.push_back(result(input));
    return evaluate(value.node(), inputs);
  }

  static testing::AssertionResult gives(Value value, const Reals& expected, double tolerance = 0) {
    const Tensor tensor = result(value);
    Reals actual(tensor.size());
    bool same = actual.size() == expected.size();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      actual[i] = tensor.real(i);
      same = same && (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= tolerance ||
                      (std::isnan(actual[i]) && std::isnan(expected[i])));
    }
    return testing::AssertionResult(same) << str("it gives {}", actual);
  }

  static Ints exactly(Value value) {
    const Tensor tensor = result(value);
    Ints values(tensor.size());
    for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.integer(i);
    return values;
  }

  Graph graph;
};

}  // namespace tk
