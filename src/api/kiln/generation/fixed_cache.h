#pragma once

// Lets a decoder keep its cache in tensors of a fixed capacity, which each run updates in place.

#include <string_view>

#include "ir/graph.h"
#include "network/network.h"

namespace tk::generation {

/// An input without elements. The sizes after its first tell how many slots of the cache are used.
constexpr std::string_view kUsedSlots = "used_slots";

/// If each of the first `count` outputs is an input with new entries appended along its slots, the
/// same graph with an `update` of a larger input in its place, and `kUsedSlots`. Else null.
std::shared_ptr<Graph> append_in_place(const Graph& graph, size_t count);

/// Whether only `GroupQueryAttention` sees this past and its present, so that nothing takes their
/// size for the number of tokens.
bool ignores_capacity(const Network& network, const NetworkTensor& past);

/// Whether results depend on the mask only through the sums of its rows, which its type can hold.
bool only_counts_mask(const Network& network, const NetworkTensor& mask);

}  // namespace tk::generation
