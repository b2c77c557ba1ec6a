#include "cuda/tactics/update.h"

#include <algorithm>

#include "cuda/driver/gpu.h"

namespace tk::cuda {
namespace {

/// The input and the output that the caller may give one address.
std::optional<std::pair<int, int>> ports_of(const GroupContext& context, Value update) {
  const std::vector<Buffer>& buffers = context.plan.buffers;
  const std::vector<int>& writes = context.group.writes;
  const auto value_of = [&](int buffer) { return buffers[buffer].value; };
  const std::optional<int> from = context.plan.buffer_read(context.group, update.input(0));
  if (!from || buffers[*from].home != Buffer::Home::input ||
      std::ranges::count(writes, update, value_of) != 1) {
    return std::nullopt;
  }
  const int to = *std::ranges::find(writes, update, value_of);
  if (buffers[to].home != Buffer::Home::output) return std::nullopt;
  return std::pair(*from, to);
}

Launch launch_of(const GroupContext& context) {
  constexpr int kThreads = 256;
  const Value root = context.group.root();
  const Shape shape = context.shape(root);
  const auto axis = shape.begin() + root.attributes().integer("axis");
  const Shape outer(shape.begin(), axis);
  const Shape inner(axis + 1, shape.end());
  const int width = vector_width(product(inner), vector_limit(root.dtype()));
  // In place, most blocks find nothing to do, so there is no more than one wave of them.
  const Gpu& gpu = context.gpu();
  const Dim blocks = min(ceil_div(product(shape) / width, kThreads),
                         gpu.multiprocessors * (gpu.arch().threads_per_multiprocessor / kThreads));

  KernelWriter kernel(context);
  kernel.size("blocks", blocks);
  kernel.size("lines", product(outer));
  kernel.size("vectors", product(inner) / width);
  Coordinates at;
  Index index = unflatten(at.add("line", product(outer)), outer);
  describe_update(kernel, context, "cache", root, at, index[0]);
  index.push_back(at.add("slot", *axis));
  std::ranges::copy(unflatten(at.add_vector("vector", product(inner), width), inner),
                    std::back_inserter(index));
  kernel.reader("x", at, root, {index});
  kernel.epilogue(at, index);
  return kernel.launch("update.cuh", "update", {blocks, kThreads});
}

}  // namespace

void describe_update(KernelWriter& kernel, const GroupContext& context, std::string_view name,
                     Value update, const Coordinates& coordinates, const Dim& batch) {
  const int64_t axis = update.attributes().integer("axis");
  const Value starts = update.input(2);
  kernel.reader(str("{}_start", name), coordinates, starts,
                {context.indexer().broadcast(starts, update.shape(), {batch})});
  kernel.size(str("{}_count", name), context.shape(update.input(1))[axis]);
  kernel.size(str("{}_size", name), context.shape(update)[axis]);
  if (const auto ports = ports_of(context, update)) {
    kernel.coincidence(str("{}_in_place", name), ports->first, ports->second);
  } else {
    kernel.size(str("{}_in_place", name), 0);
  }
}

Candidates update_candidates(const GroupContext& context) {
  const Value root = context.group.root();
  if (!root.is(Op::update) || context.group.writes.size() != 1 || !ports_of(context, root))
    return {};
  return {{"update", [&context] { return Tactic{launch_of(context)}; }}};
}

}  // namespace tk::cuda
