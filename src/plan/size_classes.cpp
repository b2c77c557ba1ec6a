#include "plan/size_classes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "ir/rewrite.h"

namespace tk {
namespace {

/// A symbol need not be: the bounds of a slice may be negative, or the largest integer.
bool is_size(int64_t value) { return value > 0 && value <= INT32_MAX; }

int64_t next_power_of_two(int64_t size) { return std::bit_ceil(static_cast<uint32_t>(size)); }

/// The symbols that each multiply the number of elements by themselves, as none of a sum does.
std::set<int> factors_of(const Shape& shape) {
  std::set<int> factors;
  for (const Dim& size : shape) {
    if (size.terms().size() != 1) continue;
    for (const auto& atom : size.terms()[0].factors) {
      std::set<int> own;
      for_each_variable(to_dim({1, {atom}}), [&](const Atom& symbol) { own.insert(symbol.id); });
      if (own.size() == 1) factors.merge(own);
    }
  }
  return factors;
}

}  // namespace

SizeClasses::SizeClasses(const Graph& graph) {
  std::map<std::set<int>, int> products;  // By their factors.
  for (const Node* node : graph.nodes()) {
    for_each_dim(*node, [&](const Dim& dim) {
      for_each_variable(dim, [&](const Atom& atom) { symbols_.emplace(atom.id, atom.range); });
    });
    if (node->op == Op::matmul || node->op == Op::conv)
      ++products[factors_of(node->types[0].shape)];
  }
  if (products.empty()) return;
  const auto count_of = [](const auto& entry) { return entry.second; };
  for (const int id : std::ranges::max_element(products, {}, count_of)->first)
    symbols_.at(id).is_factor = true;
}

Bindings SizeClasses::rounded(const Bindings& bindings, int64_t (*round)(int64_t)) const {
  Bindings own;
  double rows = 1;
  double rounded_rows = 1;
  for (const auto& [id, symbol] : symbols_) {
    int64_t value = bindings.find(id).value_or(0);
    if (is_size(value)) {
      const int64_t highest = std::max(symbol.range.high, value);
      if (symbol.is_factor) {
        rows *= static_cast<double>(value);
        value = std::max<int64_t>(std::llround(std::ceil(rows / rounded_rows)), symbol.range.low);
      }
      value = std::min(round(value), highest);
      if (symbol.is_factor) rounded_rows *= static_cast<double>(value);
    }
    own.bind(id, value);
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

Bindings SizeClasses::lowest(const Bindings& size_class) const {
  Bindings own = size_class;
  bool are_rows_halved = false;
  for (const auto& [id, symbol] : symbols_) {
    const int64_t value = size_class.find(id).value_or(0);
    if (value > 1 && is_size(value) && !(symbol.is_factor && std::exchange(are_rows_halved, true)))
      own.bind(id, next_power_of_two(value) / 2 + 1);
  }
  return own;
}

Bindings SizeClasses::exact(const Bindings& bindings) const {
  Bindings own;
  for (const auto& [id, symbol] : symbols_) own.bind(id, bindings.find(id).value_or(0));
  return own;
}

void SizeClasses::compare(const Bindings& a, const Bindings& b, auto visit) const {
  double rows_of_a = 1;
  double rows_of_b = 1;
  for (const auto& [id, symbol] : symbols_) {
    const auto x = static_cast<double>(a.find(id).value_or(0));
    const auto y = static_cast<double>(b.find(id).value_or(0));
    symbol.is_factor ? visit(rows_of_a *= x, rows_of_b *= y) : visit(x, y);
  }
}

bool SizeClasses::covers(const Bindings& size_class, const Bindings& bindings) const {
  bool all = true;
  compare(size_class, bindings, [&](double most, double size) { all = all && size <= most; });
  return all;
}

double SizeClasses::distance(const Bindings& a, const Bindings& b) const {
  double ratio = 1;
  compare(a, b, [&](double x, double y) {
    if (x != y) ratio *= x > 0 && y > 0 ? std::max(x / y, y / x) : INFINITY;
  });
  return std::log2(ratio);
}

}  // namespace tk
