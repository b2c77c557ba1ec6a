#include "network/onnx/external_data.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "network/onnx/foreign_file.h"

namespace tk {
namespace {

bool stays_inside(const std::string& location) {
  return !location.empty() && location.front() != '/' && location.find('\0') == std::string::npos &&
         ("/" + location + "/").find("/../") == std::string::npos;
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

Bytes ExternalData::map_file(const std::string& location) const {
  if (!stays_inside(location)) {
    fail(Fault::invalid_model, "its external data '{}' is not a path inside the model's folder",
         location);
  }
  if (folders_.empty()) {
    fail(Fault::invalid_argument,
         "its data is in the external file '{}', so the model must be given with its path",
         location);
  }
  for (const std::string& folder : folders_) {
    const std::string path = str("{}/{}", folder.empty() ? "." : folder, location);
    if (is_regular_file(path)) return read_file(path);
  }
  fail(Fault::io, "its external data file '{}' is not in '{}'; put it beside the model", location,
       folders_.front());
}

Bytes ExternalData::read(const std::string& location, size_t offset, size_t size) {
  auto found = files_.find(location);
  if (found == files_.end()) found = files_.emplace(location, map_file(location)).first;
  const Bytes& file = found->second;
  if (is_lfs_pointer(file.view())) {
    fail(Fault::invalid_model, "its external data '{}' is a Git LFS pointer; run `git lfs pull`",
         location);
  }
  if (offset > file.size() || size > file.size() - offset) {
    fail(Fault::invalid_model,
         "it needs {} bytes at offset {} of '{}', which has only {}; is that file truncated?", size,
         offset, location, file.size());
  }
  return file.slice(offset, size);
}

}  // namespace tk
