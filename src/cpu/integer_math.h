#pragma once

// Loops over int64 arrays, for the index arithmetic in chains. Booleans are floats, 0 and 1. A
// result may replace an operand.

#include <cstdint>

#include "base/dtype.h"
#include "eval/wide.h"
#include "ir/op.h"

namespace tk::cpu {

/// Whether a chain holds the type in int64, rather than in float32.
constexpr bool is_index_type(DType type) { return type == DType::i32 || type == DType::i64; }

constexpr bool has_integer_loop(Op op) {
  return op == Op::neg || op == Op::abs || op == Op::select ||
         (is_binary(op) && op != Op::pow && op != Op::check_index && op < Op::shift_left);
}

/// As `host::load`, with this processor's widest vectors.
void load_run(DType type, const std::byte* data, host::Run run, int64_t* values);
/// Arithmetic that wraps around as `type` does. A unary primitive ignores `y`.
void map_integers(Op op, DType type, const int64_t* x, const int64_t* y, int64_t* result,
                  int64_t count);
void compare_integers(Op op, const int64_t* x, const int64_t* y, float* result, int64_t count);
void select_integers(const float* condition, const int64_t* x, const int64_t* y, int64_t* result,
                     int64_t count);
/// x < limit ? x + size : x, in the arithmetic of `type`.
void wrap_integers(DType type, const int64_t* x, const int64_t* limit, const int64_t* size,
                   int64_t* result, int64_t count);
/// Whether each is at least `low` and less than `end`.
bool all_between(const int64_t* x, int64_t count, int64_t low, int64_t end);

}  // namespace tk::cpu
