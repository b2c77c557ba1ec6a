#include "builder/profiles.h"

#include <algorithm>

#include "base/error.h"
#include "format/ports.h"
#include "ir/ops.h"

namespace tk {
namespace {

const NetworkTensor& input_named(const Network& network, const std::string& name) {
  std::vector<std::string> names;
  for (const NetworkTensor* input : network.inputs()) {
    if (input->name == name) return *input;
    names.push_back(str("'{}'", input->name));
  }
  fail(Fault::invalid_argument, "a profile names '{}', but the model's inputs are {}", name, names);
}

void check_shapes(const NetworkTensor& input, const Bounds& bounds) {
  const std::string what = str("the profile of input '{}'", input.name);
  const Extents declared = input.shape.value_or(Extents(bounds.min.size()));
  check_bounds(bounds, declared.size(), what);
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    const int64_t size = declared[axis].size;
    if (bounds.min[axis] < 0) {
      fail(Fault::invalid_argument, "{}: {} has a negative size", what, bounds.min);
    }
    if (size >= 0 && (bounds.min[axis] != size || bounds.max[axis] != size)) {
      fail(
          Fault::invalid_argument,
          "{} goes from {} to {}, but the model fixes dimension {} at {}; use that size, or export "
          "the model with the dimension dynamic",
          what, bounds.min, bounds.max, axis, size);
    }
  }
}

/// The range of each entry over the shapes or the values of all profiles. Nothing if one of them
/// leaves the input out.
std::optional<std::vector<Range>> cover(const std::vector<Profile>& profiles,
                                        std::map<std::string, Bounds> Profile::* part,
                                        const std::string& input) {
  std::optional<std::vector<Range>> ranges;
  for (const Profile& profile : profiles) {
    const auto found = (profile.*part).find(input);
    if (found == (profile.*part).end()) return std::nullopt;
    const Bounds& bounds = found->second;
    if (!ranges) ranges.emplace(bounds.min.size(), Range{Range::kUnbounded, -Range::kUnbounded});
    check_bounds(bounds, ranges->size(), str("the profile of input '{}'", input));
    for (size_t i = 0; i < ranges->size(); ++i) {
      Range& range = (*ranges)[i];
      range.low = std::min(range.low, std::max(bounds.min[i], -Range::kUnbounded));
      range.high = std::max(range.high, bounds.max[i]);
    }
  }
  return ranges;
}

const std::string& name_of(Value input) { return input.attributes().text("name"); }

}  // namespace

LowerOptions cover_profiles(const Network& network, const std::vector<Profile>& profiles) {
  for (const Profile& profile : profiles) {
    for (const auto& [name, bounds] : profile.shapes) {
      check_shapes(input_named(network, name), bounds);
    }
    for (const auto& [name, bounds] : profile.values) input_named(network, name);
  }
  LowerOptions options;
  for (const NetworkTensor* input : network.inputs()) {
    const std::string& name = input->name;
    if (auto ranges = cover(profiles, &Profile::shapes, name)) options.dimensions[name] = *ranges;
    if (auto ranges = cover(profiles, &Profile::values, name)) options.values[name] = *ranges;
  }
  return options;
}

void mark_shape_inputs(Graph& graph, const std::vector<Profile>& profiles) {
  const std::vector<Port> ports = ports_of(graph);
  graph.set_origin({});
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Port& port = ports[i];
    const auto has_values = [&](const Profile& given) { return given.values.contains(port.name); };
    if (std::ranges::none_of(profiles, has_values)) continue;
    if (!is_integer(port.type.dtype) || !constant_shape(port.type.shape)) {
      fail(Fault::invalid_argument,
           "a profile gives values for input '{}', which is {}; a shape input must hold integers "
           "and have a fixed shape",
           port.name, port.type);
    }
    if (!port.is_shape_input) read_dims(graph.inputs()[i], port.name);
  }
}

Profile complete_profile(const Graph& graph, const Profile& given) {
  struct Choice {
    Range range;
    std::optional<int64_t> opt;
  };
  std::map<int, Choice> by_symbol;
  for (const Value input : graph.inputs()) {
    const auto found = given.shapes.find(name_of(input));
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Dim& dim = input.dim(axis);
      const auto symbol = dim.symbol_id();
      if (!symbol) continue;
      Choice& choice = by_symbol.try_emplace(*symbol, Choice{dim.range()}).first->second;
      if (found == given.shapes.end()) continue;
      const Bounds& bounds = found->second;
      choice.range = {std::max(choice.range.low, bounds.min.at(axis)),
                      std::min(choice.range.high, bounds.max.at(axis))};
      if (choice.range.low > choice.range.high) {
        fail(Fault::invalid_argument,
             "a profile gives dimension '{}' of input '{}' the sizes {} to {}, none of which the "
             "other inputs with that dimension accept",
             dim, name_of(input), bounds.min[axis], bounds.max[axis]);
      }
      if (!choice.opt) choice.opt = bounds.opt[axis];
    }
  }

  Profile profile{.values = given.values};
  for (const Value input : graph.inputs()) {
    Bounds& bounds = profile.shapes[name_of(input)];
    for (const Dim& dim : input.shape()) {
      const auto symbol = dim.symbol_id();
      const Choice choice = symbol ? by_symbol[*symbol] : Choice{dim.range()};
      bounds.min.push_back(choice.range.low);
      bounds.opt.push_back(std::clamp(choice.opt.value_or(1), choice.range.low, choice.range.high));
      bounds.max.push_back(choice.range.high);
    }
    if (const auto values = given.values.find(name_of(input)); values != given.values.end()) {
      check_bounds(values->second, element_count(bounds.min),
                   str("the profile's values of input '{}'", name_of(input)));
    }
  }
  return profile;
}

}  // namespace tk
