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
  /// The smallest.
  Bindings lowest(const Bindings& bindings) const;
  /// `bindings` with only those symbols.
  Bindings exact(const Bindings& bindings) const;
  /// How many doublings and halvings lie between two classes.
  double distance(const Bindings& a, const Bindings& b) const;

 private:
  std::map<int, int64_t> highest_;  ///< By symbol.
};

}  // namespace tk
