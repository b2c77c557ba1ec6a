#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/lines.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 256;

/// The most vectors of the innermost axis that neighbouring threads of a loop in strips take.
constexpr int kStrip = 4;

bool has_norms(const Group& group) { return !group.heavy && !group.prologue.empty(); }

int widest_store(const GroupContext& context) {
  int limit = 1;
  for (const int buffer : context.group.writes)
    limit = std::max(limit, vector_limit(context.plan.buffers[buffer].value.dtype()));
  return limit;
}

/// Vectors would give a few threads many copies of a long computation, while most of the GPU idles.
bool is_long_and_small(const GroupContext& context) {
  constexpr size_t kLeastMembers = 8;
  const auto has_addresses = [&](int buffer) {
    return bit_width(context.plan.buffers[buffer].dtype()) >= 8;
  };
  return context.group.members.size() >= kLeastMembers && !context.group.heavy &&
         std::ranges::all_of(context.group.writes, has_addresses) &&
         context.estimate(context.indexer().count(context.group.root()), INT64_MAX) <=
             int64_t{context.gpu().multiprocessors} * kThreads;
}

/// The axis along which a large loop's loads lie, if that is not the one along which it stores.
std::optional<int64_t> transposed_axis(const GroupContext& context) {
  constexpr int64_t kLeastCount = 1 << 17;
  const Shape shape = context.shape(context.group.root());
  if (has_norms(context.group) || context.estimate(product(shape)) < kLeastCount)
    return std::nullopt;
  const int64_t stored = context.group.order.back();
  const int64_t loaded = loaded_order(context, context.group.root()).back();
  const bool has_strips = shape[stored] % widest_store(context) == 0;
  return loaded != stored && has_strips && context.estimate(shape[loaded]) >= 8
             ? std::optional(loaded)
             : std::nullopt;
}

/// The element at `position` of a loop that takes `strip` elements of the innermost axis at a time,
/// and goes along `axis` with those. A warp then loads and stores whole sectors.
Index in_strips(const Dim& position, Shape shape, AxisOrder order, int64_t axis, int strip) {
  const int64_t inner = order.back();
  shape[inner] = shape[inner] / strip;
  std::erase(order, axis);
  order.push_back(axis);
  Index index = unflatten(position / strip, shape, order);
  index[inner] = index[inner] * strip + position % strip;
  return index;
}

int loop_width(const GroupContext& context) {
  if (has_norms(context.group)) return kRunOfNorm;
  const Shape shape = context.shape(context.group.root());
  const int limit = is_long_and_small(context) ? 1 : widest_store(context);
  // Vectors stay within a row if they can, so that an operand that broadcasts is loaded whole too.
  const Dim row = shape.empty() ? 1 : shape[context.group.order.back()];
  const int in_row = vector_width(row, limit);
  return in_row >= 4 && row != in_row ? in_row : vector_width(product(shape), limit);
}

/// Takes the root's elements from `source`, or from the buffer `stored` if there is one.
Launch loop(const GroupContext& context, Value source, std::optional<int> stored = {},
            std::optional<int64_t> across = {}) {
  const AxisOrder& order = context.group.order;
  const Shape shape = context.shape(context.group.root());
  const Dim count = product(shape);
  const int width = loop_width(context);
  const int64_t full_wave =
      int64_t{context.gpu().multiprocessors} * context.gpu().arch().threads_per_multiprocessor;
  const int unroll = context.estimate(count) / width > full_wave ? 2 : 1;

  Coordinates at;
  const Dim position = at.add_vector("i", count, width);
  const Index index = across ? in_strips(position, shape, order, *across,
                                         vector_width(shape[order.back()], kStrip * width))
                             : unflatten(position, shape, order);
  KernelWriter kernel(context);
  kernel.join_waves();
  kernel.allow_reversal();
  kernel.integer("kUnroll", unroll);
  kernel.size("count", count / width);
  if (stored) {
    kernel.reader("x", at, Location{*stored, flatten(index, shape, order)});
  } else {
    kernel.reader("x", at, source, {index});
  }
  kernel.epilogue(at, index);
  return kernel.launch("pointwise.cuh", "pointwise",
                       {ceil_div(count / width, kThreads * unroll), kThreads});
}

}  // namespace

bool loop_takes_norm(const Node& norm) {
  const auto& [dtype, shape] = norm.types[0];
  const auto length = static_cast<uint64_t>(known_or(shape.back(), 0));
  return dtype != DType::f64 && std::has_single_bit(length) && length >= kRunOfNorm &&
         length <= 32 * kRunOfNorm && std::isfinite(norm.attributes.real("epsilon"));
}

Candidates pointwise_candidates(const GroupContext& context) {
  const Value root = context.group.root();
  Candidates list;
  if (const auto axis = transposed_axis(context))
    list.push_back(
        {"pointwise in strips", [=, &context] { return Tactic{loop(context, root, {}, axis)}; }});
  list.push_back({"pointwise", [=, &context] { return Tactic{loop(context, root)}; }});
  return list;
}

Launch copy_launch(const GroupContext& context, Value value) { return loop(context, value); }

Launch epilogue_launch(const GroupContext& context, int buffer) {
  return loop(context, {}, buffer);
}

}  // namespace tk::cuda
