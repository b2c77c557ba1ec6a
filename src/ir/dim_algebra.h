#pragma once

// What the files that implement `Dim` share. Nothing else includes this.

#include "ir/dim.h"

namespace tk {

struct Dim::Sum {
  std::vector<Term> terms;
  Range range;  ///< Of the terms alone.
  uint64_t hash = 0;
};

struct DimAlgebra {
  /// Sorts and merges the terms, whose own factors are sorted.
  static Dim sum(std::vector<Term> terms, int64_t offset);
  /// Completes the hash and the size, and wraps the atom as it is.
  static Dim wrap(Atom atom);
  static Dim shifted(const Dim& dim, int64_t amount);
};

/// The canonical order of atoms: negative, zero or positive.
int compare(const Atom& a, const Atom& b);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t floor_div(int64_t a, int64_t b);
int64_t floor_mod(int64_t a, int64_t b);
/// The value of an atom with operands. A test of one ignores `b`.
int64_t compute(Atom::Kind kind, int64_t a, int64_t b);

}  // namespace tk
