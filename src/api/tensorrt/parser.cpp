#include "api/tensorrt/parser.h"
#include "api/binary/family.h"

#include <deque>

#include "api/tensorrt/build_request.h"
#include "api/tensorrt/network.h"
#include "api/tensorrt/parser_error.h"
#include "boundary/arguments.h"
#include "builder/network_structure.h"
#include "kiln/trt/builder.h"
#include "network/lower.h"
#include "plugins/registry.h"
#include "session/model_source.h"

namespace tk::api {
namespace {

using Code = nvonnxparser::ErrorCode;
using Flag = nvonnxparser::OnnxParserFlag;

Code code_of(kiln::ErrorCode code, Code if_invalid) {
  switch (code) {
    case kiln::ErrorCode::invalid_model:
    case kiln::ErrorCode::io: return if_invalid;
    case kiln::ErrorCode::invalid_argument: return Code::kINVALID_VALUE;
    case kiln::ErrorCode::unsupported: return Code::kUNSUPPORTED_GRAPH;
    case kiln::ErrorCode::out_of_memory: return Code::kMEM_ALLOC_FAILED;
    default: return Code::kINTERNAL_ERROR;
  }
}

NetworkTensor& find_weights(const Network& network, std::string_view name) {
  NetworkTensor* const tensor = network.find_tensor(name);
  if (!tensor || !tensor->weights) {
    fail(Fault::invalid_argument, "no top-level node reads an initializer '{}'", name);
  }
  return *tensor;
}

class Parser : public nvonnxparser::IParser {
 public:
  Parser(NetworkAdapter& network, nv::ILogger& logger)
      : network_(network), reporter_(network.follower("IParser", &logger)) {}

  bool parse(const void* model, size_t size, const char* path) noexcept override {
    return step([&] { return read(copy_of(model, size, path)); });
  }
  bool parseWithWeightDescriptors(const void* model, size_t size) noexcept override {
    return parse(model, size, nullptr);
  }
  bool parseFromFile(const char* file, int /*verbosity*/) noexcept override {
    return step([&] {
      path_ = checked_text(file, "the path");
      return read(ModelSource(path_).own());
    });
  }

  bool supportsOperator(const char* op_type) const noexcept override {
    return reporter_.attempt(false, [&] {
      const std::string name(checked_text(op_type, "the operator's name"));
      return supports_operator(name) || !registry().namesakes(name).empty();
    });
  }

  int getNbErrors() const noexcept override { return static_cast<int>(errors_.size()); }
  const nvonnxparser::IParserError* getError(int index) const noexcept override {
    return reporter_.attempt(
        nullptr, [&] { return &errors_[checked_index(index, errors_.size(), "error")]; });
  }
  void clearErrors() noexcept override { errors_.clear(); }

  const char* const* getUsedVCPluginLibraries(int64_t& count) const noexcept override {
    count = 0;
    return nullptr;
  }

  void setFlags(nvonnxparser::OnnxParserFlags flags) noexcept override { flags_ = flags; }
  nvonnxparser::OnnxParserFlags getFlags() const noexcept override { return flags_; }
  void clearFlag(Flag flag) noexcept override { flags_ &= ~bits(flag); }
  void setFlag(Flag flag) noexcept override { flags_ |= bits(flag); }
  bool getFlag(Flag flag) const noexcept override { return flags_ & bits(flag); }

  const nv::ITensor* getLayerOutputTensor(const char* name, int64_t i) noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const std::string_view wanted = checked_text(name, "the node's name");
      for (const NetworkNode* node : model().nodes()) {
        if (node->name != wanted) continue;
        NetworkTensor* const output =
            node->outputs[checked_index(i, node->outputs.size(), "output")];
        if (!output) fail(Fault::invalid_argument, "node '{}' leaves out output {}", wanted, i);
        return with_slots(network_.handle(*output), family_of(network_));
      }
      fail(Fault::invalid_argument, "the model has no top-level node '{}'", wanted);
    });
  }

  bool supportsModelV2(const void* bytes, size_t size, const char* path) noexcept override {
    subgraphs_.clear();
    const bool parsed = step([&] {
      const bool supported = read(copy_of(bytes, size, path));
      split_by_support();
      return supported;
    });
    if (!parsed) return false;
    if (step([&] { return lower(model()) != nullptr; }, Code::kINVALID_NODE)) return true;
    for (Subgraph& subgraph : subgraphs_) subgraph.supported = false;
    return false;
  }

  bool supportsModel(const void* bytes, size_t size, SubGraphCollection_t& subgraphs,
                     const char* path) noexcept override {
    const bool supported = supportsModelV2(bytes, size, path);
    return step([&] {
      subgraphs.clear();
      for (const Subgraph& subgraph : subgraphs_) {
        subgraphs.push_back({{subgraph.nodes.begin(), subgraph.nodes.end()}, subgraph.supported});
      }
      return supported;
    });
  }

  int64_t getNbSubgraphs() noexcept override { return std::ssize(subgraphs_); }
  bool isSubgraphSupported(int64_t index) noexcept override {
    return reporter_.attempt(false, [&] { return subgraph(index).supported; });
  }
  int64_t* getSubgraphNodes(int64_t index, int64_t& length) noexcept override {
    length = 0;
    return reporter_.attempt(nullptr, [&] {
      length = std::ssize(subgraph(index).nodes);
      return subgraph(index).nodes.data();
    });
  }

  bool loadModelProto(const void* bytes, size_t size, const char* path) noexcept override {
    return step([&] {
      loaded_.reset();
      Loaded loaded{copy_of(bytes, size, path)};
      loaded.source.read_into(loaded.preview, {&registry()});
      loaded_ = std::move(loaded);
      return true;
    });
  }

  bool loadInitializer(const char* name, const void* data, size_t size) noexcept override {
    return step([&] {
      const std::string key(checked_text(name, "the initializer's name"));
      const Tensor& old = *find_weights(loaded().preview, key).weights;
      if (!data && size > 0) fail(Fault::invalid_argument, "the data for '{}' is null", key);
      loaded().replacements[key] =
          naming(key, [&] { return Tensor(old.dtype(), old.shape(), Bytes::borrow(data, size)); });
      return true;
    });
  }

  bool parseModelProto() noexcept override {
    return step([&] {
      const bool supported = read(loaded().source);
      for (const auto& [name, weights] : loaded().replacements) {
        find_weights(model(), name).weights = weights;
      }
      loaded_.reset();
      return supported;
    });
  }

  bool setBuilderConfig(const nv::IBuilderConfig* config) noexcept override {
    return step([&] {
      if (!config) fail(Fault::invalid_argument, "the config is null");
      build_request(*config, {});
      return true;
    });
  }

 protected:
  const Reporter& reporter() const { return reporter_; }

 private:
  struct Subgraph {
    Ints nodes;
    bool supported;
  };

  /// A model between `loadModelProto` and `parseModelProto`.
  struct Loaded {
    ModelSource source;
    Network preview;
    std::map<std::string, Tensor> replacements;
  };

  Network& model() const { return network_.model(); }
  const Registry& registry() const { return network_.registry(); }

  Subgraph& subgraph(int64_t index) {
    return subgraphs_[checked_index(index, subgraphs_.size(), "subgraph")];
  }

  Loaded& loaded() {
    if (!loaded_) fail(Fault::invalid_argument, "no model is loaded; call loadModelProto first");
    return *loaded_;
  }

  ModelSource copy_of(const void* bytes, size_t size, const char* path) {
    path_ = path ? path : "";
    return ModelSource(bytes, size, path_).own();
  }

  /// What `work` returns, or false with its failure among the errors.
  template <class Work>
  bool step(const Work& work, Code if_invalid = Code::kMODEL_DESERIALIZE_FAILED,
            const char* method = __builtin_FUNCTION()) noexcept {
    method_ = method;
    const kiln::Result<bool> result = capture(work);
    if (result) return *result;
    reporter_.succeeds([&] { add_error(result.error(), if_invalid); }, method);
    return false;
  }

  ParserError& add_error(const kiln::Error& cause, Code if_invalid) {
    reporter_.report(method_, cause);
    ParserError& error = errors_.emplace_back();
    error.kind = code_of(cause.code(), if_invalid);
    error.method = method_;
    error.message = cause.message();
    error.path = path_;
    return error;
  }

  /// Whether every node is supported.
  bool read(const ModelSource& source) {
    source.read_into(model(), {&registry(), getFlag(Flag::kENABLE_PLUGIN_OVERRIDE)});
    const std::vector<UnsupportedNode> unsupported = find_unsupported(model());
    for (const NetworkPart& part : list_parts(model())) {
      network_.parsed_structure().insert(part.digest);
    }
    for (const auto& [node, position, reason] : unsupported) {
      const std::string message = str("node '{}' ({}): {}", node->name, node->op_type, reason);
      ParserError& error = add_error({kiln::ErrorCode::unsupported, message}, Code::kINVALID_NODE);
      error.kind = Code::kUNSUPPORTED_NODE;
      error.position = position;
      error.name = node->name;
      error.op_type = node->op_type;
      if (const NetworkNode* call = model().nodes().at(position);
          call != node && model().find_function(*call)) {
        error.function = call->op_type;
        error.stack = error.function.c_str();
      }
    }
    return unsupported.empty();
  }

  void split_by_support() {
    std::vector<bool> supported(model().nodes().size(), true);
    for (const UnsupportedNode& node : find_unsupported(model())) supported[node.position] = false;
    for (int64_t i = 0; i < std::ssize(supported); ++i) {
      if (i == 0 || supported[i] != supported[i - 1]) subgraphs_.push_back({{}, supported[i]});
      subgraphs_.back().nodes.push_back(i);
    }
  }

  NetworkAdapter& network_;
  Reporter reporter_;
  nvonnxparser::OnnxParserFlags flags_ = bits(Flag::kNATIVE_INSTANCENORM);
  std::string path_;
  const char* method_ = "";
  std::deque<ParserError> errors_;  ///< A deque, as the caller keeps pointers to them.
  std::vector<Subgraph> subgraphs_;
  std::optional<Loaded> loaded_;
};

/// NVIDIA's version 0.2 has `setRefitObserver(observer)` in the slot of our `supportsModel`.
class LaterParser final : public Parser {
 public:
  using Parser::Parser;

  bool supportsModel(const void* observer, size_t, SubGraphCollection_t&,
                     const char*) noexcept override {
    const auto refuse = [&] {
      if (observer) fail(Fault::unsupported, "only an IParserRefitter takes an observer");
    };
    return reporter().succeeds(refuse, "setRefitObserver");
  }
};

}  // namespace

nvonnxparser::IParser* new_parser(nv::INetworkDefinition& network, nv::ILogger& logger,
                                  int version) {
  auto& adapter = static_cast<NetworkAdapter&>(network);
  if (version / 100 == 2) return new LaterParser(adapter, logger);
  return new Parser(adapter, logger);
}

}  // namespace tk::api
