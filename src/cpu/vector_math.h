#pragma once

// Loops over float32 arrays, compiled for several instruction sets. A result may replace an
// operand.

#include <cstdint>

#include "base/dtype.h"
#include "eval/wide.h"
#include "ir/op.h"

namespace tk::cpu {

/// Applies an elementwise primitive other than a cast. Booleans are 0 and 1.
void map_floats(Op op, const float* const* operands, float* result, int64_t count);

/// Whether the two functions below cast to `type`. They take masks, and what quantized models cast
/// to.
constexpr bool has_vector_cast(DType type, bool saturate) {
  return type == DType::i8 || type == DType::u8 || type == DType::boolean ||
         (saturate && (type == DType::f8e4m3fn || type == DType::f8e5m2));
}
void cast_floats(DType type, const float* x, uint8_t* result, int64_t count);
/// The same cast, and back to float32.
void narrow_floats(DType type, const float* x, float* result, int64_t count);
/// As `host::load`, with this processor's widest vectors for the types that chains read most.
void load_run(DType type, const std::byte* data, host::Run run, float* values);
/// Whether an element is finite, but infinite in float16.
bool overflows_f16(const float* x, int64_t count);

/// The sum, for `sum` and `mean`, or the extreme.
double fold_floats(Reduction kind, const float* x, int64_t count);
/// Folds each row into its own total.
void fold_rows_into(Reduction kind, const float* x, double* totals, int64_t rows, int64_t width);
/// Folds each element into its own total.
void fold_floats_into(Reduction kind, const float* x, double* totals, int64_t count);
float dot_floats(const float* a, const float* b, int64_t count);

/// Replaces x by `scale * x + shift`, where `shift` may be null.
void scale_floats(float* x, float scale, const float* shift, int64_t count);
/// Writes exp(x - the greatest x), and gives their sum: 0 if every x is -inf.
float softmax_terms(const float* x, float* result, int64_t count);
void softmax_rows(const float* x, float* result, int64_t rows, int64_t width);
void normalize_rows(const float* x, float* result, int64_t rows, int64_t width, double epsilon,
                    bool center);

}  // namespace tk::cpu
