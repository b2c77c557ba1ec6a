#pragma once

// The primitive `check_index`: how it is added, when it can be left out, and what it says.

#include "base/error.h"
#include "ir/graph.h"

namespace tk {

/// Whether a negative index counts from the end, or is an error.
enum class Negative : bool { refused, from_end };

/// `x`, with each element checked against `size` by the run that reads it. `what` starts the
/// message, as in "an index". Adds nothing for a constant that passes.
Value check_index(Value x, const Dim& size, Negative negative, std::string what = "an index");

/// Whether `index` is accepted for all values of its symbols.
bool always_passes(const Attributes& check, const Dim& index, const Dim& size);
/// False only for a check that has no constant to check, or one that may fail. Folding leaves it to
/// the run, since it may lie in a branch that is never taken.
bool can_fold(const Node& node);

Error index_error(const Origin& origin, const Attributes& check, int64_t index, int64_t size);

}  // namespace tk
