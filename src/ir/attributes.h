#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "ir/dim.h"
#include "ir/op.h"

namespace tk {

class Graph;

struct Attribute {
  using Data =
      std::variant<int64_t, double, std::string, Ints, Dims, Tensor, std::shared_ptr<const Graph>>;
  std::string name;
  Data data;
};

/// The named parameters of a node. A getter fails if the name is missing or holds another type.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> items);

  /// Adds or replaces.
  void set(std::string name, Attribute::Data data);
  const Attribute::Data* find(std::string_view name) const;

  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const Dims& dims(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const std::shared_ptr<const Graph>& graph(std::string_view name) const;
  DType dtype() const;     ///< "dtype", stored by name.
  Reduction kind() const;  ///< "kind", stored by name.

  /// In order of name.
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<Attribute> items_;
};

/// How a convolution or a pool slides, with one entry for each spatial axis.
struct Window {
  Ints strides;
  Ints dilations;
  Dims before;  ///< Padding.
  Dims after;

  static Window of(const Attributes& attributes);
  Attributes attributes() const;
};

}  // namespace tk
