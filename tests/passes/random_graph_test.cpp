#include "passes/random_graph.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "eval/eval.h"
#include "passes/optimize.h"

namespace tk {
namespace {

void compare_with_unoptimized(int count, const RandomGraphOptions& shape,
                              const OptimizeOptions& options, double least_tolerance) {
  int failures = 0;
  for (int seed = 0; seed < count && failures < 5; ++seed) {
    const auto [graph, tolerance] = random_graph(seed, shape);
    std::string problem;
    try {
      const auto optimized = optimize(*graph, options);
      for (int run = 0; run < 2 && problem.empty(); ++run) {
        const std::vector<Tensor> inputs = random_inputs(*graph, 2 * seed + run);
        problem = mismatch(evaluate(*graph, inputs), evaluate(*optimized, inputs),
                           std::max(tolerance, least_tolerance));
      }
      if (!problem.empty()) problem += "\n" + to_string(*optimized) + "from";
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty()) continue;
    ADD_FAILURE() << "seed " << seed << ": " << problem << "\n" << to_string(*graph);
    ++failures;
  }
}

TEST(RandomGraphs, OptimizedMatchesUnoptimized) {
  compare_with_unoptimized(random_graph_count(400), {}, {}, 0);
}

TEST(RandomGraphs, Float16StaysClose) {
  compare_with_unoptimized(random_graph_count(400) / 2, {.only_float32 = true},
                           {.precision = DType::f16}, 0.02);
}

TEST(RandomGraphs, OptimizingIsDeterministic) {
  for (int seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(to_string(*optimize(*random_graph(seed).graph, {})),
              to_string(*optimize(*random_graph(seed).graph, {})));
  }
}

TEST(RandomGraphs, MismatchSeesEachKindOfDifference) {
  const auto floats = [](double x) {
    return std::vector{Tensor::of_reals(DType::f32, {2}, {1, x})};
  };
  const auto integers = [](int64_t x) {
    return std::vector{Tensor::of_integers(DType::i64, {}, {x})};
  };
  EXPECT_EQ(mismatch(floats(2), floats(2.001), 1e-3), "");
  EXPECT_NE(mismatch(floats(2), floats(2.01), 1e-3), "");
  EXPECT_NE(mismatch(floats(2), floats(NAN), 1e-3), "");
  EXPECT_NE(mismatch(floats(INFINITY), floats(3e38), 1e-3), "");
  EXPECT_NE(mismatch(integers(int64_t{1} << 60), integers((int64_t{1} << 60) + 1), 1e-3), "");
  EXPECT_NE(mismatch(floats(2), integers(2), 1e-3), "");
}

}  // namespace
}  // namespace tk
