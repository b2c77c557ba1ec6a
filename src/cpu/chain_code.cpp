#include "cpu/chain_code.h"

#include <algorithm>

#include "cpu/integer_math.h"
#include "runtime/fault_sites.h"

namespace tk::cpu::chain {
namespace {

/// Each input has a slot. Results take over those of dead ones, so that a long chain fits the
/// cache.
void assign_slots(Code& code) {
  const size_t first = code.slots = code.inputs.size();
  std::vector<size_t> last_read(first + code.instructions.size());
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    for (const size_t operand : code.instructions[i].operands) last_read[operand] = i;
  }
  std::vector<size_t> free;
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    if (free.empty()) free.push_back(code.slots++);
    code.instructions[i].slot = free.back();
    free.pop_back();
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (last_read[first + earlier] == i) free.push_back(code.instructions[earlier].slot);
    }
  }
}

/// The operands of `x < limit ? x + size : x`, by which indices count from the end, if `node` is
/// that and nothing else in the group reads the comparison or the sum.
Values wrap_operands(const Node& node, const Group& group) {
  if (node.op != Op::select || !is_index_type(node.types[0].dtype)) return {};
  const Value x = node.inputs[2];
  const auto is_part = [&](Value part, Op op) {
    int64_t reads = 0;
    for (const Node* reader : group.nodes) reads += std::ranges::count(reader->inputs, part);
    return part.is(op) && part.input(0) == x && reads == 1 &&
           std::ranges::count(group.nodes, &part.node()) > 0;
  };
  if (!is_part(node.inputs[0], Op::less) || !is_part(node.inputs[1], Op::add)) return {};
  return {x, node.inputs[0].input(1), node.inputs[1].input(1)};
}

}  // namespace

Code compile(const Problem& problem) {
  const Group& group = problem.step.group;
  Code code{.dtype = group.result().dtype(),
            .transposes = !problem.step.result.is_dense(problem.step.order),
            .status = problem.status};
  const auto computes = [&](Value x) { return std::ranges::count(group.nodes, &x.node()) > 0; };
  code.site = group.result().is(Op::cast) ? overflow_site(group.result().node())
                                          : store_site(group.result(), computes);
  std::vector<std::pair<Value, size_t>> registers;
  for (const Value input : group.inputs) {
    registers.emplace_back(input, code.inputs.size());
    code.inputs.push_back({problem.inputs[code.inputs.size()]});
  }
  std::vector<const Node*> nodes(group.nodes.begin(), group.nodes.end());
  for (const Node* node : group.nodes) {
    if (wrap_operands(*node, group).empty()) continue;
    for (const int part : {0, 1}) std::erase(nodes, &node->inputs[part].node());
  }
  for (const Node* node : nodes) {
    const Values wrapped = wrap_operands(*node, group);
    const Values& inputs = wrapped.empty() ? node->inputs : wrapped;
    Instruction next{.op = node->op,
                     .dtype = node->types[0].dtype,
                     .on_integers = is_index_type(inputs.back().dtype()),
                     .flag = !wrapped.empty()};
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (const auto& [value, number] : registers) {
        if (value == inputs[i]) next.operands[i] = number;
      }
    }
    if (node->op == Op::gather) {
      next.on_integers = false;
      code.inputs[next.operands[0]].role = Input::Role::table;
      if (node->inputs[0].rank() > 1) code.inputs[next.operands[1]].role = Input::Role::row_indices;
      for (const size_t operand : {next.operands[0], next.operands[1]}) {
        if (node->inputs[0].rank() > 1)
          code.inputs[operand].axis = node->attributes.integer("axis");
      }
    }
    if (node->op == Op::cast) {
      next.flag = node->attributes.flag("saturate");
      next.site = overflow_site(*node);
    }
    if (node->op == Op::normalize) {
      next.flag = node->attributes.flag("center");
      next.epsilon = node->attributes.real("epsilon");
    }
    code.has_integers |= is_index_type(next.dtype);
    code.whole_rows |= needs_whole_rows(node->op);

    code.answer = next.operands[0];
    code.answers_integers = next.on_integers;
    if (node->op == Op::reduce) {
      code.reduction = node->attributes.kind();
    } else if (node->op == Op::cast && node == group.nodes.back()) {
      code.saturate = next.flag;  // The store rounds.
    } else if (node->op != Op::cast || next.dtype != DType::f32 || next.on_integers) {
      code.answers_integers = is_index_type(next.dtype);
      code.answer = code.inputs.size() + code.instructions.size();
      code.instructions.push_back(next);
    }
    registers.emplace_back(node->result(), code.answer);
  }
  code.has_integers |= std::ranges::any_of(code.inputs, [](const Input& input) {
    return input.role == Input::Role::values && is_index_type(input.dtype);
  });
  assign_slots(code);
  return code;
}

}  // namespace tk::cpu::chain
