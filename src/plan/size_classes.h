#pragma once

#include <map>

#include "ir/graph.h"

namespace tk {

/// Sorts the sizes that a graph runs at into few classes, in each of which the same kernels are
/// fast: those that round up to the same powers of two.
class SizeClasses {
 public:
  explicit SizeClasses(const Graph& graph);

  /// The largest sizes in the class of `bindings`. Only the graph's own symbols are bound.
  Bindings typical(const Bindings& bindings) const;
  /// The same for a finer class, which also ends halfway between two powers.
  Bindings finely_typical(const Bindings& bindings) const;
  /// The smallest.
  Bindings lowest(const Bindings& bindings) const;
  /// `bindings` with only those symbols.
  Bindings exact(const Bindings& bindings) const;
  /// How many doublings and halvings lie between two classes.
  double distance(const Bindings& a, const Bindings& b) const;
  /// Whether no size in `bindings` is above that in `size_class`.
  bool covers(const Bindings& size_class, const Bindings& bindings) const;

 private:
  Bindings rounded(const Bindings& bindings, int64_t (*round)(int64_t)) const;

  std::map<int, int64_t> highest_;  ///< By symbol.
};

}  // namespace tk
