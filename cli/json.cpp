#include "json.h"

#include <nlohmann/json.hpp>

#include "latency.h"

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

/// A name in a model need not be valid UTF-8, and JSON must be.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

Json encode(const kiln::NamedTensor& named) {
  const auto& [name, tensor] = named;
  return {{"name", name}, {"type", kiln::to_string(tensor.type())}, {"shape", tensor.shape()}};
}

Json encode(const kiln::TensorInfo& port) {
  return {{"name", port.name},
          {"type", kiln::to_string(port.type)},
          {"shape", port.shape},
          {"dimensions", port.dimensions}};
}

Json encode(const kiln::ShapeRange& range) {
  return {{"name", range.name}, {"min", range.min}, {"opt", range.opt}, {"max", range.max}};
}

Json encode(const kiln::LayerInfo& layer) {
  return {{"name", layer.name},
          {"tactic", layer.tactic},
          {"outputs", layer.outputs},
          {"nodes", layer.nodes}};
}

Json encode(const kiln::WeightStreaming& sizes) {
  if (sizes.streamable_bytes == 0) return {};
  return {{"streamable_bytes", sizes.streamable_bytes},
          {"budget_bytes", sizes.budget_bytes},
          {"scratch_bytes", sizes.scratch_bytes}};
}

Json encode(const kiln::LayerTime& time) {
  Json json = encode(time.layer);
  json["ms"] = time.ms;
  return json;
}

template <class T>
Json encode(const std::vector<T>& items) {
  Json json = Json::array();
  for (const T& item : items) json.push_back(encode(item));
  return json;
}

}  // namespace

std::string json_string(const std::string& text) { return dump(text); }

std::string to_json(const kiln::Description& description, const kiln::Metadata& metadata) {
  const auto& activations = description.activation_bytes;
  return dump({{"kind", description.from_engine ? "engine" : "onnx"},
               {"device", description.device_name},
               {"inputs", encode(description.inputs)},
               {"outputs", encode(description.outputs)},
               {"metadata", metadata},
               {"profiles", encode(description.profiles)},
               {"layers", encode(description.layers)},
               {"engine_bytes", description.engine_bytes},
               {"weight_bytes", description.weight_bytes},
               {"activation_bytes", activations ? Json(*activations) : Json()}});
}

std::string to_json(const kiln::Session& session, const kiln::Tensors& inputs,
                    const kiln::Benchmark& result) {
  const Latency latency(result);
  return dump({{"device", session.device_name()},
               {"inputs", encode(inputs)},
               {"outputs", encode(result.outputs)},
               {"runs", result.run_ms.size()},
               {"min_ms", latency.percentile(0)},
               {"median_ms", latency.percentile(50)},
               {"mean_ms", latency.mean()},
               {"p90_ms", latency.percentile(90)},
               {"p99_ms", latency.percentile(99)},
               {"max_ms", latency.percentile(100)},
               {"runs_per_second", latency.runs_per_second()},
               {"weight_bytes", result.weight_bytes},
               {"weight_streaming", encode(session.weight_streaming())},
               {"activation_bytes", result.activation_bytes},
               {"io_bytes", result.io_bytes},
               {"first_result_ms", result.first_result_ms()},
               {"build_ms", result.build_ms},
               {"device_ms", result.device_ms},
               {"load_ms", result.load_ms},
               {"first_run_ms", result.first_run_ms},
               {"tune_ms", result.tune_ms},
               {"layers", encode(result.layers)}});
}

}  // namespace cli
