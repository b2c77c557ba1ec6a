#pragma once

// Tactics of several launches. A generic one has the launches for every size, and gives no blocks
// to those that the sizes at hand do not call for.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// `size` where `condition` is 1, and otherwise 0. A product would repeat the condition in each
/// term.
Dim only_if(const Dim& condition, const Dim& size);

/// Adds the launches of `make`, to run where `condition` is 1. It is not called if that is never.
void append_where(Tactic& tactic, const Dim& condition, const std::function<Tactic()>& make);

/// Stands for the number of a round in a kernel's sizes, so that all rounds share its code.
Dim round_number();
Launch in_round(Launch launch, int round);

/// The bytes of the group's scratch buffer, or 0.
Dim scratch_room(const GroupContext& context);
/// Rounded up so that anything may follow it in a scratch buffer.
Dim aligned_size(const Dim& bytes);
/// The bytes of the type that `dtype` is computed in.
int computed_size(DType dtype);

/// For a choice that only affects speed: the size's typical value if it has one, or else itself.
Dim likely(const GroupContext& context, const Dim& size);
/// The least power of two that is at least `value`, but at most `high`.
Dim power_of_two_from(const Dim& value, int high);

}  // namespace tk::cuda
