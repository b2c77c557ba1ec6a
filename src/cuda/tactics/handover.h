#pragma once

// `hopper_matmul` as the source, the taker or the repeater of a `Handover`. All its groups ask the
// same question of the sizes, so their tactics fit together whichever are chosen.

#include "cuda/tactics/contraction.h"

namespace tk::cuda {

/// A source gives the moments of each run of this many columns, or of each tile if rows are many.
constexpr int64_t kMeasuredColumns = 32;
/// They follow the width of those runs.
constexpr int64_t kFirstMoment = 2;

/// Whether blocks have several tiles each, so that the work for one must not wait on many loads.
bool has_wide_parts(const Contraction& problem);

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
