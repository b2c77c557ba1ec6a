#include <algorithm>
#include <array>
#include <utility>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/fold.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 128;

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

/// What one thread computes.
struct Run {
  int width;     ///< In channels.
  int length;    ///< In pixels of a row.
  int down = 1;  ///< In rows.

  int sums() const { return width * length * down; }
};

/// The runs of one image.
Dim run_count(const GroupContext& context, Run run) {
  const auto [rows, columns] = planar<Dim>(context.shape(context.group.root()), 2, 1);
  return ceil_div(rows, run.down) * ceil_div(columns, run.length);
}

KernelWriter describe(const GroupContext& context, Run run) {
  const int width = run.width;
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
  kernel.integer("kRun", run.length);
  kernel.integer("kDown", run.down);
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
  kernel.allow_reversal();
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
  const Value totals = context.group.totals;
  kernel.epilogue(to, pixel(to, shape), totals ? totals.input(0) : Value());
  return kernel;
}

/// Left alone, the compiler gives all loads of an unrolled window registers. One block then fills a
/// multiprocessor, and nothing computes while it waits for them.
int most_registers(const GroupContext& context, int sums) {
  const Value weights = context.root().inputs[1];
  if (!is_small(context.root()) || sums > 32 || !is_half(weights.dtype())) return 0;
  return weights.dim(-1).value() <= 3 ? 96 : weights.dim(-1).value() <= 5 ? 128 : 0;
}

Launch depthwise(const GroupContext& context, Run run, int registers) {
  const Shape shape = context.shape(context.group.root());
  const Dim count = shape[0] * run_count(context, run) * (shape[1] / run.width);
  return describe(context, run)
      .launch(
          "depthwise.cuh", "depthwise",
          {.blocks = ceil_div(count, kThreads), .threads = kThreads, .most_registers = registers});
}

Dim pixel_count(const Shape& image) { return product({image.begin() + 2, image.end()}); }

/// That may share an image. Their totals then take a small part of the memory that it does.
Dim most_parts(const Shape& image) { return min(ceil_div(pixel_count(image), 32), 1024); }

/// The launch that merges the totals of an image's parts, as the second one of a reduction would.
Launch merge_totals(const GroupContext& context, const Dim& parts) {
  const Value totals = context.group.totals;
  const Shape image = context.shape(context.group.root());
  Group group = context.group;
  group.members = {std::exchange(group.totals, {})};
  const Lines lines{.outer = image[0] * image[1],
                    .steps = pixel_count(image),
                    .element = [&](const Dim& line, const Dim&, const Dim&) {
                      return unflatten(line, context.shape(totals));
                    }};
  Launch launch = merge_launch({context.plan, group, context.options},
                               reduction_fold(totals.node()), lines, {.parts = parts});
  // It is no neighbour of the convolution, which it must wait for.
  if (launch.in_wave) launch.in_wave->root = context.group.root();
  return launch;
}

/// Blocks that take whole images spare that launch, and those that take parts read longer lines.
Tactic with_totals(const GroupContext& context, Run run, int registers, bool is_large) {
  const int width = run.width;
  const Value totals = context.group.totals;
  const Shape shape = context.shape(context.group.root());
  const int64_t channels = shape[1].value();
  const int64_t runs = context.estimate(run_count(context, run), INT32_MAX);
  const bool is_whole = run_count(context, run).is_constant() && runs <= (is_large ? 32 : 128);
  const int64_t fewest_runs =
      is_whole
          ? runs
          : std::clamp<int64_t>((runs - 1) / context.estimate(most_parts(shape), 1) + 1, 4, 32);
  int64_t vectors = std::max<int64_t>((is_large || !is_whole ? 2 : 1) * kThreads / fewest_runs, 2);
  while (channels / width % vectors != 0) --vectors;
  const int64_t at_once = is_whole ? runs : std::max<int64_t>(kThreads / vectors, fewest_runs);
  const Dim parts = min(ceil_div(run_count(context, run), at_once), most_parts(shape));

  const Fold fold = reduction_fold(totals.node());
  KernelWriter kernel = describe(context, run);
  kernel.reduction("kKind", totals.attributes().kind());
  kernel.member("using Fold = Total<Kernel>;");
  kernel.integer("kVectors", vectors);
  kernel.integer("kRuns", at_once);
  kernel.size("parts", parts);
  kernel.integer("kFoldSize", parts == 1 ? 0 : fold.size);
  if (parts != 1) kernel.scratch("partial_folds", DType::u8, 0);
  Coordinates at;
  Index index(shape.size(), 0);
  index[0] = at.add("image", shape[0]);
  index[1] = at.add("channel", channels);
  kernel.writer("store_total", at, totals, index);
  Tactic tactic = {kernel.launch("depthwise.cuh", "depthwise_with_totals",
                                 {.blocks = shape[0] * parts * (channels / width / vectors),
                                  .threads = static_cast<int>(vectors * at_once + 31) / 32 * 32,
                                  .most_registers = registers})};
  append_where(tactic, less(1, parts), [&] { return Tactic{merge_totals(context, parts)}; });
  return tactic;
}

/// Long runs save loads, and short ones give a small image enough threads.
std::vector<Run> promising_runs(const GroupContext& context, bool is_large) {
  const Shape shape = context.shape(context.group.root());
  const Window window = Window::of(context.root().attributes);
  const int widest = vector_width(shape[1], vector_limit(context.group.root().dtype()));
  const int narrow = std::max(widest / 2, 1);
  const int pair = std::min(widest, 2);
  if (window.strides.back() > 4) return {{narrow, 1}};
  if (!is_small(context.root())) {
    // A large filter is bound by arithmetic, and few channels leave registers for the longest runs.
    const int64_t size = context.estimate(product(shape), INT64_MAX);
    std::vector<Run> runs = {{pair, 7}, {pair, 14}, {std::min(widest, 4), 7}, {pair, 4}};
    if (size > int64_t{context.gpu().multiprocessors} * 16384) std::swap(runs[0], runs[1]);
    if (size < int64_t{context.gpu().multiprocessors} * 2048) std::swap(runs[0], runs[3]);
    return runs;
  }
  if (!is_large) return {{narrow, 2}, {narrow, 1}, {widest, 2}, {widest, 1}};
  const bool rows_share_pixels = window.dilations == Ints{1, 1} && window.strides.back() <= 2 &&
                                 window.strides[0] < context.root().inputs[1].dim(2).value();
  if (!rows_share_pixels) return {{narrow, 7}, {widest, 4}, {narrow, 4}, {widest, 7}, {widest, 2}};
  return {{pair, 7, 2},   {pair, 4, 4}, {narrow, 7}, {narrow, 7, 2},
          {narrow, 4, 2}, {widest, 7},  {widest, 2}};
}

}  // namespace

bool is_depthwise(const Node& node) {
  const Value weights = node.inputs[1];
  return weights.rank() <= 4 && is_float(weights.dtype()) && weights.dim(1) == 1 &&
         weights.dim(0) == node.attributes.integer("groups") && weights.dim(2).is_constant() &&
         weights.dim(-1).is_constant();
}

bool depthwise_takes_totals(const Node& node, const Node& reduce) {
  if (node.op != Op::conv || !is_depthwise(node)) return false;
  const auto& [dtype, shape] = node.types[0];
  Shape totals(shape.size(), 1);
  std::copy_n(shape.begin(), 2, totals.begin());
  // The kernel does not run for an empty image, whose totals still have a value.
  return reduce.types[0].dtype == dtype && pixel_count(shape).range().low > 0 &&
         reduce.types[0].shape == totals;
}

Dim depthwise_scratch(const Group& group, const Indexer& indexer) {
  if (!group.totals) return 0;
  const Shape shape = indexer.shape(group.root());
  return only_if(less(1, most_parts(shape)), shape[0] * shape[1] * most_parts(shape) *
                                                 reduction_fold(group.totals.node()).size);
}

Candidates depthwise_candidates(const GroupContext& context) {
  const bool large = context.estimate(product(context.shape(context.group.root()))) >
                     int64_t{context.gpu().multiprocessors} * 8192;
  Candidates list;
  for (const Run run : promising_runs(context, large)) {
    const std::string rows = run.down > 1 ? str("{}x", run.down) : "";
    add_once(list, {str("depthwise {}{}x{}", rows, run.length, run.width), [=, &context] {
                      const int registers = large ? most_registers(context, run.sums()) : 0;
                      return context.group.totals ? with_totals(context, run, registers, large)
                                                  : Tactic{depthwise(context, run, registers)};
                    }});
  }
  return list;
}

}  // namespace tk::cuda
