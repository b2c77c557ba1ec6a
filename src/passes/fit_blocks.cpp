#include "passes/fit_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "eval/wide.h"

namespace tk {
namespace {

constexpr float kLargestCode = 15;
/// How many steps of a candidate grid the block's range spans. Past 15, its ends are clipped.
constexpr std::array kSpans = {14.0F, 14.25F, 14.5F, 14.75F, 15.0F, 15.25F,
                               15.5F, 15.75F, 16.0F, 16.5F,  17.0F};

// A width that every processor has, so that sums are taken in one order everywhere.
using Floats [[gnu::vector_size(16)]] = float;
using Block = std::array<Floats, kInt4Block / 4>;

float sum(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }

/// The nearest whole numbers that a code less `zero` can be. A NaN gives the lowest.
Floats nearest_steps(Floats x, float zero) {
  constexpr float kRounder = 0x1.8p23;
  const Floats low = Floats{} - zero;
  const Floats high = low + kLargestCode;
  x = x > low ? x : low;
  x = x < high ? x : high;
  return (x + kRounder) - kRounder;
}

struct Grid {
  float scale = 0;
  float zero = 0;
};

/// Rounds to each candidate grid, and then takes the scale that fits those codes best.
Grid choose_grid(Block block) {
  float low = 0;
  float high = 0;
  for (const float x : std::bit_cast<std::array<float, kInt4Block>>(block)) {
    low = std::min(low, x);
    high = std::max(high, x);
  }
  const float range = high - low;
  if (range == 0) return {};
  for (Floats& x : block) x /= range;
  const float middle = (high / range + low / range) / 2;

  Grid best;
  float most_explained = 0;
  for (const float span : kSpans) {
    const float below = std::floor(kLargestCode / 2 - middle * span);
    for (const float zero : {below, below + 1}) {
      if (zero < 0 || zero > kLargestCode) continue;
      Floats products = {};
      Floats squares = {};
      for (const Floats x : block) {
        const Floats steps = nearest_steps(x * span, zero);
        products += steps * x;
        squares += steps * steps;
      }
      const float scale = sum(products) / sum(squares);
      if (const float explained = scale * sum(products); explained > most_explained) {
        most_explained = explained;
        best = {scale * range, zero};
      }
    }
  }
  return best;
}

}  // namespace

FittedBlocks fit_blocks(const Tensor& matrix, DType scale_type) {
  const Ints per_block = {matrix.shape()[0], matrix.shape()[1] / kInt4Block, 1};
  FittedBlocks fitted = {Tensor(DType::u4, matrix.shape()), Tensor(DType::u4, per_block),
                         Tensor(scale_type, per_block)};
  // An odd number of zero points leaves half a byte over, which goes into the engine too.
  std::fill_n(fitted.zeros.data<uint8_t>(), fitted.zeros.bytes().size(), 0);
  uint8_t* codes = fitted.codes.data<uint8_t>();
  for (int64_t index = 0; index < fitted.scales.size(); ++index) {
    std::array<float, kInt4Block> values;
    host::load(matrix.dtype(), matrix.bytes().data(), {index * kInt4Block, kInt4Block},
               values.data());
    const auto block = std::bit_cast<Block>(values);
    const Grid grid = choose_grid(block);
    fitted.zeros.set_real(index, grid.zero);
    fitted.scales.set_real(index, grid.scale);

    const auto scale = static_cast<float>(fitted.scales.real(index));
    Floats errors = {};
    Floats squares = {};
    for (const Floats x : block) {
      const Floats steps = scale == 0 ? Floats{} : nearest_steps(x / scale, grid.zero);
      for (const int i : {0, 2}) {
        *codes++ = static_cast<uint8_t>((steps[i] + grid.zero) + 16 * (steps[i + 1] + grid.zero));
      }
      const Floats error = x - steps * scale;
      errors += error * error;
      squares += x * x;
    }
    fitted.squared_error += sum(errors);
    fitted.squared_norm += sum(squares);
  }
  return fitted;
}

}  // namespace tk
