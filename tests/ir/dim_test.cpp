#include "ir/dim.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

#include "base/error.h"
#include "ir/dim_program.h"

namespace tk {
namespace {

const Dim kBatch = Dim::symbol(0, "batch");
const Dim kLength = Dim::symbol(1, "length");

TEST(Dim, EqualPolynomialsAreEqual) {
  EXPECT_EQ((kBatch + 1) * (kLength - 2), kLength * kBatch - 2 * kBatch + kLength - 2);
  EXPECT_EQ(to_string(2 * kBatch * kLength - kLength + 3), "2 * batch * length - length + 3");
}

TEST(Dim, ReshapeArithmeticCancels) {
  EXPECT_EQ(kBatch * kLength * 768 / (kBatch * kLength * 64), 12);
  EXPECT_EQ((kBatch + kLength) * kBatch * 8 / (kBatch + kLength), kBatch * 8);
  const Dim row = Dim::index("row", kBatch);
  const Dim column = Dim::index("column", kLength);
  EXPECT_EQ((row * kLength + column) / kLength, row);
  EXPECT_EQ((row * kLength + column) % kLength, column);
}

TEST(Dim, AVectorLaneStaysOutsideDivisions) {
  const Dim i = Dim::index("i", kLength);
  const Dim lane = Dim::index("lane", 8);
  EXPECT_EQ((8 * i + lane) / 64, i / 8);
  EXPECT_EQ((8 * i + lane) % 64, 8 * (i % 8) + lane);
  EXPECT_EQ(less(8 * i + lane, 64), less(i, 8));
}

TEST(Dim, BoundsDecideExtremeSliceEnds) {
  EXPECT_EQ(min(kLength, INT64_MAX), kLength);
  EXPECT_EQ(max(kLength, INT64_MIN), kLength);
  EXPECT_EQ(equal(kLength, -1), 0);
  EXPECT_EQ(broadcast(min(kLength, 512), kLength), kLength);
}

TEST(Dim, OverflowIsAnError) { EXPECT_THROW(kBatch * INT64_MAX * 2, Error); }

/// An expression, and the value that plain arithmetic gives it.
struct Sample {
  Dim dim;
  int64_t value;
};

Sample random_expression(std::mt19937& random, const std::vector<Sample>& leaves, int depth) {
  if (depth == 0 || random() % 6 == 0) {
    constexpr std::array kConstants = {-3, -1, 0, 1, 2, 3, 4, 6, 8, 12};
    const int constant = kConstants[random() % kConstants.size()];
    return random() % 3 == 0 ? Sample{constant, constant} : leaves[random() % leaves.size()];
  }
  const auto [a, x] = random_expression(random, leaves, depth - 1);
  const auto [b, y] = random_expression(random, leaves, static_cast<int>(random() % depth));
  const auto quotient = y == 0 ? 0 : static_cast<int64_t>(std::floor(double(x) / double(y)));
  switch (random() % (y == 0 ? 8 : 14)) {
    case 0:
    case 1: return {a + b, x + y};
    case 2: return {a - b, x - y};
    case 3: return {a * b, x * y};
    case 4: return {min(a, b), std::min(x, y)};
    case 5: return {max(a, b), std::max(x, y)};
    case 6: return {less(a, b), x < y};
    case 7: return {equal(a, b), x == y};
    case 8: return {a * b, x * y};
    case 9:
    case 10:
    case 11: return {a / b, quotient};
    default: return {a % b, x - quotient * y};
  }
}

TEST(Dim, SimplificationKeepsValuesAndBoundsHold) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60000; ++trial) {
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    const int64_t batch = below(5);
    const int64_t length = 1 + below(9);
    const std::vector<Sample> leaves = {{kBatch, batch},
                                        {kLength, length},
                                        {Dim::symbol(2, "signed", Range::any()), below(9) - 4},
                                        {Dim::index("i", kLength), below(length)},
                                        {Dim::index("lane", 4), below(4)}};
    const auto [dim, expected] = random_expression(random, leaves, 4);
    const Dim actual = substitute(dim, [&](const Atom& atom) -> std::optional<Dim> {
      if (atom.kind == Atom::Kind::symbol) return leaves[atom.id].value;
      return leaves[atom.name == "i" ? 3 : 4].value;
    });
    ASSERT_EQ(actual.value(), expected) << to_string(dim) << " in trial " << trial;
    ASSERT_LE(dim.range().low, expected) << to_string(dim);
    ASSERT_GE(dim.range().high, expected) << to_string(dim);
  }
}

TEST(Dim, AProgramGivesEachOfItsSizes) {
  std::mt19937 random(2);
  Bindings bindings;
  bindings.bind(0, 3);
  bindings.bind(1, 7);
  DimProgram program;
  std::vector<std::pair<DimProgram::Slot, int64_t>> expected;
  for (int trial = 0; trial < 5000; ++trial) {
    const auto [dim, value] = random_expression(random, {{kBatch, 3}, {kLength, 7}}, 4);
    expected.emplace_back(program.add(dim), value);
  }
  std::vector<int64_t> values;
  program.evaluate(bindings, values);
  for (const auto& [slot, value] : expected) ASSERT_EQ(values[slot], value);

  bindings.bind(0, INT64_MAX);
  EXPECT_THROW(program.evaluate(bindings, values), Error);
  bindings.unbind(0);
  EXPECT_THROW(program.evaluate(bindings, values), Error);
}

}  // namespace
}  // namespace tk
