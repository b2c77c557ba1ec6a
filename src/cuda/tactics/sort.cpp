// Short rows are sorted in shared memory, several to a block. Of longer ones, a few first elements
// are selected and then sorted there, and many take a radix sort.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/lines.h"
#include "cuda/tactics/ordering.h"
#include "cuda/tactics/radix_sort.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kLongestShort = 256;
constexpr int kMostSelected = 2048;

int key_bytes(DType dtype) { return is_half(dtype) ? 2 : computed_size(dtype); }

struct Problem {
  Problem(const Node& node, const Gpu& gpu, const Indexer& indexer)
      : lines(plain_rows(indexer.shape(node.inputs[0]), node.inputs[0].dtype())),
        rows(lines.outer),
        length(lines.steps),
        count(indexer.shape(node.result()).back()),
        is_short(less_equal(length, kLongestShort)),
        is_radix(less(kMostSelected, count)) {
    // A part is much longer than its share of the second round, and under four do not repay that.
    const Dim wanted = min(2 * gpu.multiprocessors / max(rows, 1), length / max(32 * count, 4096));
    parts = max(wanted * less(3, wanted), 1);
  }

  Lines lines;
  Dim rows, length, count;
  Dim is_short, is_radix;
  Dim parts;  ///< Of a row, in a selection.
};

void add_epilogue(KernelWriter& kernel, const Problem& problem) {
  Coordinates at;
  const Dim row = at.add("row", problem.rows);
  kernel.size("count", problem.count);
  kernel.epilogue(at, problem.lines.element(row, 0, at.add("i", problem.count)));
}

Launch sort_short_rows(const GroupContext& context, const Problem& problem,
                       const Entries& entries) {
  const Dim span = power_of_two_from(problem.length, kLongestShort);
  constexpr int kThreads = kLongestShort / 2;
  KernelWriter kernel(context);
  entries.describe(kernel);
  kernel.size("rows", problem.rows);
  kernel.size("length", problem.length);
  kernel.size("span", span);
  add_epilogue(kernel, problem);
  return kernel.launch("sort.cuh", "sort_short_rows",
                       {ceil_div(problem.rows, 2 * kThreads / span), kThreads});
}

Tactic select_first(const GroupContext& context, const Problem& problem, const Entries& entries) {
  const bool splits = problem.parts != 1 && context.group.scratch;
  const Dim round = splits ? round_number() : 0;
  const Dim first_parts = splits ? problem.parts : 1;
  const Dim parts = select(round, 1, first_parts);
  const int64_t work = std::max(context.estimate(problem.length / first_parts, 4096) / 4,
                                context.estimate(problem.count) / 2);
  const bool has_rows_for_all = context.estimate(problem.rows) >= 4 * context.gpu().multiprocessors;
  const int threads = power_of_two(work, 256, has_rows_for_all ? 256 : 1024);
  KernelWriter kernel(context);
  entries.describe(kernel);
  kernel.integer("kHeld", power_of_two(problem.count.range().high, 1, kMostSelected));
  kernel.flag("kSplits", splits);
  if (splits) kernel.scratch("winners", DType::u8, 0);
  kernel.size("round", round);
  kernel.size("parts", parts);
  kernel.size("length", select(round, first_parts * problem.count, problem.length));
  add_epilogue(kernel, problem);
  const Launch launch = kernel.launch("sort.cuh", "select_first",
                                      {problem.rows * parts * less(0, problem.count), threads});
  Tactic tactic = {in_round(launch, 0)};
  append_where(tactic, less(1, first_parts), [&] { return Tactic{in_round(launch, 1)}; });
  return tactic;
}

}  // namespace

Dim sort_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer) {
  const Problem problem(node, gpu, indexer);
  const Dim radix_entry_size = 8 + 8 * is_wide(problem.length);
  const Dim entry_size = key_bytes(node.inputs[0].dtype()) > 4 ? 16 : radix_entry_size;
  const Dim winners = min(problem.rows * problem.length / 32,
                          2 * gpu.multiprocessors * min(problem.count, kMostSelected));
  return max(less(1, problem.parts) * winners * entry_size,
             only_if(problem.is_radix,
                     radix_sort_size(problem.rows, problem.length, radix_entry_size, gpu)));
}

Tactic sort_tactic(const GroupContext& context) {
  const Node& node = context.root();
  const Value x = node.inputs[0];
  const Problem problem(node, context.gpu(), context.indexer());
  const auto keys = [&](KernelWriter& kernel) {
    kernel.type("Element", x.dtype());
    kernel.flag("kDescending", node.attributes.flag("descending"));
    kernel.member("using Keys = ValueKeys<Kernel>;");
    Coordinates at;
    const Dim row = at.add("row", problem.rows);
    kernel.reader("x", at, x, {problem.lines.element(row, 0, at.add("i", problem.length))});
  };
  return by_position_width(context, problem.length, [&](bool wide) {
    const Entries entries{problem.rows, problem.length, key_bytes(x.dtype()), wide,
                          "sort.cuh",   keys,           /*drops_keys=*/true};
    Tactic tactic;
    append_where(tactic, problem.is_short,
                 [&] { return Tactic{sort_short_rows(context, problem, entries)}; });
    if (problem.is_short == 1) return tactic;
    append_where(tactic, 1 - problem.is_short - problem.is_radix,
                 [&] { return select_first(context, problem, entries); });
    append_where(tactic, problem.is_radix, [&] {
      return radix_sort(context, entries, entries.key_bytes,
                        [&](KernelWriter& kernel) { add_epilogue(kernel, problem); });
    });
    return tactic;
  });
}

}  // namespace tk::cuda
