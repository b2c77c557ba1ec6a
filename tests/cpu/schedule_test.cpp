#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "cpu/against_eval.h"

namespace {
std::atomic<int> allocations = 0;
}

void* operator new(size_t size) {
  ++allocations;
  if (void* data = std::malloc(size + 1)) return data;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size + 1); }
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t) noexcept { std::free(data); }

namespace tk {
namespace {

using enum DType;

using Schedules = AgainstEval;

Value relu(Value x) { return binary(Op::max, x, scalar_like(x, 0)); }

TEST_F(Schedules, KeepChannelsLastBetweenConvolutions) {
  const Window same{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const auto layer = [&](Value x) {
    return conv(x, weight({8, 8, 3, 3}), same) + weight({8, 1, 1});
  };
  const Value first = relu(layer(input({size(2), 8, size(6), size(5)})));
  const Value second = pool(Reduction::max, relu(layer(first) + first), {3, 3}, same);
  output(reduce(Reduction::mean, second, {2, 3}));
  EXPECT_TRUE(agrees(1e-7));
  EXPECT_EQ(layers(), "copy conv+add max conv+add add+max pool reduce");
}

TEST_F(Schedules, TransposeAChainsTilesIntoTheOutput) {
  for (const int64_t channels : {1, 3, 8, 70, 200}) {
    for (const int64_t width : {1, 5, 37}) {
      start_over();
      const Shape shape = {size(2), size(3), size(width), size(channels)};
      const Value image = transpose(input(shape), {0, 3, 1, 2});
      output(relu(image));
      output(transpose(input(shape) * input(shape), {0, 3, 1, 2}));
      EXPECT_TRUE(agrees());
      EXPECT_EQ(layers(), "max mul");
      EXPECT_EQ(program->arena_size(), 0);
    }
  }
}

TEST_F(Schedules, WriteThePartsOfAnOutputStraightIntoIt) {
  const auto part = [&] { return transpose(relu(input({2, size(9), 20})), {0, 2, 1}); };
  output(concat({part(), part(), part()}, 2));
  output(concat({relu(input({3, 7})), -input({size(4), 7})}, 0));
  EXPECT_TRUE(agrees());
  EXPECT_EQ(layers(), "max max max max neg");
  EXPECT_EQ(program->arena_size(), 0);
}

TEST_F(Schedules, CountPastWhatFloat32HoldsWithoutStoringIntegers) {
  Tensor mask(boolean, {(1 << 24) + 3});
  std::memset(mask.data<void>(), 1, mask.size());
  output(reduce(Reduction::sum, cast(input(mask), i64), {0}));
  module = device->load(graph);
  program = module->program(bindings, {});
  EXPECT_EQ(run(*program)[0].real(0), (1 << 24) + 3);
  EXPECT_EQ(program->arena_size(), 0);

  start_over();
  for (const int64_t axis : {0, 1})
    output(reduce(Reduction::sum, cast(input({300, 70}, boolean), i64), {axis}));
  EXPECT_TRUE(agrees());
}

TEST_F(Schedules, MakeWhatAnOutputOverwritesInItsMemory) {
  const Value rows = normalize(input({2, 3, 40}), 1e-5);
  const Value y = reshape(rows, {2, 3, 5, 8}) * weight({3, 1, 1});
  output(y);
  output(reduce(Reduction::max, y, {2}));
  EXPECT_TRUE(agrees(1e-6));
  EXPECT_EQ(layers(), "normalize mul reduce");
  EXPECT_EQ(program->arena_size(), 0);
}

TEST_F(Schedules, SplitAndJoinHeadsWithoutCopies) {
  const Dim batch = size(2);
  const Dim length = size(5);
  const Value x = input({batch, length, 8});
  const Value joined = matmul(x, weight({8, 24}));
  const auto heads = [&](int64_t part) {
    const Value columns = slice_axis(joined, 2, 8 * part, 8);
    return transpose(reshape(columns, {batch, length, 2, 4}), {0, 2, 1, 3});
  };
  const Value mixed =
      transpose(attention(heads(0), heads(1), heads(2), {.scale = 0.125}), {0, 2, 1, 3});
  const Value y = matmul(reshape(mixed, x.shape()), weight({8, 8}));
  output(normalize(x + y, 1e-5) * weight({8}));
  EXPECT_TRUE(agrees(1e-5));
  EXPECT_EQ(layers(), "matmul attention matmul add+normalize+mul");
  EXPECT_EQ(program->layers().back().outputs.at(0), (Type{f32, {2, 5, 8}}));
}

TEST_F(Schedules, DeliverInputsConstantsAndRepeatsAsOutputs) {
  const Value x = input({3, 5});
  const Value y = x + 1;
  const Value packed = input({3, 3}, i4);
  for (const Value value : {x, y, y, transpose(y, {1, 0}), slice_axis(y, 0, 0, 2), weight({2}),
                            packed, transpose(packed, {1, 0}), bitcast(-x, i32)}) {
    output(value);
  }
  output(slice_axis(x, 0, 1, 1, std::numeric_limits<int64_t>::max() / 2));
  EXPECT_TRUE(agrees());
}

TEST_F(Schedules, ReuseMemoryAndStayWithinTheBound) {
  Value x = input({size(16, {1, 64}), 64});
  for (int i = 0; i < 10; ++i) x = unary(Op::sign, matmul(x, weight({64, 64})));
  output(x);
  ASSERT_TRUE(agrees());
  // Every other result lies in the output.
  EXPECT_EQ(program->arena_size(), 16 * 64 * sizeof(float));
  EXPECT_EQ(module->arena_bound(), 64 * 64 * sizeof(float));

  output(matmul(-input({size(1), 64}), weight({64, 64})));
  EXPECT_FALSE(device->load(graph)->arena_bound());
}

TEST_F(Schedules, SelectFromColumnsWhereTheyLie) {
  for (const int64_t columns : {3, 150}) {
    start_over();
    const Value x = transpose(input({700, columns}), {1, 0});
    output(sort(x, true, 2));
    output(arg_reduce(Reduction::min, x, 1, false));
    ASSERT_TRUE(agrees());
    EXPECT_LT(program->arena_size(), 700 * columns);
  }
}

TEST_F(Schedules, ShareWeightsBetweenModulesAndThreads) {
  output(matmul(input({size(40), 64}), weight({64, 128})));
  ASSERT_TRUE(agrees());
  const size_t size = device->weight_size();
  EXPECT_EQ(size, 64 * 128 * sizeof(float));

  const Tensor expected = run(*program)[0];
  std::unique_ptr<Module> second = device->load(graph);
  std::vector<std::jthread> threads;
  for (const Module* shared : {module.get(), module.get(), second.get()}) {
    threads.emplace_back([&, shared] {
      EXPECT_EQ(run(*shared->program(bindings, {}))[0].bytes().view(), expected.bytes().view());
    });
  }
  threads.clear();
  bindings.bind(0, 100);
  second->program(bindings, {});
  EXPECT_EQ(device->weight_size(), size);

  program.reset();
  module.reset();
  second.reset();
  EXPECT_EQ(device->weight_size(), 0);
}

TEST_F(Schedules, RunWithoutAllocating) {
  const Value x = input({2, 3, size(40), 40});
  const Value scores = softmax(matmul(attention(x, x, x, {}), concat({x, -x}, 3)));
  const Value best =
      sort(pool(Reduction::max, scores, {2, 2}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}), true, 2);
  output(reduce(Reduction::sum, gather(x, best / 20, 0), {0, 1, 2}));
  module = device->load(graph);
  program = module->program(bindings, {});
  const DeviceMemory arena = device->allocate(program->arena_size());
  const Tensor result(f32, bindings.evaluate(graph->outputs()[0].value.shape()));
  const void* const source = inputs[0].bytes().data();
  void* const target = result.data<void>();

  const int before = allocations;
  program->run({{&source, 1}, {&target, 1}, arena.get()});
  EXPECT_EQ(allocations, before);
}

/// Graphs of movement and exact arithmetic, where any difference is a wrong view or lifetime.
class RandomGraphs : public AgainstEval {
 protected:
  Value any_value() {
    return values_[values_.size() - 1 - below(std::min<int64_t>(std::ssize(values_), 4))];
  }

  /// Another value of the same shape if there is one, or else an input that broadcasts to it.
  Value partner(Value x) {
    for (const Value other : values_) {
      if (other.shape() == x.shape() && below(2) == 0) return other;
    }
    Shape shape = x.shape();
    for (Dim& dim : shape) dim = below(2) == 0 || !(dim.is_constant() || dim.symbol_id()) ? 1 : dim;
    return input(shape);
  }

  Value regroup(Value x, int64_t axis) {
    Shape shape = x.shape();
    if (shape[axis] % 2 == 0 && x.rank() < 5) {
      shape[axis] = shape[axis] / 2;
      shape.insert(shape.begin() + axis + below(2), 2);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (x.rank() < 5) {
      shape.insert(shape.begin() + below(x.rank() + 1), 1);
    }
    return reshape(x, shape);
  }

  Value grow(Value x) {
    const int64_t axis = below(x.rank());
    const Dim& n = x.dim(axis);
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    Dims padding(x.rank());
    padding[axis] = 1;
    switch (below(16)) {
      case 0:
      case 1: return transpose(x, order);
      case 2:
      case 3: return regroup(x, axis);
      case 4: return slice_axis(x, axis, n / 2, n - n / 2);
      case 5: return slice_axis(x, axis, n - 1, (n + 1) / 2, -2);
      case 6: return concat({x, expand(partner(x), x.shape())}, axis);
      case 7: return pad(x, weight({}), padding, Dims(x.rank()));
      case 8: return reduce(Reduction::sum, x, {axis});
      case 9: return gather(x, weight({3}, i64), axis);
      case 10: return cast(cast(x, below(2) == 0 ? i32 : bf16), f32);
      case 11: return relu(x);
      case 12: return gather(weight({9}), cast(x * 4, below(2) == 0 ? i32 : i64), 0);
      case 13: return cast(cast(x, i64) * 3 - cast(partner(x), i64), f32);
      default: return x - partner(x);
    }
  }

  void generate() {
    start_over();
    Shape shape(1 + below(4));
    for (Dim& dim : shape) {
      const int64_t value = Ints{0, 1, 1, 2, 2, 3, 3, 4, 4, 6, 6, 7}[below(12)];
      dim = below(3) == 0 ? size(value, {0, 8}) : Dim(value);
    }
    values_ = {input(shape)};
    while (values_.size() < 14) values_.push_back(grow(any_value()));
    output(values_.back());
    output(any_value());
  }

 private:
  Values values_;
};

TEST_F(RandomGraphs, MatchEval) {
  for (int trial = 0; trial < 1500; ++trial) {
    generate();
    ASSERT_TRUE(agrees());
    ASSERT_LE(program->arena_size(), module->arena_bound());
  }
}

}  // namespace
}  // namespace tk
