#pragma once

#include "base/error.h"
#include "network/composites.h"
#include "network/scope.h"

namespace tk {

/// One node as its lowering sees it. Every getter fails, with a message for the model's author, if
/// what it asks for is missing or is of another kind.
class Call {
 public:
  Call(Scope& scope, const NetworkNode& node, const NetworkAttributes& attributes,
       const Operands& inputs)
      : scope_(scope), node_(node), attributes_(attributes), inputs_(inputs) {}

  Scope& scope() const { return scope_; }
  Region& region() const { return scope_.region(); }
  Graph& graph() const { return region().graph(); }
  const NetworkNode& node() const { return node_; }
  int opset() const { return node_.opset; }

  const Operands& operands() const { return inputs_; }
  const Operand& operand(size_t input) const;
  bool has(size_t input) const;
  Value operator[](size_t input) const;
  Value of_rank(size_t input, int rank) const;
  Value of_rank_from(size_t input, int lowest_rank) const;
  /// None if the input is left out.
  Value optional(size_t input) const { return has(input) ? (*this)[input] : Value(); }
  /// An input of one element, with rank 0.
  Value scalar(size_t input) const;
  Values tensors(size_t first = 0) const;

  /// The elements of an integer input. This makes the host wait for it if only the data decides.
  Dims dims(size_t input) const { return read((*this)[input]); }
  Dim dim(size_t input) const { return read(scalar(input))[0]; }
  Dims read(Value value) const;
  /// A list that older versions of the operator take as an attribute, and newer ones as an input.
  std::optional<Dims> find_dims(std::string_view attribute, size_t input) const;
  Dims dims(std::string_view attribute, size_t input) const;
  /// The input, if constants decide it.
  std::optional<Tensor> folded(size_t input) const;

  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const;

  const NetworkAttributes& attributes() const { return attributes_; }
  bool has_attribute(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// An integer that must be at least 1.
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  /// A text that must be one of `options`, the first of which is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  Ints ints(std::string_view name, std::optional<Ints> fallback = {}) const;
  /// Exactly `length` integers, which are all `fallback` if the attribute is missing or empty.
  Ints ints(std::string_view name, size_t length, int64_t fallback) const;
  /// These two are empty if the attribute is missing.
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Block& block(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// The attribute "axis" of a tensor of this rank, from 0.
  int64_t axis(int64_t rank, std::optional<int64_t> fallback = {}) const;

 private:
  template <class T>
  const T* find(std::string_view name, bool is_required) const;

  Scope& scope_;
  const NetworkNode& node_;
  const NetworkAttributes& attributes_;
  const Operands& inputs_;
};

/// Refuses a node that breaks its operator's rules.
template <class... Args>
void expect(bool holds, std::string_view pattern, const Args&... args) {
  if (!holds) fail(Fault::invalid_model, pattern, args...);
}

}  // namespace tk
