#include "plan/waves.h"

#include <algorithm>
#include <array>

namespace tk {
namespace {

// A wave holds the tensors of all its groups at once, and one that runs early holds its results for
// longer. These bound what that adds to the arena.
constexpr size_t kWidest = 6;
constexpr int kFarthestMove = 32;
constexpr int64_t kLargestBits = int64_t{16} << 23;

/// A large group fills a GPU by itself, and the kernels that put elements in order overlap no
/// others.
bool may_share(const Group& group) {
  constexpr std::array kOrdering = {Op::scan, Op::sort, Op::compact, Op::scatter, Op::suppress};
  if (std::ranges::count(kOrdering, group.root().op()) > 0) return false;
  int64_t room = kLargestBits / bit_width(group.root().dtype());
  for (const Dim& size : group.root().shape()) room /= std::max<int64_t>(size.range().low, 1);
  return room > 0;
}

/// The groups of each wave.
std::vector<std::vector<int>> find_waves(const Plan& plan) {
  const auto count = static_cast<int>(plan.groups.size());
  std::vector<std::vector<int>> waves;
  std::vector<bool> has_run(count);
  for (int leader = 0; leader < count; ++leader) {
    if (has_run[leader]) continue;
    std::vector<int>& wave = waves.emplace_back(1, leader);
    const int end = may_share(plan.groups[leader]) ? std::min(leader + kFarthestMove, count) : 0;
    for (int other = leader + 1; other < end && wave.size() < kWidest; ++other) {
      const Group& group = plan.groups[other];
      if (!has_run[other] && may_share(group) &&
          std::ranges::all_of(plan.producers_of(group), [&](int step) { return has_run[step]; })) {
        wave.push_back(other);
      }
    }
    for (const int step : wave) has_run[step] = true;
  }
  return waves;
}

}  // namespace

void form_waves(Plan& plan) {
  const std::vector<std::vector<int>> waves = find_waves(plan);
  for (Buffer& buffer : plan.buffers) buffer.first = -1;
  std::vector<Group> groups;
  for (const std::vector<int>& wave : waves) {
    const auto start = static_cast<int>(groups.size());
    const int end = start + static_cast<int>(wave.size()) - 1;
    for (const int step : wave) {
      const auto position = static_cast<int>(groups.size());
      Group& group = groups.emplace_back(std::move(plan.groups[step]));
      group.wave = start;
      std::vector<int> written = group.writes;
      if (group.scratch) written.push_back(*group.scratch);
      for (const int id : written) {
        Buffer& memory = plan.buffers[plan.memory_of(id)];
        if (memory.first < 0) memory.first = position;
        plan.buffers[id].first = position;
        memory.last = end;
      }
      for (const int id : group.reads) {
        Buffer& memory = plan.buffers[plan.memory_of(id)];
        memory.last = memory.home == Buffer::Home::arena ? end : position;
      }
    }
  }
  plan.groups = std::move(groups);
}

}  // namespace tk
