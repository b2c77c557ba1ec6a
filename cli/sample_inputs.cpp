#include "sample_inputs.h"

#include <algorithm>
#include <map>
#include <random>

#include "kiln/describe.h"
#include "shapes.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

/// The sizes of the model's named dimensions. The first to be learned for a name stays.
class Sizes {
 public:
  explicit Sizes(const kiln::Session& session) : inputs_(session.inputs()) {}

  void learn(const std::string& input_name, const kiln::Shape& shape) {
    for (const kiln::TensorInfo& input : inputs_) {
      if (input.name != input_name || input.shape.size() != shape.size()) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) known_.emplace(input.dimensions[axis], shape[axis]);
      }
    }
  }

  kiln::Shape shape_of(const kiln::TensorInfo& input, const ShapeOption& option) {
    kiln::Shape shape = input.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const auto [entry, guessed] = known_.emplace(input.dimensions[axis], 1);
      shape[axis] = entry->second;
      if (guessed) {
        say("warning",
            fmt::format("taking 1 for '{}'; {}{}{}{}DIMS sets it", entry->first, option.name,
                        option.before_input, input.name, option.after_input));
      }
    }
    return shape;
  }

 private:
  const std::vector<kiln::TensorInfo>& inputs_;
  std::map<std::string, int64_t> known_;
};

kiln::Tensor sample(kiln::DataType type, const kiln::Shape& shape, std::minstd_rand& random) {
  // The library knows which shapes are too large, and says so better than an allocator.
  const size_t count = kiln::Tensor::zeros(kiln::DataType::float32, shape).value().size();
  std::vector<float> values(count, 1);
  if (kiln::is_float(type)) {
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : values) value = uniform(random);
  }
  return kiln::Tensor(shape, values).cast(type).value();
}

void check_shapes(const std::vector<kiln::NamedShape>& shapes, const kiln::Tensors& given,
                  const std::vector<kiln::TensorInfo>& declared, const char* option) {
  std::vector<std::string> names;
  for (const kiln::TensorInfo& input : declared) names.push_back("'" + input.name + "'");
  std::map<std::string, int> seen;
  for (const auto& [name, shape] : shapes) {
    if (std::count(names.begin(), names.end(), "'" + name + "'") == 0) {
      fail("{}: the model has no input '{}'; it has {}", option, name,
           names.empty() ? "none" : join(names));
    }
    if (seen[name]++ > 0) fail("{} is given twice for '{}'", option, name);
    const kiln::Tensor* tensor = kiln::find(given, name);
    if (tensor && tensor->shape() != shape) {
      fail("{} says that '{}' is {}, but its file holds {}", option, name, shape_text(shape),
           shape_text(tensor->shape()));
    }
  }
}

}  // namespace

kiln::Tensors with_sample_inputs(kiln::Tensors given, const std::vector<kiln::NamedShape>& shapes,
                                 const kiln::Session& session, const ShapeOption& option) {
  check_shapes(shapes, given, session.inputs(), option.name);
  if (given.size() >= session.inputs().size()) return given;

  Sizes sizes(session);
  for (const auto& [name, tensor] : given) sizes.learn(name, tensor.shape());
  for (const auto& [name, shape] : shapes) sizes.learn(name, shape);
  const auto profiles = kiln::describe(session).value().profiles;
  if (!profiles.empty()) {
    for (const kiln::ShapeRange& range : profiles[0]) {
      const bool bounded = std::count(range.max.begin(), range.max.end(), -1) == 0;
      if (bounded) sizes.learn(range.name, range.opt);
    }
  }

  std::minstd_rand random;
  for (const kiln::TensorInfo& input : session.inputs()) {
    if (kiln::find(given, input.name)) continue;
    const kiln::Shape* const asked = find_shape(shapes, input.name);
    const kiln::Shape shape = asked ? *asked : sizes.shape_of(input, option);
    given.push_back({input.name, sample(input.type, shape, random)});
  }
  return given;
}

}  // namespace cli
