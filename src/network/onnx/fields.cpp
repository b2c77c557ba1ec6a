#include "network/onnx/fields.h"

#include <cmath>

namespace tk {

std::vector<double> numbers(const Call& c, std::string_view name) {
  const auto found = c.attributes().find(name);
  if (found == c.attributes().end()) return {};
  const NetworkAttribute& value = found->second;
  if (const auto* one = std::get_if<int64_t>(&value)) return {static_cast<double>(*one)};
  if (const auto* one = std::get_if<double>(&value)) return {*one};
  if (const auto* list = std::get_if<Ints>(&value)) return {list->begin(), list->end()};
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return c.reals(name);
  std::vector<double> values(tensor->size());
  for (int64_t i = 0; i < tensor->size(); ++i) values[i] = tensor->real(i);
  return values;
}

double number(const Call& c, std::string_view name, std::optional<double> fallback) {
  if (!c.has_attribute(name)) return c.real(name, fallback);
  const std::vector<double> values = numbers(c, name);
  expect(values.size() == 1, "attribute '{}' has {} values, but must have 1", name, values.size());
  return values[0];
}

int64_t counting_number(const Call& c, std::string_view name, std::optional<double> fallback) {
  const double value = number(c, name, fallback);
  expect(value >= 1 && value <= INT32_MAX, "attribute '{}' is {}, but must be from 1 to {}", name,
         value, INT32_MAX);
  return static_cast<int64_t>(value);
}

std::string numbered_choice(const Call& c, std::string_view name, int fallback,
                            std::initializer_list<std::string_view> options) {
  const double value = number(c, name, fallback);
  expect(value >= 0 && value < static_cast<double>(options.size()) && value == std::floor(value),
         "attribute '{}' is {}, but must be from 0 to {}", name, value, options.size() - 1);
  return std::string(options.begin()[static_cast<size_t>(value)]);
}

Value listed_vector(const Call& c, std::string_view name, DType dtype) {
  expect(c.has_attribute(name), "attribute '{}' is missing", name);
  const std::vector<double> values = numbers(c, name);
  return constant(c.graph(), Tensor::of_reals(dtype, {std::ssize(values)}, values));
}

void refuse_attributes(const Call& c, std::initializer_list<std::string_view> names,
                       double neutral) {
  for (const std::string_view name : names) {
    if (const double value = number(c, name, neutral); value != neutral) {
      fail(Fault::unsupported, "attribute '{}' is {}, but only {} is supported", name, value,
           neutral);
    }
  }
}

Values leading_inputs(const Call& c, size_t count) {
  Values inputs;
  for (size_t input = 0; input < count; ++input) inputs.push_back(c.optional(input));
  return inputs;
}

}  // namespace tk
