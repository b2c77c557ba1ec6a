#include "api/tensorrt/builder.h"

#include "api/tensorrt/build_request.h"
#include "api/tensorrt/builder_config.h"
#include "api/tensorrt/calibration.h"
#include "api/tensorrt/engine.h"
#include "api/tensorrt/engine_loader.h"
#include "api/tensorrt/network.h"
#include "api/tensorrt/optimization_profile.h"
#include "api/tensorrt/serialization.h"
#include "network/lower.h"
#include "plugins/loggers.h"
#include "plugins/registry.h"

namespace tk::api {
namespace {

/// Turns the builder's counts into a monitor's nested starts, steps and finishes.
class MonitoredPhases {
 public:
  explicit MonitoredPhases(nv::IProgressMonitor& monitor) : monitor_(monitor) {}
  MonitoredPhases(const MonitoredPhases&) = delete;
  MonitoredPhases& operator=(const MonitoredPhases&) = delete;
  ~MonitoredPhases() { finish_down_to(0); }

  void advance(const std::string& name, int done, int total) {
    if (total < 1) return;
    Phase& phase = enter(name, total);
    if (done <= phase.done || done > phase.total) return;
    phase.done = done;
    if (!monitor_.stepComplete(name.c_str(), done - 1)) throw Cancelled();
    if (done == phase.total) finish_down_to(open_.size() - 1);
  }

 private:
  struct Phase {
    std::string name;
    int total;
    int done = 0;
  };

  /// News of an open phase ends those inside it. Any other phase starts inside the innermost.
  Phase& enter(const std::string& name, int total) {
    for (size_t depth = 0; depth < open_.size(); ++depth) {
      if (open_[depth].name != name) continue;
      finish_down_to(depth + 1);
      return open_.back();
    }
    open_.push_back({name, total});
    const char* const parent = open_.size() > 1 ? open_[open_.size() - 2].name.c_str() : nullptr;
    monitor_.phaseStart(name.c_str(), parent, total);
    return open_.back();
  }

  void finish_down_to(size_t depth) {
    for (; open_.size() > depth; open_.pop_back()) monitor_.phaseFinish(open_.back().name.c_str());
  }

  nv::IProgressMonitor& monitor_;
  std::vector<Phase> open_;
};

const Network& model_of(const nv::INetworkDefinition& network) {
  return static_cast<const NetworkAdapter&>(network).model();
}

class Builder final : public Adapter<nv::IBuilder> {
 public:
  explicit Builder(nv::ILogger& logger)
      : Adapter("IBuilder", logger),
        known_logger_(logger),
        registry_(std::make_shared<Registry>(logger)) {}

  nv::INetworkDefinition* createNetworkV2(
      nv::NetworkDefinitionCreationFlags flags) noexcept override {
    return attempt(nullptr, [&] { return new NetworkAdapter(*this, registry_, *this, flags); });
  }
  nv::IBuilderConfig* createBuilderConfig() noexcept override {
    return attempt(nullptr, [&] { return new_builder_config(*this); });
  }
  nv::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return attempt(nullptr, [&] {
      return profiles_.emplace_back(std::make_shared<ProfileAdapter>(*this)).get();
    });
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& network,
                                          nv::IBuilderConfig& config) noexcept override {
    return attempt(nullptr, [&] { return new_host_memory(build(network, config)); });
  }
  bool buildSerializedNetworkToStream(nv::INetworkDefinition& network, nv::IBuilderConfig& config,
                                      nv::IStreamWriter& writer) noexcept override {
    return succeeds([&] { write_stream(writer, build(network, config)); });
  }
  nv::ICudaEngine* buildEngineWithConfig(nv::INetworkDefinition& network,
                                         nv::IBuilderConfig& config) noexcept override {
    return attempt(nullptr, [&] { return loader_.load(build(network, config), *this, plugins()); });
  }
  bool isNetworkSupported(const nv::INetworkDefinition& network,
                          const nv::IBuilderConfig& config) const noexcept override {
    return succeeds([&] {
      build_request(config, log());
      lower(model_of(network));
    });
  }

  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override {
    loader_.set_allocator(allocator);
  }
  bool setMaxThreads(int32_t count) noexcept override {
    return succeeds([&] { loader_.set_max_threads(count); });
  }
  int32_t getMaxThreads() const noexcept override { return loader_.max_threads(); }
  void reset() noexcept override {
    loader_.reset();
    set_recorder(nullptr);
  }

  bool platformHasFastFp16() const noexcept override { return true; }
  bool platformHasFastInt8() const noexcept override { return true; }
  bool platformHasTf32() const noexcept override { return true; }
  int32_t getNbDLACores() const noexcept override { return 0; }
  int32_t getMaxDLABatchSize() const noexcept override { return 0; }
  nv::ILogger* getLogger() const noexcept override { return &logger(); }

  nv::IPluginRegistry& getPluginRegistry() noexcept override { return *registry_; }

 private:
  /// The caller chose the libraries that its own build carries.
  PluginPolicy plugins() const { return {.allows_host_code = true, .registry = registry_.get()}; }

  Bytes build(const nv::INetworkDefinition& network, const nv::IBuilderConfig& config) const {
    BuildRequest request = build_request(config, log());
    request.config.libraries = read_libraries(request.plugin_libraries);
    const auto& parsed = static_cast<const NetworkAdapter&>(network).parsed_structure();
    request.config.structure.emplace(parsed.begin(), parsed.end());
    std::optional<MonitoredPhases> phases;
    if (request.monitor) {
      phases.emplace(*request.monitor);
      request.config.progress = std::bind_front(&MonitoredPhases::advance, &*phases);
    }
    if (request.int8) {
      add_calibration(request.config, model_of(network), request.calibrator,
                      request.calibration_profile);
    }
    const auto load = [this](const Bytes& bytes) {
      return engine_of(*std::unique_ptr<nv::ICudaEngine>(loader_.load(bytes, *this, plugins())));
    };
    return add_timed_tactics(build_engine(model_of(network), request.config), request.timing, load,
                             log(), request.config.progress);
  }

  KnownLogger known_logger_;
  std::shared_ptr<Registry> registry_;
  EngineLoader loader_;
  std::vector<std::shared_ptr<ProfileAdapter>> profiles_;
};

}  // namespace

nv::IBuilder* new_builder(nv::ILogger& logger) { return new Builder(logger); }

}  // namespace tk::api

bool setInternalLibraryPath(const char* path) noexcept { return path != nullptr; }
