#pragma once

// The operands of attention for one query: where a cache lies, and what work on it the kernel does.

#include "cuda/tactics/attention_problem.h"

namespace tk::cuda {

bool has_one_query(const Node& attention, const Indexer& indexer);
/// With one query for each head, the kernel also extends or updates the cache that it reads, and
/// normalizes the heads of the query and of the new key.
bool attention_takes_prologue(const Node& attention, size_t position, const Prologue& prologue,
                              const Indexer& indexer);

/// The `update` along the keys that an operand is, or is the first keys of, perhaps rounded.
Value updated_cache(Value operand);

class CacheOperands : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  /// Whether the keys and the values lie in memory as `mma` takes them, but for one new slot that
  /// is the same in both.
  bool suits_tensor_cores() const;
  bool copies_cache() const { return written_cache(1).is(Op::concat); }
  /// Whether the cache is float32.
  bool is_rounded() const { return old_cache(1).dtype() != dtype(); }

 protected:
  struct Row {
    Location start;
    int64_t pitch;  ///< To the next.
  };

  /// The `update` or the `concat` whose work the kernel does for an operand, if there is one.
  Value written_cache(size_t operand) const;
  Value old_cache(size_t operand) const;
  /// A slot of that, at (pair, position), if it can be read 16 bytes at a time.
  std::optional<Row> old_row(size_t operand, Coordinates& at) const;
  std::optional<Location> length_place(Coordinates& at) const;
  /// Whether `value` depends only on inputs and weights, which no earlier kernel writes.
  bool is_given(Value value) const;
  /// An operand before a cast that would only be computed here.
  Value unrounded(size_t operand) const;
  /// How many of the first keys or values come straight from an input. No kernel writes those, so
  /// they can be read before the prior one ends.
  Dim length_in_input(size_t operand) const;

 private:
  bool are_same(Value a, Value b) const;
};

}  // namespace tk::cuda
