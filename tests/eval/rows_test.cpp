// Rows that are longer than a block, and rows that share one, against the standard library.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk {
namespace {

/// With many ties, and in every third row some NaNs.
Tensor rows_of(DType dtype, int64_t rows, int64_t length) {
  Tensor tensor(dtype, {rows, length});
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const uint64_t random = hash_combine(hash_combine(length, i), 1) % 200;
    const bool is_nan = is_float(dtype) && i / length % 3 == 2 && random == 0;
    tensor.set_real(i, is_nan ? NAN : static_cast<double>(random) - 100);
  }
  return tensor;
}

Tensor result_of(const Tensor& x, const std::function<Value(Value)>& build) {
  Graph graph;
  graph.add_output("y", build(graph.add_input("x", {x.dtype(), to_shape(x.shape())})));
  return evaluate(graph, std::vector{x}).at(0);
}

/// The positions of a row in rising order of `key`, and ties by position.
Ints stable_order(const Tensor& x, int64_t row, const std::function<double(double)>& key) {
  Ints order(x.shape()[1]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t i) { return key(x.real(row * x.shape()[1] + i)); });
  return order;
}

void for_each_input(const std::function<void(const Tensor&)>& check) {
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::i8}) {
    for (const int64_t length : {1, 3, 40, 255, 257, 1700}) {
      SCOPED_TRACE(testing::Message() << to_string(dtype) << " x " << length);
      check(rows_of(dtype, 3 + 600 / length, length));
    }
  }
}

TEST(Rows, SortFindsTheFirstInAStableOrder) {
  for_each_input([](const Tensor& x) {
    const int64_t length = x.shape()[1];
    for (const int64_t count : {int64_t{1}, (length + 9) / 10, length}) {
      for (const double sign : {1, -1}) {
        const Tensor y = result_of(x, [&](Value v) { return sort(v, sign < 0, count); });
        for (int64_t row = 0; row < x.shape()[0]; ++row) {
          const Ints order =
              stable_order(x, row, [&](double v) { return sign * (std::isnan(v) ? 1e9 : v); });
          for (int64_t i = 0; i < count; ++i) ASSERT_EQ(y.integer(row * count + i), order[i]);
        }
      }
    }
  });
}

TEST(Rows, ArgReduceFindsTheFirstOrTheLastExtreme) {
  for_each_input([](const Tensor& x) {
    for (const Reduction kind : {Reduction::min, Reduction::max}) {
      const auto merit = [&](double v) {
        return std::isnan(v) ? 1e9 : kind == Reduction::max ? v : -v;
      };
      const Tensor first = result_of(x, [&](Value v) { return arg_reduce(kind, v, 1); });
      const Tensor last = result_of(x, [&](Value v) { return arg_reduce(kind, v, 1, true); });
      for (int64_t row = 0; row < x.shape()[0]; ++row) {
        ASSERT_EQ(first.integer(row), stable_order(x, row, [&](double v) { return -merit(v); })[0]);
        ASSERT_EQ(last.integer(row), stable_order(x, row, merit).back());
      }
    }
  });
}

TEST(Rows, AScanStartsAnewInEachRow) {
  for (const int64_t length : {3, 255, 1700}) {
    const Tensor x = rows_of(DType::i32, 3 + 600 / length, length);
    const Tensor y = result_of(x, [](Value v) { return scan(Reduction::sum, v, 1); });
    int64_t total = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      total = (i % length == 0 ? 0 : total) + x.integer(i);
      ASSERT_EQ(y.integer(i), total);
    }
  }
}

}  // namespace
}  // namespace tk
