#include <algorithm>
#include <array>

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
  kernel.integer("kRows", product(rows).value());
  kernel.integer("kColumns", filter.back().value());
  kernel.function("is_inside", at, inside);
  kernel.reader("x", at, x, pixel,
                node.attributes.kind() == Reduction::max ? "lowest<Compute<Element>>()" : "");
  kernel.epilogue(result, index);
  return kernel.launch("window.cuh", "pool", {ceil_div(count, kThreads), kThreads});
}

/// The height and the width among the spatial axes. A 1-D convolution's height is `flat`.
template <class T>
std::array<T, 2> planar(const std::vector<T>& sizes, size_t first, const T& flat) {
  return {sizes.size() == first + 2 ? sizes[first] : flat, sizes.back()};
}

/// Whether the whole window is worth unrolling.
bool is_small(const Node& node) {
  const auto [height, width] = planar<Dim>(node.inputs[1].shape(), 2, 1);
  const Window window = Window::of(node.attributes);
  return height.value() <= 11 && width.value() <= 11 && window.strides.back() <= 4 &&
         window.dilations.back() <= 4;
}

Launch depthwise(const GroupContext& context, int width, int run) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const Shape input = context.shape(x);
  const Shape shape = context.shape(node.result());
  const Shape filter(weights.shape().begin() + 2, weights.shape().end());
  const Window window = Window::of(node.attributes);
  const auto [rows, columns] = planar<Dim>(shape, 2, 1);
  const auto pixel = [&](Coordinates& at, const Shape& of) -> Index {
    Index index = {at.add("image", of[0]), at.add("row", planar<Dim>(of, 2, 1)[0]),
                   at.add("column", of.back())};
    if (filter.size() == 1) index.erase(index.begin() + 1);
    index.insert(index.begin() + 1, at.add_vector("channel", of[1], width));
    return index;
  };

  KernelWriter kernel(context);
  kernel.type("Element", x.dtype());
  kernel.integer("kRun", run);
  kernel.flag("kIsSmall", is_small(node));
  // The taps that are unrolled together reach over about 16 pixels.
  kernel.integer("kTaps", std::max<int64_t>(16 / window.dilations.back(), 1));
  kernel.integer("kFilterHeight", planar<Dim>(filter, 0, 1)[0].value());
  kernel.integer("kFilterWidth", filter.back().value());
  kernel.integer("kStrideY", planar<int64_t>(window.strides, 0, 1)[0]);
  kernel.integer("kStrideX", window.strides.back());
  kernel.integer("kDilationY", planar<int64_t>(window.dilations, 0, 1)[0]);
  kernel.integer("kDilationX", window.dilations.back());
  kernel.size("top", context.indexer().size(planar<Dim>(window.before, 0, 0)[0]));
  kernel.size("left", context.indexer().size(window.before.back()));
  kernel.size("height", planar<Dim>(input, 2, 1)[0]);
  kernel.size("width", input.back());
  kernel.join_waves();
  kernel.size("images", shape[0]);
  kernel.size("vectors", shape[1] / width);
  kernel.size("rows", rows);
  kernel.size("columns", columns);

  Coordinates from;
  kernel.reader("x", from, x, {pixel(from, input)});
  Coordinates at;
  Index tap = unflatten(at.add("tap", product(filter)), filter);
  tap.insert(tap.begin(), {at.add_vector("channel", shape[1], width), 0});
  kernel.reader("weight", at, weights, {tap});
  tap[0] = tap[0] - Dim::index("lane", width);
  const auto first = locate(context.plan, context.group, context.indexer(), weights, tap);
  kernel.flag("kFixedWeights", first && context.is_fixed(weights));
  if (first) kernel.pointer("weight_address", at, *first);
  Coordinates to;
  kernel.epilogue(to, pixel(to, shape));
  const Dim count = shape[0] * rows * ceil_div(columns, run) * (shape[1] / width);
  return kernel.launch("window.cuh", "depthwise", {ceil_div(count, kThreads), kThreads});
}

}  // namespace

Candidates pool_candidates(const GroupContext& context) {
  return {{"pool", [&context] { return Tactic{pool(context)}; }}};
}

bool is_depthwise(const Node& node) {
  const Value weights = node.inputs[1];
  return weights.rank() <= 4 && is_float(weights.dtype()) && weights.dim(1) == 1 &&
         weights.dim(0) == node.attributes.integer("groups") && weights.dim(2).is_constant() &&
         weights.dim(-1).is_constant();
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
  if (!is_small(context.root())) {
    // A large filter is bound by arithmetic, and few channels leave registers for the longest runs.
    const int pair = std::min(widest, 2);
    const int64_t size = context.estimate(product(shape), INT64_MAX);
    shapes = {{pair, 7}, {pair, 14}, {std::min(widest, 4), 7}, {pair, 4}};
    if (size > int64_t{context.gpu().multiprocessors} * 16384) std::swap(shapes[0], shapes[1]);
    if (size < int64_t{context.gpu().multiprocessors} * 2048) std::swap(shapes[0], shapes[3]);
    if (Window::of(context.root().attributes).strides.back() > 4) shapes = {{narrow, 1}};
  }
  Candidates list;
  for (const auto& [width, run] : shapes) {
    add_once(list, {str("depthwise {}x{}", run, width), [width = width, run = run, &context] {
                      return Tactic{depthwise(context, width, run)};
                    }});
  }
  return list;
}

}  // namespace tk::cuda
