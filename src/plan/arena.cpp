#include "plan/arena.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tk {
namespace {

/// No machine has this much, and sums of such sizes stay far from overflowing.
constexpr size_t kMaxSize = size_t{1} << 48;

size_t aligned(size_t size) {
  if (size > kMaxSize) fail(Fault::out_of_memory, "a tensor needs {} bytes", size);
  return (size + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

/// Byte ranges of the arena, as start and end.
using Spans = std::vector<std::pair<size_t, size_t>>;

/// Keeps `spans` in order and joins those that touch, so that many blocks make few spans.
void unite(Spans& spans, size_t start, size_t end) {
  const auto from = std::ranges::lower_bound(spans, start, {}, &Spans::value_type::second);
  auto to = from;
  for (; to != spans.end() && to->first <= end; ++to) {
    start = std::min(start, to->first);
    end = std::max(end, to->second);
  }
  spans.emplace(spans.erase(from, to), start, end);
}

/// What is taken at which steps, as a segment tree. Two blocks meet if one of them is in use at the
/// other's first step.
class Occupancy {
 public:
  explicit Occupancy(size_t steps) : steps_(steps), periods_(2 * steps) {}

  size_t lowest_gap(const Lifetime& block, size_t size) {
    Spans taken;
    const auto add = [&](const Spans& more) {
      taken.insert(taken.end(), more.begin(), more.end());
    };
    around_start(block, [&](const Period& period) { add(period.lasting); });
    across(block, [&](const Period& period) { add(period.starting); });
    std::sort(taken.begin(), taken.end());
    size_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (start >= offset + size) break;
      offset = std::max(offset, end);
    }
    return offset;
  }

  void take(const Lifetime& block, size_t start, size_t end) {
    around_start(block, [&](Period& period) { unite(period.starting, start, end); });
    across(block, [&](Period& period) { unite(period.lasting, start, end); });
  }

 private:
  struct Period {
    Spans starting;  ///< Of the blocks whose first step is in it.
    Spans lasting;   ///< Of those that are in use all through it.
  };

  void around_start(const Lifetime& block, const auto& visit) {
    for (size_t at = steps_ + block.first; at > 0; at /= 2) visit(periods_[at]);
  }

  /// The fewest periods that make up the block's lifetime.
  void across(const Lifetime& block, const auto& visit) {
    size_t to = steps_ + block.last + 1;
    for (size_t from = steps_ + block.first; from < to; from /= 2, to /= 2) {
      if (from % 2 == 1) visit(periods_[from++]);
      if (to % 2 == 1) visit(periods_[--to]);
    }
  }

  size_t steps_;
  std::vector<Period> periods_;
};

}  // namespace

// Largest first, each into the lowest gap between the blocks that it meets in time.
ArenaPlan plan_arena(std::span<const Lifetime> blocks) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return blocks[a].size > blocks[b].size; });
  int steps = 0;
  for (const Lifetime& block : blocks) steps = std::max(steps, block.last + 1);

  ArenaPlan plan{std::vector<size_t>(blocks.size())};
  Occupancy occupancy(steps);
  for (const int index : order) {
    const size_t size = aligned(blocks[index].size);
    if (size == 0) break;
    const size_t offset = occupancy.lowest_gap(blocks[index], size);
    occupancy.take(blocks[index], offset, offset + size);
    plan.offsets[index] = offset;
    plan.size = std::max(plan.size, aligned(offset + size));
  }
  return plan;
}

std::vector<int> stacking_order(const ArenaPlan& arena) {
  std::vector<int> order(arena.offsets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int block) { return arena.offsets[block]; });
  return order;
}

ArenaPlan stack_blocks(std::span<const Lifetime> blocks, std::span<const int> order) {
  ArenaPlan plan{std::vector<size_t>(blocks.size())};
  std::vector<size_t> tops;  // By step.
  for (const int index : order) {
    const Lifetime& block = blocks[index];
    if (block.size == 0) continue;
    if (std::ssize(tops) <= block.last) tops.resize(block.last + 1);
    const auto steps = std::span(tops).subspan(block.first, block.last + 1 - block.first);
    plan.offsets[index] = std::ranges::max(steps);
    const size_t top = aligned(plan.offsets[index] + aligned(block.size));
    std::ranges::fill(steps, top);
    plan.size = std::max(plan.size, top);
  }
  return plan;
}

std::optional<size_t> max_byte_size(const Type& type) {
  size_t count = 1;
  for (const Dim& dim : type.shape) {
    const auto most = static_cast<size_t>(std::max<int64_t>(dim.range().high, 0));
    if (__builtin_mul_overflow(count, most, &count) || count > kMaxSize / 8) return std::nullopt;
  }
  return byte_size(type.dtype, static_cast<int64_t>(count));
}

Type narrowed(Type type, const std::map<int, Range>& ranges) {
  for (Dim& dim : type.shape) {
    dim = substitute(dim, [&](const Atom& symbol) -> std::optional<Dim> {
      const auto found = ranges.find(symbol.id);
      if (found == ranges.end()) return std::nullopt;
      return Dim::symbol(symbol.id, symbol.name, found->second);
    });
  }
  return type;
}

}  // namespace tk
