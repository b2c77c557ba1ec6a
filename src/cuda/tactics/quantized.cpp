// Products of many rows and weights that are stored in fewer bits than they are multiplied in.
// Where no kernel decodes them in its registers, one decodes the matrix, and leaves the rest to the
// other tactics.

#include <algorithm>

#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

/// A group as two: one that stores its right operand in its scratch buffer, and one that reads it.
struct Staging {
  Staging(const GroupContext& whole, int buffer)
      : storing_group{.members = {whole.plan.buffers[buffer].value},
                      .reads = whole.group.reads,
                      .writes = {buffer},
                      .order = whole.plan.buffers[buffer].order},
        reading_group(whole.group),
        storing{whole.plan, storing_group, whole.options},
        reading{whole.plan, reading_group, whole.options} {
    reading_group.reads.push_back(buffer);
  }

  Group storing_group;
  Group reading_group;
  GroupContext storing;
  GroupContext reading;
};

Candidates decoding_first(const GroupContext& context) {
  if (!context.group.scratch) return {};
  // The buffer is empty at some sizes. A class of sizes can leave those to other kernels.
  const Dim room =
      context.indexer().size(context.plan.buffers[*context.group.scratch].type().shape[0]);
  if (room == 0 || (!room.is_constant() && !context.options.typical)) return {};
  const auto staging = std::make_shared<const Staging>(context, *context.group.scratch);
  const Contraction problem(staging->reading);
  Candidates list;
  for (const auto family : {hopper_candidates, pipelined_candidates}) {
    for (const Candidate& product : family(problem)) {
      list.push_back({"decode, then " + product.name, [=] {
                        Tactic tactic = product.make();
                        Launch decode =
                            copy_launch(staging->storing, staging->storing_group.root());
                        decode.positive = {room};
                        tactic.insert(tactic.begin(), std::move(decode));
                        return tactic;
                      }});
    }
  }
  return list;
}

}  // namespace

Dim may_decode_first(const Node& matmul, const Indexer& indexer) {
  // A class of sizes whose typical product has many rows also holds some with a quarter of them.
  const Shape a = indexer.shape(matmul.inputs[0]);
  return less(kMostThinRows / 4, product(Shape(a.begin(), a.end() - 1)));
}

Candidates quantized_candidates(const Contraction& problem) {
  const GroupContext& context = problem.context();
  if (!context.group.root().is(Op::matmul) || known_or(problem.k, 0) == 0) return {};
  const int64_t rows = context.estimate(problem.rows, INT64_MAX);
  if (rows <= kMostThinRows / 4) return {};
  Candidates list = hopper_quantized_candidates(problem);
  // Timing always tries the first two. With very many rows, decoding once costs least.
  const Candidates staged = rows > kMostThinRows ? decoding_first(context) : Candidates();
  list.insert(list.end(), staged.begin(), staged.end());
  if (const auto first = list.end() - std::ssize(staged); !staged.empty() && first != list.begin())
    std::rotate(list.begin() + (rows > 2048 ? 0 : 1), first, first + 1);
  return list;
}

}  // namespace tk::cuda
