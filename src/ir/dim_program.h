#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "ir/dim.h"

namespace tk {

/// Sizes that are evaluated for each new shape, as straight-line code. Those of a network share
/// their parts, as each level of an image's does the one before, and a part is computed once.
class DimProgram {
 public:
  /// A position among the values.
  using Slot = uint32_t;

  /// `dim` has no index.
  Slot add(const Dim& dim);
  /// The slots that `add` has given.
  std::span<const Slot> results() const { return results_; }
  size_t size() const { return instructions_.size(); }

  /// Fails as `Bindings::evaluate` does. Allocates nothing if `values` has room for all slots.
  void evaluate(const Bindings& bindings, std::vector<int64_t>& values) const;

 private:
  enum class Code : uint8_t { constant, symbol, add, multiply, atom };
  struct Instruction {
    Code code;
    Atom::Kind kind = {};
    Slot a = 0, b = 0;
    int64_t number = 0;  ///< The constant, or the position in `symbols_`.

    auto operator<=>(const Instruction&) const = default;
  };

  Slot emit(const Instruction& instruction);
  Slot emit(const Dim& dim);
  Slot emit(const std::shared_ptr<const Atom>& atom);

  std::vector<Instruction> instructions_;  ///< Each fills the slot at its position.
  Dims symbols_;
  std::vector<Slot> results_;
  std::map<Instruction, Slot> emitted_;
  std::unordered_map<Dim, Slot, DimHash> known_;
};

}  // namespace tk
