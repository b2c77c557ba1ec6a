#pragma once

// A chain as a little program, whose registers are tiles.

#include <array>

#include "cpu/kernels.h"

namespace tk::cpu::chain {

constexpr int64_t kTileElements = 1024;

/// Registers are numbered with the chain's inputs first, then one for each instruction. One
/// holds int64 if its type is an index type, and float32 otherwise.
struct Instruction {
  Op op;
  std::array<size_t, 3> operands{};
  DType dtype;
  size_t slot = 0;  ///< The storage of its result.
  bool on_integers = false;
  bool flag = false;  ///< A cast's `saturate`, a normalization's `center`, or that a select wraps.
  double epsilon = 0;
  int site = 0;  ///< Of a cast that is watched for overflow.
};

struct Input : Operand {
  /// Only values fill a register. A gather reads its table, and the indices of rows, in place.
  enum class Role : uint8_t { values, table, row_indices };
  Role role = Role::values;
  int64_t axis = 0;  ///< Of the gather.
};

struct Code {
  std::vector<Input> inputs;
  std::vector<Instruction> instructions;
  size_t answer = 0;  ///< The register to store or to reduce.
  bool answers_integers = false;
  DType dtype;
  bool saturate = true;
  Reduction reduction = Reduction::none;
  bool whole_rows = false;
  bool transposes = false;  ///< The result does not lie in the order of the loops.
  int site = 0;             ///< If the store is watched for overflow.
  void* const* status = nullptr;
  bool has_integers = false;
  size_t slots = 0;

  DType widest() const { return has_integers ? DType::i64 : DType::f32; }
  int64_t tile_elements() const { return kTileElements / (has_integers ? 2 : 1); }
};

Code compile(const Problem& problem);

}  // namespace tk::cpu::chain
