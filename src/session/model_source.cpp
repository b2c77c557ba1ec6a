#include "session/model_source.h"

#include <sys/stat.h>

#include "base/file.h"
#include "boundary/failure.h"
#include "format/engine_header.h"
#include "network/onnx/reader.h"

namespace tk::api {
namespace {

std::optional<std::string> folder_of(const std::string& path) {
  if (path.empty()) return std::nullopt;
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

}  // namespace

ModelSource::ModelSource(std::string path) : path_(std::move(path)) {
  if (path_.empty()) fail(Fault::invalid_argument, "the model has neither a path nor any bytes");
  if (path_.find('\0') != std::string::npos) {
    fail(Fault::invalid_argument,
         "the model's path holds a zero byte; pass a model's bytes as a pointer and a size");
  }
  bytes_ = read_file(path_);
  struct stat status{};
  is_file_ = stat(path_.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

ModelSource::ModelSource(const void* data, size_t size, std::string path)
    : path_(std::move(path)), bytes_(Bytes::borrow(data, size)), borrowed_(true) {
  if (!data) fail(Fault::invalid_argument, "the model's bytes are null");
}

ModelSource& ModelSource::own() {
  if (borrowed_) bytes_ = Bytes::copy(bytes_.data(), bytes_.size());
  borrowed_ = false;
  return *this;
}

bool ModelSource::is_engine() const { return check_header(bytes_.view()) != HeaderStatus::foreign; }

void ModelSource::read_into(Network& network, const PluginLookup& plugins) const {
  const size_t first = network.nodes().size();
  read_nodes_into(network);
  resolve_plugins(network, first, plugins);
}

void ModelSource::read_nodes_into(Network& network) const {
  // The reader knows more places where a file's external data may be, but a pipe reads only once.
  if (is_file_ && !is_engine()) return read_onnx_file(path_, network);
  naming(path_, [&] {
    if (!is_engine()) return read_onnx(bytes_, folder_of(path_), network);
    read_header(bytes_.view());
    fail(Fault::invalid_argument, "this is a built engine, but an ONNX model is needed");
  });
}

}  // namespace tk::api
