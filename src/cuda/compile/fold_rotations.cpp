#include "cuda/compile/fold_rotations.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "cuda/compile/folded.h"
#include "ir/rewrite.h"
#include "ir/rotation.h"
#include "plan/indexing.h"
#include "runtime/fault_sites.h"

namespace tk::cuda {
namespace {

/// Beside a deeper product the rotation takes too little time to repay a copy of the weights.
constexpr int64_t kMostDepth = 2048;

/// What `x` shows, through views and casts that lose nothing. `views` gets the former.
Value source_of(Value x, DType dtype, Values& views) {
  const auto is_exact = [&](Value y) { return y.dtype() == dtype || y.dtype() == DType::f32; };
  for (; is_view(x.op()) || (x.is(Op::cast) && is_exact(x)); x = x.input(0)) {
    if (is_view(x.op())) views.push_back(x);
  }
  return x;
}

bool keeps_features(Value view) {
  const Attributes& attributes = view.attributes();
  return view.dim(-1) == view.input(0).dim(-1) &&
         (!view.is(Op::transpose) || attributes.ints("order").back() == view.rank() - 1) &&
         (!view.is(Op::slice) || attributes.ints("steps").back() == 1);
}

/// Heads that lie side by side in the columns of a product, whose rows their other axes count.
struct Heads {
  int axis;
  Shape rows;
  int64_t first;
  int64_t end;
};

std::optional<Heads> find_heads(const Values& views, Value product) {
  if (views.empty() || !views[0].dim(-1).is_constant()) return std::nullopt;
  const Shape& shape = views[0].shape();
  const Index index = variables(shape);
  Index source = index;
  for (const Value view : views) source = Indexer().source(view.node(), 0, source);
  for (int axis = 0; axis + 1 < std::ssize(shape); ++axis) {
    const auto others = [&](Dims all) {
      all.pop_back();
      all.erase(all.begin() + axis);
      return all;
    };
    const Shape rows = others(shape);
    const Dim start = flatten(source, product.shape()) - index[axis] * shape.back() - index.back() -
                      flatten(others(index), rows) * product.dim(-1);
    if (!start.is_constant() || start % shape.back() != 0 || !shape[axis].is_constant() ||
        tk::product(rows) * product.dim(-1) != tk::product(product.shape()))
      continue;
    const int64_t first = start.value() / shape.back().value();
    return Heads{axis, rows, first, first + shape[axis].value()};
  }
  return std::nullopt;
}

/// One of attention's first three inputs.
struct Operand {
  Value product;  ///< With its bias, if it has one.
  Values views;   ///< From the operand back to the product.
  Heads heads;
  std::optional<Rotation> rotation;
};

std::optional<Operand> trace(Value x, bool is_rotated) {
  Operand operand;
  const DType dtype = x.dtype();
  if (is_rotated) {
    operand.rotation = as_rotation(source_of(x, dtype, operand.views));
    if (!operand.rotation || !std::ranges::all_of(operand.views, keeps_features))
      return std::nullopt;
    x = operand.rotation->x;
  }
  Values views;
  operand.product = source_of(x, dtype, views);
  const std::optional<Heads> heads = find_heads(views, operand.product);
  if (!heads || operand.product.dtype() != dtype) return std::nullopt;
  operand.heads = *heads;
  std::ranges::copy(views, std::back_inserter(operand.views));
  return operand;
}

/// The matmul, if `sums` is one with weights, or that and a bias.
Value matmul_of(Value sums) {
  const auto has_columns = [&](Value x) { return x.is(Op::constant) && x.dim(-1) == sums.dim(-1); };
  const Value x = sums.is(Op::add) && has_columns(sums.input(1)) ? sums.input(0) : sums;
  const bool suits = x.is(Op::matmul) && x.shape() == sums.shape() && has_columns(x.input(1)) &&
                     x.dim(-1) % 8 == 0 && x.input(1).dim(-2).value() <= kMostDepth;
  return suits ? x : Value();
}

Value list(Graph& graph, const Ints& values) {
  return constant(graph, Tensor::of_integers(DType::i64, {std::ssize(values)}, values));
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : uses_(graph) {}

  Value operator()(const Node& node, Rewriter& into) {
    if (node.op != Op::attention) return {};
    const auto q = trace(node.inputs[0], true);
    const auto k = trace(node.inputs[1], true);
    const auto v = trace(node.inputs[2], false);
    if (!q || !k || !v || !share_a_product(*q, *k, *v) || !can_replace(q->product, node)) return {};

    Graph& graph = into.graph();
    graph.set_origin(matmul_of(q->product).node().origin);
    const Value product = rotated_product(*q, *k, into);
    Values inputs = into.inputs(node);
    for (size_t i = 0; const Operand* operand : {&*q, &*k, &*v}) {
      Value x = product;
      for (const Value view : operand->views | std::views::reverse)
        x = graph.add(view.op(), {x}, view.attributes()).result();
      inputs[i++] = x;
    }
    graph.set_origin(node.origin);
    return graph.add(Op::attention, inputs, node.attributes).result();
  }

 private:
  static bool share_a_product(const Operand& q, const Operand& k, const Operand& v) {
    const auto& [x, cos, sin] = *q.rotation;
    const int axis = q.heads.axis;
    const auto spares_values = [&](const Heads& heads) {
      return heads.end <= v.heads.first || v.heads.end <= heads.first;
    };
    return q.product == k.product && q.product == v.product && matmul_of(q.product) &&
           cos == k.rotation->cos && sin == k.rotation->sin && axis == k.heads.axis &&
           q.heads.rows == k.heads.rows && cos.dim(axis) == 1 && sin.dim(axis) == 1 &&
           v.views[0].dim(-1) == x.dim(-1) && k.rotation->x.dim(-1) == x.dim(-1) &&
           q.product.dim(-1) % x.dim(-1) == 0 && spares_values(q.heads) && spares_values(k.heads);
  }

  /// Only `last` may need `sums`, since a cache would keep the keys in their old order. An overflow
  /// on the way will be reported as the matmul's, so that must be watched if any step is.
  bool can_replace(Value sums, const Node& last) const {
    constexpr size_t kMostReached = 64;
    Values reached = {sums};
    for (size_t next = 0; next < reached.size(); ++next) {
      if (uses_.is_output(reached[next]) || reached.size() > kMostReached) return false;
      for (const Node* reader : uses_.readers(reached[next])) {
        if (reader != &last && std::ranges::count(reached, reader->result()) == 0)
          reached.push_back(reader->result());
      }
    }
    const auto is_watched = [](Value x) { return overflow_site(x.node()) != 0; };
    return is_watched(matmul_of(sums)) || std::ranges::none_of(reached, is_watched);
  }

  Value rotated_product(const Operand& q, const Operand& k, const Rewriter& into) {
    Graph& graph = into.graph();
    const int64_t features = q.rotation->x.dim(-1).value();
    const int64_t heads = q.product.dim(-1).value() / features;
    Ints columns(heads * features);
    std::iota(columns.begin(), columns.end(), 0);
    Ints rotates(heads);
    for (const Heads& own : {q.heads, k.heads}) {
      for (int64_t head = own.first; head < own.end; ++head) {
        rotates[head] = 1;
        for (int64_t i = 0; i < features; ++i)
          columns[head * features + i] = head * features + i / 2 + i % 2 * (features / 2);
      }
    }
    const auto reordered = [&](Value x) {
      return folded(gather(into[x], list(graph, columns), -1));
    };
    const Value old = matmul_of(q.product);
    const Values factors = {into[old.input(0)], reordered(old.input(1))};
    Value sums = graph.add(Op::matmul, factors, old.attributes()).result();
    into.absorb(q.product.node());
    if (q.product != old) sums = sums + reordered(q.product.input(1));

    const auto& [x, cos, sin] = *q.rotation;
    Shape shape = q.heads.rows;
    shape.insert(shape.end(), {heads, features});
    const Value plain = reshape(sums, shape);
    const auto term = [&](Value by_column, Value table, bool negates) {
      const Value factor = interleaved(into[table], q.heads.axis, features, negates);
      return cast(by_column, table.dtype()) * factor;
    };
    const Value rotated =
        term(plain, cos, false) + term(reshape(swap_neighbours(sums), shape), sin, true);
    const Value is_rotated =
        constant(graph, Tensor::of_integers(DType::boolean, {heads, 1}, rotates));
    const Value chosen = select(is_rotated, rotated, cast(plain, rotated.dtype()));
    return reshape(cast(chosen, sums.dtype()), sums.shape());
  }

  /// A table in the new order of the features, and with the heads' axis before theirs. A choice
  /// that is read many times is stored, so an epilogue loads whole vectors of it.
  Value interleaved(Value table, int heads_axis, int64_t features, bool negates_first) {
    Value& known = tables_[{table.id(), heads_axis, features, negates_first}];
    if (known) return known;
    const bool is_constant = table.is(Op::constant);
    table = move_axis(table, heads_axis, -2);
    const auto half = [&](int64_t start) {
      Ints places(features);
      for (int64_t i = 0; i < features; ++i) places[i] = start + i / 2;
      return gather(table, list(table.graph(), places), -1);
    };
    Ints is_second(features);
    for (int64_t i = 0; i < features; ++i) is_second[i] = i % 2;
    const Tensor choice = Tensor::of_integers(DType::boolean, {features}, is_second);
    known = select(constant(table.graph(), choice), half(table.dim(-1).value() - features / 2),
                   negates_first ? -half(0) : half(0));
    return known = is_constant ? folded(known) : known;
  }

  Uses uses_;
  std::map<std::tuple<int, int, int64_t, bool>, Value> tables_;  ///< Layers share them.
};

}  // namespace

std::shared_ptr<Graph> fold_rotations(const Graph& graph) {
  return rewrite_if_needed(graph, Folder(graph));
}

}  // namespace tk::cuda
