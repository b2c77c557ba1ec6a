// The kernels that compute with indices, follow them, or find them by sorting.

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "cpu/against_eval.h"
#include "ir/index_check.h"

namespace tk {
namespace {

using enum DType;

class Indices : public AgainstEval {
 protected:
  /// To the bit, since a double does not hold every int64.
  testing::AssertionResult is_exact() {
    if (testing::AssertionResult close = agrees(); !close) return close;
    const std::vector<Tensor> actual = run(*program);
    const std::vector<Tensor> expected = evaluate(*graph, inputs);
    for (size_t port = 0; port < actual.size(); ++port) {
      if (actual[port].bytes().view() == expected[port].bytes().view()) continue;
      return testing::AssertionFailure() << str("y{} differs in\n{}", port, *graph);
    }
    return testing::AssertionSuccess();
  }

  /// Stretches that ascend, between jumps to anywhere from before the start to past the end.
  Value indices(const Ints& shape, int64_t size, DType type = i64) {
    Ints values(element_count(shape));
    for (int64_t next = 0; int64_t& value : values) {
      value = next = below(6) == 0 ? below(2 * size + 4) - size - 2 : next + 1;
    }
    return input(Tensor::of_integers(type, shape, values));
  }

  /// An input of that shape, with its axes in a random order in memory.
  Value shuffled(const Ints& shape, DType type) {
    Ints order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    Shape stored(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      stored[order[axis]] = below(4) == 0 ? size(shape[axis]) : Dim(shape[axis]);
    }
    return transpose(input(stored, type), order);
  }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  int64_t any_size() { return one_of({0, 1, 1, 2, 3, 3, 5, 9, 20, 41}); }
};

TEST_F(Indices, ArithmeticWrapsAroundAndNeverTraps) {
  const Ints values = {0,         1,        -1, 7, -3, INT32_MAX, INT32_MIN, (1LL << 53) + 1,
                       INT64_MAX, INT64_MIN};
  for (const DType type : {i32, i64}) {
    const Value a = cast(input(Tensor::of_integers(i64, {10, 1}, values)), type);
    const Value b = cast(input(Tensor::of_integers(i64, {1, 10}, values)), type);
    for (const Op op : {Op::add, Op::sub, Op::mul, Op::div, Op::rem, Op::min, Op::max, Op::equal,
                        Op::less, Op::less_equal, Op::bit_and, Op::bit_or, Op::bit_xor}) {
      output(binary(op, a, b));
      output(cast(binary(op, a, b), i64) / 3);
    }
    output(select(binary(Op::less, a * b, a), unary(Op::abs, a - b), -(a + b)));
    const Value x = a - b;  // Counted from the end, and then with a second reader of the sum.
    output(cast(select(binary(Op::less, x, b), x + a, x), i64) / 3);
    const Value sum = x + b;
    output(select(binary(Op::less, x, a), sum, x) * sum);
    for (const DType to : {f32, f16, i32, i64, i8, boolean}) output(cast(cast(a + b, to), f32));
  }
  EXPECT_TRUE(is_exact());
}

TEST_F(Indices, ArithmeticSharesAChainWithFloats) {
  for (const Ints& shape : {Ints{700, 3}, {3, 700}, {0, 2}}) {
    start_over();
    const Value x = input(to_shape(shape));
    const Value place = cast(x * 4, i64) * input({shape[0], 1}, i64) + input({1, shape[1]}, i64);
    output(select(binary(Op::less, place, scalar_like(place, 2)), cast(place, f32), x));
    EXPECT_TRUE(is_exact());
    EXPECT_EQ(program->layers().size(), 1);
  }
}

TEST_F(Indices, ChecksNameTheFirstThatIsOutside) {
  for (const DType type : {i32, i64}) {
    start_over();
    Ints values(2000, -5);
    const Value x = input(Tensor::of_integers(type, {2000}, values));
    output(check_index(x + 0, 5, Negative::from_end) * 2);
    ASSERT_TRUE(is_exact());
    values[1500] = 77;
    values[1900] = -88;
    inputs[0] = Tensor::of_integers(type, {2000}, values);
    try {
      run(*program);
      ADD_FAILURE() << "nothing was thrown";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find("77"), std::string::npos) << error.what();
    }
  }
}

TEST_F(Indices, GathersInAnyLayout) {
  for (int trial = 0; trial < 300; ++trial) {
    start_over();
    const Ints shape = {any_size(), any_size(), any_size()};
    const Value x = shuffled(shape, one_of({u8, f16, f32, i64}));
    const auto pick = [&](Value from, const Ints& count) {
      const int64_t axis = below(3);
      return gather(from, indices(count, shape[axis], one_of({i32, i64})), axis);
    };
    output(pick(x, {trial % 30 == 0 ? 2500 : any_size()}));
    output(pick(x, {2, any_size()}));
    output(pick(pick(x, {any_size()}), {any_size()}));
    ASSERT_TRUE(is_exact());
  }
}

TEST_F(Indices, ChainsGatherRowsAsTheyReadThem) {
  for (const auto& [rows, width] : {std::array{9, 16}, {5, 300}, {3, 1100}, {0, 20}}) {
    for (const DType type : {f32, f16}) {
      start_over();
      const Value table = shuffled({rows, 2, width}, type);
      const auto term = [&](DType index_type) {
        return cast(gather(table, indices({3, 7}, rows, index_type), 0), f32);
      };
      output(term(i64) * shuffled({3, 7, 1, 1}, f32) + term(i32));
      output(reduce(Reduction::sum, term(i64) - term(i32), {1}));
      output(reduce(Reduction::max, term(i32), {0, 3}));
      output(softmax(term(i64)));
      EXPECT_TRUE(agrees(1e-6));
    }
  }
  start_over();
  output(gather(input({9, 32}), indices({2, 5}, 9), 0) + input({2, 5, 32}));
  EXPECT_TRUE(is_exact());
  EXPECT_EQ(layers(), "gather+add");
}

TEST_F(Indices, ChainsLookUpTheIndicesThatTheyCompute) {
  for (const int64_t size : {0, 1, 50}) {
    for (const DType type : {f32, i64}) {
      start_over();
      const Value table = slice_axis(input({2 * size}, type), 0, 0, size, 2);
      const Value places = indices({30, 40}, size, one_of({i32, i64}));
      output(gather(table, transpose(places, {1, 0}) + 1, 0));
      output(gather(table, cast(gather(table, places, 0), i32), 0) + input({30, 1}, type));
      output(gather(table, places, 0) * input({1, 1}, type));
      EXPECT_TRUE(is_exact());
      EXPECT_TRUE(layers().starts_with("add+gather gather+cast+gather+add gather+mul")) << layers();
    }
  }
}

TEST_F(Indices, LookUpsThatAreAllInside) {
  const Value places = binary(Op::rem, unary(Op::abs, indices({9, 101}, 50)),
                              input(Tensor::of_integers(i64, {1, 1}, {50})));
  for (const DType type : {f32, i64}) output(gather(input({50}, type), places, 0));
  EXPECT_TRUE(is_exact());
}

TEST_F(Indices, ElementsAreCheckedAsTheyArePicked) {
  for (const DType type : {u8, f16, f32, i64}) {
    // The last rows of the shorter table lie outside it.
    for (const int64_t table_size : {300 * 7, 290 * 7 + 3}) {
      start_over();
      Ints values(300 * 90);
      for (int64_t& value : values) value = below(14) - 7;
      const Value x =
          check_index(input(Tensor::of_integers(i64, {300, 90}, values)), 7, Negative::from_end);
      const Value starts = iota(*graph, {300, 1}, 0) * 7;
      output(gather(input({table_size}, type),
                    starts + select(binary(Op::less, x, scalar_like(x, 0)), x + 7, x), 0));
      ASSERT_TRUE(is_exact());
      EXPECT_TRUE(layers().ends_with("check_index+gather")) << layers();

      values[150 * 90] = -8;
      values.back() = 7;
      inputs[0] = Tensor::of_integers(i64, {300, 90}, values);
      try {
        run(*program);
        ADD_FAILURE() << "nothing was thrown";
      } catch (const Error& error) {
        EXPECT_NE(std::string(error.what()).find("-8"), std::string::npos) << error.what();
      }
    }
  }
}

TEST_F(Indices, TransposesOfAnySize) {
  for (int trial = 0; trial < 60; ++trial) {
    start_over();
    const auto side = [&] { return one_of({7, 8, 9, 31, 128, 135, 261}); };
    const Value x = shuffled({1 + below(2), side(), side()}, i32);
    output(x);
    output(concat({input(to_shape(bindings.evaluate(x.shape())), i32),
                   slice_axis(x, 1, x.dim(1) - 1, x.dim(1), -1)},
                  below(3)));
    ASSERT_TRUE(agrees());
  }
}

TEST_F(Indices, ScattersApplyUpdatesInOrder) {
  for (int trial = 0; trial < 200; ++trial) {
    start_over();
    const DType type = one_of({f32, f32, i32, i64, f16, u8});
    const int64_t rows = any_size();
    const int64_t width = any_size();
    const int64_t count = any_size();
    const Reduction kind =
        one_of({Reduction::none, Reduction::sum, Reduction::prod, Reduction::min, Reduction::max});
    output(scatter(kind, input({rows, width}, type), indices({count}, rows),
                   input({count, width}, type)));
    ASSERT_TRUE(agrees());
  }
}

TEST_F(Indices, RepeatsAndIotas) {
  for (const int64_t times : {2, 3, 4, 9}) {
    output(expand(input({3, 1, 2500, 1}), {3, 2, 2500, times}));
    output(expand(slice_axis(input({4, 9, 1}, i32), 1, 2, 5), {4, 5, times}));
  }
  output(iota(*graph, {1, 20000}, 1));
  output(iota(*graph, {3, 4}, 0));
  EXPECT_TRUE(is_exact());
}

TEST_F(Indices, RepeatsAlongSeveralAxesAreOneCopy) {
  const Dim height = size(3);
  const Value tall = expand(input({2, height, 1, 5}), {2, height, 2, 5});
  const Value wide = expand(reshape(tall, {2, 2 * height, 5, 1}), {2, 2 * height, 5, 3});
  output(reshape(wide, {2, 2 * height, 15}));
  EXPECT_TRUE(is_exact());
  EXPECT_EQ(layers(), "copy");

  for (int trial = 0; trial < 100; ++trial) {
    start_over();
    Value x = shuffled({1 + below(4), below(5), 6}, f32);
    for (int round = 0; round < 3; ++round) {
      Shape shape = x.shape();
      if (below(4) == 0) std::swap(shape[1], shape[2]);
      const int64_t axis = below(3);
      const int64_t times = 1 + below(3);
      Shape split = shape;
      const auto unit = split.insert(split.begin() + axis + below(2), 1);
      x = reshape(x, split);
      *unit = times;
      shape[axis] = shape[axis] * times;
      x = expand(x, split);
      x = reshape(x, shape);
    }
    output(x);
    ASSERT_TRUE(is_exact());
  }
}

TEST_F(Indices, ScansAlongAnyAxis) {
  for (int trial = 0; trial < 150; ++trial) {
    start_over();
    const Ints shape = {any_size(), trial % 10 == 0 ? 1100 : any_size(), any_size()};
    const Value x = shuffled(shape, one_of({f32, f32, i32, i64, f16}));
    for (const Reduction kind : {Reduction::sum, Reduction::prod}) output(scan(kind, x, 2));
    ASSERT_TRUE(is_exact());
  }
}

TEST_F(Indices, SortsAreStableInEveryType) {
  for (int trial = 0; trial < 300; ++trial) {
    start_over();
    const int64_t length = one_of({1, 2, 3, 7, 16, 17, 32, 33, 100, 600, 1300});
    const Ints shape = {one_of({0, 1, 2, 3}), length < 20 ? one_of({1, 5, 150}) : 2, length};
    const Value x = shuffled(shape, one_of({f32, f32, f64, f16, bf16, i8, u8, i32, u32, i64, u64}));
    for (const int64_t count : {int64_t{1}, 1 + below(std::min<int64_t>(length, 12)), length}) {
      output(sort(x, below(2) == 0, count));
    }
    output(arg_reduce(one_of({Reduction::min, Reduction::max}), x, 2, below(2) == 0));
    ASSERT_TRUE(is_exact());
  }
}

TEST_F(Indices, SortsPlaceZerosInfinitiesAndNaN) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  for (const int64_t length : {4, 25, 200}) {
    std::vector<double> values(20 * length);
    for (double& x : values) x = one_of({0.0, -0.0, kInf, -kInf, kNaN, -kNaN, 1e-40, -3e38, 1.0});
    for (const DType type : {f32, f64}) {
      const Value x = input(Tensor::of_reals(type, {20, length}, values));
      for (const bool flag : {false, true}) {
        output(sort(x, flag, 3));
        output(sort(x, flag, length));
        output(arg_reduce(Reduction::min, x, 1, flag));
        output(arg_reduce(Reduction::max, x, 1, flag));
      }
    }
  }
  EXPECT_TRUE(is_exact());
}

}  // namespace
}  // namespace tk
