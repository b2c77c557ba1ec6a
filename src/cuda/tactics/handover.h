#pragma once

// `hopper_matmul` as the source, the taker or the repeater of a `Handover`. All its groups ask the
// same question of the sizes, so their tactics fit together whichever are chosen.

#include "cuda/tactics/contraction.h"

namespace tk::cuda {

/// The fewest columns of a row that a source gives moments for.
constexpr int64_t kMeasuredColumns = 32;
/// They follow their number of columns.
constexpr int64_t kFirstMoment = 2;

/// The handover that takes place at these sizes and in which the group has this part, or null.
const Handover* handover_as(int Handover::* part, const GroupContext& context);

/// Adds (row), and gives the row of the norm that this row of the source is, if it is a whole one.
std::optional<Dim> measured_row(const Contraction& source, const Handover& handover,
                                Coordinates& at);

/// The group as its kernel sees it: with the loop that it takes over, if any, as its prologue.
Group with_taken_loop(const GroupContext& context);

/// Describes the group's handovers, and adds its epilogue. The kernel must be `with_taken_loop`.
void add_handovers_and_epilogue(KernelWriter& kernel, const Contraction& problem, int width);

}  // namespace tk::cuda
