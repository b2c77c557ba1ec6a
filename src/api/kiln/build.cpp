#include "kiln/build.h"

#include "base/file.h"
#include "boundary/failure.h"
#include "kiln/files.h"
#include "session/options.h"

namespace kiln {
namespace {

using namespace tk::api;

tk::Bytes build_bytes(const Model& model, const Options& options) {
  const tk::BuildConfig config = build_config_of(options);
  tk::Network network;
  source_of(model).read_into(network);
  return build_engine(network, config);
}

}  // namespace

Result<std::vector<std::byte>> build(const Model& model, const Options& options) {
  return capture([&] {
    const tk::Bytes engine = build_bytes(model, options);
    return std::vector<std::byte>(engine.data(), engine.data() + engine.size());
  });
}

Result<size_t> build_to_file(const Model& model, const std::string& path, const Options& options) {
  return capture([&] {
    check_output_file(path, {model}).value();
    const tk::Bytes engine = build_bytes(model, options);
    tk::write_file(path, engine.view());
    return engine.size();
  });
}

}  // namespace kiln
