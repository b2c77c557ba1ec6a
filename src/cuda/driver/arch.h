#pragma once

// What is known of each generation of GPU. Everything else asks a row for a feature, and never
// compares a compute capability.

#include <cstdint>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace tk::cuda {

/// A block's part of a product in the kernels that use `mma.sync`.
struct MmaTile {
  int m, n, warp_m;
  int warp_n = 32;
  int row_size = 64;  ///< The bytes along k in a stage.
  int stages = 2;
  int teams = 1;  ///< Of warps, which share the depth of each stage.
  /// The tile is the likeliest to be fastest once each multiprocessor gets this many results.
  int64_t least_share = 0;

  int threads() const { return 32 * teams * (m / warp_m) * (n / warp_n); }
  int shared_size() const { return stages * (m + n) * (row_size + 16); }
};

struct Arch {
  int capability;  ///< 90 for 9.0. A row serves the GPUs from this one up to the next row.
  std::string_view name;
  std::string_view suffix;  ///< Of the compiler's target: "a" gives the generation's own features.
  /// The limits on shared memory in bytes. A GPU reports its own, which go first.
  int shared_per_block;
  int shared_per_multiprocessor;
  int threads_per_multiprocessor;

  bool mma_bf16_and_tf32;  ///< Every row has float16 and 8-bit integers.
  bool mma_float8;
  bool cp_async;
  bool wgmma;       ///< With TMA to feed it.
  bool pdl;         ///< Programmatic dependent launch.
  int max_cluster;  ///< Blocks that can share their shared memory.

  std::span<const MmaTile> tiles;  ///< From the smallest up.

  /// Whether `mma.sync` multiplies this type, float32 as TF32.
  bool has_mma(DType dtype) const;
};

/// From the oldest on.
std::span<const Arch> architectures();
/// Null for a GPU that is older than all rows.
const Arch* find_arch(int capability);

}  // namespace tk::cuda
