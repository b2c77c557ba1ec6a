// reduce and arg_reduce.

#include <algorithm>

#include "cuda/tactics/fold.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

/// The input's shape with 1 for each axis that is kept.
Shape reduced_shape(const Node& node, const Indexer& indexer) {
  const Shape shape = indexer.shape(node.inputs[0]);
  Shape reduced(shape.size(), 1);
  const Ints last = {std::ssize(shape) - 1};
  for (const int64_t axis : node.op == Op::reduce ? node.attributes.ints("axes") : last)
    reduced[axis] = shape[axis];
  return reduced;
}

/// A line for each result. Both the kept axes and the reduced go in the order of the input's
/// layout.
Lines reduced_lines(const GroupContext& context) {
  const Value x = context.root().inputs[0];
  const AxisOrder& order = context.group.order;
  const Shape shape = context.shape(x);
  const Shape kept = context.shape(context.group.root());
  const Shape reduced = reduced_shape(context.root(), context.indexer());
  Lines lines{.outer = product(kept), .steps = product(reduced)};
  // Vectors are as wide as the loads allow.
  const int limit =
      std::max(vector_limit(x.dtype()), x.is(Op::cast) ? vector_limit(x.input(0).dtype()) : 1);
  bool across = false;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    across = kept[axis] != 1;
    lines.width = vector_width(shape[axis], limit);
  }
  if (across) std::swap(lines.outer, lines.columns);
  lines.element = [=](const Dim& outer, const Dim& column, const Dim& step) {
    Index index = unflatten(across ? column : outer, kept, order);
    const Index along = unflatten(step, reduced, order);
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + along[axis];
    return index;
  };
  return lines;
}

}  // namespace

Fold reduction_fold(const Node& node) {
  const bool is_total = node.op == Op::reduce;
  const DType dtype = node.inputs[0].dtype();
  return {.name = is_total ? "Total" : "Extreme",
          .size = is_total ? (is_float(dtype) ? computed_size(dtype) : 8) : 16,
          .constants = [=, &node](KernelWriter& kernel) {
            kernel.type("Element", dtype);
            kernel.reduction("kKind", node.attributes.kind());
            if (!is_total) kernel.flag("kLast", node.attributes.flag("last"));
          }};
}

Dim reduce_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer) {
  const Dim steps = product(reduced_shape(node, indexer));
  return partial_fold_count(indexer.count(node.inputs[0]), steps, gpu) * reduction_fold(node).size;
}

Candidates reduce_candidates(const GroupContext& context) {
  const Node& node = context.root();
  const Fold fold = reduction_fold(node);
  const Lines lines = node.op == Op::reduce
                          ? reduced_lines(context)
                          : loaded_rows(context.plan, context.group, context.indexer(), false);
  const Dim most_parts = scratch_room(context) / fold.size / max(lines.count(), 1);
  Candidates list;
  for (const Teams& teams : teams_for(context, lines, node.inputs[0].dtype(), most_parts)) {
    add_once(list, {str("{} {}", node.op, teams.name()), [=, &context] {
                      Tactic tactic = {fold_launch(context, fold, lines, teams, true)};
                      append_where(tactic, less(1, teams.parts), [&] {
                        return Tactic{merge_launch(context, fold, lines, teams)};
                      });
                      return tactic;
                    }});
  }
  return list;
}

}  // namespace tk::cuda
