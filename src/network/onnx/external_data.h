#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tk {

/// The files beside a model that hold its weights. Each is mapped once.
class ExternalData {
 public:
  /// A file is taken from the first folder that has it.
  explicit ExternalData(std::vector<std::string> folders = {}) : folders_(std::move(folders)) {}

  /// Fails if `location` is absolute or climbs out of the folder. Symbolic links inside the folder
  /// are followed, since model caches are made of them.
  Bytes read(const std::string& location, size_t offset, size_t size);

 private:
  Bytes map_file(const std::string& location) const;

  std::vector<std::string> folders_;
  std::map<std::string, Bytes> files_;
};

}  // namespace tk
