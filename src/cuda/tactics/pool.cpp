#include <algorithm>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 128;

Launch pool(const GroupContext& context) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Shape shape = context.shape(node.result());
  const Shape filter(node.attributes.ints("kernel").begin(), node.attributes.ints("kernel").end());
  const int width =
      context.group.order.back() == 1 ? vector_width(shape[1], vector_limit(x.dtype())) : 1;
  const Dim count = product(shape) / width;

  Coordinates result;
  const Index index =
      unflatten(result.add_vector("i", product(shape), width), shape, context.group.order);
  Coordinates at = result;
  const Shape rows(filter.begin(), filter.end() - 1);
  Index tap = unflatten(at.add("row", product(rows)), rows);
  tap.push_back(at.add("column", filter.back()));
  const Element pixel = under_window(context, index, tap);
  Dim inside = 1;
  for (const Dim& condition : pixel.conditions) inside = min(inside, condition);

  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.reduction("kKind", node.attributes.kind());
  kernel.size("count", count);
  kernel.join_waves();
  kernel.allow_reversal();
  kernel.integer("kRows", product(rows).value());
  kernel.integer("kColumns", filter.back().value());
  kernel.function("is_inside", at, inside);
  kernel.reader("x", at, x, pixel,
                node.attributes.kind() == Reduction::max ? "lowest<Compute<Element>>()" : "");
  kernel.epilogue(result, index);
  return kernel.launch("pool.cuh", "pool", {ceil_div(count, kThreads), kThreads});
}

}  // namespace

Candidates pool_candidates(const GroupContext& context) {
  return {{"pool", [&context] { return Tactic{pool(context)}; }}};
}

}  // namespace tk::cuda
