#include "runtime/input_shapes.h"

#include <algorithm>

#include "base/element.h"
#include "base/error.h"

namespace tk {
namespace {

std::string describe_bounds(const Bounds& bounds, size_t position) {
  return describe_range({bounds.min[position], bounds.max[position]});
}

}  // namespace

InputShapes::InputShapes(const Engine& engine) : engine_(engine), inputs_(engine.input_count()) {
  select_profile(0);
}

void InputShapes::check_profile(int index) const {
  const std::vector<Profile>& profiles = engine_.file().profiles;
  if (index < 0 || index >= std::ssize(profiles)) {
    fail(Fault::invalid_argument, "there is no profile {}: the engine has {}", index,
         profiles.size());
  }
}

void InputShapes::select_profile(int index) {
  check_profile(index);
  const Profile& profile = engine_.file().profiles[index];
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::string& name = engine_.ports()[i].name;
    const Bounds& bounds = profile.shapes.at(name);
    const auto values = profile.values.find(name);
    inputs_[i] = {.shape = bounds.min,
                  .is_set = bounds.min == bounds.max,
                  .shape_bounds = &bounds,
                  .value_bounds = values == profile.values.end() ? nullptr : &values->second};
  }
  profile_ = index;
}

void InputShapes::set(int input, std::span<const int64_t> shape) {
  const Port& port = engine_.ports()[input];
  const Bounds& bounds = *inputs_[input].shape_bounds;
  if (shape.size() != port.type.shape.size()) {
    fail(Fault::invalid_argument, "input '{}' is {}, of rank {}, but was given the shape {}",
         port.name, port.type, port.type.shape.size(), shape);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= bounds.min[axis] && shape[axis] <= bounds.max[axis]) continue;
    if (shape[axis] < 0 || port.type.shape[axis].is_constant()) {
      fail(Fault::invalid_argument,
           "input '{}' is {} and cannot take the shape {}: dimension {} must be {}", port.name,
           port.type, shape, axis, describe_bounds(bounds, axis));
    }
    fail(Fault::invalid_argument,
         "the shape {} of input '{}' is outside profile {}, where dimension {} must be {}; build "
         "the engine with a profile that covers it",
         shape, port.name, profile_, axis, describe_bounds(bounds, axis));
  }
  byte_size(port.type.dtype, element_count(shape));  // Fails if no memory could hold it.
  inputs_[input].shape.assign(shape.begin(), shape.end());
  inputs_[input].is_set = true;
}

bool InputShapes::is_specified(int input, std::span<const Endpoint> endpoints) const {
  return inputs_[input].is_set &&
         (!engine_.ports()[input].is_shape_input || endpoints[input].address != nullptr ||
          element_count(inputs_[input].shape) == 0);
}

const Bindings& InputShapes::bind(std::span<const Endpoint> endpoints) {
  bind_shapes();
  for (const ShapeRead& read : engine_.schedule().shape_reads) {
    bind_values(read, endpoints[read.input].address);
  }
  if (is_checked_ && bindings_ == checked_) return bindings_;

  try {
    check_requirements(engine_.schedule().main.requirements, bindings_);
  } catch (const Error& error) {
    fail(error.fault(), "the model cannot take the inputs {}: {}", describe(), error.what());
  }
  checked_ = bindings_;
  is_checked_ = true;
  ++revision_;
  return bindings_;
}

void InputShapes::bind_shapes() {
  auto expected = engine_.schedule().main.input_sizes.begin();
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (!inputs_[i].is_set) {
      const Port& port = engine_.ports()[i];
      fail(Fault::invalid_argument, "input '{}' is {}, and its shape has not been set", port.name,
           port.type);
    }
    for (size_t axis = 0; axis < inputs_[i].shape.size(); ++axis) {
      if (!(expected++)->accept(inputs_[i].shape[axis], bindings_)) fail_disagreement(i, axis);
    }
  }
}

void InputShapes::bind_values(const ShapeRead& read, const void* address) {
  const Port& port = engine_.ports()[read.input];
  const Input& input = inputs_[read.input];
  if (element_count(input.shape) != std::ssize(read.values)) {
    fail(Fault::invalid_argument, "shape input '{}' must hold {} values, but has the shape {}",
         port.name, read.values.size(), input.shape);
  }
  if (address == nullptr && !read.values.empty()) {
    fail(Fault::invalid_argument, "shape input '{}' has no address; give it one in host memory",
         port.name);
  }
  const DType dtype = port.type.dtype;
  for (size_t i = 0; i < read.values.size(); ++i) {
    const int64_t value =
        to_integer(dtype, read_bits(static_cast<const std::byte*>(address), bit_width(dtype), i));
    const Bounds* bounds = input.value_bounds;
    if (bounds != nullptr && (value < bounds->min[i] || value > bounds->max[i])) {
      fail(Fault::invalid_argument,
           "element {} of shape input '{}' is {}, outside profile {}, where it must be {}", i,
           port.name, value, profile_, describe_bounds(*bounds, i));
    }
    if (!read.values[i].accept(value, bindings_)) {
      read.values[i].refuse(value, bindings_, read.node->origin);
    }
  }
}

void InputShapes::fail_disagreement(int input, size_t axis) const {
  const std::vector<Port>& ports = engine_.ports();
  const Dim& dim = ports[input].type.shape[axis];
  const auto first = std::ranges::find_if(ports, [&](const Port& port) {
    return std::ranges::find(port.type.shape, dim) != port.type.shape.end();
  });
  fail(Fault::invalid_argument,
       "the dimension '{}' is {} in input '{}' {} but {} in input '{}' {}; the model gives both "
       "that name, so they must be equal",
       dim, bindings_.evaluate(dim), first->name, inputs_[first - ports.begin()].shape,
       inputs_[input].shape[axis], ports[input].name, inputs_[input].shape);
}

std::string InputShapes::describe() const {
  std::vector<std::string> dynamic;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = engine_.ports()[i];
    if (port.is_shape_input || !std::ranges::all_of(port.type.shape, &Dim::is_constant)) {
      dynamic.push_back(str("'{}' {}", port.name, inputs_[i].shape));
    }
  }
  return join(dynamic);
}

}  // namespace tk
