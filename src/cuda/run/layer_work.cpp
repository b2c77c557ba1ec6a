#include "cuda/run/layer_work.h"

#include <algorithm>
#include <map>

#include "plan/cost.h"

namespace tk::cuda {
namespace {

Access::Home home_of(const Buffer& buffer) {
  switch (buffer.home) {
    case Buffer::Home::input: return Access::Home::input;
    case Buffer::Home::output: return Access::Home::output;
    case Buffer::Home::weight: return Access::Home::weight;
    case Buffer::Home::arena:
    case Buffer::Home::part: break;
  }
  return Access::Home::arena;
}

/// How many elements of each buffer a group's expressions reach, through slices and gathers.
std::map<int, int64_t> elements_reached(const Plan& plan, const Group& group,
                                        const Bindings& bindings) {
  std::map<int, int64_t> reached;
  const std::function<void(Value, int64_t)> visit = [&](Value value, int64_t wanted) {
    if (const auto buffer = plan.buffer_read(group, value)) {
      reached[*buffer] += wanted;
      return;
    }
    const Node& node = value.node();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!group.has(node.inputs[i]))
        visit(node.inputs[i], elements_read(node, i, wanted, bindings));
    }
  };
  for (const Value member : group.members) {
    visit(member, element_count(bindings.evaluate(member.shape())));
  }
  return reached;
}

}  // namespace

void describe_work(const Plan& plan, size_t step, const Bindings& bindings, const ArenaPlan& arena,
                   Layer& layer) {
  const auto access = [&](int own, int64_t elements) {
    elements = std::min(elements, bindings.evaluate(product(plan.buffers[own].value.shape())));
    const int id = plan.memory_of(own);
    const Buffer& buffer = plan.buffers[id];
    const DType dtype = buffer.value.dtype();
    const Ints shape = bindings.evaluate(buffer.value.shape());
    const int64_t count = element_count(shape);
    return Access{.home = home_of(buffer),
                  .buffer = id,
                  .port = buffer.port,
                  .dtype = dtype,
                  .shape = shape,
                  .order = buffer.order,
                  .offset = arena.offsets[id],
                  .size = static_cast<size_t>(byte_size(dtype, count)),
                  .touched = static_cast<size_t>(byte_size(dtype, elements))};
  };
  const Group& group = plan.groups[step];
  std::map<int, int64_t> reached = elements_reached(plan, group, bindings);
  for (const int id : group.reads) layer.reads.push_back(access(id, reached[id]));
  for (const int id : group.writes) layer.writes.push_back(access(id, INT64_MAX));

  if (group.heavy) layer.flops = count_flops(group.root().node(), bindings);
  if (layer.flops > 0) layer.factors = factor_type(group.root().node());
}

}  // namespace tk::cuda
