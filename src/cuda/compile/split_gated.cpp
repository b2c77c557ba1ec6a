#include "cuda/compile/split_gated.h"

#include <algorithm>
#include <utility>

#include "ir/ops.h"

namespace tk::cuda {
namespace {

Value half_of(Value x, int64_t which) {
  return x.dim(-1) == 1 ? x : slice_axis(x, -1, which * x.dim(-1) / 2, x.dim(-1) / 2);
}

/// 0 or 1 if the node is that half of its input's last axis.
std::optional<int64_t> which_half(const Node& node) {
  if (node.op != Op::slice) return std::nullopt;
  Shape shape = node.inputs[0].shape();
  shape.back() = shape.back() / 2;
  Dims starts = node.attributes.dims("starts");
  const Dim start = std::exchange(starts.back(), 0);
  if (node.types[0].shape != shape || starts != Dims(shape.size(), 0) ||
      node.attributes.ints("steps") != Ints(shape.size(), 1) ||
      (start != 0 && start != shape.back())) {
    return std::nullopt;
  }
  return start == 0 ? 0 : 1;
}

}  // namespace

bool GatedSplitter::is_read_in_halves(Value x) const {
  return !uses_.is_output(x) && std::ranges::all_of(uses_.readers(x), [](const Node* reader) {
    return which_half(*reader).has_value();
  });
}

bool GatedSplitter::is_gated_product(Value x) const {
  constexpr int64_t kLeastResults = 1 << 20;
  constexpr int64_t kLeastRows = 128;
  if (!x.is(Op::matmul) || !x.input(1).is(Op::constant) || x.dim(-1) % 64 != 0) return false;
  const Dim count = product(x.shape());
  if (count.range().low < kLeastResults || (count / x.dim(-1)).range().low < kLeastRows)
    return false;
  if (uses_.count(x) != 1 || uses_.is_output(x)) return is_read_in_halves(x);
  const Value sum = uses_.readers(x)[0]->result();
  return sum.is(Op::add) && sum.input(0) == x && sum.input(1).is(Op::constant) &&
         sum.shape() == x.shape() && is_read_in_halves(sum);
}

bool GatedSplitter::is_biased_product(Value x) const {
  return x.is(Op::add) && is_gated_product(x.input(0));
}

Value GatedSplitter::operator()(const Node& node, const Rewriter& into) const {
  const Value x = node.result();
  if (const auto half = which_half(node)) {
    const Value whole = node.inputs[0];
    return is_gated_product(whole) || is_biased_product(whole) ? into[whole].input(*half) : Value();
  }
  if (!is_gated_product(x) && !is_biased_product(x)) return {};
  // The concatenation is there only for the slices to take apart again.
  const Values inputs = into.inputs(node);
  Values halves;
  for (const int64_t half : {0, 1}) {
    const Value left = x.is(Op::add) ? inputs[0].input(half) : inputs[0];
    halves.push_back(
        into.graph().add(node.op, {left, half_of(inputs[1], half)}, node.attributes).result());
  }
  return concat(halves, -1);
}

}  // namespace tk::cuda
