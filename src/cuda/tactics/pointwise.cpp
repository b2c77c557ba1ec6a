#include <algorithm>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 256;

/// Takes the root's elements from `source`, or from the buffer `stored` if there is one.
Launch loop(const GroupContext& context, Value source, std::optional<int> stored = {}) {
  const AxisOrder& order = context.group.order;
  const Shape shape = context.shape(context.group.root());
  const Dim count = product(shape);
  int limit = 1;
  for (const int buffer : context.group.writes)
    limit = std::max(limit, vector_limit(context.plan.buffers[buffer].value.dtype()));
  // Vectors stay within a row if they can, so that an operand that broadcasts is loaded whole too.
  const int in_row = shape.empty() ? 1 : vector_width(shape[order.back()], limit);
  const int width =
      in_row >= 4 && shape[order.back()] != in_row ? in_row : vector_width(count, limit);
  const int64_t full_wave =
      int64_t{context.gpu().multiprocessors} * context.gpu().arch().threads_per_multiprocessor;
  const int unroll = context.estimate(count) / width > full_wave ? 2 : 1;

  Coordinates at;
  const Index index = unflatten(at.add_vector("i", count, width), shape, order);
  KernelWriter kernel(context);
  kernel.join_waves();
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

Candidates pointwise_candidates(const GroupContext& context) {
  return {{"pointwise", [&context] { return Tactic{loop(context, context.group.root())}; }}};
}

Launch copy_launch(const GroupContext& context, Value value) { return loop(context, value); }

Launch epilogue_launch(const GroupContext& context, int buffer) {
  return loop(context, {}, buffer);
}

}  // namespace tk::cuda
