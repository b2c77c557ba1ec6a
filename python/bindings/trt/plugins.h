#pragma once

// Shared by the bindings of C++ plugins and the adapters of Python ones.

#include "conversions.h"

namespace kiln::python::trt {

/// Python's `PluginField`s, or None, as a collection that owns its data.
class Fields {
 public:
  Fields() = default;
  explicit Fields(nb::handle fields);

  const PluginFieldCollection* collection();

 private:
  std::vector<std::string> names_;
  std::vector<std::vector<char>> data_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

nb::object write(const PluginFieldCollection* fields);
nb::object write(const PluginTensorDesc& tensor);
nb::object write(const DynamicPluginTensorDesc& tensor);

/// Something that the library lends for a while, and that Python code may keep for longer.
template <class T>
struct Loan {
  T& operator*() const {
    if (term.expired()) throw std::runtime_error("this object was lent to a plugin, and is gone");
    return *object;
  }

  T* object;
  std::weak_ptr<void> term;
};

using Expression = Loan<const IDimensionExpr>;
using ExpressionBuilder = Loan<IExprBuilder>;
using ResourceContext = Loan<IPluginResourceContext>;

// Each holds its Python object, and is the caller's to delete. They raise for one of another class.
std::unique_ptr<IPluginV3> adapt_plugin(nb::handle plugin);
std::unique_ptr<IPluginCreatorV3One> adapt_creator(nb::handle creator);
std::unique_ptr<IPluginResource> adapt_resource(nb::handle resource);

}  // namespace kiln::python::trt
