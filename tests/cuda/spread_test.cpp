// The primitives other than products, at sizes that no one block should take. `EveryCandidate` runs
// these cases against the host's evaluator.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cuda/codegen/tactic.h"
#include "cuda/driver/gpu.h"
#include "cuda/spread_cases.h"
#include "plan/abbreviate.h"

namespace tk::cuda {
namespace {

using enum DType;

/// An input whose element i is `value(a random number, i)`.
Value drawn(Sample& s, const Shape& shape, DType dtype,
            const std::function<double(uint64_t random, int64_t i)>& value) {
  const Value input = s.input(shape, dtype);
  for (int64_t i = 0; i < s.inputs.back().size(); ++i)
    s.inputs.back().set_real(i, value(hash_combine(hash_combine(s.seed, i), 2), i));
  return input;
}

/// Whole numbers from `low` up to `high`, times `unit`.
Value uniform(Sample& s, const Shape& shape, DType dtype, int64_t low, int64_t high,
              double unit = 1) {
  return drawn(s, shape, dtype, [=](uint64_t random, int64_t) {
    return static_cast<double>(low + static_cast<int64_t>(random % (high - low))) * unit;
  });
}

/// With NaNs, infinities and both zeros among them.
Value awkward(Sample& s, const Shape& shape, DType dtype = f32) {
  return drawn(s, shape, dtype, [](uint64_t random, int64_t) -> double {
    const std::array<double, 6> special = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0};
    return random % 600 < 6 ? special[random % 600]
                            : static_cast<double>(random % 99991) / 7 - 7000;
  });
}

Value group_norm(Sample& s, Value x, int64_t groups) {
  const int64_t channels = x.dim(1).value();
  const Value rows = reshape(x, {x.dim(0), groups, channels / groups * x.dim(2) * x.dim(3)});
  const Value y = reshape(normalize(rows, 1e-5), x.shape()) * s.weight({channels, 1, 1}) +
                  s.weight({channels, 1, 1});
  return y * unary(Op::sigmoid, y);
}

/// A group norm from channels-last to channels-last.
Case grouped(const char* name, int64_t channels, int64_t groups, int64_t side, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Value x = s.input({s.size(2), s.size(side), s.size(side + 1), channels});
            s.output(move_axis(group_norm(s, move_axis(x, 3, 1), groups), 1, 3));
          },
          large};
}

void norms_between_layouts(Sample& s) {
  s.output(group_norm(s, move_axis(s.input({1, 24, 25, 16}), 3, 1), 4));
  s.output(move_axis(group_norm(s, s.input({1, 16, 40, 30}), 2), 1, 3));
}

void long_rows(Sample& s) {
  s.tolerance = 1e-4;
  // Sums of squares about 0 would lose all of this variance.
  s.output(normalize(s.input({2, s.size(20000)}, f32) + 100.0, 1e-5));
  s.output(normalize(s.input({1, 17000}, f64), 1e-5, false));
  const Value scores = drawn(s, {3, s.size(9001)}, f32, [](uint64_t random, int64_t i) -> double {
    return i < 5000 || i >= 2 * 9001 ? -INFINITY : static_cast<double>(random % 200) / 10;
  });
  s.output(softmax(scores) * 1000.0);
}

void rows_side_by_side(Sample& s) {
  s.output(softmax(s.input({2, 21, s.size(70)}, f32), 1));
  s.output(softmax(s.input({s.size(5), 12}), 0));
  s.output(softmax(s.input({s.size(1100), 16}, f32), 0) * 1000.0);
  s.output(arg_reduce(Reduction::max, s.input({2, 21, s.size(72)}), 1));
  s.output(scan(Reduction::sum, s.input({2, s.size(37), 50}, f32), 1));
}

void long_reductions(Sample& s) {
  s.output(reduce(Reduction::sum, s.input({s.size(70000)}, f32), {0}));
  s.output(reduce(Reduction::mean, s.input({s.size(2500), 16}), {0}) + s.weight({16}));
  s.output(reduce(Reduction::max, s.input({2, s.size(9000), 3}, i8), {1}));
  s.output(reduce(Reduction::sum, s.input({s.size(3000), s.size(3)}, i64), {1}));
}

void long_arg_reductions(Sample& s) {
  s.output(arg_reduce(Reduction::max, s.input({2, s.size(17000)}, f32), 1, true));
  s.output(arg_reduce(Reduction::min, s.input({s.size(2100), 8}, i32), 0));
  s.output(arg_reduce(Reduction::min, awkward(s, {9, s.size(300)}), 1));
  s.output(arg_reduce(Reduction::max, uniform(s, {2, 40}, u8, 0, 1), 1));
}

void long_scans(Sample& s) {
  s.output(scan(Reduction::sum, s.input({2, s.size(17001)}, f32), 1));
  s.output(scan(Reduction::sum, s.input({s.size(4200), 4}, i64), 0));
  s.output(scan(Reduction::prod, s.input({s.size(300), 4}, i32), 1));
  const Value mask = s.input({s.size(20000)}, boolean);
  s.output(compact(mask, 5000));
  s.output(compact(mask, 12000));
  s.output(compact(s.input({s.size(5)}, boolean), 9));
}

void selections(Sample& s) {
  const Dim count = s.input({s.size(50)}).dim(0);
  s.output(sort(awkward(s, {2, s.size(17000)}), true, count));
  s.output(sort(s.input({1, s.size(16500)}), false, 70));
  s.output(sort(uniform(s, {3, 700}, i64, -1000, 1000, 0x1p40), true, 700));
  s.output(sort(s.input({s.size(70), 12}, i8), true, 2));
}

Case radix_sort(const char* name, DType dtype, int64_t rows, int64_t length, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Shape shape = {rows, s.size(length)};
            const Value x = is_float(dtype) ? awkward(s, shape, dtype)
                                            : uniform(s, shape, dtype, -5000, 5000, 0x1p29 + 257);
            s.output(sort(x, is_float(dtype), x.dim(1) - 3));
          },
          large};
}

/// Some indices are negative, and some lie outside.
Value scattered(Sample& s, Reduction kind, int64_t targets, int64_t updates, const Shape& row,
                DType dtype = f32) {
  const auto rows = [&](const Dim& count) {
    Shape shape = row;
    shape.insert(shape.begin(), count);
    return s.input(shape, dtype);
  };
  const Value data = rows(s.size(targets));
  const Value indices = uniform(s, {s.size(updates)}, i64, -targets - 2, targets + 2);
  return scatter(kind, data, indices, rows(indices.dim(0)));
}

void scatters(Sample& s) {
  s.output(scattered(s, Reduction::sum, 3, 2100, {8}));
  s.output(scattered(s, Reduction::none, 300, 1100, {}));
  s.output(scattered(s, Reduction::max, 70000, 1100, {}, i8));
  s.output(scattered(s, Reduction::prod, 50, 20, {2, 3}, i32));
  s.output(scattered(s, Reduction::sum, 5, 0, {4}, f16));
}

Case suppression(const char* name, int64_t count, int64_t field, bool large = false) {
  return {name,
          [=](Sample& s) {
            const Value corner = uniform(s, {1, s.size(count), 2}, f32, 0, field);
            const Value far = corner + uniform(s, corner.shape(), f32, 0, 12);
            const Value order = uniform(s, {1, 2, corner.dim(1)}, i64, -count / 8, count + 2);
            s.output(suppress(concat({corner, far}, 2), order, scalar(*s.graph, f32, 0.3)));
          },
          large};
}

void large_depthwise_filters(Sample& s) {
  const Value x = move_axis(s.input({1, s.size(6), s.size(17), 4}), 3, 1);
  s.output(conv(x, s.weight({4, 1, 13, 31}), {{1, 1}, {1, 1}, {6, 15}, {6, 15}}, 4));
  s.output(conv(x, s.weight({4, 1, 2, 7}), {{2, 3}, {2, 5}, {1, 20}, {0, 9}}, 4));
  const Value signal = s.input({2, 8, s.size(45)});
  s.output(conv(signal, s.weight({8, 1, 31}), {{1}, {1}, {30}, {0}}, 8));
  s.output(conv(signal, s.weight({8, 1, 4}), {{2}, {1}, {1}, {2}}, 8));
}

void at_full_size(Sample& s) {
  s.output(reduce(Reduction::sum, s.input({s.size(3'000'000)}, f32), {0}));
  s.output(arg_reduce(Reduction::max, uniform(s, {s.size(2'000'000)}, f32, 0, 1 << 20), 0));
  s.output(scan(Reduction::sum, s.input({s.size(1'000'000)}, i64), 0));
  s.output(compact(s.input({s.size(1'000'000)}, boolean), 500'000));
  s.output(sort(uniform(s, {1, s.size(672'000)}, f32, 0, 1 << 20), true, 300));
  s.output(scattered(s, Reduction::sum, 2000, 100'000, {16}));
}

struct Planned {
  explicit Planned(std::string_view name) {
    const std::vector<Case> all = spread_cases();
    std::ranges::find(all, name, &Case::name)->build(sample);
    plan = make_plan(*sample.graph, cuda_demands(*gpu, Indexer()), Indexer());
  }

  /// The launches that the first candidate of each step makes at these sizes.
  std::vector<Launch> launches(const Bindings& sizes, bool specialized) const {
    const TacticOptions options{.gpu = gpu,
                                .indexer = specialized ? Indexer(sizes) : Indexer(),
                                .specialized = specialized};
    std::vector<Launch> all;
    for (const Group& group : plan.groups) {
      const GroupContext context{plan, group, options};
      std::ranges::copy_if(candidates(context).front().make(), std::back_inserter(all),
                           [&](const Launch& launch) { return sizes.evaluate(launch.blocks) > 0; });
    }
    return all;
  }

  std::shared_ptr<const Gpu> gpu =
      std::make_shared<const Gpu>(Gpu{.capability = 80, .multiprocessors = 100});
  Sample sample;
  Plan plan;
};

TEST(Spread, AGroupNormMovesWholeVectorsOfChannels) {
  for (const char* name : {"group_norm_narrow_groups", "group_norm_odd_groups", "instance_norm"}) {
    const Planned planned(name);
    Bindings sizes = planned.sample.bindings;
    sizes.bind(1, 512);
    sizes.bind(2, 512);
    for (const bool specialized : {false, true}) {
      const std::vector<Launch> launches = planned.launches(sizes, specialized);
      ASSERT_EQ(launches.size(), 3) << name;
      for (const Launch& launch : {launches.front(), launches.back()}) {
        const std::string& text = launch.source.text;
        EXPECT_GE(sizes.evaluate(launch.blocks), 200) << name;
        EXPECT_EQ(text.find("load_one"), std::string::npos) << text;
        EXPECT_EQ(text.find("store<1>"), std::string::npos) << text;
      }
    }
  }
}

TEST(Spread, SmallSizesTakeOneLaunchAndNoScratchMemory) {
  for (const char* name : {"group_norm_small", "rows_side_by_side", "long_reductions"}) {
    const Planned planned(name);
    Bindings sizes;
    for (int symbol = 0; planned.sample.bindings.find(symbol); ++symbol) sizes.bind(symbol, 8);
    for (const Buffer& buffer : planned.plan.buffers)
      EXPECT_EQ(buffer.scratch ? sizes.evaluate(buffer.scratch->shape[0]) : 0, 0) << name;
    for (const bool specialized : {false, true})
      EXPECT_EQ(planned.launches(sizes, specialized).size(), planned.plan.groups.size()) << name;
  }
}

/// The sizes after a few convolutions are sums, and their products have many terms.
TEST(Spread, SizesMayBeLongExpressions) {
  using Build = std::function<Value(Value)>;
  const auto flat = [](Value x) { return reshape(x, {product(x.shape())}); };
  const auto rows = [](Value x) {
    return reshape(x, {x.dim(0), 4, product({x.shape().begin() + 1, x.shape().end()}) / 4});
  };
  const std::vector<Build> builds = {
      [&](Value x) { return -flat(x); },
      [&](Value x) { return reduce(Reduction::sum, flat(x), {0}); },
      [&](Value x) { return reduce(Reduction::mean, x, {2, 3}); },
      [&](Value x) { return reduce(Reduction::max, x, {0}); },
      [&](Value x) { return arg_reduce(Reduction::max, rows(x), 2); },
      [&](Value x) { return normalize(rows(x), 1e-5); },
      [&](Value x) { return softmax(rows(x), 2); },
      [&](Value x) { return softmax(x, 2); },
      [&](Value x) { return scan(Reduction::sum, rows(x), 2); },
      [&](Value x) { return compact(cast(flat(x), boolean), x.dim(0)); },
      [&](Value x) { return sort(rows(x), true, 1); },
      [&](Value x) { return sort(rows(x), true, rows(x).dim(2)); },
      [&](Value x) { return scatter(Reduction::sum, flat(x), cast(flat(x), i64), flat(x)); },
      [&](Value x) {
        const Value boxes = transpose(rows(x), {0, 2, 1});
        return suppress(boxes, cast(rows(x), i64), scalar_like(x, 0.5));
      }};
  const auto gpu = std::make_shared<const Gpu>(Gpu{.capability = 80, .multiprocessors = 100});
  for (const int terms : {2, 3}) {
    for (const int axes : {2, 3}) {
      for (size_t i = 0; i < builds.size(); ++i) {
        Sample s;
        Shape shape = {s.size(1), 16};
        for (int axis = 0; axis < axes; ++axis)
          shape.push_back(s.size(1) / 2 + 1 + (terms > 2 ? s.size(1) / 3 : 0));
        s.output(builds[i](s.input(shape, f32)));
        const auto write_kernels = [&] {
          const Abbreviated graph(*s.graph);
          const Plan plan = make_plan(graph.graph(), cuda_demands(*gpu, Indexer()), Indexer());
          const TacticOptions options{.gpu = gpu, .indexer = Indexer()};
          for (const Group& group : plan.groups) {
            const GroupContext context{plan, group, options};
            candidates(context).front().make();
          }
        };
        EXPECT_NO_THROW(write_kernels())
            << i << " with " << axes << " axes of " << terms << " terms";
      }
    }
  }
}

TEST(Spread, NoLargeInputIsLeftToOneBlock) {
  const Planned planned("spread_at_full_size");
  const Bindings& sizes = planned.sample.bindings;
  for (const bool specialized : {false, true}) {
    for (const Launch& launch : planned.launches(sizes, specialized)) {
      const bool merges =
          launch.source.name == "kiln_merge_folds" ||
          (launch.source.name == "kiln_select_first" && sizes.evaluate(launch.blocks) == 1);
      if (!merges) {
        EXPECT_GE(sizes.evaluate(launch.blocks), 10) << launch.source.name;
      }
    }
  }
}

}  // namespace

std::vector<Case> spread_cases() {
  return {
      grouped("group_norm_narrow_groups", 16, 4, 24),
      grouped("group_norm_odd_groups", 40, 4, 11),
      grouped("group_norm_small", 32, 2, 4),
      grouped("instance_norm", 8, 8, 34),
      grouped("group_norm_large", 320, 32, 64, true),
      {"group_norm_after_a_large_layer",
       [](Sample& s) {
         const Value x = matmul(s.input({1, 129, s.size(131), 8}), s.weight({1, 1, 8, 64}));
         s.output(move_axis(group_norm(s, move_axis(x, 3, 1), 4), 1, 3));
       },
       true},
      {"norms_between_layouts", norms_between_layouts},
      {"long_rows", long_rows},
      {"rows_side_by_side", rows_side_by_side},
      {"long_reductions", long_reductions},
      {"long_arg_reductions", long_arg_reductions},
      {"long_scans", long_scans},
      {"selections", selections},
      radix_sort("radix_sort", f32, 1, 4200),
      radix_sort("radix_sort_float16", f16, 2, 2100),
      radix_sort("radix_sort_int64", i64, 1, 2060),
      radix_sort("radix_sort_large", f64, 3, 150'000, true),
      {"scatters", scatters},
      suppression("suppression", 1100, 25),
      suppression("suppression_large", 20'000, 400, true),
      {"large_depthwise_filters", large_depthwise_filters},
      {"spread_at_full_size", at_full_size, true},
  };
}

}  // namespace tk::cuda
