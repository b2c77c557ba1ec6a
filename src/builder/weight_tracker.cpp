#include "builder/weight_tracker.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "ir/derivation.h"
#include "ir/ops.h"

namespace tk {
namespace {

/// Zeros, and one value so low that it hides a key from attention.
bool is_mask(const Tensor& tensor) {
  constexpr double kHighestFill = -1e4;
  double fill = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.real(i);
    if (fill == 0) fill = value;
    if (value != 0 && (value != fill || value > kHighestFill)) return false;
  }
  return fill != 0;
}

/// Whether a tensor says what the model computes, rather than being something that it learned:
/// sizes, positions, masks, and the zero points of symmetric quantization.
bool is_structure(const NetworkWeights& weights) {
  const Tensor& tensor = weights.value;
  const DType dtype = tensor.dtype();
  if (dtype == DType::i64 || dtype == DType::boolean) return true;
  if (tensor.size() == 1 && (weights.is_literal || !is_float(dtype))) return true;
  if (bit_width(dtype) > 8) return is_float(dtype) && tensor.shape().size() >= 2 && is_mask(tensor);
  return tensor.shape().size() < 2 && tensor.bytes().view().find_first_not_of('\0') == size_t(-1);
}

/// Nothing for weights that become ordinary constants.
std::optional<Freedom> freedom_of(const NetworkWeights& weights, RefitMode mode) {
  if (weights.value.size() == 0) return std::nullopt;
  if (mode == RefitMode::individual) {
    return weights.is_marked ? std::optional(Freedom::full) : std::nullopt;
  }
  if (is_structure(weights)) return std::nullopt;
  if (mode == RefitMode::identical) {
    return weights.value.size() > 1 ? std::optional(Freedom::none) : std::nullopt;
  }
  return weights.value.size() == 1 ? Freedom::scalar : Freedom::full;
}

void collect_derived(const Graph& graph, std::unordered_set<const Derivation*>& seen,
                     std::vector<Tensor>& found) {
  for (const Node* node : graph.nodes()) {
    for (const Attribute& attribute : node->attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) {
        if (is_rewritten(*tensor) && seen.insert(tensor->derivation().get()).second) {
          found.push_back(*tensor);
        }
      } else if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data)) {
        collect_derived(**inner, seen, found);
      }
    }
  }
}

}  // namespace

WeightTracker::WeightTracker(const Network& network, RefitMode mode)
    : mode_(mode), weights_(list_weights(network)), is_lowered_(weights_.size()) {
  for (int position = 0; position < std::ssize(weights_); ++position) {
    NetworkWeights& weights = weights_[position];
    if (const auto freedom = freedom_of(weights, mode)) {
      weights.value = as_source(weights.value, position, *freedom);
    }
    const Tensor& value = weights.value;
    for (const auto& [tensor, shape] : weights.tensors) {
      const bool is_same = shape == value.shape();
      tensors_[tensor] = {position, is_same ? value : reinterpreted(value, value.dtype(), shape)};
    }
  }
}

const Tensor* WeightTracker::lower(const NetworkTensor& tensor) {
  const auto found = tensors_.find(&tensor);
  if (found == tensors_.end()) return nullptr;
  const auto& [position, value] = found->second;
  is_lowered_[position] = true;
  return &value;
}

std::shared_ptr<RefitTable> WeightTracker::finish(const Graph& graph, const Log& log) {
  const auto table = std::make_shared<RefitTable>();
  std::unordered_set<const Derivation*> seen;
  collect_derived(graph, seen, table->derived);

  const std::shared_ptr<Graph> recipes = graph.relative();
  std::vector<bool> is_source(weights_.size());
  DerivationWriter writer(*recipes, [&](const Derivation& leaf) {
    table->sources.push_back(leaf.source);
    is_source[leaf.source] = true;
    return recipes->add_input("", {leaf.value.dtype(), to_shape(leaf.value.shape())});
  });
  for (const Tensor& tensor : table->derived) {
    recipes->add_output("", writer.write(*tensor.derivation()));
  }
  table->recipes = recipes;

  for (size_t i = 0; i < weights_.size(); ++i) {
    const NetworkWeights& weights = weights_[i];
    NamedWeights& entry = table->weights.emplace_back(weights.description);
    if (!is_lowered_[i] || (mode_ == RefitMode::individual && !weights.is_marked)) continue;
    const bool is_identical = mode_ == RefitMode::identical;
    entry.is_listed = is_identical ? is_rewritten(weights.value) : is_source[i];
    if (is_identical || !entry.is_listed) entry.required = digest(weights.value.bytes().view());
    if (mode_ == RefitMode::individual && !entry.is_listed) {
      log(Severity::warning, str("the weights '{}' are marked as refittable, but cannot change: "
                                 "they decide sizes or which operations run",
                                 entry.name));
    }
  }
  for (size_t i = 0; i < table->derived.size(); ++i) {
    if (!is_refittable(table->derived[i])) continue;
    if (const auto overflow = describe_overflow(*table, i, table->derived[i])) {
      log(Severity::warning, *overflow);
    }
  }
  return table;
}

}  // namespace tk
