#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/dim_algebra.h"

namespace tk {
namespace {

/// The sizes of a network share their parts, as each level of an image's does the one before. With
/// a `memo`, a part is computed once.
class Evaluator {
 public:
  using Memo = std::array<std::pair<const Atom*, int64_t>, 256>;  ///< By the atom's hash.

  explicit Evaluator(const Bindings& bindings, Memo* memo = nullptr)
      : bindings_(bindings), memo_(memo) {}

  std::optional<int64_t> of(const Dim& dim) const {
    int64_t sum = dim.offset();
    for (const Term& term : dim.terms()) {
      int64_t value = term.coefficient;
      for (const auto& factor : term.factors) {
        const auto part = of(*factor);
        if (!part) return std::nullopt;
        value = checked_multiply(value, *part);
      }
      sum = checked_add(sum, value);
    }
    return sum;
  }

  int64_t required(const Dim& dim) const {
    const auto value = of(dim);
    if (!value)
      fail(Fault::invalid_model, "the size {} is used before anything determines it", dim);
    return *value;
  }

 private:
  std::optional<int64_t> of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::symbol) return bindings_.find(atom.id);
    if (memo_ == nullptr) return compute(atom);
    auto& entry = (*memo_)[atom.hash % memo_->size()];
    if (entry.first == &atom) return entry.second;
    const std::optional<int64_t> value = compute(atom);
    if (value) entry = {&atom, *value};
    return value;
  }

  std::optional<int64_t> compute(const Atom& atom) const {
    if (atom.kind == Atom::Kind::index) return std::nullopt;
    const auto a = of(atom.operands.front());
    const auto b = atom.operands.size() == 2 ? of(atom.operands[1]) : a;
    if (!a || !b) return std::nullopt;
    switch (atom.kind) {
      case Atom::Kind::div: return floor_div(*a, *b);
      case Atom::Kind::mod: return floor_mod(*a, *b);
      case Atom::Kind::min: return std::min(*a, *b);
      case Atom::Kind::max: return std::max(*a, *b);
      case Atom::Kind::negative: return *a < 0 ? 1 : 0;
      case Atom::Kind::zero: return *a == 0 ? 1 : 0;
      default: return *a == 1 ? *b : *a;
    }
  }

  const Bindings& bindings_;
  Memo* memo_;
};

}  // namespace

void Bindings::bind(int symbol, int64_t value) {
  KILN_ASSERT(symbol >= 0);
  if (static_cast<size_t>(symbol) >= values_.size()) values_.resize(symbol + 1);
  values_[symbol] = value;
}

void Bindings::unbind(int symbol) {
  if (find(symbol)) values_[symbol].reset();
  while (!values_.empty() && !values_.back()) values_.pop_back();
}

std::optional<int64_t> Bindings::find(int symbol) const {
  return static_cast<size_t>(symbol) < values_.size() ? values_[symbol] : std::nullopt;
}

std::optional<int64_t> Bindings::try_evaluate(const Dim& dim) const {
  return Evaluator(*this).of(dim);
}

int64_t Bindings::evaluate(const Dim& dim) const { return Evaluator(*this).required(dim); }

std::vector<int64_t> Bindings::evaluate(const Dims& dims) const {
  std::vector<int64_t> values;
  evaluate(dims, values);
  return values;
}

void Bindings::evaluate(const Dims& dims, std::vector<int64_t>& values) const {
  constexpr size_t kFewSizes = 16;
  std::optional<Evaluator::Memo> memo;
  const Evaluator evaluator(*this, dims.size() > kFewSizes ? &memo.emplace() : nullptr);
  values.resize(dims.size());
  std::ranges::transform(dims, values.begin(),
                         [&](const Dim& dim) { return evaluator.required(dim); });
}

Dim Bindings::substitute(const Dim& dim) const {
  if (const auto value = try_evaluate(dim)) return *value;
  if (values_.empty()) return dim;
  return tk::substitute(dim, [this](const Atom& atom) -> std::optional<Dim> {
    return atom.kind == Atom::Kind::symbol ? find(atom.id) : std::nullopt;
  });
}

}  // namespace tk
