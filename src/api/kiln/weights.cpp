// Refitting and weight streaming through `kiln.h`.

#include <thread>

#include "base/file.h"
#include "boundary/failure.h"
#include "boundary/tensor.h"
#include "kiln/build.h"
#include "kiln/files.h"
#include "runtime/engine_weights.h"
#include "session/new_weights.h"
#include "session/options.h"
#include "session/session.h"

namespace tk::api {
namespace {

GivenWeights weights_of(const kiln::Model& model, const EngineFile& file) {
  const WeightsIndex index(file);
  const ModelSource source = source_of(model);
  Network network;
  source.read_into(network);
  return naming(source.path(), [&] { return index.take_from(network); });
}

GivenWeights weights_of(const kiln::Tensors& tensors, const EngineFile& file) {
  const WeightsIndex index(file);
  GivenWeights given;
  for (const auto& [name, tensor] : tensors) {
    const int position = index.find(name);
    const Tensor values = from_public(tensor);
    const NamedWeights& ours = index.table().weights[position];
    if (values.dtype() != ours.dtype || values.shape() != ours.shape) {
      fail(Fault::invalid_argument, "the weights '{}' are {}{}, but are given as {}{}", name,
           ours.dtype, ours.shape, values.dtype(), values.shape());
    }
    if (!given.emplace(position, values.bytes()).second) {
      fail(Fault::invalid_argument, "the weights '{}' are given twice", name);
    }
  }
  return given;
}

RefitOptions refit_options(const DeviceOptions& options) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  return {.threads = options.threads > 0 ? options.threads : cores, .log = options.log};
}

template <class Source>
kiln::Status refit_session(kiln::SessionState& state, const Source& source) {
  return capture([&] {
    const Engine& engine = *state.loaded.engine;
    const GivenWeights given = weights_of(source, engine.file());
    const std::lock_guard lock(state.turn);
    engine.weights().refit(given, refit_options(state.loaded.options), state.runner.stream(), true);
    return std::monostate();
  });
}

Bytes refit_bytes(const kiln::Model& engine, const kiln::Model& model,
                  const kiln::Options& options) {
  const ModelSource source = source_of(engine);
  const EngineFile file = naming(source.path(), [&] { return read_engine(source.bytes()); });
  const RefitTable& table = *naming(source.path(), [&] { return &refit_table(file); });
  const NewConstants constants =
      rederive(table, file.settings.strip ? nullptr : &table.derived, weights_of(model, file),
               refit_options(device_options_of(options)));
  return write_refitted(file, constants.values(), FileContents::refittable);
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using namespace tk::api;

std::vector<TensorInfo> Session::refittable_weights() const {
  std::vector<TensorInfo> infos;
  const auto& table = state_->loaded.engine->file().refit;
  if (!table) return infos;
  for (const tk::NamedWeights& weights : table->weights) {
    if (!weights.is_listed) continue;
    TensorInfo info{weights.name, to_public(weights.dtype), weights.shape};
    for (const int64_t size : weights.shape) info.dimensions.push_back(std::to_string(size));
    infos.push_back(std::move(info));
  }
  return infos;
}

Status Session::refit(const Tensors& weights) const { return refit_session(*state_, weights); }
Status Session::refit_from(const Model& model) const { return refit_session(*state_, model); }

WeightStreaming Session::weight_streaming() const {
  const tk::EngineWeights& weights = state_->loaded.engine->weights();
  const size_t budget = weights.budget();
  const tk::StreamingSizes sizes = weights.streaming(budget);
  return {sizes.streamable, budget, sizes.scratch};
}

Result<std::vector<std::byte>> refit(const Model& engine, const Model& model,
                                     const Options& options) {
  return capture([&] {
    const tk::Bytes bytes = refit_bytes(engine, model, options);
    return std::vector<std::byte>(bytes.data(), bytes.data() + bytes.size());
  });
}

Result<size_t> refit_to_file(const Model& engine, const Model& model, const std::string& path,
                             const Options& options) {
  return capture([&] {
    check_output_file(path, {model}).value();
    const tk::Bytes bytes = refit_bytes(engine, model, options);
    tk::write_file(path, bytes.view());
    return bytes.size();
  });
}

}  // namespace kiln
