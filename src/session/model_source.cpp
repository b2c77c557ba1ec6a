#include "session/model_source.h"

#include "base/file.h"
#include "base/pages.h"
#include "boundary/failure.h"
#include "format/engine_header.h"
#include "network/onnx/external_data.h"
#include "network/onnx/reader.h"

namespace tk::api {

ModelSource::ModelSource(std::string path) : path_(std::move(path)) {
  if (path_.empty()) fail(Fault::invalid_argument, "the model has neither a path nor any bytes");
  if (path_.find('\0') != std::string::npos) {
    fail(Fault::invalid_argument,
         "the model's path holds a zero byte; pass a model's bytes as a pointer and a size");
  }
  bytes_ = map_file(path_);
  is_file_ = is_regular_file(path_);
}

ModelSource::ModelSource(const void* data, size_t size, std::string path)
    : path_(std::move(path)), bytes_(Bytes::borrow(data, size)), borrowed_(true) {
  if (!data) fail(Fault::invalid_argument, "the model's bytes are null");
}

ModelSource& ModelSource::own() {
  if (borrowed_) bytes_ = spillable_copy(bytes_.view());
  if (is_file_ && !is_owned_) bytes_ = read_file(path_);
  borrowed_ = false;
  is_owned_ = true;
  return *this;
}

bool ModelSource::is_engine() const { return check_header(bytes_.view()) != HeaderStatus::foreign; }

void ModelSource::read_into(Network& network, const PluginLookup& plugins) const {
  const size_t first = network.nodes().size();
  read_nodes_into(network);
  resolve_plugins(network, first, plugins);
}

void ModelSource::refuse_to_overwrite(const std::string& output) const {
  if (!is_regular_file(output)) return;
  if (same_file(path_, output)) {
    fail(Fault::invalid_argument, "writing '{}' would overwrite the model; name another file",
         output);
  }
  if (path_.empty() || is_engine()) return;
  ExternalData external = ExternalData::beside(path_);
  Network network;
  try {
    read_onnx(bytes_, external, path_, network);
  } catch (const Error&) {
    // Whoever goes on to use the model says what is wrong with it.
  }
  for (const std::string& file : external.paths()) {
    if (!same_file(file, output)) continue;
    fail(Fault::invalid_argument,
         "writing '{}' would overwrite the weights of the model '{}'; name another file", output,
         path_);
  }
}

void ModelSource::read_nodes_into(Network& network) const {
  ExternalData external = ExternalData::beside(path_, is_owned_ ? read_file : map_file);
  if (is_file_ && !is_engine()) return read_onnx(bytes_, external, str("'{}'", path_), network);
  naming(path_, [&] {
    if (!is_engine()) return read_onnx(bytes_, external, "the given model", network);
    read_header(bytes_.view());
    fail(Fault::invalid_argument, "this is a built engine, but an ONNX model is needed");
  });
}

}  // namespace tk::api
