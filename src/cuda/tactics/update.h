#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tk::cuda {

/// Adds what `update.cuh` asks about an `update`: `name_start(coordinates)` for entry `batch`,
/// `name_count()`, `name_size()` and `name_in_place()`.
void describe_update(KernelWriter& kernel, const GroupContext& context, std::string_view name,
                     Value update, const Coordinates& coordinates, const Dim& batch);

/// For a group that stores only an `update`, which may be in place. Else there are none.
Candidates update_candidates(const GroupContext& context);

}  // namespace tk::cuda
