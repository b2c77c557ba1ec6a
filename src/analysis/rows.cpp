#include "analysis/rows.h"

#include <algorithm>
#include <set>

#include "analysis/row_facts.h"
#include "base/error.h"

namespace tk::analysis {
namespace {

/// The axis of a node's result that an axis of an input becomes, element for element. Nothing if
/// the node reads along it, or if there is no rule for the node.
std::optional<int64_t> carried_axis(const Node& node, size_t input, int64_t axis) {
  const Attributes& attributes = node.attributes;
  const int64_t last = node.inputs[input].rank() - 1;
  const auto kept_if = [&](bool is_kept) { return is_kept ? std::optional(axis) : std::nullopt; };
  if (is_elementwise(node.op)) return axis;
  switch (node.op) {
    case Op::expand: return axis;
    case Op::transpose: {
      const Ints& order = attributes.ints("order");
      return std::ranges::find(order, axis) - order.begin();
    }
    case Op::slice:
      return kept_if(attributes.dims("starts")[axis] == 0 && attributes.ints("steps")[axis] == 1);
    case Op::concat: return kept_if(axis != attributes.integer("axis"));
    case Op::pad:
      return kept_if(attributes.dims("before")[axis] == 0 && attributes.dims("after")[axis] == 0);
    case Op::gather: {
      const int64_t along = attributes.integer("axis");
      if (input == 1) return along + axis;
      return axis > along ? axis + node.inputs[1].rank() - 1 : kept_if(axis < along);
    }
    case Op::update: return kept_if(axis != attributes.integer("axis"));
    case Op::reduce: return kept_if(std::ranges::count(attributes.ints("axes"), axis) == 0);
    case Op::arg_reduce:
    case Op::scan:
    case Op::softmax:
    case Op::normalize:
    case Op::sort: return kept_if(axis != last);
    case Op::scatter: return kept_if(input != 1 && axis > 0);
    case Op::suppress: return kept_if(axis == 0);
    case Op::matmul: return kept_if(axis != (input == 0 ? last : last - 1));
    case Op::conv:
    case Op::conv_transpose:
    case Op::pool: return kept_if(input == 0 && axis == 0);
    case Op::attention: {
      const bool has_own_heads = node.inputs[0].dim(1) == node.inputs[1].dim(1);
      return kept_if(axis == 0 || (axis == 1 && has_own_heads));
    }
    default: return std::nullopt;
  }
}

Dim product_of(const Shape& shape, size_t begin, size_t end) {
  return product({shape.begin() + std::ptrdiff_t(begin), shape.begin() + std::ptrdiff_t(end)});
}

/// Follows the rows through one graph.
class RowTracer {
 public:
  /// `rows` is their number: a symbol or a constant.
  RowTracer(const Graph& graph, Dim rows)
      : graph_(graph), rows_(std::move(rows)), facts_(graph.value_count()) {}

  /// The facts of the outputs, given those of the inputs.
  RowFacts trace(const RowFacts& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) record(graph_.inputs()[i], inputs[i]);
    // A size that a row decides is a size of them all.
    const Node* sized_by = nullptr;
    for (const Node* node : graph_.nodes()) {
      if (node->op == Op::input) continue;
      if (node->op == Op::read_dims && !sized_by && !fact(node->inputs[0]).is_shared()) {
        sized_by = blame(fact(node->inputs[0]), *node);
      }
      const RowFacts results = results_of(*node);
      for (int port = 0; port < std::ssize(node->types); ++port) {
        record(node->result(port), results[port]);
      }
    }
    RowFacts outputs;
    for (const Output& output : graph_.outputs()) {
      outputs.push_back(sized_by ? mixed(*sized_by) : fact(output.value));
    }
    return outputs;
  }

 private:
  static RowFact mixed(const Node& node) { return {.mixed_by = &node}; }
  static const Node* blame(const RowFact& fact, const Node& reader) {
    return fact.mixed_by ? fact.mixed_by : (fact.placed_by ? fact.placed_by : &reader);
  }

  const RowFact& fact(Value value) const { return facts_[value.id()]; }
  bool varies(const Dim& dim) const { return depends_on(dim, rows_); }

  /// Whatever a rule says, the shape must have the rows just there.
  void record(Value value, const RowFact& found) {
    bool fits = true;
    for (int axis = 0; axis < value.rank(); ++axis) {
      const std::optional<RowAxis>& rows = found.rows;
      fits =
          fits && (rows && rows->axis == axis ? value.dim(axis) == rows->outer * rows_ * rows->inner
                                              : !varies(value.dim(axis)));
    }
    facts_[value.id()] = fits || found.mixed_by ? found : mixed(value.node());
  }

  RowFacts results_of(const Node& node) const {
    for (const Value input : node.inputs) {
      if (fact(input).mixed_by) return RowFacts(node.types.size(), fact(input));
    }
    try {
      if (node.op == Op::branch) return through_branch(node);
      if (node.op == Op::loop) return through_loop(node);
      if (node.types.size() == 1) return {result_of(node)};
    } catch (const Error&) {
      // An expression grew too large to reason about.
      return RowFacts(node.types.size(), mixed(node));
    }
    const auto is_shared = [&](Value input) { return fact(input).is_shared(); };
    return RowFacts(node.types.size(),
                    std::ranges::all_of(node.inputs, is_shared) ? RowFact() : mixed(node));
  }

  RowFact result_of(const Node& node) const {
    if (const std::optional<RowFact> own = through_own_indices(node)) return *own;
    RowFact result;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const RowFact& input = fact(node.inputs[i]);
      if (!result.placed_by) result.placed_by = input.placed_by;
      if (!input.rows) continue;
      const std::optional<RowAxis> carried = carry(node, i, *input.rows);
      if (!carried || (result.rows && result.rows != carried)) return mixed(node);
      result.rows = carried;
    }
    if (!result.rows && (node.op == Op::expand || node.op == Op::iota)) {
      result.rows = find_rows(node.types[0].shape);
    }
    if (!result.placed_by && reads_position(node, result)) result.placed_by = &node;
    return result;
  }

  bool reads_position(const Node& node, const RowFact& result) const {
    if (node.op == Op::draw) return true;  // Each run would have had its own.
    if (node.op == Op::iota) {
      return result.rows && result.rows->axis == node.attributes.integer("axis");
    }
    return std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
      const Dims* const dims = std::get_if<Dims>(&attribute.data);
      return dims && attribute.name != "shape" &&
             std::ranges::any_of(*dims, [&](const Dim& dim) { return varies(dim); });
    });
  }

  std::optional<RowAxis> carry(const Node& node, size_t input, RowAxis rows) const {
    if (node.op == Op::reshape) return reshaped(rows, node.inputs[0].shape(), node.types[0].shape);
    const std::optional<int64_t> axis = carried_axis(node, input, rows.axis);
    if (!axis) return std::nullopt;
    rows.axis = *axis;
    return rows;
  }

  /// For a tensor that is made with the rows in its shape.
  std::optional<RowAxis> find_rows(const Shape& shape) const {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (varies(shape[axis])) return RowAxis{axis, 1, for_one_row(shape[axis])};
    }
    return std::nullopt;
  }

  Dim for_one_row(const Dim& size) const {
    if (rows_.is_constant()) return size / rows_;
    return substitute(size, [&](const Atom& atom) -> std::optional<Dim> {
      const bool is_rows = atom.kind == Atom::Kind::symbol && atom.id == rows_.symbol_id();
      return is_rows ? std::optional<Dim>(1) : std::nullopt;
    });
  }

  /// The elements keep their number and their order. So it is enough that the rows are repeated as
  /// often as they were, or that as many elements lie between one row and the next.
  std::optional<RowAxis> reshaped(const RowAxis& rows, const Shape& from, const Shape& to) const {
    const Dim repeats = product_of(from, 0, rows.axis) * rows.outer;
    const Dim stride = rows.inner * product_of(from, rows.axis + 1, from.size());
    for (size_t axis = 0; axis < to.size(); ++axis) {
      const Dim size = for_one_row(to[axis]);
      const Dim after = product_of(to, axis + 1, to.size());
      if (size * rows_ != to[axis] || size == 0 || after == 0) continue;
      if (product_of(to, 0, axis) == repeats) return RowAxis{int64_t(axis), 1, size};
      const Dim inner = stride / after;
      if (inner * after == stride && size / inner * inner == size) {
        return RowAxis{int64_t(axis), size / inner, inner};
      }
    }
    return std::nullopt;
  }

  /// A gather or a scatter along the rows' own axis, if its indices keep each to itself.
  std::optional<RowFact> through_own_indices(const Node& node) const {
    if (node.op != Op::gather && node.op != Op::scatter) return std::nullopt;
    const int64_t axis = node.op == Op::gather ? node.attributes.integer("axis") : 0;
    const RowFact& x = fact(node.inputs[0]);
    const RowFact& indices = fact(node.inputs[1]);
    if (!x.rows || x.rows->axis != axis || x.rows->outer != 1 || !indices.rows ||
        !stays_in_row(node.inputs[1], rows_, x.rows->inner, facts_)) {
      return std::nullopt;
    }
    if (node.op == Op::gather) return RowFact{carry(node, 1, *indices.rows), x.placed_by};
    const RowFact& updates = fact(node.inputs[2]);
    if (updates.rows != indices.rows) return std::nullopt;
    return RowFact{x.rows, x.placed_by ? x.placed_by : updates.placed_by};
  }

  /// Of a node's inputs from `first` on, as a subgraph takes them.
  RowFacts arguments_of(const Node& node, size_t first) const {
    RowFacts arguments;
    for (size_t i = first; i < node.inputs.size(); ++i) arguments.push_back(fact(node.inputs[i]));
    return arguments;
  }

  /// What holds of a value that is either.
  static RowFact either(const RowFact& a, const RowFact& b, const Node& node) {
    if (a.mixed_by || b.mixed_by) return a.mixed_by ? a : b;
    if (a.rows && b.rows && a.rows != b.rows) return mixed(node);
    return {a.rows ? a.rows : b.rows, a.placed_by ? a.placed_by : b.placed_by};
  }

  RowFacts through_branch(const Node& node) const {
    const RowFact& condition = fact(node.inputs[0]);
    if (!condition.is_shared()) return RowFacts(node.types.size(), mixed(*blame(condition, node)));
    const RowFacts arguments = arguments_of(node, 1);
    RowFacts results = RowTracer(*node.attributes.graph("then"), rows_).trace(arguments);
    const RowFacts others = RowTracer(*node.attributes.graph("else"), rows_).trace(arguments);
    for (size_t i = 0; i < results.size(); ++i) results[i] = either(results[i], others[i], node);
    return results;
  }

  RowFacts through_loop(const Node& node) const {
    const auto carried = static_cast<size_t>(node.attributes.integer("carried"));
    RowFacts arguments = arguments_of(node, 1);  // The first stands for the trip's number.
    RowFacts results;
    // Each round makes a fact worse, and none can get worse more than three times.
    for (RowFacts before; before != arguments;) {
      before = arguments;
      results = RowTracer(*node.attributes.graph("body"), rows_).trace(arguments);
      for (size_t i = 1; i <= carried; ++i) arguments[i] = either(arguments[i], results[i], node);
    }
    for (const RowFact& decider : {fact(node.inputs[0]), fact(node.inputs[1]), results[0]}) {
      if (!decider.is_shared()) return RowFacts(node.types.size(), mixed(*blame(decider, node)));
    }
    for (size_t i = 1; i < results.size(); ++i) {
      if (i <= carried) results[i] = arguments[i];
      if (i > carried && results[i].rows) ++results[i].rows->axis;
    }
    return {results.begin() + 1, results.end()};
  }

  const Graph& graph_;
  Dim rows_;
  RowFacts facts_;
};

std::string name_of(const Node& node) {
  return node.origin.empty() ? str("a {} in the model", node.op) : to_string(node.origin);
}

/// A copy in which each of the `symbols` is `rows`.
std::shared_ptr<Graph> with_one_size(const Graph& graph, const std::set<int>& symbols,
                                     const Dim& rows) {
  const auto replace = [&](const Atom& atom) {
    return symbols.contains(atom.id) ? std::optional(rows) : std::nullopt;
  };
  const std::shared_ptr<Graph> copy = graph.relative();
  Values copies;  // By id.
  for (const Node* node : graph.nodes()) {
    Attributes attributes;
    for (Attribute attribute : node->attributes) {
      if (Dims* const dims = std::get_if<Dims>(&attribute.data)) {
        for (Dim& dim : *dims) dim = substitute(dim, replace);
      } else if (auto* const inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data)) {
        *inner = with_one_size(**inner, symbols, rows);
      }
      attributes.set(attribute.name, std::move(attribute.data));
    }
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input.id()]);
    copy->set_origin(node->origin);
    const Values results = copy->add(node->op, inputs, attributes).results();
    copies.insert(copies.end(), results.begin(), results.end());
  }
  for (const Output& output : graph.outputs()) {
    copy->add_output(output.name, copies[output.value.id()], output.rank);
  }
  return copy;
}

/// For a graph whose inputs all have `rows` as their first dimension.
std::optional<std::string> judge(const Graph& graph, const Dim& rows) {
  if (rows == 1) return std::nullopt;

  const RowFacts outputs =
      RowTracer(graph, rows).trace(RowFacts(graph.inputs().size(), {RowAxis()}));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const RowFact& fact = outputs[i];
    const Output& output = graph.outputs()[i];
    if (fact.mixed_by) return str("{} may mix the rows of a batch", name_of(*fact.mixed_by));
    if (fact.placed_by) {
      return str("{} depends on a row's position in its batch, or on the batch's size",
                 name_of(*fact.placed_by));
    }
    const bool has_rows =
        fact.rows ? fact.rows == RowAxis() : output.value.rank() > 0 && output.value.dim(0) == rows;
    if (!has_rows || output.rank) {
      return str("output '{}' does not have the rows as its first dimension", output.name);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_rows_mix(const Graph& graph) {
  if (graph.inputs().empty()) return "the model has no inputs";
  const Value first = graph.inputs()[0];
  std::set<int> others;
  for (const Value input : graph.inputs()) {
    if (input.rank() == 0) return "an input is a scalar";
    if (input.dim(0) == first.dim(0)) continue;
    if (!input.dim(0).symbol_id() || !first.dim(0).symbol_id()) {
      return "the inputs do not share their first dimension";
    }
    others.insert(*input.dim(0).symbol_id());
  }
  if (others.empty()) return judge(graph, first.dim(0));
  // The model lets them differ, but in a batch of rows they do not.
  try {
    return judge(*with_one_size(graph, others, first.dim(0)), first.dim(0));
  } catch (const Error& error) {
    return str("the inputs cannot share their first dimension: {}", error.what());
  }
}

}  // namespace tk::analysis
