#pragma once

#include <string>
#include <vector>

#include "boundary/reporter.h"
#include "ir/attributes.h"
#include "kiln/trt/plugin_types.h"
#include "network/network.h"

namespace tk::api {

/// A plugin's parameters, with the memory that they point into.
class Fields {
 public:
  /// Copies them. Null is none.
  static Fields copy(const nv::PluginFieldCollection* fields);
  /// Those of a node's attributes that a creator declares, each in its declared type where that is
  /// a number, and otherwise in its own.
  static Fields of_node(const NetworkAttributes& attributes,
                        const nv::PluginFieldCollection* declared);
  /// What `store` left in a `plugin` node.
  static Fields load(const Attributes& attributes);

  void add(std::string name, nv::PluginFieldType type, int64_t length, Bytes data);
  void store(Attributes& attributes) const;
  /// Those that are one number.
  std::map<std::string, double> numbers() const;

  /// It holds until the next call.
  const nv::PluginFieldCollection& collection();

 private:
  struct Field {
    std::string name;
    nv::PluginFieldType type;
    int32_t length;
    Bytes data;
  };

  std::vector<Field> fields_;
  std::vector<nv::PluginField> pointers_;
  nv::PluginFieldCollection collection_;
};

}  // namespace tk::api
