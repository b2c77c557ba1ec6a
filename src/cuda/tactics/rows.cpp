// normalize and softmax. A team takes a whole row in one launch, or the rows are spread over the
// GPU in three: partial statistics, their merging, and a loop that applies them.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/fold.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kMostHeld = 8;
/// The longest row that one block is likely to finish before three launches would.
constexpr int64_t kLongestWhole = 32768;

Fold fold_of(const Node& node) {
  const bool is_norm = node.op == Op::normalize;
  const DType dtype = node.inputs[0].dtype();
  return {.name = is_norm ? "Moments" : "Exponentials",
          .header = "long_rows.cuh",
          .size = 3 * computed_size(dtype),
          .is_read_again = true,
          .constants = [=, &node](KernelWriter& kernel) {
            kernel.type("Element", dtype);
            if (!is_norm) return;
            kernel.real("kEpsilon", node.attributes.real("epsilon"));
            kernel.flag("kCenter", node.attributes.flag("center"));
          }};
}

/// They lie at the end of the scratch buffer.
Dim statistics_size(const Node& node, const Lines& lines) {
  return aligned_size(lines.count() / lines.span * 2 * computed_size(node.inputs[0].dtype()));
}

/// How teams that take whole rows go through them.
struct Walk {
  bool across = false;  ///< Neighbouring threads take neighbouring rows.
  Dim span = 1;         ///< Or this many elements, far apart in the row, lie side by side.
  int width = 1;
  int team = 1;

  int threads() const { return across && team > 1 ? 32 * team : std::max(team, 128); }
  /// The vectors that each thread keeps in registers, or 0.
  int64_t held(const Dim& length) const {
    const int64_t each = known_or(ceil_div(length / width, team), 0);
    return each <= kMostHeld && (across || each * threads() <= kMostHeld * 256) ? each : 0;
  }
};

std::vector<Walk> walks_for(const GroupContext& context, const Lines& loaded, const Lines& stored) {
  const Value x = context.root().inputs[0];
  const Dim length = context.shape(x).back();
  const Dim span = stored.is_across() ? stored.span : loaded.span;
  const bool across = span == 1 && loaded.is_across() && stored.is_across();
  const int width = across ? 1 : vector_width(span == 1 ? length : span, vector_limit(x.dtype()));
  const int64_t vectors = context.estimate(length / width, 128);
  // Short rows get a thread for each vector, until there are threads enough without that.
  const int64_t all_vectors = context.estimate(context.indexer().count(x) / width);
  const bool has_plenty = all_vectors > int64_t{context.gpu().multiprocessors} * 4096;
  const int64_t least = across || has_plenty ? 1 : std::min<int64_t>(vectors, 32);
  std::vector<Walk> walks;
  for (const int each : across ? std::array{kMostHeld, 2} : std::array{4, 1}) {
    const int64_t size = std::max((vectors + each - 1) / each, least);
    walks.push_back({across, span, width, power_of_two(size, 1, across ? 32 : 1024)});
  }
  return walks;
}

/// The size of its teams is an argument.
Launch rows_of_any_length(const GroupContext& context, Lines lines) {
  const Value x = context.root().inputs[0];
  if (lines.is_across()) lines.width = 1;
  const Teams teams = teams_for(context, lines, x.dtype(), 1).front();
  KernelWriter kernel(context);
  fold_of(context.root()).describe(kernel);
  teams.describe(kernel, lines);
  Coordinates at;
  const Index index = lines.add_element(at);
  kernel.reader("x", at, x, {index});
  kernel.epilogue(at, index);
  return kernel.launch("long_rows.cuh", "fold_and_rescale", teams.grid(lines));
}

Launch whole_rows(const GroupContext& context, const Walk& walk) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Lines rows = plain_rows(context.shape(x), x.dtype());
  if (!likely(context, rows.steps).is_constant())
    return rows_of_any_length(context, walk.across ? stored_rows(context) : rows);
  Coordinates at;
  const Dim row = at.add("row", rows.outer);
  const Dim column = at.add_vector("column", rows.steps, walk.width);
  const Index index =
      rows.element(row, 0, column % walk.span * (rows.steps / walk.span) + column / walk.span);

  KernelWriter kernel(context);
  fold_of(node).constants(kernel);
  kernel.join_waves();
  kernel.allow_reversal();
  kernel.flag("kAcross", walk.across);
  kernel.integer("kTeam", walk.team);
  kernel.integer("kHeld", walk.held(rows.steps));
  kernel.size("rows", rows.outer);
  kernel.size("vectors", rows.steps / walk.width);
  kernel.reader("x", at, x, {index});
  kernel.epilogue(at, index);
  return kernel.launch("rows.cuh", to_string(node.op),
                       {ceil_div(rows.outer, walk.threads() / walk.team), walk.threads()});
}

Launch rescale(const GroupContext& context, const Lines& stored, const Dim& statistics_offset) {
  constexpr int kThreads = 256;
  const Node& node = context.root();
  const Shape shape = context.shape(node.result());
  const int64_t vectors = context.estimate(product(shape) / stored.width);
  const int unroll = power_of_two(vectors / (int64_t{context.gpu().multiprocessors} * 1024), 1, 4);
  // A warp's accesses stay contiguous.
  const int apart = 32 / power_of_two(context.estimate(stored.column_vectors(), 1), 1, 32);
  const Dim count = stored.outer * stored.column_vectors() * apart *
                    ceil_div(stored.step_vectors(), unroll * apart);
  Coordinates at;
  const Index index = stored.add_element(at);
  Coordinates lanes = at;
  lanes.add("lane", stored.width);

  KernelWriter kernel(context);
  fold_of(node).describe(kernel);
  kernel.allow_reversal();
  kernel.integer("kUnroll", unroll);
  kernel.integer("kApart", apart);
  kernel.size("count", count);
  kernel.size("columns", stored.column_vectors());
  kernel.size("steps", stored.step_vectors());
  kernel.scratch("results", DType::u8, statistics_offset);
  kernel.function("row", lanes,
                  flatten({index.begin(), index.end() - 1}, {shape.begin(), shape.end() - 1}));
  kernel.reader("x", at, node.inputs[0], {index});
  kernel.epilogue(at, index);
  return kernel.launch("long_rows.cuh", "rescale", {ceil_div(count, kThreads), kThreads});
}

/// Whether one launch is likely to beat three.
bool suits_whole_rows(const GroupContext& context, const Lines& loaded, const Walk& walk) {
  const int64_t span_bits = walk.span.value() * bit_width(context.group.root().dtype());
  const bool reads_sectors = !loaded.is_across() || span_bits >= 256;
  return reads_sectors && context.estimate(loaded.length(), INT64_MAX) <= kLongestWhole;
}

}  // namespace

Dim row_scratch(const Plan& plan, const Group& group, const Gpu& gpu, const Indexer& indexer) {
  const Node& node = group.root().node();
  const Dim length = indexer.shape(group.root()).back();
  if (provably_at_most(length, 1024)) return 0;
  const Lines lines = loaded_rows(plan, group, indexer, true);
  const int64_t longest_unspread = lines.is_across() ? 1024 : length.is_constant() ? 8192 : 2048;
  const Dim folds = lines.count() + partial_fold_count(indexer.count(group.root()), length, gpu);
  return only_if(less(longest_unspread, length),
                 aligned_size(folds * fold_of(node).size) + statistics_size(node, lines));
}

Candidates row_candidates(const GroupContext& context) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Fold fold = fold_of(node);
  Lines loaded = loaded_rows(context.plan, context.group, context.indexer(), true);
  const Lines stored = stored_rows(context);
  const std::vector<Walk> walks = walks_for(context, loaded, stored);
  Candidates list;
  for (const Walk& walk : walks) {
    add_once(list, {str("rows {}", walk.team),
                    [=, &context] { return Tactic{whole_rows(context, walk)}; }});
  }

  const Dim spreads = less(0, scratch_room(context));
  if (likely(context, spreads) == 0) return list;
  const Dim offset = scratch_room(context) - statistics_size(node, loaded);
  // Sizes can reveal a layout that the plan did not keep room for.
  if (known_or(offset / fold.size - loaded.count(), 0) < 0)
    loaded = plain_rows(context.shape(x), x.dtype());
  const Dim most_parts = offset / fold.size / max(loaded.count(), 1);
  Candidates spread;
  for (const Teams& teams : teams_for(context, loaded, x.dtype(), most_parts)) {
    add_once(spread, {str("spread rows {}", teams.name()), [=, &context] {
                        Tactic tactic;
                        append_where(tactic, 1 - spreads,
                                     [&] { return Tactic{whole_rows(context, walks[0])}; });
                        append_where(tactic, spreads, [&] {
                          return Tactic{fold_launch(context, fold, loaded, teams, false),
                                        merge_launch(context, fold, loaded, teams, offset),
                                        rescale(context, stored, offset)};
                        });
                        return tactic;
                      }});
  }
  if (context.estimate(loaded.length()) > 4 * kLongestWhole) list.clear();
  list.insert(list.begin() + (suits_whole_rows(context, loaded, walks[0]) ? 1 : 0), spread.begin(),
              spread.begin() + std::min<int64_t>(std::ssize(spread), 3));
  return list;
}

}  // namespace tk::cuda
