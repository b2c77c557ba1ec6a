#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "format/engine_file.h"
#include "format/ports.h"
#include "runtime/device.h"
#include "runtime/fault_sites.h"
#include "runtime/plugin_module.h"

namespace tk {

class EngineWeights;
struct Schedule;

/// `options` without what the build or NVIDIA_TF32_OVERRIDE=0 rules out. Open the engine's device
/// with these.
DeviceOptions device_options(const EngineSettings& settings, DeviceOptions options);

/// An engine file on a device. Only its weights change, and the precision of what overflows. It is
/// safe to share between threads.
class Engine {
 public:
  /// Plans the graph and puts its weights on the device, which serves no other engine.
  Engine(EngineFile file, std::shared_ptr<Device> device, const PluginLoader& plugins = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// The name, the settings, the profiles and the serialized bytes.
  const EngineFile& file() const { return file_; }
  Device& device() const { return *device_; }

  /// The inputs, then the outputs. A `Context` takes positions in this list.
  const std::vector<Port>& ports() const { return ports_; }
  int input_count() const { return static_cast<int>(file_.graph->inputs().size()); }
  /// The first port of that name.
  std::optional<int> find_port(std::string_view name) const;

  /// Launches and host steps in order, those of branches and loop bodies included.
  std::vector<Layer> layers() const;
  EngineWeights& weights() const { return *weights_; }
  size_t weight_size() const { return device_->weight_size(); }
  /// An arena that serves every profile. It leaves out work whose sizes have no bound or depend on
  /// data, which takes temporary memory when it does not fit.
  size_t arena_size() const;
  /// The same for one profile.
  size_t arena_size(int profile) const;
  /// What a profile allows of the inputs' symbols. Empty if the engine has no other profile.
  SymbolRanges ranges_of(int profile) const;
  /// The streams that a run takes beside the caller's.
  int aux_stream_count() const;
  /// Whether `arena_size()` is all the memory that any run needs.
  bool is_bounded() const;
  /// Whether a run only enqueues, so that the caller can capture it in a CUDA graph.
  bool is_capturable() const;

  /// The latest. Every earlier one stays valid, since other contexts may still be running it.
  const Schedule& schedule() const { return *schedule_; }

  /// By number.
  const std::vector<FaultSite>& fault_sites() const { return fault_sites_; }
  /// Makes a new schedule in which these sites, which overflowed under `ran`, have float32's range.
  /// Gives its graph, or null if another context has replaced `ran` already.
  std::shared_ptr<const Graph> widen(const Schedule& ran, std::span<const int> sites) const;

 private:
  struct Version;

  EngineFile file_;
  std::shared_ptr<Device> device_;
  std::vector<Port> ports_;
  std::vector<FaultSite> fault_sites_;

  mutable std::mutex mutex_;  ///< Guards the next two.
  mutable std::vector<std::unique_ptr<Version>> versions_;
  mutable std::map<int, int> times_widened_;  ///< By site.
  mutable std::atomic<const Schedule*> schedule_;
  std::unique_ptr<EngineWeights> weights_;
};

}  // namespace tk
