#pragma once

#include <span>

#include "ir/graph.h"

namespace tk {

/// `graph` with float32 for the results of these overflow sites, and for all that is computed from
/// them up to a primitive that bounds its result, such as a norm.
///
/// A contraction that is at such a site, or whose result joins those values, still multiplies
/// float16: a device sums in float32 anyway, and a cast takes the sums as they are. Only one that
/// reads such a value, or that overflows even so, is computed in float32.
std::shared_ptr<Graph> widen(const Graph& graph, std::span<const int> sites);

/// The share of the multiplications in contractions that are of float16 values. A size that
/// `bindings` lack counts as 1.
double f16_share(const Graph& graph, Bindings bindings);

}  // namespace tk
