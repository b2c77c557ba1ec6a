#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tk {

/// The primitives. Each line gives the inputs, then the attributes in braces, then the meaning.
///
/// Inputs that are computed with share one element type, and so does the result unless it is
/// stated. float16 and bfloat16 are computed in float32; a device may keep that precision from one
/// primitive to the next, but a `cast` always rounds. Integers wrap around. Axes are never
/// negative. `ir/ops.h` has a function that builds each, and `ir/shape_rules.cpp` the rule for
/// each.
// clang-format off
enum class Op : uint8_t {
  // Sources.
  input,     ///< {name, dtype, shape}
  constant,  ///< {value: Tensor}
  dims,      ///< {values: Dims, shape}: an int64 tensor of expressions.
  iota,      ///< {shape, axis}: int64, each element its own index along the axis.

  // Elementwise. Inputs have one rank, and an axis of size 1 broadcasts.
  neg, abs, sign,
  floor, ceil,
  round,  ///< Half to even.
  exp, log, log1p, sqrt, erf, tanh, sigmoid, gelu, gelu_tanh,
  sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,
  is_nan,   ///< Gives bool.
  bit_not,  ///< Like the other bit operations, logical on bool.
  add, sub, mul,
  div,       ///< Integers: truncates; x / 0 is 0.
  rem,       ///< Takes the dividend's sign, as C's % and fmod. Integers: x % 0 is 0.
  pow,       ///< Integers: a negative exponent gives the truncated real result, and 0 for base 0.
  min, max,  ///< NaN if either is.
  equal, less, less_equal,  ///< Give bool.
  /// (int32 or int64 x, size of one element) {what, from_end}: x itself, but the run fails unless
  /// each element is from 0, or from -size if `from_end` is 1, to size - 1. `what` names an element
  /// for the message.
  check_index,
  bit_and, bit_or, bit_xor,
  shift_left, shift_right,  ///< A count that is negative or past the width shifts everything out.
  select,  ///< (bool condition, a, b)
  /// {dtype, saturate}. To a float: nearest, ties to even; `saturate` (0 or 1) is ONNX's, for
  /// float8. To float8e8m0: rounds up. Float to integer: truncates and clamps, NaN gives 0.
  /// Integer to integer: wraps. To bool: x != 0.
  cast,
  bitcast,  ///< {dtype} of the same width.

  // Movement.
  reshape,    ///< {shape}
  transpose,  ///< {order}: axis i of the result is axis order[i] of the input.
  expand,     ///< {shape} of the same rank.
  slice,      ///< {starts: Dims, steps: Ints, shape}: result[i] = x[starts + i * steps], all inside.
  concat,     ///< (x...) {axis}
  pad,        ///< (x, rank-0 fill) {before: Dims, after: Dims}, none negative.
  /// (x, int32 or int64 indices) {axis}: as ONNX's Gather. A negative index counts from the end,
  /// and one that is still outside gives zero bits.
  gather,
  /// (x, values, int64 starts [B or 1]) {axis, size: Dims of one}: x, with zeros after it up to `size`
  /// along the axis, and there `values` from position starts[b] of entry b of the first axis, which
  /// is another. Values that fall outside are dropped. Elements have 8 bits or more. Where x is an
  /// input that nothing else reads and the result an output of its size, they may be the same
  /// memory, and only `values` are written.
  update,

  // Along axes.
  /// {kind: sum|mean|prod|min|max, axes} ascending; they stay, with size 1. min and max give NaN
  /// if an element is. Over no elements: 0, NaN (0 for integers), 1, the highest and the lowest.
  reduce,
  /// {kind: min|max, last}: the int64 position along the last axis, which stays with size 1. Ties go
  /// to the first, or the last if `last` is 1. NaN counts as the extreme.
  arg_reduce,
  scan,       ///< {kind: sum|prod}: inclusive, along the last axis.
  softmax,    ///< Along the last axis.
  /// {epsilon, center}: along the last axis, (x - mean) / sqrt(variance + epsilon); or, if `center`
  /// is 0, x / sqrt(mean(x * x) + epsilon).
  normalize,
  /// {descending, count: Dims of one}: the int64 positions of the first `count` elements along the
  /// last axis in sorted order. Stable; NaN is the greatest.
  sort,

  // Data-dependent movement.
  /// (x [N, ...], int64 indices [M], updates [M, ...]) {kind: none|sum|prod|min|max}: x with rows
  /// combined with their updates, in the order of the indices. A negative index counts from the
  /// end, and one that is still outside is skipped.
  scatter,
  /// (bool mask [N]) {count: Dims of one}: the int64 positions of the first `count` true elements,
  /// then zeros if there are fewer.
  compact,
  /// (float32 boxes [B, N, 4] as y1 x1 y2 x2 with y1 <= y2 and x1 <= x2, int64 order [B, C, M],
  /// float32 rank-0 threshold): bool [B, C, M]. Takes the boxes of each row of `order` in turn, and
  /// keeps one unless its intersection over union with a kept one is above the threshold. An
  /// entry outside [0, N) is not kept.
  suppress,

  // Contractions and windows.
  /// ([..., M, K], [..., K, N]) of one rank; leading axes broadcast. With {in_bytes}, a device may
  /// round the first to 8 bits, in blocks along K.
  matmul,
  /// (x [N, C, spatial...], w [K, C / groups, kernel...]) {groups} and a `Window` with zero padding.
  conv,
  /// (x [N, C, spatial...], w [C, K / groups, kernel...]) {groups} and a `Window`, whose padding is
  /// cut from the result, and may be negative.
  conv_transpose,
  /// (x [N, C, spatial...]) {kind: max|mean, kernel} and a `Window`. Padding is not counted; a window
  /// of padding alone gives what `reduce` gives over no elements.
  pool,
  /// (q [B, H, S, D], k [B, G, T, D], v [B, G, T, E], optional mask, optional lengths) {scale,
  /// causal, zero_masked}: softmax(scale * q k' + mask) v, of shape [B, H, S, E]. Head h reads group
  /// h / (H / G). The mask has any float type and broadcasts to [B, H, S, T]. If `causal` is 1, query
  /// s sees the keys up to s + T - S. `lengths` is int32 and broadcasts to [B, 1, S, 1]: a query sees
  /// no more keys than that, and the keys and values past all lengths of their entry may hold
  /// anything. A row whose scores are all -inf gives NaN, or zeros if `zero_masked` is 1.
  attention,

  // Steps that the host takes. The runtime splits a graph at these, and no device sees them.
  /// (int64 x of constant shape) {symbols: Dims}: binds one fresh symbol to each element, and gives
  /// no tensor. It stays in a graph for as long as one of its symbols is used.
  read_dims,
  /// (x...) {dtypes: names joined by spaces, ranks, shapes: Dims}: results of those types, which the
  /// caller's code computes. `shapes` binds nothing. Other attributes are for whoever loads the code.
  plugin,
  /// (x) {name, unfused}: offers x to a debug listener, and gives no tensor. It is never removed.
  /// `unfused` is 1 if the builder chose the tensor, and 0 if the caller did.
  debug,
  /// {optional seed}: a rank-0 uint64 that is new each time its graph is entered. With a seed, every
  /// context gives the same sequence. It does not split the graph.
  draw,
  /// (rank-0 bool, arguments...) {then, else: graphs that take the arguments; shapes: Dims}.
  /// `shapes` lists the dimensions of all results in order; one that is a fresh symbol is bound
  /// from the tensor that the branch gave.
  branch,
  /// (rank-0 int64 limit, rank-0 bool proceed, carried..., arguments...) {body, carried, shapes}. The
  /// body takes (rank-0 int64 trip, carried..., arguments...) and gives (proceed, carried...,
  /// scanned...). A dimension of a carried input that is a symbol of the body's own is bound anew on
  /// each trip. The results are the carried values, then the scanned ones stacked along a new first
  /// axis; `shapes` is as for `branch`.
  loop,
};
// clang-format on

/// The name that engine files store.
std::string_view to_string(Op op);
std::optional<Op> parse_op(std::string_view name);

constexpr bool is_source(Op op) { return op <= Op::iota; }
constexpr bool is_elementwise(Op op) { return op >= Op::neg && op <= Op::bitcast; }
constexpr bool is_unary(Op op) { return op >= Op::neg && op <= Op::bit_not; }
constexpr bool is_binary(Op op) { return op >= Op::add && op <= Op::shift_right; }
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }
constexpr bool is_movement(Op op) { return op >= Op::reshape && op <= Op::update; }
constexpr bool is_host_step(Op op) { return op >= Op::read_dims; }

/// The `kind` attribute, which is stored by name.
enum class Reduction : uint8_t { none, sum, mean, prod, min, max };
std::string_view to_string(Reduction kind);

}  // namespace tk
