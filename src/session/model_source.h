#pragma once

#include <string>

#include "network/network.h"
#include "plugins/resolve.h"

namespace tk::api {

/// The bytes of an ONNX model or of an engine, and where they are from.
class ModelSource {
 public:
  /// Maps the file.
  explicit ModelSource(std::string path);
  /// Borrows the bytes. The path only locates external data, and may be empty.
  ModelSource(const void* data, size_t size, std::string path);
  /// Shares bytes that nothing will change.
  explicit ModelSource(Bytes bytes) : bytes_(std::move(bytes)), is_owned_(true) {}

  const std::string& path() const { return path_; }
  const Bytes& bytes() const { return bytes_; }
  /// Whether the bytes are those of a regular file, which can be read again.
  bool is_file() const { return is_file_; }
  /// Copies the bytes, and external data as it is read, for what outlives the present call.
  ModelSource& own();

  /// Whether it starts as one of our engines or of NVIDIA's, sound or not.
  bool is_engine() const;
  /// Adds the ONNX model to `network`, whose weights point into any borrowed bytes.
  void read_into(Network& network, const PluginLookup& plugins = {}) const;
  /// Fails if `output` is the model's file or holds its external data, under whatever name.
  void refuse_to_overwrite(const std::string& output) const;

 private:
  void read_nodes_into(Network& network) const;

  std::string path_;
  Bytes bytes_;
  bool borrowed_ = false;
  bool is_file_ = false;
  bool is_owned_ = false;
};

}  // namespace tk::api
