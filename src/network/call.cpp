#include "network/call.h"

#include <algorithm>

#include "network/assumption.h"
#include "network/model_limits.h"
#include "network/onnx/tensor_proto.h"

namespace tk {
namespace {

/// The length of a list that is cut from others where the data says, if no cut passes an end. That
/// is its value where the tensors are long and the places small, or else its bound, or else its
/// value where each part of unknown length is one number.
int64_t intended_length(const Dim& length) {
  constexpr int64_t kLong = 1000;
  const auto supposing = [&](int64_t size) {
    std::map<int, int64_t> places;
    for_each_variable(length, [&](const Atom& symbol) {
      if (symbol.range.low < 0) places.emplace(symbol.id, 0);
    });
    for (int64_t next = 0; auto& [id, place] : places) place = next++;
    const auto value_of = [&](const Atom& symbol) -> std::optional<Dim> {
      const auto place = places.find(symbol.id);
      return std::clamp(place == places.end() ? size : place->second, symbol.range.low,
                        symbol.range.high);
    };
    return substitute(length, value_of).value();
  };
  for (const int64_t guess : {supposing(kLong), length.range().high, supposing(1)}) {
    if (guess >= 1 && guess <= 2 * int64_t{kMaxRank}) return guess;
  }
  return 1;
}

}  // namespace

const Operand& Call::operand(size_t input) const {
  expect(has(input), "input {} is missing", input);
  return inputs_[input];
}

bool Call::has(size_t input) const {
  return input < inputs_.size() && !std::holds_alternative<std::monostate>(inputs_[input]);
}

Value Call::operator[](size_t input) const {
  const auto* value = std::get_if<Value>(&operand(input));
  expect(value != nullptr, "input {} must be a tensor", input);
  return *value;
}

Value Call::of_rank(size_t input, int rank) const {
  const Value value = (*this)[input];
  expect(value.rank() == rank, "input {} must have rank {}, not {}", input, rank, value.rank());
  return value;
}

Value Call::of_rank_from(size_t input, int lowest_rank) const {
  const Value value = (*this)[input];
  expect(value.rank() >= lowest_rank, "input {} must have rank {} or more, not {}", input,
         lowest_rank, value.rank());
  return value;
}

Value Call::scalar(size_t input) const {
  const Dim size = product((*this)[input].shape());
  expect(!size.is_constant() || size == 1, "input {} must have one element, not {}", input, size);
  return reshape((*this)[input], {});
}

Dims Call::read(Value value) const {
  if (value.rank() == 1 && !value.dim(0).is_constant()) {
    // Its length may decide a rank, so each length is a case.
    const Dim& length = value.dim(0);
    const Range range = length.range();
    const int64_t longest = range.high <= kMaxRank ? range.high : kMaxUnboundedList;
    for (int64_t count = std::max<int64_t>(range.low, 0);; ++count) {
      if (count > longest) {
        fail(Fault::unsupported,
             "a list of sizes or axes is longer than {}; build with its length fixed", longest);
      }
      const std::optional<bool> fits =
          count == range.high ? true : region().decide(equal(length, count));
      if (!fits) {
        count = intended_length(length);
        require_for_rank(graph(), equal(length, count),
                         str("a list of sizes or axes must have {} values here, because inside a "
                             "loop or a branch its length cannot change",
                             count));
      }
      if (fits != false) return region().arithmetic().read(reshape(value, {count}));
    }
  }
  return region().arithmetic().read(value);
}

Values Call::tensors(size_t first) const {
  Values values;
  for (size_t input = first; input < inputs_.size(); ++input) values.push_back((*this)[input]);
  return values;
}

std::optional<Dims> Call::find_dims(std::string_view attribute, size_t input) const {
  if (has(input)) return dims(input);
  if (has_attribute(attribute)) return to_shape(ints(attribute));
  return std::nullopt;
}

Dims Call::dims(std::string_view attribute, size_t input) const {
  std::optional<Dims> found = find_dims(attribute, input);
  expect(found.has_value(), "'{}' is missing", attribute);
  return std::move(*found);
}

std::optional<Tensor> Call::folded(size_t input) const {
  return region().arithmetic().tensor((*this)[input]);
}

bool Call::wants(size_t output) const {
  return output < output_count() && node_.outputs[output] != nullptr;
}

template <class T>
const T* Call::find(std::string_view name, bool is_required) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) {
    expect(!is_required, "attribute '{}' is missing", name);
    return nullptr;
  }
  const T* value = std::get_if<T>(&found->second);
  expect(value != nullptr, "attribute '{}' has the wrong type", name);
  return value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const auto* value = find<int64_t>(name, !fallback);
  return value != nullptr ? *value : *fallback;
}

int64_t Call::count(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  expect(value >= 1 && value <= INT32_MAX, "attribute '{}' is {}, but must be from 1 to {}", name,
         value, INT32_MAX);
  return value;
}

bool Call::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  const auto* value = find<double>(name, !fallback);
  return value != nullptr ? *value : static_cast<float>(*fallback);
}

std::string Call::text(std::string_view name, std::optional<std::string_view> fallback) const {
  const auto* value = find<std::string>(name, !fallback);
  return value != nullptr ? *value : std::string(*fallback);
}

std::string Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> options) const {
  std::string value = text(name, *options.begin());
  expect(std::find(options.begin(), options.end(), value) != options.end(),
         "attribute '{}' is '{}', but must be one of {}", name, value, options);
  return value;
}

Ints Call::ints(std::string_view name, std::optional<Ints> fallback) const {
  const auto* value = find<Ints>(name, !fallback);
  return value != nullptr ? *value : *fallback;
}

Ints Call::ints(std::string_view name, size_t length, int64_t fallback) const {
  Ints values = ints(name, Ints());
  if (values.empty()) values.assign(length, fallback);
  expect(values.size() == length, "attribute '{}' is {}, but must have {} values", name, values,
         length);
  return values;
}

std::vector<double> Call::reals(std::string_view name) const {
  const auto* values = find<std::vector<double>>(name, false);
  return values != nullptr ? *values : std::vector<double>();
}

std::vector<std::string> Call::texts(std::string_view name) const {
  const auto* values = find<std::vector<std::string>>(name, false);
  return values != nullptr ? *values : std::vector<std::string>();
}

const Tensor& Call::tensor(std::string_view name) const { return *find<Tensor>(name, true); }

const Block& Call::block(std::string_view name) const { return **find<const Block*>(name, true); }

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  return dtype_from_onnx(integer(name));
}

int64_t Call::axis(int64_t rank, std::optional<int64_t> fallback) const {
  return normalize_axis(integer("axis", fallback), rank);
}

}  // namespace tk
