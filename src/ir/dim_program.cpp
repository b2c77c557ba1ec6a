#include "ir/dim_program.h"

#include <algorithm>

#include "base/error.h"
#include "ir/dim_algebra.h"

namespace tk {

DimProgram::Slot DimProgram::add(const Dim& dim) {
  const Slot slot = emit(dim);
  const auto place = std::ranges::lower_bound(results_, slot);
  if (place == results_.end() || *place != slot) results_.insert(place, slot);
  return slot;
}

DimProgram::Slot DimProgram::emit(const Instruction& instruction) {
  const auto [found, is_new] = emitted_.emplace(instruction, instructions_.size());
  if (is_new) instructions_.push_back(instruction);
  return found->second;
}

DimProgram::Slot DimProgram::emit(const Dim& dim) {
  if (dim.is_constant()) return emit({.code = Code::constant, .number = dim.value()});
  if (const auto found = known_.find(dim); found != known_.end()) return found->second;
  const auto join = [this](std::optional<Slot>& total, Code code, Slot part) {
    total = total ? emit({.code = code, .a = *total, .b = part}) : part;
  };
  std::optional<Slot> sum;
  if (dim.offset() != 0) sum = emit(Dim(dim.offset()));
  for (const Term& term : dim.terms()) {
    std::optional<Slot> product;
    for (const auto& factor : term.factors) join(product, Code::multiply, emit(factor));
    if (term.coefficient != 1) join(product, Code::multiply, emit(Dim(term.coefficient)));
    join(sum, Code::add, product.value());
  }
  return known_[dim] = sum.value();
}

DimProgram::Slot DimProgram::emit(const std::shared_ptr<const Atom>& atom) {
  KILN_ASSERT(atom->kind != Atom::Kind::index);
  if (atom->kind != Atom::Kind::symbol) {
    return emit(
        {Code::atom, atom->kind, emit(atom->operands.front()), emit(atom->operands.back())});
  }
  const Dim symbol = to_dim({1, {atom}});
  const auto position = std::ranges::find(symbols_, symbol) - symbols_.begin();
  if (position == std::ssize(symbols_)) symbols_.push_back(symbol);
  return emit({.code = Code::symbol, .number = position});
}

void DimProgram::evaluate(const Bindings& bindings, std::vector<int64_t>& values) const {
  values.resize(instructions_.size());
  auto result = values.begin();
  for (const auto& [code, kind, a, b, number] : instructions_) {
    switch (code) {
      case Code::constant: *result++ = number; break;
      case Code::symbol: *result++ = bindings.evaluate(symbols_[number]); break;
      case Code::add: *result++ = checked_add(values[a], values[b]); break;
      case Code::multiply: *result++ = checked_multiply(values[a], values[b]); break;
      case Code::atom: *result++ = compute(kind, values[a], values[b]); break;
    }
  }
}

}  // namespace tk
