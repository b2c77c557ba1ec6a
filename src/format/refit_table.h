#pragma once

// What an engine keeps so that its weights can be replaced.

#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/log.h"
#include "ir/graph.h"

namespace tk {

/// A layer that reads some weights.
struct WeightsUse {
  std::string layer;
  int role = 0;  ///< The value of `nvinfer1::WeightsRole`.
};

/// A tensor as the model has it, before anything was folded into it.
struct NamedWeights {
  std::string name;  ///< Unique within an engine.
  DType dtype = DType::f32;
  Ints shape;
  std::vector<WeightsUse> uses;
  bool is_from_onnx = false;
  /// Whether it is offered for refitting. The others are kept to check a new model against.
  bool is_listed = false;
  /// The digest of its bytes, if the engine is right for no other values.
  std::optional<Digest> required;

  size_t byte_size() const { return tk::byte_size(dtype, element_count(shape)); }
};

struct RefitTable {
  std::vector<NamedWeights> weights;
  /// Computes each of `derived` from the named weights. It has no symbols and no host steps.
  std::shared_ptr<const Graph> recipes;
  /// For each input of `recipes`, the position in `weights` of the bytes that it takes.
  std::vector<int> sources;
  /// The constants of the engine's graph that a refit writes, each known there by its derivation.
  std::vector<Tensor> derived;
  /// The sorted digests of the parts of the ONNX model. Empty if the engine was not built from one,
  /// or was built before they were kept.
  std::vector<uint64_t> structure;
};

/// Fails unless the parts of a table that was read from a file fit together.
void check_refit_table(const RefitTable& table);

/// The nodes of the recipes that one of the derived constants needs, in order.
std::vector<const Node*> recipe_of(const RefitTable& table, size_t derived);
/// The position in `weights` that an input of the recipes takes.
int source_of(const RefitTable& table, const Node& input);

/// Nothing unless `value`, which is one of the derived constants, has overflowed half precision.
std::optional<std::string> describe_overflow(const RefitTable& table, size_t derived,
                                             const Tensor& value);

}  // namespace tk
