// GatherElements, GatherND and the scatters become one index into a flattened tensor, such as
// `select(0 <= i & i < K, row * K + i, size)`. This reads such an expression back.

#include <algorithm>

#include "analysis/row_facts.h"

namespace tk::analysis {
namespace {

/// Each element is `stride` times its row's position, plus a part that is the same wherever the row
/// is, and that lies within these bounds.
struct Span {
  Dim stride = 0;
  std::optional<Dim> low;
  std::optional<Dim> high;
};

/// `low` <= `high`, or with `gap` 1 `low` < `high`, where one side is the same in every element.
struct Comparison {
  Value low;
  Value high;
  int64_t gap = 0;
};
using Comparisons = std::vector<Comparison>;

/// Each element of the result is one of the first input's.
bool only_moves(Value value) {
  return value.is(Op::reshape) || value.is(Op::transpose) || value.is(Op::expand) ||
         value.is(Op::slice);
}

bool is_index(DType dtype) { return dtype == DType::i64 || dtype == DType::i32; }

/// The value of every element, if they have one.
std::optional<Dim> uniform(Value value) {
  while (only_moves(value)) value = value.input(0);
  if (!is_index(value.dtype()) || product(value.shape()) != 1) return std::nullopt;
  if (const Tensor* tensor = value.constant()) return tensor->integer(0);
  if (value.is(Op::dims)) return value.attributes().dims("values")[0];
  return std::nullopt;
}

std::optional<Dim> sum(const std::optional<Dim>& a, const std::optional<Dim>& b) {
  return a && b ? std::optional(*a + *b) : std::nullopt;
}

bool at_most(const std::optional<Dim>& a, const std::optional<Dim>& b) {
  return a && b && provably_at_most(*a, *b);
}

/// The part of a `concat` that a slice of one element along its axis takes, as when coordinates
/// are stacked for a GatherND. Otherwise the slice's input.
Value source_of(Value value) {
  const Value whole = value.input(0);
  if (!value.is(Op::slice) || !whole.is(Op::concat)) return whole;
  const int64_t axis = whole.attributes().integer("axis");
  Dim start = 0;
  for (const Value part : whole.node().inputs) {
    const bool is_it = value.attributes().dims("starts")[axis] == start && part.dim(axis) == 1;
    if (is_it && value.dim(axis) == 1) return part;
    start = start + part.dim(axis);
  }
  return whole;
}

class IndexReader {
 public:
  IndexReader(const Dim& rows, const RowFacts& facts) : rows_(rows), facts_(facts) {}

  /// Of those elements that are not known to be `end` or more.
  std::optional<Span> span_before(Value value, const Dim& end) {
    while (only_moves(value)) value = source_of(value);
    Comparisons known;
    if (value.is(Op::select) && at_most(end, uniform(value.input(2))) &&
        assume(value.input(0), known)) {
      value = value.input(1);
    }
    return span(value, known);
  }

 private:
  bool is_placed(Value value) const { return facts_[value.id()].placed_by != nullptr; }

  /// Adds what holds where `condition` does. False if that may change with a row's position.
  bool assume(Value condition, Comparisons& known) {
    if (--steps_left_ < 0) return false;
    if (condition.is(Op::bit_and)) {
      return assume(condition.input(0), known) && assume(condition.input(1), known);
    }
    if (is_placed(condition)) return decide(condition).value_or(false);
    if (condition.is(Op::less) || condition.is(Op::less_equal)) {
      known.push_back({condition.input(0), condition.input(1), condition.is(Op::less) ? 1 : 0});
    }
    return true;
  }

  /// What a comparison gives in every element, if it does.
  std::optional<bool> decide(Value condition) {
    if (!condition.is(Op::less) && !condition.is(Op::less_equal)) return std::nullopt;
    const Dim gap = condition.is(Op::less) ? 1 : 0;
    const Span a = over_all_rows(condition.input(0));
    const Span b = over_all_rows(condition.input(1));
    if (at_most(sum(a.high, gap), b.low)) return true;
    if (at_most(sum(b.high, 1 - gap), a.low)) return false;
    return std::nullopt;
  }

  Span over_all_rows(Value value) {
    if (const std::optional<Dim> only = uniform(value)) return {0, only, only};
    const Span found = span(value, {}).value_or(Span());
    return {0, found.low, sum(found.high, found.stride * (rows_ - 1))};
  }

  /// `known` holds element by element, so it does not pass through a movement.
  std::optional<Span> span(Value value, const Comparisons& known) {
    std::optional<Span> found;
    if (is_index(value.dtype()) && --steps_left_ >= 0) found = derive(value, known);
    if (is_placed(value)) return found;
    if (!found || found->stride != 0) found = Span();
    for (const auto& [low, high, gap] : known) {
      if (high == value && uniform(low)) found->low = sum(uniform(low), gap);
      if (low == value && uniform(high)) found->high = sum(uniform(high), -gap);
    }
    return found;
  }

  std::optional<Span> derive(Value value, const Comparisons& known) {
    if (const std::optional<Dim> only = uniform(value)) {
      return depends_on(*only, rows_) ? std::nullopt : std::optional(Span{0, only, only});
    }
    if (only_moves(value)) return span(source_of(value), {});
    switch (value.op()) {
      case Op::constant: return span_of(*value.constant());
      case Op::iota: {
        if (is_placed(value)) {
          const Dim& inner = facts_[value.id()].rows->inner;
          return Span{inner, 0, inner - 1};
        }
        return Span{0, 0, value.dim(value.attributes().integer("axis")) - 1};
      }
      case Op::arg_reduce:
      case Op::sort:
        if (is_placed(value)) return std::nullopt;
        return Span{0, 0, value.input(0).dim(-1) - 1};
      case Op::check_index: return span(value.input(0), known);
      case Op::select: {
        const std::optional<bool> holds = decide(value.input(0));
        return holds ? span(value.input(*holds ? 1 : 2), known) : std::nullopt;
      }
      default: break;
    }
    // Narrower integers could wrap around.
    if (value.dtype() != DType::i64) return std::nullopt;
    if (value.is(Op::cast)) return span(value.input(0), known);
    if (value.is(Op::add)) {
      const std::optional<Span> a = span(value.input(0), known);
      const std::optional<Span> b = span(value.input(1), known);
      if (!a || !b) return std::nullopt;
      return bounded({a->stride + b->stride, sum(a->low, b->low), sum(a->high, b->high)});
    }
    for (size_t side = 0; value.is(Op::mul) && side < 2; ++side) {
      const std::optional<Dim> factor = uniform(value.input(side));
      if (!at_most(0, factor) || depends_on(*factor, rows_)) continue;
      const std::optional<Span> a = span(value.input(1 - side), known);
      if (!a || !bounded(*a)) return std::nullopt;
      return Span{a->stride * *factor, *a->low * *factor, *a->high * *factor};
    }
    return std::nullopt;
  }

  /// Arithmetic on a value that lacks either bound could wrap around.
  static std::optional<Span> bounded(const Span& span) {
    return span.low && span.high ? std::optional(span) : std::nullopt;
  }

  static std::optional<Span> span_of(const Tensor& tensor) {
    if (tensor.size() == 0) return std::nullopt;
    int64_t low = tensor.integer(0);
    int64_t high = low;
    for (int64_t i = 1; i < tensor.size(); ++i) {
      low = std::min(low, tensor.integer(i));
      high = std::max(high, tensor.integer(i));
    }
    return Span{0, low, high};
  }

  const Dim& rows_;
  const RowFacts& facts_;
  int steps_left_ = 500;  ///< An expression that shares its parts may be far larger than its graph.
};

}  // namespace

bool depends_on(const Dim& dim, const Dim& rows) {
  bool found = false;
  for_each_variable(dim, [&](const Atom& atom) {
    found = found || (atom.kind == Atom::Kind::symbol && atom.id == rows.symbol_id());
  });
  return found;
}

bool stays_in_row(Value indices, const Dim& rows, const Dim& inner, const RowFacts& facts) {
  const std::optional<Span> span = IndexReader(rows, facts).span_before(indices, rows * inner);
  return span && span->stride == inner && at_most(0, span->low) && at_most(span->high, inner - 1);
}

}  // namespace tk::analysis
