#include "plan/plan.h"

#include <algorithm>

#include "base/text.h"

namespace tk {

bool Group::has(Value value) const {
  return std::find(members.begin(), members.end(), value) != members.end();
}

int Group::columns_picked_from(Value member) const {
  const bool may_pick = root().is(Op::matmul) && member.is(Op::slice);
  return may_pick ? static_cast<int>(member.attributes().ints("steps").back()) : 1;
}

int Group::columns_combined() const {
  int most = 1;
  for (const Value member : members)
    most = std::max(most, is_swap(member) ? 2 : columns_picked_from(member));
  return most;
}

std::vector<int> Plan::producers_of(const Group& group) const {
  std::vector<int> producers;
  for (const int id : group.reads) {
    if (buffers[id].first >= 0) producers.push_back(buffers[id].first);
    for (const int part : buffers[id].parts) producers.push_back(buffers[part].first);
  }
  std::ranges::sort(producers, std::greater());
  return producers;
}

int Plan::memory_of(int buffer) const {
  return buffers[buffer].home == Buffer::Home::part ? buffers[buffer].whole : buffer;
}

Location Plan::element(int buffer, const Indexer& indexer, Index index) const {
  const Buffer& memory = buffers[memory_of(buffer)];
  if (const Buffer& part = buffers[buffer]; part.start != 0)
    index[part.axis] = index[part.axis] + part.start;
  return {memory_of(buffer), flatten(index, indexer.shape(memory.value), memory.order)};
}

std::optional<int> Plan::buffer_read(const Group& group, Value value) const {
  for (const int buffer : group.reads) {
    if (buffers[buffer].value == value) return buffer;
  }
  return std::nullopt;
}

std::optional<Location> locate(const Plan& plan, const Group& group, const Indexer& indexer,
                               Value value, Index index) {
  for (;; value = value.input(0)) {
    if (const auto buffer = plan.buffer_read(group, value))
      return plan.element(*buffer, indexer, index);
    if (!is_view(value.op())) return std::nullopt;
    index = indexer.source(value.node(), 0, index);
  }
}

std::vector<MemberElement> member_elements(const Group& group, const Indexer& indexer,
                                           const Index& index) {
  const Values& members = group.members;
  std::vector<MemberElement> elements = {{{index}}};
  for (size_t i = 1; i < members.size(); ++i) {
    const Node& node = members[i].node();
    const auto parent =
        std::find_first_of(members.begin(), members.end(), node.inputs.begin(), node.inputs.end());
    MemberElement element = elements[parent - members.begin()];
    if (node.op == Op::slice) {
      element.step = group.columns_picked_from(members[i]);
      if (element.step == 1)
        std::ranges::copy(indexer.bounds(node, element.index),
                          std::back_inserter(element.conditions));
    }
    if (is_view(node.op)) element.index = indexer.destination(node, element.index);
    elements.push_back(std::move(element));
  }
  return elements;
}

Origin origin_of(const Plan& plan, const Group& group) {
  Origin origin;
  const std::function<void(Value)> visit = [&](Value value) {
    if (value.is(Op::constant) || plan.buffer_read(group, value)) return;
    for (const Value input : value.node().inputs) {
      if (!group.has(input)) visit(input);
    }
    for (const auto& source : value.node().origin) {
      if (std::find(origin.begin(), origin.end(), source) == origin.end()) origin.push_back(source);
    }
  };
  for (const Value member : group.members) visit(member);
  if (group.totals) visit(group.totals);
  return origin;
}

std::string name_of(const Group& group) {
  std::vector<Op> ops;
  for (const Value value : group.prologue) {
    if (!is_rearrangement(value.op())) ops.push_back(value.op());
  }
  ops.push_back(group.root().op());
  for (const Value member : group.members) {
    if (member != group.root() && !is_view(member.op()) && !group.is_swap(member))
      ops.push_back(member.op());
  }
  if (group.totals) ops.push_back(group.totals.op());
  return join(ops, "+");
}

}  // namespace tk
