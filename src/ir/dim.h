#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tk {

/// Inclusive bounds. The extremes of int64 stand for "no bound".
struct Range {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
  int64_t low = 0;
  int64_t high = kUnbounded;

  static constexpr Range any() { return {-kUnbounded, kUnbounded}; }
  bool operator==(const Range&) const = default;
};

struct Atom;

/// coefficient * factors[0] * factors[1] * ...
struct Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// An integer expression: a size, a value that shape arithmetic computes, or an index in a kernel.
///
/// It is kept as a canonical polynomial over atoms, so `==` compares structure: true proves that
/// two expressions are equal, and false proves nothing. Arithmetic that overflows, or that grows
/// an expression past any real model's, fails with `Fault::unsupported`.
class Dim {
 public:
  Dim(int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)

  /// A value known only at run time. Symbols are told apart by `id`; see `Graph::new_symbol`.
  static Dim symbol(int id, std::string name, Range range = {});
  /// A loop variable of a kernel, from 0 to `extent` - 1. Indices are told apart by `name`.
  static Dim index(std::string name, const Dim& extent);

  bool is_constant() const { return !sum_; }
  /// The value of a constant. Fails on anything else.
  int64_t value() const;
  /// The atom, if this is one atom and nothing more.
  const Atom* atom() const;
  /// The id, if this is one symbol and nothing more.
  std::optional<int> symbol_id() const;

  /// The expression is `offset()` plus the sum of `terms()`.
  int64_t offset() const { return offset_; }
  const std::vector<Term>& terms() const;

  /// Bounds that follow from those of the symbols. They hold, but need not be tight.
  Range range() const;
  uint64_t hash() const;
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  friend struct DimAlgebra;
  struct Sum;
  int64_t offset_;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  enum class Kind : uint8_t { symbol, index, div, mod, min, max, negative, zero, broadcast };
  Kind kind;
  int id = 0;        ///< Of a symbol.
  std::string name;  ///< Of a symbol, where it is the user's text, or of an index.
  /// An index has its extent; `negative` and `zero` test one operand; the rest combine two.
  std::vector<Dim> operands;
  Range range;
  uint64_t hash = 0;
  int size = 1;  ///< Atoms in the whole expression.
};

using Dims = std::vector<Dim>;

struct DimHash {
  size_t operator()(const Dim& dim) const { return dim.hash(); }
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Division rounds down and the remainder takes the divisor's sign. Both evaluate to 0 for a
/// divisor of 0, but simplification takes it that a divisor is not 0: `a * b / b` is `a`.
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// 1 where it holds, else 0.
Dim less(const Dim& a, const Dim& b);
Dim less_equal(const Dim& a, const Dim& b);
Dim equal(const Dim& a, const Dim& b);
/// `condition` must be 0 or 1.
Dim select(const Dim& condition, const Dim& a, const Dim& b);
/// The size that two sizes broadcast to, given that they are equal or one of them is 1.
Dim broadcast(const Dim& a, const Dim& b);
Dim product(const Dims& dims);

/// True if `a` <= `b` can be shown for all values of the variables.
bool provably_at_most(const Dim& a, const Dim& b);
inline int64_t known_or(const Dim& size, int64_t otherwise) {
  return size.is_constant() ? size.value() : otherwise;
}
/// The term as an expression.
Dim to_dim(const Term& term);
/// The number of atoms in the expression.
int complexity(const Dim& dim);

/// Applies the operation that `kind` names, which is neither `symbol` nor `index`.
Dim combine(Atom::Kind kind, const Dims& operands);

/// Rebuilds and simplifies `dim`, with each symbol or index for which `replace` has a value
/// replaced.
Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replace);
/// Calls `visit` for each occurrence of a symbol or an index.
void for_each_variable(const Dim& dim, const std::function<void(const Atom&)>& visit);

std::string to_string(const Dim& dim);

/// The values of symbols in one run.
class Bindings {
 public:
  void bind(int symbol, int64_t value);
  void unbind(int symbol);
  std::optional<int64_t> find(int symbol) const;

  /// Nothing if `dim` has a symbol that is not bound.
  std::optional<int64_t> try_evaluate(const Dim& dim) const;
  int64_t evaluate(const Dim& dim) const;
  std::vector<int64_t> evaluate(const Dims& dims) const;
  /// Allocates nothing if `values` has room.
  void evaluate(const Dims& dims, std::vector<int64_t>& values) const;
  /// `dim` with the bound symbols replaced.
  Dim substitute(const Dim& dim) const;

  bool operator==(const Bindings&) const = default;

 private:
  std::vector<std::optional<int64_t>> values_;
};

}  // namespace tk
