#include <algorithm>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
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
  const Element pixel =
      under_window(context, index, unflatten(at.add("tap", product(filter)), filter));
  Dim inside = 1;
  for (const Dim& condition : pixel.conditions) inside = min(inside, condition);

  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.reduction("kKind", node.attributes.kind());
  kernel.size("count", count);
  kernel.size("taps", product(filter));
  kernel.function("is_inside", at, inside);
  kernel.reader("x", at, x, pixel,
                node.attributes.kind() == Reduction::max ? "lowest<Compute<Element>>()" : "");
  kernel.epilogue(result, index);
  return kernel.launch("window.cuh", "pool", {ceil_div(count, kThreads), kThreads});
}

Launch depthwise(const GroupContext& context, int width, int run) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const Shape input = context.shape(x);
  const Shape shape = context.shape(node.result());
  const Shape filter = {weights.dim(2), weights.dim(3)};
  const Window window = Window::of(node.attributes);
  const auto pixel = [&](Coordinates& at, const Shape& of) -> Index {
    const Index outer = {at.add("image", of[0]), at.add("row", of[2]), at.add("column", of[3])};
    return {outer[0], at.add_vector("channel", of[1], width), outer[1], outer[2]};
  };

  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.integer("kRun", run);
  kernel.integer("kFilterHeight", filter[0].value());
  kernel.integer("kFilterWidth", filter[1].value());
  kernel.integer("kStrideY", window.strides[0]);
  kernel.integer("kStrideX", window.strides[1]);
  kernel.integer("kDilationY", window.dilations[0]);
  kernel.integer("kDilationX", window.dilations[1]);
  kernel.size("top", context.indexer().size(window.before[0]));
  kernel.size("left", context.indexer().size(window.before[1]));
  kernel.size("height", input[2]);
  kernel.size("width", input[3]);
  kernel.size("images", shape[0]);
  kernel.size("vectors", shape[1] / width);
  kernel.size("rows", shape[2]);
  kernel.size("columns", shape[3]);

  Coordinates from;
  kernel.reader("x", from, x, {pixel(from, input)});
  Coordinates at;
  const Index tap = unflatten(at.add("tap", product(filter)), filter);
  const Dim channel = at.add_vector("channel", shape[1], width);
  kernel.reader("weight", at, weights, {{channel, 0, tap[0], tap[1]}});
  const auto first = locate(context.plan, context.group, context.indexer(), weights,
                            {channel - Dim::index("lane", width), 0, tap[0], tap[1]});
  kernel.flag("kFixedWeights", first && context.is_fixed(weights));
  if (first) kernel.pointer("weight_address", at, *first);
  Coordinates to;
  kernel.epilogue(to, pixel(to, shape));
  const Dim count = shape[0] * shape[2] * ceil_div(shape[3], run) * (shape[1] / width);
  return kernel.launch("window.cuh", "depthwise", {ceil_div(count, kThreads), kThreads});
}

}  // namespace

Candidates pool_candidates(const GroupContext& context) {
  return {{"pool", [&context] { return Tactic{pool(context)}; }}};
}

bool is_depthwise(const Node& node) {
  const Value weights = node.inputs[1];
  if (weights.rank() != 4 || !is_float(weights.dtype()) || weights.dim(1) != 1 ||
      weights.dim(0) != node.attributes.integer("groups")) {
    return false;
  }
  // The kernel is unrolled over a row of the window.
  const Window window = Window::of(node.attributes);
  const auto is_small = [](const Dim& size) { return size.is_constant() && size.value() <= 11; };
  return is_small(weights.dim(2)) && is_small(weights.dim(3)) && window.strides[1] <= 4 &&
         window.dilations[1] <= 4;
}

Candidates depthwise_candidates(const GroupContext& context) {
  const Shape shape = context.shape(context.group.root());
  const int widest = vector_width(shape[1], vector_limit(context.group.root().dtype()));
  const int narrow = std::max(widest / 2, 1);
  // Long runs save loads, and short ones give a small image enough threads.
  const bool large =
      context.estimate(product(shape)) > int64_t{context.gpu().multiprocessors} * 8192;
  std::vector<std::pair<int, int>> shapes = {{narrow, 2}, {narrow, 1}, {widest, 2}, {widest, 1}};
  if (large) shapes = {{narrow, 7}, {widest, 4}, {narrow, 4}, {widest, 7}, {widest, 2}};
  Candidates list;
  for (const auto& [width, run] : shapes) {
    add_once(list, {str("depthwise {}x{}", run, width), [width = width, run = run, &context] {
                      return Tactic{depthwise(context, width, run)};
                    }});
  }
  return list;
}

}  // namespace tk::cuda
