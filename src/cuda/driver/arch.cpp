#include "cuda/driver/arch.h"

#include <array>

namespace tk::cuda {
namespace {

// The shares were measured on an H100, except that of each list's last tile. The other two lists
// are cut down until two blocks fit in a multiprocessor's shared memory, or one of their first or
// last tile.
// clang-format off
constexpr auto kDeepTiles = std::to_array<MmaTile>({
// block     warp    row  stages teams share
  {32,  32,  16, 32, 256, 4,     2,    0},
  {32,  64,  16, 32, 128, 6,     1,    1100},
  {64,  64,  32, 32, 128, 4,     1,    2048},
  {64,  64,  32, 32, 128, 3,     1,    4096},
  {128, 64,  32, 32, 128, 3,     1,    8192},
  {128, 128, 64, 32, 128, 3,     1,    12288},
  {128, 128, 64, 64, 64,  4,     1,    32768},
});
constexpr auto kShallowTiles = std::to_array<MmaTile>({
  {32,  32,  16, 32, 256, 4,     2,    0},
  {32,  64,  16, 32, 128, 3,     1,    1100},
  {64,  64,  32, 32, 64,  4,     1,    2048},
  {128, 64,  32, 32, 64,  3,     1,    8192},
  {128, 128, 64, 32, 64,  2,     1,    12288},
  {256, 128, 64, 64, 64,  3,     1,    98304},
});
// Without `cp.async` a stage waits in registers, so more than two gain nothing.
constexpr auto kTwoStageTiles = std::to_array<MmaTile>({
  {32,  32,  16, 32, 256, 2,     2,    0},
  {32,  64,  16, 32, 128, 2,     1,    1100},
  {64,  64,  32, 32, 64,  2,     1,    2048},
  {128, 64,  32, 32, 64,  2,     1,    8192},
  {128, 128, 64, 32, 64,  2,     1,    12288},
  {256, 128, 64, 64, 64,  2,     1,    98304},
});
// clang-format on

constexpr int kKiB = 1024;

// clang-format off
constexpr auto kArchitectures = std::to_array<Arch>({
//                             shared memory for a        threads  bf16,  float8 cp.    wgmma  PDL    cluster
//                             block       multiprocessor          TF32          async
  {75,  "Turing",        "",   64 * kKiB,  64 * kKiB,     1024,    false, false, false, false, false, 1, kTwoStageTiles},
  {80,  "Ampere A100",   "",   163 * kKiB, 164 * kKiB,    2048,    true,  false, true,  false, false, 1, kDeepTiles},
  {86,  "Ampere",        "",   99 * kKiB,  100 * kKiB,    1536,    true,  false, true,  false, false, 1, kShallowTiles},
  {87,  "Orin",          "",   163 * kKiB, 164 * kKiB,    1536,    true,  false, true,  false, false, 1, kDeepTiles},
  {89,  "Ada",           "",   99 * kKiB,  100 * kKiB,    1536,    true,  true,  true,  false, false, 1, kShallowTiles},
  {90,  "Hopper",        "a",  227 * kKiB, 228 * kKiB,    2048,    true,  true,  true,  true,  true,  8, kDeepTiles},
  {100, "Blackwell",     "",   227 * kKiB, 228 * kKiB,    2048,    true,  true,  true,  false, true,  8, kDeepTiles},
  {120, "Blackwell RTX", "",   99 * kKiB,  100 * kKiB,    1536,    true,  true,  true,  false, true,  8, kShallowTiles},
});
// clang-format on

}  // namespace

bool Arch::has_mma(DType dtype) const {
  switch (dtype) {
    case DType::f16:
    case DType::i8:
    case DType::u8: return true;
    case DType::bf16:
    case DType::f32: return mma_bf16_and_tf32;
    case DType::f8e4m3fn:
    case DType::f8e5m2: return mma_float8;
    default: return false;
  }
}

std::span<const Arch> architectures() { return kArchitectures; }

const Arch* find_arch(int capability) {
  const Arch* found = nullptr;
  for (const Arch& arch : kArchitectures) {
    if (arch.capability <= capability) found = &arch;
  }
  return found;
}

}  // namespace tk::cuda
