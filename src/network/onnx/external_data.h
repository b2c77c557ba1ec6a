#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/file.h"

namespace tk {

/// The files beside a model that hold its weights. Each is opened once.
class ExternalData {
 public:
  /// `map_file` or `read_file`.
  using Open = Bytes (*)(const std::string& path);

  /// A file is taken from the first folder that has it.
  explicit ExternalData(std::vector<std::string> folders = {}, Open open = map_file)
      : folders_(std::move(folders)), open_(open) {}
  /// If `model` is a link, the data may lie beside the link or beside the file itself. An empty
  /// path has no data beside it.
  static ExternalData beside(const std::string& model, Open open = map_file);

  /// Fails unless `location`, with its links followed, lies in one of the folders, or in the same
  /// Hugging Face cache as the model. A model could otherwise read any file of its user's.
  Bytes read(const std::string& location, size_t offset, size_t size);
  /// Those that were opened so far.
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  std::string find(const std::string& location) const;

  std::vector<std::string> folders_;
  Open open_;
  std::map<std::string, Bytes> files_;  ///< By location.
  std::vector<std::string> paths_;
};

}  // namespace tk
