#pragma once

#include <vector>

#include "format/profile.h"
#include "network/lower.h"

namespace tk {

/// Checks the profiles against the network's inputs, and gives the ranges that cover them all.
LowerOptions cover_profiles(const Network& network, const std::vector<Profile>& profiles);

/// Makes a shape input of each input that a profile gives values for, even if no size depends on
/// it: the caller is going to pass a host address.
void mark_shape_inputs(Graph& graph, const std::vector<Profile>& profiles);

/// `given` with bounds for every input of the graph, narrowed to what the inputs that share a
/// dimension all accept.
Profile complete_profile(const Graph& graph, const Profile& given);

}  // namespace tk
