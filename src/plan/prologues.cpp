#include "plan/prologues.h"

#include <algorithm>
#include <ranges>

namespace tk {
namespace {

/// Where all uses of a group's members end: at one operand of a heavy primitive, or else in a loop.
struct End {
  Value value;  ///< The operand, or the loop's root.
  std::optional<HeavyInput> operand;
};

/// Follows the rows of a norm through the values that are computed from it.
class RowTracker {
 public:
  explicit RowTracker(Value norm) : outer_{{norm.id(), norm.rank() - 1}} {}

  /// How many of the first axes of `value` decide which row an element comes from. Nothing if the
  /// others have a say too. Its inputs come first.
  std::optional<int> follow(Value value) {
    int outer = 0;
    for (const Value input : value.node().inputs) {
      if (const auto found = outer_.find(input.id()); found != outer_.end())
        outer = std::max(outer, found->second);
    }
    if (!keeps_apart(value, outer)) return std::nullopt;
    return outer_[value.id()] = outer;
  }

 private:
  static bool keeps_apart(Value value, int outer) {
    const auto first = [&](const auto& list) { return list | std::views::take(outer); };
    switch (value.op()) {
      case Op::reshape:
        return std::ranges::equal(first(value.shape()), first(value.input(0).shape()));
      case Op::transpose:
        return std::ranges::all_of(first(value.attributes().ints("order")),
                                   [&](int64_t axis) { return axis < outer; });
      case Op::expand:
      case Op::slice:
      case Op::concat:
      case Op::pad: return true;
      default: return is_elementwise(value.op());
    }
  }

  std::map<int, int> outer_;
};

class Finder {
 public:
  Finder(Fusion& fusion, const std::map<int, Whole>& wholes, const Uses& uses,
         const Demands& demands)
      : fusion_(fusion),
        wholes_(wholes),
        uses_(uses),
        demands_(demands),
        roles_(fusion.orders.size(), Role::computed_in_place) {
    for (const Group& group : fusion.groups) {
      for (const Value member : group.members) roles_[member.id()] = Role::member;
      if (group.totals) roles_[group.totals.id()] = Role::member;
      roles_[group.root().id()] = group.heavy ? Role::heavy_root : Role::loop_root;
    }
    // Backwards, since one prologue may lead to another.
    for (Group& group : fusion.groups | std::views::reverse) {
      Values* prologue = prologue_for(group);
      if (prologue == nullptr) continue;
      for (const Value member : group.members) roles_[member.id()] = Role::computed_in_place;
      prologue->insert(prologue->begin(), group.members.begin(), group.members.end());
      group.members.clear();
    }
    std::erase_if(fusion.groups, [](const Group& group) { return group.members.empty(); });
  }

  Prologues take() { return std::move(prologues_); }

 private:
  enum class Role : uint8_t { computed_in_place, member, loop_root, heavy_root };

  /// The one that the group is to join, or null.
  Values* prologue_for(const Group& group) {
    Prologue prologue{group, {}, uses_.is_output(group.root())};
    const std::optional<End> end = sole_end(group, prologue.path);
    if (!end) return nullptr;
    if (end->operand && !prologues_.of_loops.contains(end->value.id()) && demands_.takes_prologue &&
        demands_.takes_prologue(*end->operand->first, end->operand->second, prologue))
      return &prologues_.of_operands[*end->operand];
    const bool has_loop = !end->operand || is_copied(*end, prologue.path);
    return has_loop && suits_loop(prologue, end->value) ? &prologues_.of_loops[end->value.id()]
                                                        : nullptr;
  }

  /// Also gives the `path` to it.
  std::optional<End> sole_end(const Group& group, Values& path) const {
    // Absorbed members are followed like any expression, once for each path to them.
    constexpr size_t kMostMembers = 8;
    constexpr size_t kMostReached = 32;
    const Values& members = group.members;
    const auto is_output = [&](Value member) { return uses_.is_output(member); };
    if (members.size() > kMostMembers || std::any_of(members.begin() + 1, members.end(), is_output))
      return std::nullopt;
    std::optional<End> end;
    Values reached = members;
    for (size_t next = 0; next < reached.size(); ++next) {
      const Value value = reached[next];
      for (const Node* reader : uses_.readers(value)) {
        const Value result = reader->result();
        const Role role = roles_[result.id()];
        if (std::ranges::count(reached, result) > 0 || (end && end->value == result)) continue;
        if (role == Role::computed_in_place && reached.size() < kMostReached) {
          reached.push_back(result);
        } else if (role == Role::heavy_root && !end) {
          end = {value, HeavyInput(reader, std::ranges::find(reader->inputs, value) -
                                               reader->inputs.begin())};
        } else if (role == Role::loop_root && !end) {
          end = {result};
        } else {
          return std::nullopt;
        }
      }
    }
    path.assign(reached.begin() + std::ssize(members), reached.end());
    return end;
  }

  /// Whether the operand must be in memory, row by row, and is more than a view of the group's.
  bool is_copied(const End& end, const Values& path) const {
    const Need need = demands_.need(*end.operand->first, end.operand->second);
    Value base = end.value;
    while (is_view(base.op())) base = base.input(0);
    return need.kind == Need::Kind::strided && !need.before_cast &&
           need.order.back() == end.value.rank() - 1 && std::ranges::count(path, base) > 0 &&
           !prologues_.of_operands.contains(*end.operand);
  }

  /// Whether the group is a norm, and each row of the loop that gives `root` needs one row of it.
  bool suits_loop(const Prologue& prologue, Value root) const {
    const Value norm = prologue.group.root();
    const auto lies_in_rows = [&](Value x) {
      return fusion_.orders[x.id()].back() == x.rank() - 1;
    };
    if (!norm.is(Op::normalize) || !demands_.loop_takes_norm ||
        !demands_.loop_takes_norm(norm.node()) || prologue.is_output || root.rank() == 0 ||
        root.dim(-1) % norm.dim(-1) != 0 || !lies_in_rows(norm.input(0)) || !lies_in_rows(root))
      return false;
    Values steps(prologue.group.members.begin() + 1, prologue.group.members.end());
    std::ranges::copy(prologue.path, std::back_inserter(steps));
    steps.push_back(root);
    std::ranges::sort(steps, {}, &Value::id);
    RowTracker rows(norm);
    return std::ranges::all_of(steps, [&](Value step) {
      const std::optional<int> outer = rows.follow(step);
      return outer && (step != root || *outer < root.rank()) && !wholes_.contains(step.id());
    });
  }

  const Fusion& fusion_;
  const std::map<int, Whole>& wholes_;
  const Uses& uses_;
  const Demands& demands_;
  std::vector<Role> roles_;  ///< By value.
  Prologues prologues_;
};

}  // namespace

Prologues take_prologues(Fusion& fusion, const std::map<int, Whole>& wholes, const Uses& uses,
                         const Demands& demands) {
  return Finder(fusion, wholes, uses, demands).take();
}

}  // namespace tk
