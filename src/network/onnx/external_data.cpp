#include "network/onnx/external_data.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "network/onnx/foreign_file.h"

namespace tk {
namespace {

namespace fs = std::filesystem;

bool stays_inside(const std::string& location) {
  return !location.empty() && location.front() != '/' && location.find('\0') == std::string::npos &&
         ("/" + location + "/").find("/../") == std::string::npos;
}

/// Empty if there is no such file.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool contains(const fs::path& folder, const fs::path& file) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Hugging Face keeps the files of one model in CACHE/REPOSITORY/blobs, and those that several may
/// share in CACHE/blobs/XX. Gives CACHE for either folder, and an empty path for any other.
fs::path cache_around(const fs::path& folder) {
  if (folder.filename() != "blobs" && folder.parent_path().filename() != "blobs") return {};
  const fs::path cache = folder.parent_path().parent_path();
  return tk::is_regular_file(cache / "blobs/.huggingface-shared-blobs") ? cache : fs::path();
}

}  // namespace

ExternalData ExternalData::beside(const std::string& model, Open open) {
  if (model.empty()) return ExternalData();
  const fs::path path = model;
  std::vector<std::string> folders = {path.has_parent_path() ? path.parent_path() : "."};
  if (tk::is_regular_file(model)) folders.push_back(resolved(path).parent_path());
  return ExternalData(std::move(folders), open);
}

std::string ExternalData::find(const std::string& location) const {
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
    const fs::path file = resolved(fs::path(folder) / location);
    if (!tk::is_regular_file(file)) continue;
    const fs::path cache = cache_around(file.parent_path());
    const auto admits = [&](const std::string& own) {
      const fs::path real = resolved(own.empty() ? "." : own);
      return contains(real, file) || (!cache.empty() && cache == cache_around(real));
    };
    if (std::ranges::any_of(folders_, admits)) return file;
    fail(Fault::invalid_model,
         "its external data '{}' leads through a link to '{}', outside the model's folder; if that "
         "is the model's own file, move or copy it there",
         location, file.string());
  }
  fail(Fault::io, "its external data file '{}' is not in '{}'; put it beside the model", location,
       folders_.front());
}

Bytes ExternalData::read(const std::string& location, size_t offset, size_t size) {
  auto found = files_.find(location);
  if (found == files_.end()) {
    found = files_.emplace(location, open_(paths_.emplace_back(find(location)))).first;
  }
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
