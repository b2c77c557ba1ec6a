// scan and compact. Where lines are cut into parts, a first launch finds the total of each.

#include <algorithm>

#include "cuda/tactics/fold.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/ordering.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kTotalSize = 8;

Fold fold_of(const GroupContext& context) {
  return {.name = "Total", .size = kTotalSize, .constants = [&context](KernelWriter& kernel) {
            const Node& node = context.root();
            const DType index = context.options.index64 ? DType::i64 : DType::i32;
            kernel.type("Element", node.op == Op::scan ? node.inputs[0].dtype() : index);
            kernel.reduction("kKind",
                             node.op == Op::scan ? node.attributes.kind() : Reduction::sum);
          }};
}

Launch running_totals(const GroupContext& context, const Lines& lines, const Teams& teams) {
  const Node& node = context.root();
  KernelWriter kernel(context);
  fold_of(context).describe(kernel);
  teams.describe(kernel, lines);
  const int elements_each = node.op == Op::compact ? 16 : lines.is_across() ? 8 : 4;
  kernel.integer("kRun", std::max(elements_each / lines.width, 1));
  kernel.integer("kFoldSize", teams.parts == 1 ? 0 : kTotalSize);
  if (teams.parts != 1) kernel.scratch("partial_folds", DType::u8, 0);
  Coordinates at;
  const Index index = lines.add_element(at);
  kernel.reader("x", at, node.inputs[0], {index});
  if (node.op == Op::scan) {
    kernel.epilogue(at, index);
  } else {
    const Dim count = context.shape(node.result())[0];
    Coordinates place;
    kernel.size("count", count);
    kernel.epilogue(place, {place.add("place", count)});
  }
  return kernel.launch("scan.cuh", to_string(node.op), teams.grid(lines));
}

}  // namespace

Dim scan_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer) {
  const Shape shape = indexer.shape(node.inputs[0]);
  return partial_fold_count(product(shape), shape.back(), gpu) * kTotalSize;
}

Candidates scan_candidates(const GroupContext& context) {
  const Node& node = context.root();
  Lines lines = loaded_rows(context.plan, context.group, context.indexer(), false);
  if (lines.is_across()) lines.width = 1;
  const Dim most_parts = scratch_room(context) / kTotalSize / max(lines.count(), 1);
  Candidates list;
  std::vector<Teams> ways = teams_for(context, lines, node.inputs[0].dtype(), most_parts);
  if (node.op == Op::compact) ways = {{.threads = 256, .size = 256, .parts = ways[0].parts}};
  for (const Teams& teams : ways) {
    add_once(list, {str("{} {}", node.op, teams.name()), [=, &context] {
                      Tactic tactic;
                      append_where(tactic, less(1, teams.parts), [&] {
                        return Tactic{fold_launch(context, fold_of(context), lines, teams, false)};
                      });
                      tactic.push_back(running_totals(context, lines, teams));
                      return tactic;
                    }});
  }
  return list;
}

}  // namespace tk::cuda
