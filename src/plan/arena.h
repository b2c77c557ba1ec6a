#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace tk {

/// Memory that is in use from step `first` through step `last`.
struct Lifetime {
  size_t size;
  int first;
  int last;
};

struct ArenaPlan {
  std::vector<size_t> offsets;  ///< For each lifetime, a multiple of `kArenaAlignment`.
  size_t size = 0;
};

constexpr size_t kArenaAlignment = 256;

/// Places the blocks so that no two that are in use at once overlap.
///
/// Placement is a heuristic, so smaller blocks can need a larger arena. Where an arena was promised
/// for the largest sizes, keep that plan for the case that this one exceeds it.
ArenaPlan plan_arena(std::span<const Lifetime> blocks);

/// The blocks from the lowest offset up.
std::vector<int> stacking_order(const ArenaPlan& arena);
/// Lays each block, in that order, on top of those that it meets in time. So the order that
/// `plan_arena` found for some sizes gives a good plan for sizes like them, and much sooner.
ArenaPlan stack_blocks(std::span<const Lifetime> blocks, std::span<const int> order);

/// The most bytes that a tensor of this type can take, if its sizes have bounds.
std::optional<size_t> max_byte_size(const Type& type);
/// `type` with each symbol that `ranges` has, by id, confined to that range.
Type narrowed(Type type, const std::map<int, Range>& ranges);

}  // namespace tk
