#pragma once

// In a refittable engine, a constant remembers how it follows from the weights that a refit
// replaces. `evaluate` extends the record, so whatever folds constants keeps it without knowing.

#include <functional>
#include <span>
#include <unordered_map>

#include "ir/graph.h"

namespace tk {

/// What a refit may do to a weight's values, and so what a pass may do with them.
enum class Freedom : uint8_t {
  none,    ///< They come back the same. A pass may rely on them.
  scalar,  ///< They may change, unless a pass needs them as part of a formula and calls `fix`.
  full,    ///< They may change. No pass reads them.
};

/// A primitive applied to other derivations, or a leaf, whose `op` is `constant`.
struct Derivation {
  Op op = Op::constant;
  Attributes attributes;
  std::vector<std::shared_ptr<const Derivation>> operands;
  Tensor value;     ///< Of a leaf.
  int source = -1;  ///< The number of the weights that a leaf stands for.
  Freedom freedom = Freedom::none;
  int depth = 0;
  /// It is an ordinary constant after all. Only a build sets this, on its one thread.
  mutable bool is_fixed = false;
};

/// `tensor` as the weights of number `source`.
Tensor as_source(const Tensor& tensor, int source, Freedom freedom);
/// `result`, which `node` gave for `inputs`, with a derivation if one of those has one.
Tensor derived(Tensor result, const Node& node, std::span<const Tensor> inputs);
/// The same bytes as another type.
Tensor reinterpreted(const Tensor& tensor, DType dtype, Ints shape);

/// Whether a refit writes the tensor, with the same values or with others. A device must keep it in
/// memory, apart from any other that happens to be equal.
bool is_rewritten(const Tensor& tensor);
/// Whether a refit may change its values.
bool is_refittable(const Tensor& tensor);
/// Whether a pass may read the values. One whose result is right only for these calls `fix`.
bool may_read(const Tensor& tensor);
/// The weights that the values follow from can no longer be changed.
void fix(const Tensor& tensor);

/// Turns derivations into primitives, each once.
class DerivationWriter {
 public:
  /// Gives the value in the graph for a leaf that is not fixed.
  using Leaf = std::function<Value(const Derivation& leaf)>;

  DerivationWriter(Graph& graph, Leaf leaf) : graph_(graph), leaf_(std::move(leaf)) {}
  Value write(const Derivation& derivation);

 private:
  Graph& graph_;
  Leaf leaf_;
  std::unordered_map<const Derivation*, Value> written_;
};

}  // namespace tk
