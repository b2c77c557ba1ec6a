#include "ir/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace tk {
namespace {

template <class T>
const T& get(const Attributes& attributes, std::string_view name) {
  const T* value = std::get_if<T>(attributes.find(name));
  if (value == nullptr) {
    fail(Fault::invalid_model, "attribute '{}' is missing or has the wrong type", name);
  }
  return *value;
}

}  // namespace

Attributes::Attributes(std::initializer_list<Attribute> items) {
  for (const Attribute& item : items) set(item.name, item.data);
}

void Attributes::set(std::string name, Attribute::Data data) {
  const auto place = std::find_if(items_.begin(), items_.end(),
                                  [&](const Attribute& item) { return item.name >= name; });
  if (place != items_.end() && place->name == name) {
    place->data = std::move(data);
  } else {
    items_.insert(place, {std::move(name), std::move(data)});
  }
}

const Attribute::Data* Attributes::find(std::string_view name) const {
  for (const Attribute& item : items_) {
    if (item.name == name) return &item.data;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(*this, name); }
double Attributes::real(std::string_view name) const { return get<double>(*this, name); }
const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(*this, name);
}
const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(*this, name); }
const Dims& Attributes::dims(std::string_view name) const { return get<Dims>(*this, name); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(*this, name); }

const std::shared_ptr<const Graph>& Attributes::graph(std::string_view name) const {
  const auto& graph = get<std::shared_ptr<const Graph>>(*this, name);
  KILN_ASSERT(graph != nullptr);
  return graph;
}

DType Attributes::dtype() const {
  const auto type = parse_dtype(text("dtype"));
  if (!type) fail(Fault::invalid_model, "'{}' is not an element type", text("dtype"));
  return *type;
}

Reduction Attributes::kind() const {
  const std::string& name = text("kind");
  for (int i = 0; i <= static_cast<int>(Reduction::max); ++i) {
    if (to_string(static_cast<Reduction>(i)) == name) return static_cast<Reduction>(i);
  }
  fail(Fault::invalid_model, "'{}' is not a kind of reduction", name);
}

Window Window::of(const Attributes& attributes) {
  return {attributes.ints("strides"), attributes.ints("dilations"), attributes.dims("before"),
          attributes.dims("after")};
}

Attributes Window::attributes() const {
  return {{"strides", strides}, {"dilations", dilations}, {"before", before}, {"after", after}};
}

}  // namespace tk
