#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 256;

/// The element at (row, i), where rows count all axes but the last.
Index row_element(Coordinates& at, const Shape& shape) {
  const Shape outer(shape.begin(), shape.end() - 1);
  Index index = unflatten(at.add("row", product(outer)), outer);
  index.push_back(at.add("i", shape.back()));
  return index;
}

Dim row_count(const Shape& shape) { return product({shape.begin(), shape.end() - 1}); }

/// arg_reduce, scan, sort and compact: each maps the rows of its input to rows of its result.
Tactic along_rows(const GroupContext& context) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Shape shape = context.shape(x);
  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  if (node.attributes.find("kind") != nullptr) kernel.reduction("kKind", node.attributes.kind());
  if (node.op == Op::arg_reduce) kernel.flag("kLast", node.attributes.flag("last"));
  if (node.op == Op::sort) kernel.flag("kDescending", node.attributes.flag("descending"));
  kernel.size("rows", row_count(shape));
  kernel.size("length", shape.back());
  kernel.size("count", context.shape(node.result()).back());
  Coordinates input;
  kernel.reader("x", input, x, {row_element(input, shape)});
  Coordinates result;
  kernel.epilogue(result, row_element(result, context.shape(node.result())));

  const int threads =
      node.op == Op::sort ? kThreads : power_of_two(known_or(shape.back(), 1024) / 4, 32, 1024);
  const Dim blocks =
      node.op == Op::sort ? ceil_div(product(shape), kThreads / 32) : row_count(shape);
  return {kernel.launch("ordering.cuh", to_string(node.op), {blocks, threads})};
}

Launch scatter(const GroupContext& context, int buffer) {
  const Node& node = context.root();
  const Shape shape = context.shape(node.inputs[2]);
  const Shape inner(shape.begin() + 1, shape.end());
  KernelWriter kernel(context);
  kernel.reduction("kKind", node.attributes.kind());
  kernel.size("rows", context.shape(node.inputs[0])[0]);
  kernel.size("updates", shape[0]);
  kernel.size("columns", product(inner));
  Coordinates at;
  const Dim update = at.add("i", shape[0]);
  kernel.reader("index", at, node.inputs[1], {{update}});
  kernel.pointer("result", at, {buffer, 0});
  Index index = unflatten(at.add("column", product(inner)), inner);
  index.insert(index.begin(), update);
  kernel.reader("update", at, node.inputs[2], {index});
  return kernel.launch("ordering.cuh", "scatter",
                       {min(shape[0], 4 * context.gpu().multiprocessors), kThreads});
}

Launch suppress(const GroupContext& context, int buffer) {
  const Node& node = context.root();
  const Shape shape = context.shape(node.inputs[1]);
  const Dim boxes = context.shape(node.inputs[0])[1];
  KernelWriter kernel(context);
  kernel.size("length", shape[2]);
  kernel.size("boxes", boxes);
  Coordinates entry;
  kernel.reader("order", entry, node.inputs[1], {row_element(entry, shape)});
  Coordinates at;
  const Dim row = at.add("row", row_count(shape));
  kernel.pointer("result", at, {buffer, row * shape[2]});
  kernel.reader("threshold", at, node.inputs[2], {});
  const Index corners = {row / shape[1], at.add("number", boxes), at.add_vector("corners", 4, 4)};
  kernel.reader("box", at, node.inputs[0], {corners});
  return kernel.launch("ordering.cuh", "suppress", {row_count(shape), kThreads});
}

/// These work in place in their result, so they run once for each buffer that is to hold it.
Tactic in_place(const GroupContext& context) {
  const bool is_scatter = context.root().op == Op::scatter;
  Tactic tactic;
  if (is_scatter) tactic.push_back(copy_launch(context, context.root().inputs[0]));
  for (const int buffer : context.group.writes)
    tactic.push_back(is_scatter ? scatter(context, buffer) : suppress(context, buffer));
  return tactic;
}

}  // namespace

Candidates ordering_candidates(const GroupContext& context) {
  const Op op = context.root().op;
  return {{std::string(to_string(op)), [op, &context] {
             return op == Op::scatter || op == Op::suppress ? in_place(context)
                                                            : along_rows(context);
           }}};
}

}  // namespace tk::cuda
