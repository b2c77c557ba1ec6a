// A few updates are sorted by each block for itself, and more by a radix sort beforehand.

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/ordering.h"
#include "cuda/tactics/radix_sort.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostHeld = 1024;
constexpr int kChunk = 128;

struct Problem {
  Problem(const Node& node, const Gpu& gpu, const Indexer& indexer)
      : inner(indexer.shape(node.inputs[2])),
        targets(indexer.shape(node.inputs[0])[0]),
        updates(inner[0]),
        largest(max(targets, updates)),
        is_many(less(kMostHeld, updates)),
        chunks(node.attributes.kind() == Reduction::none ? 0 : updates / kChunk),
        chunks_offset(radix_sort_size(1, updates, 8 + 8 * is_wide(largest), gpu)) {
    inner.erase(inner.begin());
    width = inner.empty() ? 1 : vector_width(inner.back(), vector_limit(node.inputs[0].dtype()));
    columns = product(inner) / width;
  }

  /// Adds the coordinates of a vector in one of `rows` rows.
  Index add_element(Coordinates& at, const Dim& rows) const {
    const Dim row = at.add("row", rows);
    Index index = unflatten(at.add_vector("column", product(inner), width), inner);
    index.insert(index.begin(), row);
    return index;
  }

  Shape inner;
  Dim targets, updates, largest;
  Dim is_many;
  Dim chunks, chunks_offset;
  int width;
  Dim columns;  ///< In vectors.
};

/// With `sorted_at` in the scratch buffer, if the updates are sorted beforehand.
KernelWriter updater(const GroupContext& context, const Problem& problem, const Entries& entries,
                     const std::optional<Dim>& sorted_at) {
  const Node& node = context.root();
  KernelWriter kernel(context);
  entries.describe(kernel);
  kernel.type("Element", node.inputs[0].dtype());
  kernel.reduction("kKind", node.attributes.kind());
  kernel.integer("kWidth", problem.width);
  kernel.integer("kChunk", kChunk);
  kernel.integer("kHeld", sorted_at ? 0 : power_of_two(problem.updates.range().high, 1, kMostHeld));
  kernel.size("length", problem.updates);
  kernel.size("columns", problem.columns);
  if (sorted_at) {
    kernel.scratch("sorted", DType::u8, *sorted_at);
    kernel.scratch("chunks", DType::u8, problem.chunks_offset);
  }
  Coordinates at;
  kernel.reader("update", at, node.inputs[2], {problem.add_element(at, problem.updates)});
  return kernel;
}

Launch apply_updates(const GroupContext& context, const Problem& problem, const Entries& entries,
                     const std::optional<Dim>& sorted_at) {
  KernelWriter kernel = updater(context, problem, entries, sorted_at);
  Coordinates at;
  const Index index = problem.add_element(at, problem.targets);
  kernel.reader("x", at, context.root().inputs[0], {index});
  kernel.writer("result", at, context.group.root(), index);
  const Dim blocks = ceil_div(min(problem.targets, problem.updates) * problem.columns, kThreads);
  return kernel.launch(
      "scatter.cuh", "scatter",
      {sorted_at ? blocks : min(blocks, 8 * context.gpu().multiprocessors), kThreads});
}

Tactic sort_and_apply(const GroupContext& context, const Problem& problem, const Entries& entries) {
  Dim rounds = 1;
  for (int byte = 1; byte < entries.key_bytes; ++byte)
    rounds = rounds + less_equal(int64_t{1} << 8 * byte, problem.targets);
  const Dim sorted_at = sorted_offset(entries, rounds);
  Tactic tactic = radix_sort(context, entries, rounds);
  if (problem.chunks != 0) {
    tactic.push_back(updater(context, problem, entries, sorted_at)
                         .launch("scatter.cuh", "combine_chunks",
                                 {ceil_div(problem.chunks * problem.columns, kThreads), kThreads}));
  }
  tactic.push_back(apply_updates(context, problem, entries, sorted_at));
  return tactic;
}

}  // namespace

Dim scatter_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer) {
  const Problem problem(node, gpu, indexer);
  const Dim row_size = product(problem.inner) * computed_size(node.inputs[0].dtype());
  return only_if(problem.is_many, problem.chunks_offset + problem.chunks * row_size);
}

Tactic scatter_tactic(const GroupContext& context) {
  const Node& node = context.root();
  const Problem problem(node, context.gpu(), context.indexer());
  const auto keys = [&](KernelWriter& kernel) {
    kernel.member("using Keys = TargetKeys<Kernel>;");
    kernel.size("targets", problem.targets);
    Coordinates at;
    kernel.reader("index", at, node.inputs[1], {{at.add("i", problem.updates)}});
  };
  Tactic tactic = by_position_width(context, problem.largest, [&](bool wide) {
    const Entries entries{1, problem.updates, wide ? 8 : 4, wide, "scatter.cuh", keys};
    Tactic updates;
    append_where(updates, 1 - problem.is_many,
                 [&] { return Tactic{apply_updates(context, problem, entries, {})}; });
    append_where(updates, problem.is_many,
                 [&] { return sort_and_apply(context, problem, entries); });
    return updates;
  });
  Tactic all;
  append_where(all, less(problem.updates, problem.targets),
               [&] { return Tactic{copy_launch(context, node.inputs[0])}; });
  all.insert(all.end(), tactic.begin(), tactic.end());
  return all;
}

}  // namespace tk::cuda
