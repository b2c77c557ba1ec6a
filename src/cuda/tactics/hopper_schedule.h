#pragma once

// The shapes that `kernels/hopper_matmul.cuh` can take, and a cost model that ranks them.

#include <cstdint>
#include <string>
#include <vector>

namespace tk::cuda {

struct Gpu;

struct HopperProblem {
  int64_t batch, rows, columns;
  int element_size;
  int row_size;          ///< The bytes of depth in one step.
  int64_t steps;         ///< In the whole depth.
  bool im2col;           ///< The left operand is an image under a window.
  int shifts;            ///< The taps that may share a tile of it,
  int reach;             ///< the rows that this adds to a tile,
  int64_t shifted_rows;  ///< and the rows of the product then.
  bool shuffled;     ///< The map of the right operand orders its columns, and can multicast them.
  int column_step;   ///< A tile's width is a multiple of this.
  bool ragged;       ///< The rows of the result are not whole runs of eight.
  bool rewrites;     ///< The left operand has a prologue, which is applied to its tiles.
  bool normalizes;   ///< Its rows are to be normalized.
  bool measures;     ///< The rows of the result are to be normalized.
  int epilogue_ops;  ///< For each element.
  bool is_exact;     ///< Otherwise the sizes are only typical, and a block may get more tiles.
  int64_t fewest_rows;  ///< A schedule should be fast for all from these to `rows`.
};

struct HopperSchedule {
  int tile_m, tile_n;
  int groups = 1;
  int ping_pong = 1;
  int split_k = 1;
  int multicast = 1;
  int blocks_per_sm = 1;  ///< Blocks that a multiprocessor has room for.
  int shifts = 1;
  int stages = 0;
  int slots_a = 0;
  bool sums_in_ring = false;
  int shared_size = 0;

  int rows_of_a(const HopperProblem& problem) const {
    return tile_m + (shifts > 1 ? problem.reach : 0);
  }
  /// Of a persistent grid.
  int64_t most_blocks(const Gpu& gpu) const;
  /// Sums in each thread's registers.
  int sums() const { return tile_m * tile_n / (128 * groups / ping_pong); }
  /// Warpgroups with many sums borrow the registers of one more, in which only one thread works.
  /// A norm takes at least two more warps.
  int threads(const HopperProblem& problem) const {
    const bool borrows = groups > 1 && sums() > (problem.measures && groups > 2 ? 32 : 64);
    return 128 * groups + (borrows ? 128 : problem.normalizes ? 96 : 32);
  }
};

std::string to_string(const HopperSchedule& schedule);

/// The most promising schedules, best first.
std::vector<HopperSchedule> hopper_schedules(const HopperProblem& problem, const Gpu& gpu);

}  // namespace tk::cuda
