#include "network/region.h"

#include "base/error.h"
#include "network/composites.h"

namespace tk {
namespace {

/// A loop returns to the host on each trip, so a short one is spelled out.
constexpr int64_t kMaxSpelledTrips = 16;

Values unroll(Region& region, int64_t count, Values carried,
              const std::function<Values(const Trip&)>& body) {
  std::vector<Values> stacks;
  for (int64_t index = 0; index < count; ++index) {
    const Values results = body({region, index_scalar(region.graph(), index), carried});
    stacks.resize(results.size() - carried.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (i < carried.size()) {
        carried[i] = results[i];
      } else {
        stacks[i - carried.size()].push_back(unsqueeze(results[i], 0));
      }
    }
  }
  for (const Values& stack : stacks) carried.push_back(concat(stack, 0));
  return carried;
}

}  // namespace

Region::Region(ShapeArithmetic::InputRanges ranges)
    : graph_(std::make_shared<Graph>()), arithmetic_(*graph_, std::move(ranges)) {}

Region::Region(Region* outer)
    : outer_(outer),
      graph_(outer->graph().relative()),
      outer_symbols_(graph_->symbols().size()),
      arithmetic_(*graph_),
      substitute_(outer->substitute_) {
  graph_->set_origin(outer->graph().origin());
}

Value Region::import(Value value) {
  if (!value || &value.graph() == graph_.get()) return value;
  KILN_ASSERT(outer_ != nullptr);
  const Value outer = outer_->import(value);
  Value& inner = imported_[outer.id()];
  if (inner) return inner;
  if (const std::optional<Tensor> tensor = outer_->arithmetic().folded(outer)) {
    inner = constant(*graph_, *tensor);
  } else if (const std::optional<Dims> dims = outer_->arithmetic().find(outer)) {
    inner = cast(dims_tensor(*graph_, *dims, constant_shape(outer.shape()).value()), outer.dtype());
  } else {
    inner = take_argument(outer);
  }
  return inner;
}

Value Region::take_argument(Value outer) {
  Value& input = inputs_[outer.id()];
  if (input) return input;
  input = graph_->add_input(str("argument {}", arguments_.size()), outer.type());
  arguments_.push_back(outer);
  return input;
}

Value Region::weights(const NetworkTensor& tensor) {
  const Tensor* values = substitute_ ? substitute_(tensor) : nullptr;
  if (values == nullptr && tensor.weights) values = &*tensor.weights;
  if (values == nullptr) return {};
  if (const Value* known = weights_.find(&tensor)) return *known;
  return *weights_.insert(&tensor, constant(*graph_, *values)).first;
}

std::optional<bool> Region::decide(const Dim& condition) {
  const Region* region = this;
  bool is_visible = true;
  for (; region->decisions_ == nullptr && region->outer_ != nullptr; region = region->outer_) {
    for_each_variable(condition, [&](const Atom& symbol) {
      is_visible = is_visible && static_cast<size_t>(symbol.id) < region->outer_symbols_;
    });
  }
  KILN_ASSERT(region->decisions_ != nullptr);
  return region->decisions_->decide(condition, is_visible);
}

Value Trip::row(Value outer) const {
  if (const Tensor* position = index.constant()) {
    return squeeze(slice_axis(region.import(outer), 0, position->integer(0), 1), 0);
  }
  return gather(region.import(outer), index, 0);
}

Values repeat(Region& region, const Dim& count, const Values& carried,
              const std::function<Values(const Trip&)>& body) {
  if (count.is_constant() && count.value() > 0 && count.value() <= kMaxSpelledTrips) {
    return unroll(region, count.value(), carried, body);
  }
  Region inner(&region);
  Trip trip{inner, inner.graph().add_input("trip", {DType::i64})};
  for (const Value value : carried) {
    trip.carried.push_back(inner.graph().add_input(str("carried {}", value.id()), value.type()));
  }
  const Values results = body(trip);

  inner.graph().add_output("proceed", scalar(inner.graph(), DType::boolean, 1));
  Dims shapes;
  for (size_t i = 0; i < results.size(); ++i) {
    const bool is_carried = i < carried.size();
    const Value result = is_carried ? reshape(results[i], carried[i].shape()) : results[i];
    inner.graph().add_output(str("result {}", i), result);
    if (!is_carried) shapes.push_back(count);
    shapes.insert(shapes.end(), result.shape().begin(), result.shape().end());
  }
  Graph& graph = region.graph();
  const Values inputs =
      joined(joined({index_scalar(graph, count), scalar(graph, DType::boolean, 1)}, carried),
             inner.arguments());
  return graph
      .add(Op::loop, inputs,
           {{"body", inner.shared_graph()}, {"carried", std::ssize(carried)}, {"shapes", shapes}})
      .results();
}

}  // namespace tk
