#pragma once

// What the proof of `rows.h` knows about each value.

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tk::analysis {

/// Where a tensor has the rows: its `axis` is an [outer, rows, inner] array, flattened.
struct RowAxis {
  int64_t axis = 0;
  Dim outer = 1;
  Dim inner = 1;
  bool operator==(const RowAxis&) const = default;
};

struct RowFact {
  /// Nothing for a tensor that all rows share, which reads none of them.
  std::optional<RowAxis> rows;
  /// The first node through which it depends on a row's position, or on how many there are. An
  /// index that finds a row's own elements does, so this alone is no failure yet.
  const Node* placed_by = nullptr;
  /// The first node through which a row may read another. The rest then means nothing.
  const Node* mixed_by = nullptr;

  bool is_shared() const { return !rows && !placed_by && !mixed_by; }
  bool operator==(const RowFact&) const = default;
};

/// By `Value::id()`.
using RowFacts = std::vector<RowFact>;

/// Whether `dim` changes with `rows`, which is one symbol or a constant.
bool depends_on(const Dim& dim, const Dim& rows);

/// Whether each of the `indices` into an axis of `rows` times `inner` elements points among the
/// `inner` of its own row, at a place that is the same wherever the row is, or else past the end.
bool stays_in_row(Value indices, const Dim& rows, const Dim& inner, const RowFacts& facts);

}  // namespace tk::analysis
