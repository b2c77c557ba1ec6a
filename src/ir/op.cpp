#include "ir/op.h"

#include <array>

namespace tk {
namespace {

// clang-format off
constexpr auto kNames = std::to_array<std::string_view>({
    "input", "constant", "dims", "iota", "neg", "abs", "sign", "floor", "ceil", "round", "exp",
    "log", "log1p", "sqrt", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh", "sin", "cos", "tan",
    "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "is_nan", "bit_not", "add",
    "sub", "mul", "div", "rem", "pow", "min", "max", "equal", "less", "less_equal", "check_index",
    "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "select", "cast", "bitcast",
    "reshape", "transpose", "expand", "slice", "concat", "pad", "gather", "update", "reduce",
    "arg_reduce", "scan", "softmax", "normalize", "sort", "scatter", "compact", "suppress",
    "matmul", "conv", "conv_transpose", "pool", "attention", "read_dims", "plugin", "debug",
    "draw", "branch", "loop",
});
// clang-format on
static_assert(kNames.size() == static_cast<size_t>(Op::loop) + 1);

}  // namespace

std::string_view to_string(Op op) { return kNames.at(static_cast<size_t>(op)); }

std::optional<Op> parse_op(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Op>(i);
  }
  return std::nullopt;
}

std::string_view to_string(Reduction kind) {
  constexpr auto names =
      std::to_array<std::string_view>({"none", "sum", "mean", "prod", "min", "max"});
  return names.at(static_cast<size_t>(kind));
}

}  // namespace tk
