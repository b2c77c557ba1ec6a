#include "plugins/module.h"

#include <algorithm>
#include <numeric>

#include "ir/ops.h"
#include "plugins/loggers.h"

namespace tk::api {
namespace {

/// Lends the device's memory to one context's plugin.
class Resources final : public nv::IPluginResourceContext {
 public:
  explicit Resources(const PluginSite& site) : site_(site), allocator_(site.device) {}

  nv::IGpuAllocator* getGpuAllocator() const noexcept override { return &allocator_; }
  nv::IErrorRecorder* getErrorRecorder() const noexcept override {
    return site_.recorder ? site_.recorder() : nullptr;
  }

 private:
  class DeviceAllocator final : public nv::IGpuAllocator {
   public:
    explicit DeviceAllocator(Device& device) : device_(device) {}

    void* allocate(uint64_t size, uint64_t alignment, nv::AllocatorFlags) noexcept override {
      return reporter_.attempt(nullptr, [&]() -> void* {
        if (size == 0) return nullptr;
        const DeviceMemory memory = device_.allocate(std::max(size, size + alignment));
        const auto start = reinterpret_cast<uintptr_t>(memory.get());
        const size_t skipped = alignment == 0 ? 0 : (alignment - start % alignment) % alignment;
        void* const address = static_cast<std::byte*>(memory.get()) + skipped;
        const std::lock_guard lock(mutex_);
        return blocks_.emplace(address, memory).first->first;
      });
    }

    bool deallocate(void* address) noexcept override {
      const std::lock_guard lock(mutex_);
      return address == nullptr || blocks_.erase(address) != 0;
    }

    bool deallocateAsync(void* address, cudaStream_t stream) noexcept override {
      return reporter_.succeeds([&] { device_.synchronize(stream); }) && deallocate(address);
    }

   private:
    Device& device_;
    Reporter reporter_{"IGpuAllocator", global_logger()};
    std::mutex mutex_;
    std::map<void*, DeviceMemory> blocks_;
  };

  const PluginSite& site_;
  mutable DeviceAllocator allocator_;
};

/// What the contexts of an engine share.
struct Shared {
  const Node& node;
  PluginNode stored;
  PluginSite site;

  int inputs() const { return static_cast<int>(node.inputs.size()); }
  Layer layer() const { return {str("plugin {}", stored.id.name), "", node.origin, node.types}; }

  /// Does `work` on the device, and names the node in its failure.
  template <class Work>
  void run(const Work& work) const {
    try {
      site.enter(std::cref(work));
    } catch (const Error& error) {
      fail(error.fault(), "{}: {}", node.origin, error.what());
    }
  }
};

/// One context's plugin, which its programs take turns with.
struct Instance {
  Resources resources;
  std::unique_ptr<Plugin> plugin;
  const Program* prepared_for = nullptr;
};

class PluginProgram final : public Program {
 public:
  PluginProgram(const Shared& shared, Instance& instance, const Bindings& bindings, bool is_eager)
      : shared_(shared),
        instance_(instance),
        signature_(shared.inputs()),
        given_(shared.inputs()),
        inputs_(shared.inputs()),
        is_eager_(is_eager) {
    const Node& node = shared.node;
    for (const auto& [type, format] : shared.stored.tensors) {
      const Type known = {type.dtype, to_shape(bindings.evaluate(type.shape))};
      const int at = signature_.size();
      signature_.add(known, static_cast<nv::TensorFormat>(format->number));
      const Value own = at < shared.inputs() ? node.inputs[at] : node.result(at - shared.inputs());
      const Ints shape = bindings.evaluate(own.shape());
      if (to_shape(shape) != stored_shape(*format, known.shape)) {
        fail(Fault::invalid_model, "the engine is malformed: {} is told of {} but is given {}",
             shared.stored.id, known, shape);
      }
      tensors_.push_back(access(at, type.dtype, shape));
    }
    const Ints& tactics = shared.stored.abilities.tactics;
    if (!tactics.empty()) tactic_ = static_cast<int>(tactics[0]);
    is_tuned_ = tactics.size() < 2;
    workspace_ = shared.stored.workspace.value_or(0);
    if (shared.stored.workspace) return;
    instance.prepared_for = nullptr;
    shared.run([&] {
      instance.plugin->configure(signature_);
      workspace_ = instance.plugin->workspace_size(signature_);
    });
  }

  ~PluginProgram() override {
    if (instance_.prepared_for == this) instance_.prepared_for = nullptr;
  }

  size_t arena_size() const override { return workspace_; }

  void run(const Frame& frame) override {
    if (is_eager_ && !is_tuned_ && !device().is_capturing(frame.stream)) {
      device().synchronize(frame.stream);  // The plugin may still be at work on an earlier run.
      tune();
    }
    shared_.run([&] { enqueue(frame); });
  }

  /// Times each tactic on zeros.
  void tune() override {
    if (is_tuned_) return;
    const std::shared_ptr<void> stream = device().create_stream();
    std::vector<DeviceMemory> memory = {device().allocate(workspace_)};
    std::vector<void*> addresses;
    for (const Access& tensor : tensors_) {
      addresses.push_back(memory.emplace_back(device().allocate(tensor.size)).get());
      const std::vector<std::byte> zeros(tensor.size);
      device().copy(addresses.back(), zeros.data(), tensor.size, Direction::to_device,
                    stream.get());
    }
    const std::vector<const void*> inputs(addresses.begin(), addresses.begin() + shared_.inputs());
    const Frame frame = {inputs, std::span(addresses).subspan(inputs.size()), memory[0].get(),
                         stream.get()};

    constexpr int kRuns = 5;
    std::vector<std::pair<float, int>> times;
    for (const int64_t tactic : shared_.stored.abilities.tactics) {
      select(static_cast<int>(tactic));
      shared_.run([&] {
        const auto once = [&] { enqueue(frame); };
        times.emplace_back(std::ranges::min(device().time(kRuns, once, frame.stream)), tactic_);
      });
    }
    select(std::ranges::min(times).second);
    is_tuned_ = true;
  }

  std::vector<Layer> layers() const override {
    Layer layer = shared_.layer();
    const std::string& metadata = shared_.stored.abilities.metadata;
    layer.tactic = str("tactic {}{}{}", tactic_, metadata.empty() ? "" : ": ", metadata);
    layer.reads.assign(tensors_.begin(), tensors_.begin() + shared_.inputs());
    layer.writes.assign(tensors_.begin() + shared_.inputs(), tensors_.end());
    return {layer};
  }

  std::vector<float> profile(const Frame& frame) override {
    if (is_eager_) tune();
    return device().time(1, [&] { run(frame); }, frame.stream);
  }

 private:
  Device& device() const { return shared_.site.device; }

  Access access(int position, DType dtype, const Ints& shape) const {
    const bool is_input = position < shared_.inputs();
    const size_t size = byte_size(dtype, element_count(shape));
    Ints order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    return {.home = is_input ? Access::Home::input : Access::Home::output,
            .buffer = position,
            .port = is_input ? position : position - shared_.inputs(),
            .dtype = dtype,
            .shape = shape,
            .order = order,
            .size = size,
            .touched = size};
  }

  void select(int tactic) {
    tactic_ = tactic;
    instance_.prepared_for = nullptr;
  }

  void enqueue(Frame frame) {
    Plugin& plugin = *instance_.plugin;
    const bool is_new = instance_.prepared_for != this;
    // TensorRT promises `onShapeChange` for a new address too, and plugins keep them.
    if (is_new || (plugin.generation() == 3 && !std::ranges::equal(frame.inputs, given_))) {
      instance_.prepared_for = nullptr;
      if (is_new && !shared_.stored.workspace) plugin.configure(signature_);
      plugin.prepare(signature_, tactic_);
      instance_.prepared_for = this;
    }
    std::ranges::copy(frame.inputs, given_.begin());
    std::ranges::copy(frame.inputs, inputs_.begin());
    const Ints& aliases = shared_.stored.abilities.aliases;
    for (size_t output = 0; output < aliases.size(); ++output) {
      const int64_t input = aliases[output];
      void* const updated = frame.outputs[output];
      if (input < 0 || inputs_[input] == updated) continue;
      // Others may read the input, so the plugin updates a copy.
      const size_t size = std::min(tensors_[input].size, tensors_[inputs_.size() + output].size);
      device().copy(updated, inputs_[input], size, Direction::within_device, frame.stream);
      inputs_[input] = updated;
    }
    frame.inputs = inputs_;
    if (device().is_host()) frame.stream = nullptr;
    plugin.enqueue(signature_, frame);
  }

  const Shared& shared_;
  Instance& instance_;
  Signature signature_;
  std::vector<Access> tensors_;      ///< The inputs, then the outputs.
  std::vector<const void*> given_;   ///< The addresses of the latest run's inputs.
  std::vector<const void*> inputs_;  ///< Kept only so that a run allocates nothing.
  size_t workspace_ = 0;
  int tactic_ = 0;
  bool is_eager_;
  bool is_tuned_ = false;
};

class AttachedModule final : public Module {
 public:
  AttachedModule(const Shared& shared, const Plugin& original)
      : shared_(shared), instance_{Resources(shared.site)} {
    shared.run(
        [&] { instance_.plugin = original.attach(instance_.resources, shared.site.sources); });
  }

  std::optional<size_t> arena_bound() const override { return shared_.stored.workspace; }
  std::vector<Layer> layers() const override { return {shared_.layer()}; }
  std::unique_ptr<Program> program(const Bindings& bindings,
                                   const ProgramOptions& options) const override {
    const bool is_eager = options.specialization == Specialization::eager;
    return std::make_unique<PluginProgram>(shared_, instance_, bindings, is_eager);
  }

 private:
  const Shared& shared_;
  mutable Instance instance_;
};

class EngineModule final : public PluginModule {
 public:
  EngineModule(Shared shared, std::unique_ptr<Plugin> plugin)
      : shared_(std::move(shared)), plugin_(std::move(plugin)) {}

  std::optional<size_t> arena_bound() const override { return shared_.stored.workspace; }
  std::vector<Layer> layers() const override { return {shared_.layer()}; }
  std::unique_ptr<Program> program(const Bindings&, const ProgramOptions&) const override {
    fail(Fault::internal, "only a context's own instance of a plugin runs");
  }
  std::unique_ptr<Module> attach() const override {
    // Contexts are made on any thread, and a plugin's `clone` need not expect that.
    const std::lock_guard lock(mutex_);
    return std::make_unique<AttachedModule>(shared_, *plugin_);
  }

 private:
  Shared shared_;
  std::unique_ptr<Plugin> plugin_;
  mutable std::mutex mutex_;
};

}  // namespace

std::unique_ptr<PluginModule> make_plugin_module(const Node& node, PluginNode stored,
                                                 std::unique_ptr<Plugin> plugin, PluginSite site) {
  return std::make_unique<EngineModule>(Shared{node, std::move(stored), std::move(site)},
                                        std::move(plugin));
}

}  // namespace tk::api
