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

Bindings SizeClasses::rounded(const Bindings& bindings, int64_t (*round)(int64_t)) const {
  Bindings own;
  for (const auto& [symbol, highest] : highest_) {
    const int64_t value = bindings.find(symbol).value_or(0);
    own.bind(symbol, is_size(value) ? std::min(round(value), std::max(highest, value)) : value);
  }
  return own;
}

Bindings SizeClasses::typical(const Bindings& bindings) const {
  return rounded(bindings, next_power_of_two);
}

Bindings SizeClasses::finely_typical(const Bindings& bindings) const {
  return rounded(bindings, [](int64_t size) {
    const int64_t halfway = next_power_of_two(size) / 4 * 3;
    return size <= halfway ? halfway : next_power_of_two(size);
  });
}

Bindings SizeClasses::lowest(const Bindings& bindings) const {
  return rounded(bindings, [](int64_t size) { return next_power_of_two(size) / 2 + 1; });
}

Bindings SizeClasses::exact(const Bindings& bindings) const {
  return rounded(bindings, [](int64_t size) { return size; });
}

bool SizeClasses::covers(const Bindings& size_class, const Bindings& bindings) const {
  return std::ranges::all_of(highest_, [&](const auto& entry) {
    return bindings.find(entry.first) <= size_class.find(entry.first);
  });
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
