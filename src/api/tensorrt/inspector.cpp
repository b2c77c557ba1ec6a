#include "api/tensorrt/inspector.h"

#include <nlohmann/json.hpp>

#include "api/engine_summary.h"
#include "api/tensorrt/arguments.h"
#include "api/tensorrt/execution_context.h"

namespace tk::api {
namespace {

using Json = nlohmann::ordered_json;
using Format = nv::LayerInformationFormat;
using Verbosity = nv::ProfilingVerbosity;

/// Names are the user's, and need not be UTF-8.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

/// The keys are those that tools for TensorRT read.
Json to_json(const Layer& layer, Verbosity verbosity) {
  if (verbosity == Verbosity::kNONE) return "";
  if (verbosity != Verbosity::kDETAILED) return display_name(layer);
  Json json;
  json["Name"] = display_name(layer);
  json["LayerType"] = layer.name;
  json["Outputs"] = Json::array();
  for (const Type& type : layer.outputs) {
    Json& output = json["Outputs"].emplace_back();
    output["Dimensions"] = static_sizes(type.shape);
    output["Format/Datatype"] = std::string(to_string(type.dtype));
  }
  json["TacticName"] = layer.tactic;
  std::string metadata;
  for (const std::string& node : node_names(layer)) metadata += str("[ONNX Layer: {}]", node);
  json["Metadata"] = metadata;
  return json;
}

std::string to_line(const Layer& layer, Verbosity verbosity) {
  if (verbosity == Verbosity::kNONE) return "";
  if (verbosity != Verbosity::kDETAILED) return display_name(layer);
  return str("Name: {}, LayerType: {}, Outputs: {}, TacticName: {}", display_name(layer),
             layer.name, layer.outputs, layer.tactic);
}

class Inspector final : public Adapter<nv::IEngineInspector> {
 public:
  Inspector(std::shared_ptr<const Engine> engine, const Reporter& creator)
      : Adapter("IEngineInspector", creator),
        engine_(std::move(engine)),
        verbosity_(verbosity_of(*engine_)) {}

  bool setExecutionContext(const nv::IExecutionContext* context) noexcept override {
    return succeeds([&] {
      if (context && &context_of(*context).engine() != engine_.get()) {
        fail(Fault::invalid_argument, "the context belongs to another engine");
      }
      context_ = context;
    });
  }
  const nv::IExecutionContext* getExecutionContext() const noexcept override { return context_; }

  const char* getLayerInformation(int32_t index, Format format) const noexcept override {
    return attempt(nullptr, [&] {
      const std::vector<Layer> all = layers();
      const Layer& layer = all[checked_index(index, all.size(), "layer")];
      text_ = checked_enum(format) == Format::kJSON ? dump(to_json(layer, verbosity_))
                                                    : to_line(layer, verbosity_);
      return text_.c_str();
    });
  }

  const char* getEngineInformation(Format format) const noexcept override {
    return attempt(nullptr, [&] {
      const auto shown = verbosity_ == Verbosity::kNONE ? std::vector<Layer>() : layers();
      text_ = checked_enum(format) == Format::kJSON ? engine_json(shown) : engine_lines(shown);
      return text_.c_str();
    });
  }

 private:
  std::vector<Layer> layers() const {
    return context_ ? context_of(*context_).layers() : engine_->layers();
  }

  std::string engine_json(const std::vector<Layer>& shown) const {
    Json json;
    json["Layers"] = Json::array();
    json["Bindings"] = Json::array();
    for (const Layer& layer : shown) json["Layers"].push_back(to_json(layer, verbosity_));
    for (const Port& port : engine_->ports()) json["Bindings"].push_back(port.name);
    return dump(json);
  }

  std::string engine_lines(const std::vector<Layer>& shown) const {
    std::string text = "Layers:\n";
    for (const Layer& layer : shown) text += to_line(layer, verbosity_) + "\n";
    text += "\nBindings:\n";
    for (const Port& port : engine_->ports()) text += port.name + "\n";
    return text;
  }

  std::shared_ptr<const Engine> engine_;
  Verbosity verbosity_;
  const nv::IExecutionContext* context_ = nullptr;
  mutable std::string text_;
};

}  // namespace

nv::IEngineInspector* new_inspector(std::shared_ptr<const Engine> engine, const Reporter& creator) {
  return new Inspector(std::move(engine), creator);
}

Verbosity verbosity_of(const Engine& engine) {
  const auto stored = static_cast<Verbosity>(engine.file().settings.profiling_verbosity);
  const bool is_known = stored == Verbosity::kNONE || stored == Verbosity::kDETAILED;
  return is_known ? stored : Verbosity::kLAYER_NAMES_ONLY;
}

std::string display_name(const Layer& layer) {
  return layer.origin.empty() ? layer.name : join(node_names(layer), " + ");
}

}  // namespace tk::api
