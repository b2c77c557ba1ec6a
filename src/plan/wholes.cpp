#include "plan/wholes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tk {
namespace {

/// The axis of a concatenation, or the one axis after which a `pad` puts less than a vector of
/// zeros.
std::optional<int64_t> joined_axis(const Node& node) {
  if (node.op == Op::concat) return node.attributes.integer("axis");
  const Tensor* fill = node.op == Op::pad ? node.inputs[1].constant() : nullptr;
  if (fill == nullptr || fill->derivation() || !is_float(fill->dtype()) || fill->real(0) != 0 ||
      std::signbit(fill->real(0)))
    return std::nullopt;
  const Dims& before = node.attributes.dims("before");
  const Dims& after = node.attributes.dims("after");
  const auto is_padded = [](const Dim& amount) { return amount != 0; };
  if (std::ranges::any_of(before, is_padded) || std::ranges::count_if(after, is_padded) != 1)
    return std::nullopt;
  const auto amount = std::ranges::find_if(after, is_padded);
  const int bits = bit_width(fill->dtype());
  if (!amount->is_constant() || amount->value() * bits >= 128 || bits < 16) return std::nullopt;
  return amount - after.begin();
}

Values parts_of(const Node& whole) {
  return whole.op == Op::pad ? Values{whole.inputs[0]} : whole.inputs;
}

/// Whether each part starts where a vector of its own can, so that it is stored and read as fast as
/// by itself.
bool are_aligned(const Values& parts, int64_t axis) {
  int64_t start = 0;
  for (const Value part : parts) {
    const int64_t bits = part.dim(axis).value() * bit_width(part.dtype());
    if (start % std::gcd(bits, 128) != 0 || (parts.size() > 1 && bits % 32 != 0)) return false;
    start += bits;
  }
  return true;
}

/// The order in which a reader needs `whole` stored, if any does.
AxisOrder order_for_parts(Value whole, const Uses& uses, const Demands& demands) {
  for (const Node* reader : uses.readers(whole)) {
    if (!is_heavy(reader->op)) continue;
    const Need need =
        demands.need(*reader, std::ranges::find(reader->inputs, whole) - reader->inputs.begin());
    if (need.kind >= Need::Kind::strided && need.kind != Need::Kind::dense) return need.order;
  }
  return {};
}

/// Whether the parts have fixed places, which are as good as memory of their own.
bool has_good_places(const Whole& whole) {
  if (whole.order.empty()) return false;
  const Value value = whole.value;
  const int64_t inner = whole.order.back();
  const auto is_fixed = [&](Value part) { return known_or(part.dim(whole.axis), 0) > 0; };
  return value.dim(inner) * bit_width(value.dtype()) % 128 == 0 &&
         std::ranges::all_of(whole.parts, is_fixed) &&
         (whole.axis == inner ? are_aligned(whole.parts, inner) : value.is(Op::concat));
}

/// As in a dense block, whose every layer reads all that came before it.
void share_fronts(std::map<int, Whole>& wholes) {
  std::map<int, std::vector<Whole*>> by_first_part;
  for (auto& [id, whole] : wholes) {
    if (whole.value.is(Op::concat)) by_first_part[whole.parts[0].id()].push_back(&whole);
  }
  for (const auto& [id, family] : by_first_part) {
    const Whole& longest = **std::ranges::max_element(
        family, {}, [](const Whole* whole) { return whole->parts.size(); });
    for (Whole* whole : family) {
      if (whole != &longest && whole->order == longest.order && whole->axis == longest.axis &&
          std::equal(whole->parts.begin(), whole->parts.end(), longest.parts.begin()))
        whole->within = longest.value;
    }
  }
}

}  // namespace

std::map<int, Whole> find_wholes(const Graph& graph, const Uses& uses, const Fusion& fusion,
                                 const Demands& demands) {
  std::vector<const Group*> producers(graph.value_count());
  for (const Group& group : fusion.groups) {
    for (const Value member : group.members) producers[member.id()] = &group;
  }
  const auto needs_copy = [&](Value part) { return producers[part.id()] == nullptr; };
  std::map<int, Whole> wholes;
  for (const Node* node : graph.nodes()) {
    const std::optional<int64_t> axis = joined_axis(*node);
    if (!axis || !needs_copy(node->result())) continue;
    const Value value = node->result();
    const Whole whole{value, order_for_parts(value, uses, demands), *axis, parts_of(*node)};
    const auto can_go_there = [&](Value part) {
      return needs_copy(part) ||
             fusion.can_store(*producers[part.id()], part, whole.order, demands);
    };
    if (has_good_places(whole) && std::ranges::all_of(whole.parts, can_go_there) &&
        std::ranges::count_if(whole.parts, needs_copy) <= (value.is(Op::concat) ? 1 : 0)) {
      wholes.emplace(value.id(), whole);
    }
  }
  share_fronts(wholes);
  return wholes;
}

}  // namespace tk
