#pragma once

#include <map>

#include "ir/graph.h"

namespace tk {

/// Sorts the sizes that a graph runs at into few classes, in each of which the same kernels are
/// fast: those that round up to the same powers of two.
///
/// Products are tiled for their rows, of which several sizes may be *factors*, as a batch and a
/// length are. What rounding adds to one is taken from the next, so that the rows too stay within a
/// doubling: 5 × 130 is of the class 4 × 256, and 5 × 250 of 8 × 256.
class SizeClasses {
 public:
  explicit SizeClasses(const Graph& graph);

  /// The sizes with the most work in the class of `bindings`. Only the graph's own symbols are
  /// bound.
  Bindings typical(const Bindings& bindings) const;
  /// The same for a finer class, which also ends halfway between two powers.
  Bindings finely_typical(const Bindings& bindings) const;
  /// Those with about the least, given the typical ones.
  Bindings lowest(const Bindings& size_class) const;
  /// `bindings` with only those symbols.
  Bindings exact(const Bindings& bindings) const;
  /// How many doublings and halvings lie between two classes.
  double distance(const Bindings& a, const Bindings& b) const;
  /// Whether `size_class` has at least the work of `bindings`.
  bool covers(const Bindings& size_class, const Bindings& bindings) const;

 private:
  struct Symbol {
    Range range;
    bool is_factor = false;
  };

  Bindings rounded(const Bindings& bindings, int64_t (*round)(int64_t)) const;
  /// Gives `visit` both values of each symbol. Those of a factor include the inner ones.
  void compare(const Bindings& a, const Bindings& b, auto visit) const;

  /// By id from the last, so that an input's inner axes come before its outer ones.
  std::map<int, Symbol, std::greater<>> symbols_;
};

}  // namespace tk
