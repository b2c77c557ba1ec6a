#include "api/tensorrt/engine.h"

#include "api/tensorrt/deferred_weights.h"
#include "api/tensorrt/execution_context.h"
#include "api/tensorrt/inspector.h"
#include "api/tensorrt/runtime_config.h"
#include "api/tensorrt/serialization.h"
#include "boundary/arguments.h"
#include "runtime/debug_tensors.h"
#include "runtime/engine_weights.h"
#include "session/engine_summary.h"

namespace tk::api {
namespace {

using nv::TensorIOMode;

bool is_on_host(const Port& port) { return port.is_shape_input || port.values; }

std::string describe_format(const Port& port) {
  const TensorFormat& format = port.format;
  if (format.is_linear()) return str("Row-major linear {} format", port.type.dtype);
  return str(
      "{} {} format{} (k{})", format.channels_last ? "Channels-last" : "Row-major", port.type.dtype,
      format.width > 1 ? str(" with channels in vectors of {}", format.width) : "", format.name);
}

class EngineAdapter final : public Adapter<nv::ICudaEngine> {
 public:
  EngineAdapter(std::shared_ptr<const Engine> engine, const Reporter& creator)
      : Adapter("ICudaEngine", creator), engine_(std::move(engine)) {
    for (const Port& port : engine_->ports()) formats_.push_back(describe_format(port));
  }

  nv::IExecutionContext* createExecutionContext(AllocationStrategy strategy) noexcept override {
    return attempt(nullptr, [&] {
      const std::shared_ptr<nv::IRuntimeConfig> config = make_runtime_config(*this, strategy);
      return new_execution_context(*this, engine_, config, *this);
    });
  }
  nv::IExecutionContext* createExecutionContext(nv::IRuntimeConfig* config) noexcept override {
    return attempt(nullptr, [&] {
      if (!config) fail(Fault::invalid_argument, "the runtime config is null");
      const std::shared_ptr<nv::IRuntimeConfig> borrowed(std::shared_ptr<void>(), config);
      return new_execution_context(*this, engine_, borrowed, *this);
    });
  }
  nv::IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept override {
    return createExecutionContext(AllocationStrategy::kUSER_MANAGED);
  }
  nv::IRuntimeConfig* createRuntimeConfig() noexcept override {
    return attempt(nullptr, [&] { return make_runtime_config(*this).release(); });
  }
  nv::IEngineInspector* createEngineInspector() const noexcept override {
    return attempt(nullptr, [&] { return new_inspector(engine_, *this); });
  }
  nv::IHostMemory* serialize() const noexcept override {
    return attempt(nullptr, [&] { return new_host_memory(weights().serialize()); });
  }
  nv::ISerializationConfig* createSerializationConfig() noexcept override {
    const bool strips = engine_->file().settings.strip;
    const uint32_t flags = strips ? bits(nv::SerializationFlag::kEXCLUDE_WEIGHTS) : 0;
    return attempt(nullptr, [&] { return new_serialization_config(flags, *this); });
  }
  nv::IHostMemory* serializeWithConfig(nv::ISerializationConfig& config) const noexcept override {
    using enum nv::SerializationFlag;
    return attempt(nullptr, [&] {
      if (config.getFlag(kEXCLUDE_WEIGHTS)) {
        return new_host_memory(weights().serialize(FileContents::stripped));
      }
      if (!engine_->file().settings.strip) return new_host_memory(weights().serialize());
      return new_host_memory(weights().serialize(
          config.getFlag(kINCLUDE_REFIT) ? FileContents::refittable : FileContents::final));
    });
  }

  bool areWeightsLoaded() const noexcept override { return !weights().are_deferred(); }
  bool loadWeights(const void* blob, int64_t size) noexcept override {
    return succeeds([&] {
      if (!blob || size < 0) {
        fail(Fault::invalid_argument, "the blob is null, or its size of {} is negative", size);
      }
      load_weights(*engine_, {static_cast<const char*>(blob), static_cast<size_t>(size)});
    });
  }
  bool loadWeightsAsync(nv::IStreamReaderV2& reader, cudaStream_t stream) noexcept override {
    return succeeds([&] { load_weights(*engine_, reader, stream); });
  }

  int64_t getStreamableWeightsSize() const noexcept override {
    return attempt(0, [&] { return weights().streaming(0).streamable; });
  }
  bool setWeightStreamingBudgetV2(int64_t budget) noexcept override {
    return succeeds([&] {
      if (budget < 0) fail(Fault::invalid_argument, "the budget of {} bytes is negative", budget);
      weights().set_budget(budget);
    });
  }
  int64_t getWeightStreamingBudgetV2() const noexcept override {
    return attempt(0, [&] { return weights().budget(); });
  }
  int64_t getWeightStreamingAutomaticBudget() const noexcept override {
    return attempt(0, [&] { return weights().automatic_budget(engine_->arena_size()); });
  }
  int64_t getWeightStreamingScratchMemorySize() const noexcept override {
    return attempt(0, [&] { return weights().streaming(weights().budget()).scratch; });
  }
  bool setWeightStreamingBudget(int64_t budget) noexcept override {
    return succeeds([&] {
      const int64_t least = getMinimumWeightStreamingBudget();
      if (budget != 0 && budget != -1 && budget < least) {
        fail(Fault::invalid_argument, "the budget is {}, but must be -1, 0, or at least {} bytes",
             budget, least);
      }
      weights().set_budget(budget == 0    ? SIZE_MAX
                           : budget == -1 ? weights().automatic_budget(engine_->arena_size())
                                          : budget - least);
    });
  }
  int64_t getWeightStreamingBudget() const noexcept override {
    const int64_t budget = getWeightStreamingBudgetV2();
    return budget < getStreamableWeightsSize() ? budget + getMinimumWeightStreamingBudget() : 0;
  }
  int64_t getMinimumWeightStreamingBudget() const noexcept override {
    return attempt(0, [&] { return weights().streaming(0).scratch; });
  }

  int32_t getNbIOTensors() const noexcept override {
    return static_cast<int32_t>(engine_->ports().size());
  }
  const char* getIOTensorName(int32_t index) const noexcept override {
    const std::vector<Port>& ports = engine_->ports();
    return attempt(
        nullptr, [&] { return ports[checked_index(index, ports.size(), "tensor")].name.c_str(); });
  }
  TensorIOMode getTensorIOMode(const char* name) const noexcept override {
    return attempt(TensorIOMode::kNONE, [&] {
      return port(name).is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
    });
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return attempt(kNoDims, [&] { return to_dims(static_sizes(port(name).type.shape)); });
  }
  nv::DataType getTensorDataType(const char* name) const noexcept override {
    return attempt(nv::DataType::kFLOAT, [&] { return to_data_type(port(name).type.dtype); });
  }
  nv::TensorLocation getTensorLocation(const char* name) const noexcept override {
    const bool on_host = attempt(false, [&] { return is_on_host(port(name)); });
    return on_host ? nv::TensorLocation::kHOST : nv::TensorLocation::kDEVICE;
  }
  const char* getAliasedInputTensor(const char* name) const noexcept override {
    return attempt(nullptr, [&] {
      const auto& aliases = engine_->file().aliases;
      const auto found = aliases.find(port(name).name);
      return found == aliases.end() ? nullptr : found->second.c_str();
    });
  }
  bool isDebugTensor(const char* name) const noexcept override {
    return attempt(false, [&] {
      return is_debug_tensor(engine_->schedule(), checked_text(name, "the tensor's name"));
    });
  }
  bool isShapeInferenceIO(const char* name) const noexcept override {
    return attempt(false, [&] { return is_on_host(port(name)); });
  }

  nv::TensorFormat getTensorFormat(const char* name, int32_t index) const noexcept override {
    return nv::TensorFormat{attempt(0, [&] { return port_in(name, index).format.number; })};
  }
  const char* getTensorFormatDesc(const char* name, int32_t index) const noexcept override {
    return attempt(
        "", [&] { return formats_[&port_in(name, index) - engine_->ports().data()].c_str(); });
  }
  int32_t getTensorVectorizedDim(const char* name, int32_t index) const noexcept override {
    return attempt(-1, [&] {
      const Port& tensor = port_in(name, index);
      return tensor.format.width > 1 ? tensor.format.channel_axis(tensor.type.shape.size()) : -1;
    });
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t index) const noexcept override {
    return attempt(-1, [&] {
      const Port& tensor = port_in(name, index);
      return tensor.format.width > 1 ? bit_width(tensor.type.dtype) / 8 : -1;
    });
  }
  int32_t getTensorComponentsPerElement(const char* name, int32_t index) const noexcept override {
    const int width = attempt(1, [&] { return port_in(name, index).format.width; });
    return width > 1 ? width : -1;
  }

  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(engine_->file().profiles.size());
  }
  nv::Dims getProfileShape(const char* name, int32_t index,
                           nv::OptProfileSelector selector) const noexcept override {
    return attempt(kNoDims, [&] {
      const Bounds& bounds = profile(index).shapes.at(port(name, TensorIOMode::kINPUT).name);
      return to_dims(public_bounds(select(bounds, selector)));
    });
  }
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t index,
                                          nv::OptProfileSelector selector) const noexcept override {
    return attempt(nullptr, [&] { return profile_values(name, index, selector).data(); });
  }
  const int32_t* getProfileTensorValues(const char* name, int32_t index,
                                        nv::OptProfileSelector selector) const noexcept override {
    return attempt(nullptr, [&] {
      const Ints& values = profile_values(name, index, selector);
      const std::vector<int32_t> narrow(values.begin(), values.end());
      if (!std::ranges::equal(narrow, values)) {
        fail(Fault::invalid_argument, "{} do not fit 32 bits; call getProfileTensorValuesV2",
             values);
      }
      const std::lock_guard lock(mutex_);
      return narrow_values_.insert(narrow).first->data();
    });
  }

  int64_t getDeviceMemorySizeV2() const noexcept override {
    return attempt(0, [&] { return static_cast<int64_t>(engine_->arena_size()); });
  }
  int64_t getDeviceMemorySizeForProfileV2(int32_t index) const noexcept override {
    return attempt(0, [&] {
      profile(index);
      return static_cast<int64_t>(engine_->arena_size(index));
    });
  }
  size_t getDeviceMemorySize() const noexcept override { return getDeviceMemorySizeV2(); }
  size_t getDeviceMemorySizeForProfile(int32_t index) const noexcept override {
    return getDeviceMemorySizeForProfileV2(index);
  }
  int64_t getEngineStat(nv::EngineStat stat) const noexcept override {
    return attempt(-1, [&] {
      if (checked_enum(stat) == nv::EngineStat::kTOTAL_WEIGHTS_SIZE) {
        return static_cast<int64_t>(engine_->weight_size());
      }
      const EngineFile& file = engine_->file();
      if (!file.settings.strip) {
        fail(Fault::invalid_argument, "the engine was not built with kSTRIP_PLAN");
      }
      int64_t size = 0;
      for (const Tensor& tensor : file.refit->derived) size += std::ssize(tensor.bytes().view());
      return size;
    });
  }

  const char* getName() const noexcept override { return engine_->file().name.c_str(); }
  int32_t getNbLayers() const noexcept override {
    return attempt(0, [&] { return static_cast<int32_t>(engine_->layers().size()); });
  }
  int32_t getNbAuxStreams() const noexcept override { return engine_->aux_stream_count(); }
  nv::TacticSources getTacticSources() const noexcept override {
    using enum nv::TacticSource;
    const EngineSettings& settings = engine_->file().settings;
    return bits(kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS) |
           (settings.cublas ? bits(kCUBLAS, kCUBLAS_LT) : 0) | (settings.cudnn ? bits(kCUDNN) : 0);
  }
  nv::ProfilingVerbosity getProfilingVerbosity() const noexcept override {
    return verbosity_of(*engine_);
  }
  nv::EngineCapability getEngineCapability() const noexcept override {
    return nv::EngineCapability::kSTANDARD;
  }
  nv::HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept override {
    return nv::HardwareCompatibilityLevel::kAMPERE_PLUS;
  }
  bool isRefittable() const noexcept override { return engine_->file().refit != nullptr; }
  bool hasImplicitBatchDimension() const noexcept override { return false; }

  const std::shared_ptr<const Engine>& engine() const { return engine_; }

 private:
  EngineWeights& weights() const { return engine_->weights(); }

  const Port& port(const char* name, TensorIOMode mode = TensorIOMode::kNONE) const {
    return engine_->ports()[port_named(*engine_, name, mode)];
  }

  const Profile& profile(int32_t index) const {
    const std::vector<Profile>& profiles = engine_->file().profiles;
    return profiles[checked_index(index, profiles.size(), "profile")];
  }

  const Ints& profile_values(const char* name, int32_t index,
                             nv::OptProfileSelector selector) const {
    const auto& values = profile(index).values;
    const auto found = values.find(port(name, TensorIOMode::kINPUT).name);
    if (found == values.end()) {
      fail(Fault::invalid_argument, "profile {} has no shape values for '{}'", index, name);
    }
    return select(found->second, selector);
  }

  const Port& port_in(const char* name, int32_t profile_index) const {
    profile(profile_index);
    return port(name);
  }

  std::shared_ptr<const Engine> engine_;
  mutable std::mutex mutex_;
  mutable std::set<std::vector<int32_t>> narrow_values_;  ///< Those that the caller points into.
  std::vector<std::string> formats_;
};

}  // namespace

nv::ICudaEngine* new_engine(std::shared_ptr<const Engine> engine, const Reporter& creator) {
  return new EngineAdapter(std::move(engine), creator);
}

const std::shared_ptr<const Engine>& engine_of(const nv::ICudaEngine& engine) {
  return static_cast<const EngineAdapter&>(engine).engine();
}

int port_named(const Engine& engine, const char* name, TensorIOMode mode) {
  const std::string_view wanted = checked_text(name, "the tensor's name");
  const std::vector<Port>& ports = engine.ports();
  const bool wants_input = mode == TensorIOMode::kINPUT;
  // An output may share an input's name, and then comes after the first match.
  for (int i = engine.find_port(wanted).value_or(std::ssize(ports)); i < std::ssize(ports); ++i) {
    const bool fits = mode == TensorIOMode::kNONE || ports[i].is_input == wants_input;
    if (fits && ports[i].name == wanted) return i;
  }
  const char* const kind = wants_input                     ? "input"
                           : mode == TensorIOMode::kOUTPUT ? "output"
                                                           : "tensor";
  fail(Fault::invalid_argument, "the engine has no {} '{}'; inputs: {}; outputs: {}", kind, wanted,
       list_ports(engine, true), list_ports(engine, false));
}

}  // namespace tk::api
