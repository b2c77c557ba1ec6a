#include "api/tensorrt/inspector.h"

#include <nlohmann/json.hpp>

#include "api/tensorrt/execution_context.h"
#include "boundary/arguments.h"
#include "runtime/schedule.h"
#include "session/engine_summary.h"

namespace tk::api {
namespace {

using Json = nlohmann::ordered_json;
using Format = nv::LayerInformationFormat;
using Verbosity = nv::ProfilingVerbosity;

/// Names are the user's, and need not be UTF-8.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

/// As tools for TensorRT spell the types that it has.
std::string type_name(DType dtype) {
  switch (dtype) {
    case DType::f32: return "Float";
    case DType::f16: return "Half";
    case DType::bf16: return "BFloat16";
    case DType::f8e4m3fn: return "FP8";
    case DType::i8: return "Int8";
    case DType::i32: return "Int32";
    case DType::i64: return "Int64";
    case DType::u8: return "UInt8";
    case DType::boolean: return "Bool";
    default: return std::string(to_string(dtype));
  }
}

Json tensor_json(const std::string& name, DType dtype, const Ints& sizes) {
  Json json;
  json["Name"] = name;
  json["Dimensions"] = sizes;
  json["Format/Datatype"] = type_name(dtype);
  return json;
}

/// The name of the engine's input or output, if it is one. Any other tensor gets a name that is the
/// same for all layers of its stage.
std::string tensor_name(const Engine& engine, int stage, const Access& access) {
  const Subgraph& main = engine.schedule().main;
  for (const Step& step : main.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (!launch || launch->stage != stage) continue;
    if (access.home == Access::Home::input) {
      const auto input = std::ranges::find(main.inputs, launch->inputs[access.port]);
      if (input != main.inputs.end()) return engine.ports()[input - main.inputs.begin()].name;
    } else if (access.home == Access::Home::output) {
      const std::optional<int> output = launch->results[access.port].output;
      if (output) return engine.ports()[engine.input_count() + *output].name;
    }
  }
  return str("%{}.{}", stage, access.buffer);
}

std::string metadata_of(const Layer& layer) {
  std::vector<std::string> parts;
  for (const auto& source : layer.origin) {
    const std::string& name = source->name.empty() ? source->op_type : source->name;
    std::string part = source->metadata.empty() ? str("[ONNX Layer: {}]", name) : source->metadata;
    if (std::ranges::count(parts, part) == 0) parts.push_back(std::move(part));
  }
  return join(parts, "\x1f");
}

/// The keys are those that tools for TensorRT read.
Json to_json(const Engine& engine, const Layer& layer, Verbosity verbosity) {
  if (verbosity != Verbosity::kDETAILED) return layer_line(layer, verbosity);
  Json json;
  json["Name"] = display_name(layer);
  json["LayerType"] = layer.name;
  for (const char* list : {"Inputs", "Constants", "Outputs"}) json[list] = Json::array();
  const auto add = [&](const char* list, const Access& access) {
    json[list].push_back(
        tensor_json(tensor_name(engine, layer.stage, access), access.dtype, access.shape));
  };
  for (const Access& read : layer.reads) {
    add(read.home == Access::Home::weight ? "Constants" : "Inputs", read);
  }
  for (const Access& write : layer.writes) add("Outputs", write);
  // Only a run settles where tensors lie.
  for (size_t i = layer.writes.size(); i < layer.outputs.size(); ++i) {
    const auto& [dtype, shape] = layer.outputs[i];
    json["Outputs"].push_back(
        tensor_json(str("{}:{}", display_name(layer), i), dtype, static_sizes(shape)));
  }
  json["TacticName"] = layer.tactic;
  json["Metadata"] = metadata_of(layer);
  return json;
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
      // Callers count the engine's layers, of which a context may have merged some.
      std::vector<Layer> all = layers();
      all.resize(std::max(all.size(), engine_->layers().size()), {.name = "merged"});
      const Layer& layer = all[checked_index(index, all.size(), "layer")];
      text_ = checked_enum(format) == Format::kJSON ? dump(to_json(*engine_, layer, verbosity_))
                                                    : layer_line(layer, verbosity_);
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
    for (const Layer& layer : shown) json["Layers"].push_back(to_json(*engine_, layer, verbosity_));
    for (const Port& port : engine_->ports()) json["Bindings"].push_back(port.name);
    return dump(json);
  }

  std::string engine_lines(const std::vector<Layer>& shown) const {
    std::string text = "Layers:\n";
    for (const Layer& layer : shown) text += layer_line(layer, verbosity_) + "\n";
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

std::string layer_line(const Layer& layer, Verbosity verbosity) {
  if (verbosity == Verbosity::kNONE) return "";
  if (verbosity != Verbosity::kDETAILED) return display_name(layer);
  return str("Name: {}, LayerType: {}, Outputs: {}, TacticName: {}", display_name(layer),
             layer.name, layer.outputs, layer.tactic);
}

}  // namespace tk::api
