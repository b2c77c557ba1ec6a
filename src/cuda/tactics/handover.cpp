#include "cuda/tactics/handover.h"

#include <algorithm>

#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// Outside these, the giver's own launch costs less than the handover adds to the products.
bool are_worthwhile(int64_t rows, const Handover& handover, const Contraction& taker) {
  constexpr int64_t kMostThin = 32;
  constexpr int64_t kMostToStore = 2048;
  if (!handover.is_of_norm()) return rows >= 16 * taker.k.value();
  return rows > kMostThin && (!handover.is_result_stored || rows <= kMostToStore);
}

bool takes_place(const Handover& handover, const GroupContext& any) {
  if (!is_on_hopper(any)) return false;
  const auto context_of = [&](int step) {
    return GroupContext{any.plan, any.plan.groups[step], any.options};
  };
  const GroupContext context = context_of(handover.taker);
  const Contraction taker(context);
  if (!are_worthwhile(context.estimate(taker.rows), handover, taker) || !fits_hopper(taker))
    return false;
  if (!handover.is_of_norm()) return true;
  if (handover.repeater >= 0 && !fits_hopper(Contraction(context_of(handover.repeater))))
    return false;
  const GroupContext before = context_of(handover.source);
  const Contraction source(before);
  Coordinates at;
  return fits_hopper(source) && measured_row(source, handover, at);
}

const Node& norm_of(const Plan& plan, const Handover& handover) {
  return plan.groups[handover.giver].root().node();
}

void add_rewriting(KernelWriter& kernel, const Contraction& problem) {
  Coordinates at;
  const Dim row = at.add("row", problem.rows);
  const Dim position = at.add_vector("step", problem.k, 8);
  kernel.prologue(at, problem.element(Operand::a, 0, row, position).index);
}

void add_normalizing(KernelWriter& kernel, const Contraction& problem, const Handover& handover) {
  const Node& norm = norm_of(problem.context().plan, handover);
  kernel.real("kEpsilon", norm.attributes.real("epsilon"));
  kernel.flag("kCenter", norm.attributes.flag("center"));
  kernel.flag("kStoresNorm", handover.is_result_stored);
  kernel.flag("kStoresStatistics", handover.repeater >= 0);
  kernel.pointer("part_width", {}, {handover.moments, 0});
  kernel.pointer("moments", {}, {handover.moments, kFirstMoment});
  if (handover.column_sums >= 0) kernel.pointer("column_sums", {}, {handover.column_sums, 0});
  if (handover.repeater >= 0) kernel.pointer("statistics", {}, {handover.statistics, 0});
  if (!handover.is_result_stored) return;
  kernel.pointer("norm_input", {}, {handover.input, 0});
  kernel.pointer("norm_result", {}, {handover.result, 0});
}

void add_measuring(KernelWriter& kernel, const Contraction& problem, const Handover& handover) {
  const Node& norm = norm_of(problem.context().plan, handover);
  kernel.type("Measured", norm.inputs[0].dtype());
  kernel.flag("kMeasuresMean", norm.attributes.flag("center"));
  Coordinates at;
  const Dim row = measured_row(problem, handover, at).value();
  const Dim part = at.add("part", problem.columns / kMeasuredColumns);
  kernel.pointer("own_part_width", {}, {handover.moments, 0});
  kernel.pointer("own_moments", at,
                 {handover.moments, kFirstMoment + 2 * (part * problem.rows + row)});
}

}  // namespace

const Handover* handover_as(int Handover::* part, const GroupContext& context) {
  for (const Handover& handover : context.group.handovers) {
    if (handover.*part >= 0 && context.plan.groups[handover.*part].root() == context.group.root())
      return takes_place(handover, context) ? &handover : nullptr;
  }
  return nullptr;
}

std::optional<Dim> measured_row(const Contraction& source, const Handover& handover,
                                Coordinates& at) {
  const GroupContext& context = source.context();
  const Values& members = context.group.members;
  const Value measured = context.plan.buffers[handover.input].value;
  const Dim& length = norm_of(context.plan, handover).inputs[0].dim(-1);
  if (!context.group.has(measured) || source.batch != 1 || source.columns != length ||
      context.indexer().count(measured) != source.rows * length) {
    return std::nullopt;
  }
  const Dim row = at.add("row", source.rows);
  const auto position = [&](const Dim& column) {
    const auto elements =
        member_elements(context.group, context.indexer(), source.result(0, row, column));
    const Index& index = elements[std::ranges::find(members, measured) - members.begin()].index;
    return context.plan.element(handover.input, context.indexer(), index).position;
  };
  const Dim column = Dim::index("column", length);
  if (position(column) != position(0) + column || position(0) % length != 0) return std::nullopt;
  return position(0) / length;
}

Group with_taken_loop(const GroupContext& context) {
  Group group = context.group;
  const Handover* handover = handover_as(&Handover::taker, context);
  if (handover == nullptr || handover->is_of_norm()) return group;
  const Group& loop = context.plan.groups[handover->giver];
  group.prologue = handover->chain;
  std::erase(group.reads, handover->result);
  group.reads.insert(group.reads.end(), loop.reads.begin(), loop.reads.end());
  return group;
}

void add_handovers_and_epilogue(KernelWriter& kernel, const Contraction& problem, int width) {
  const GroupContext& context = problem.context();
  const Handover* taken = handover_as(&Handover::taker, context);
  const Handover* measured = handover_as(&Handover::source, context);
  kernel.flag("kRewrites", taken != nullptr && !taken->is_of_norm());
  kernel.flag("kNormalizes", taken != nullptr && taken->is_of_norm());
  kernel.flag("kMeasures", measured != nullptr);
  if (taken != nullptr)
    taken->is_of_norm() ? add_normalizing(kernel, problem, *taken) : add_rewriting(kernel, problem);
  if (measured != nullptr) add_measuring(kernel, problem, *measured);
  if (const Handover* repeated = handover_as(&Handover::repeater, context))
    kernel.repeat_norm(*repeated);
  problem.add_epilogue(kernel, width,
                       measured != nullptr ? context.plan.buffers[measured->input].value : Value());
}

}  // namespace tk::cuda
