#include "plan/prologues.h"

#include <algorithm>
#include <ranges>

namespace tk {
namespace {

class Finder {
 public:
  Finder(const std::vector<Group>& groups, const Graph& graph, const Uses& uses)
      : uses_(uses), roles_(graph.value_count(), Role::computed_in_place) {
    for (const Group& group : groups) {
      for (const Value member : group.members) roles_[member.id()] = Role::member;
      if (group.totals) roles_[group.totals.id()] = Role::member;
      if (group.heavy) roles_[group.root().id()] = Role::heavy_root;
    }
  }

  /// The one operand at which all uses of the group's members end, and the `path` to it.
  std::optional<HeavyInput> sole_operand(const Group& group, Values& path) const {
    // Absorbed members are followed like any expression, once for each path to them.
    constexpr size_t kMostMembers = 8;
    constexpr size_t kMostReached = 32;
    const Values& members = group.members;
    const auto is_output = [&](Value member) { return uses_.is_output(member); };
    if (members.size() > kMostMembers || std::any_of(members.begin() + 1, members.end(), is_output))
      return std::nullopt;
    std::optional<HeavyInput> operand;
    Values reached = members;
    for (size_t next = 0; next < reached.size(); ++next) {
      const Value value = reached[next];
      for (const Node* reader : uses_.readers(value)) {
        const Value result = reader->result();
        if (std::ranges::count(reached, result) > 0) continue;
        if (roles_[result.id()] == Role::computed_in_place && reached.size() < kMostReached) {
          reached.push_back(result);
        } else if (roles_[result.id()] == Role::heavy_root && !operand) {
          operand = {reader, std::ranges::find(reader->inputs, value) - reader->inputs.begin()};
        } else {
          return std::nullopt;
        }
      }
    }
    path.assign(reached.begin() + std::ssize(members), reached.end());
    return operand;
  }

  void absorb(const Group& group) {
    for (const Value member : group.members) roles_[member.id()] = Role::computed_in_place;
  }

 private:
  enum class Role : uint8_t { computed_in_place, member, heavy_root };

  const Uses& uses_;
  std::vector<Role> roles_;  ///< By value.
};

}  // namespace

Prologues take_prologues(std::vector<Group>& groups, const Graph& graph, const Uses& uses,
                         const Demands& demands) {
  if (!demands.takes_prologue) return {};
  Finder finder(groups, graph, uses);
  Prologues prologues;
  // Backwards, since one prologue may lead to another.
  for (Group& group : groups | std::views::reverse) {
    Prologue prologue{group, {}, uses.is_output(group.root())};
    const std::optional<HeavyInput> operand = finder.sole_operand(group, prologue.path);
    if (!operand || !demands.takes_prologue(*operand->first, operand->second, prologue)) continue;
    finder.absorb(group);
    Values& members = prologues[*operand];
    members.insert(members.begin(), group.members.begin(), group.members.end());
    group.members.clear();
  }
  std::erase_if(groups, [](const Group& group) { return group.members.empty(); });
  return prologues;
}

}  // namespace tk
