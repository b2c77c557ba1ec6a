#include <algorithm>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

/// The input's axes, split into the kept and the reduced, each in the order of its layout.
struct Axes {
  Shape kept;           ///< The input's shape with 1 for each reduced axis.
  Shape reduced;        ///< And for each kept one.
  bool across = false;  ///< Whether the innermost axis is kept.
  int width = 1;
};

Axes split_axes(const GroupContext& context) {
  const Value x = context.root().inputs[0];
  const Shape shape = context.shape(x);
  const Ints& axes = context.root().attributes.ints("axes");
  Axes split{shape, Shape(shape.size(), 1)};
  for (const int64_t axis : axes) std::swap(split.kept[axis], split.reduced[axis]);
  for (const int64_t axis : context.group.order) {
    if (shape[axis] == 1) continue;
    split.across = split.kept[axis] != 1;
    split.width = vector_width(shape[axis], vector_limit(x.dtype()));
  }
  return split;
}

Launch reduce(const GroupContext& context, const Axes& axes, int team, int threads) {
  const Value x = context.root().inputs[0];
  const AxisOrder& order = context.group.order;
  const Dim results = product(axes.kept);
  const Dim length = product(axes.reduced);

  Coordinates at;
  const Dim result =
      axes.across ? at.add_vector("result", results, axes.width) : at.add("result", results);
  const Coordinates result_at = at;
  const Dim position =
      axes.across ? at.add("step", length) : at.add_vector("step", length, axes.width);
  const Index kept = unflatten(result, axes.kept, order);
  Index index = unflatten(position, axes.reduced, order);
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + kept[axis];

  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.reduction("kKind", context.root().attributes.kind());
  kernel.flag("kAcross", axes.across);
  kernel.integer("kWidth", axes.width);
  kernel.integer("kTeam", team);
  kernel.size("results", results / result_at.width());
  kernel.size("steps", axes.across ? length : length / axes.width);
  kernel.reader("x", at, x, {index});
  kernel.epilogue(result_at, kept);
  return kernel.launch("reduce.cuh", "reduce",
                       {ceil_div(results / result_at.width(), threads / team), threads});
}

Launch rows(const GroupContext& context, int width, int team) {
  constexpr int kMostHeld = 8;
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Shape shape = context.shape(x);
  const Shape outer(shape.begin(), shape.end() - 1);
  const Dim vectors = shape.back() / width;
  const int64_t held = known_or(ceil_div(vectors, team), 0);
  const int threads = std::max(team, 128);

  Coordinates at;
  Index index = unflatten(at.add("row", product(outer)), outer);
  index.push_back(at.add_vector("column", shape.back(), width));
  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.integer("kTeam", team);
  kernel.integer("kHeld", held * threads <= kMostHeld * 256 && held <= kMostHeld ? held : 0);
  if (node.op == Op::normalize) {
    kernel.real("kEpsilon", node.attributes.real("epsilon"));
    kernel.flag("kCenter", node.attributes.flag("center"));
  }
  kernel.size("rows", product(outer));
  kernel.size("vectors", vectors);
  kernel.reader("x", at, x, {index});
  kernel.epilogue(at, index);
  return kernel.launch("rows.cuh", to_string(node.op),
                       {ceil_div(product(outer), threads / team), threads});
}

}  // namespace

Candidates reduce_candidates(const GroupContext& context) {
  const Axes axes = split_axes(context);
  const int64_t results =
      context.estimate(product(axes.kept) / (axes.across ? axes.width : 1), 1024);
  const int64_t steps =
      context.estimate(product(axes.reduced) / (axes.across ? 1 : axes.width), 512);
  // Few results get larger teams, to give each multiprocessor something to do.
  const int64_t for_all =
      int64_t{context.gpu().multiprocessors} * 1024 / std::max<int64_t>(results, 1);
  Candidates list;
  for (const int64_t size :
       {std::min(steps / 4, for_all), std::min(steps, 2 * for_all), steps / 16}) {
    // Across, a warp should still read whole 32-byte sectors.
    const int team = axes.across
                         ? power_of_two(size, 1, 512)
                         : power_of_two(std::max(size, std::min<int64_t>(steps, 32)), 1, 1024);
    const int threads = !axes.across || team == 1
                            ? std::max(team, 128)
                            : std::clamp(team * (team < 32 ? 32 : 4), 64, 1024);
    add_once(list, {str("reduce {} of {}", team, threads),
                    [=, &context] { return Tactic{reduce(context, axes, team, threads)}; }});
  }
  return list;
}

Candidates row_candidates(const GroupContext& context) {
  const Value x = context.root().inputs[0];
  const Dim columns = context.shape(x).back();
  const int width = vector_width(columns, vector_limit(x.dtype()));
  const int64_t vectors = context.estimate(columns / width, 128);
  Candidates list;
  for (const int each : {4, 1}) {
    const int team = power_of_two(
        std::max((vectors + each - 1) / each, std::min<int64_t>(vectors, 32)), 1, 1024);
    add_once(list,
             {str("rows {}", team), [=, &context] { return Tactic{rows(context, width, team)}; }});
  }
  return list;
}

}  // namespace tk::cuda
