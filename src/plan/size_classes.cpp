#include "plan/size_classes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/rewrite.h"

namespace tk {
namespace {

/// A symbol need not be: the bounds of a slice may be negative, or the largest integer.
bool is_size(int64_t value) { return value > 0 && value <= INT32_MAX; }

int64_t next_power_of_two(int64_t size) { return std::bit_ceil(static_cast<uint32_t>(size)); }

}  // namespace

SizeClasses::SizeClasses(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    for_each_dim(*node, [&](const Dim& dim) {
      for_each_variable(dim, [&](const Atom& atom) { highest_.emplace(atom.id, atom.range.high); });
    });
  }
}

Bindings SizeClasses::typical(const Bindings& bindings) const {
  Bindings rounded;
  for (const auto& [symbol, highest] : highest_) {
    const int64_t value = bindings.find(symbol).value_or(0);
    rounded.bind(symbol, is_size(value) ? std::min(next_power_of_two(value), highest) : value);
  }
  return rounded;
}

Bindings SizeClasses::lowest(const Bindings& bindings) const {
  Bindings rounded;
  for (const auto& [symbol, highest] : highest_) {
    const int64_t value = bindings.find(symbol).value_or(0);
    rounded.bind(symbol, is_size(value) ? next_power_of_two(value) / 2 + 1 : value);
  }
  return rounded;
}

Bindings SizeClasses::exact(const Bindings& bindings) const {
  Bindings own;
  for (const auto& [symbol, highest] : highest_)
    own.bind(symbol, bindings.find(symbol).value_or(0));
  return own;
}

double SizeClasses::distance(const Bindings& a, const Bindings& b) const {
  double sum = 0;
  for (const auto& [symbol, highest] : highest_) {
    const auto x = static_cast<double>(a.find(symbol).value_or(0));
    const auto y = static_cast<double>(b.find(symbol).value_or(0));
    if (x != y) sum += x > 0 && y > 0 ? std::abs(std::log2(x / y)) : INFINITY;
  }
  return sum;
}

}  // namespace tk
