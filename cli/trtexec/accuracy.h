#pragma once

#include "flags.h"

namespace cli::trtexec {

/// How far `actual` is from `expected`, which has as many elements. 0 is a match, and NaN is none.
double accuracy_loss(const kiln::Tensor& actual, const kiln::Tensor& expected,
                     const AccuracyCheck& check);

}  // namespace cli::trtexec
