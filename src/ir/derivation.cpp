#include "ir/derivation.h"

#include <algorithm>

#include "ir/ops.h"

namespace tk {
namespace {

/// Bounds every recursion here, and that of the destructor. A longer chain fixes its weights.
constexpr int kMaxDepth = 256;

/// Remembers a "no", which keeps the search linear.
bool reaches_source(const Derivation& derivation) {
  if (derivation.is_fixed) return false;
  if (derivation.operands.empty()) return true;
  for (const auto& operand : derivation.operands) {
    if (reaches_source(*operand)) return true;
  }
  derivation.is_fixed = true;
  return false;
}

void fix(const Derivation& derivation) {
  if (derivation.is_fixed) return;
  derivation.is_fixed = true;
  for (const auto& operand : derivation.operands) fix(*operand);
}

Tensor with(const Tensor& tensor, Derivation derivation) {
  return tensor.with_derivation(std::make_shared<const Derivation>(std::move(derivation)));
}

}  // namespace

Tensor as_source(const Tensor& tensor, int source, Freedom freedom) {
  return with(tensor, {.value = tensor, .source = source, .freedom = freedom});
}

Tensor derived(Tensor result, const Node& node, std::span<const Tensor> inputs) {
  if (std::ranges::none_of(inputs, is_rewritten)) return result;
  Derivation derivation{.op = node.op, .attributes = node.attributes};
  for (const Tensor& input : inputs) {
    const auto& operand = derivation.operands.emplace_back(
        is_rewritten(input) ? input.derivation()
                            : std::make_shared<const Derivation>(Derivation{
                                  .value = input.with_derivation(nullptr), .is_fixed = true}));
    derivation.freedom = std::max(derivation.freedom, operand->freedom);
    derivation.depth = std::max(derivation.depth, operand->depth + 1);
  }
  if (derivation.depth <= kMaxDepth) return with(result, std::move(derivation));
  fix(derivation);
  return result;
}

Tensor reinterpreted(const Tensor& tensor, DType dtype, Ints shape) {
  Tensor result(dtype, std::move(shape), tensor.bytes());
  if (!is_rewritten(tensor)) return result;
  const Derivation& original = *tensor.derivation();
  if (original.op != Op::constant) {
    fix(original);
    return result;
  }
  return with(result, {.operands = {tensor.derivation()},
                       .value = result,
                       .source = original.source,
                       .freedom = original.freedom});
}

bool is_rewritten(const Tensor& tensor) {
  return tensor.derivation() && reaches_source(*tensor.derivation());
}

bool is_refittable(const Tensor& tensor) {
  return is_rewritten(tensor) && tensor.derivation()->freedom != Freedom::none;
}

bool may_read(const Tensor& tensor) {
  return !is_rewritten(tensor) || tensor.derivation()->freedom != Freedom::full;
}

void fix(const Tensor& tensor) {
  if (is_refittable(tensor)) fix(*tensor.derivation());
}

Value DerivationWriter::write(const Derivation& derivation) {
  if (const auto found = written_.find(&derivation); found != written_.end()) return found->second;
  Value value;
  if (derivation.op == Op::constant) {
    value = reaches_source(derivation) ? leaf_(derivation) : constant(graph_, derivation.value);
  } else {
    Values inputs;
    for (const auto& operand : derivation.operands) inputs.push_back(write(*operand));
    value = graph_.add(derivation.op, std::move(inputs), derivation.attributes).result();
  }
  return written_[&derivation] = value;
}

}  // namespace tk
