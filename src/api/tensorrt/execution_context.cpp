#include "api/tensorrt/execution_context.h"

#include <algorithm>

#include "api/tensorrt/engine.h"
#include "api/tensorrt/engine_loader.h"
#include "api/tensorrt/inspector.h"
#include "api/tensorrt/runtime_config.h"
#include "boundary/arguments.h"
#include "cuda/driver/nvtx.h"
#include "runtime/debug_tensors.h"
#include "runtime/schedule.h"
#include "session/device_choice.h"

namespace tk::api {
namespace {

using nv::TensorIOMode;
using Verbosity = nv::ProfilingVerbosity;

bool is_known(const Ints& shape) { return std::count(shape.begin(), shape.end(), -1) == 0; }

/// The enum's values are in another order.
int detail_of(Verbosity verbosity) {
  if (verbosity == Verbosity::kNONE) return 0;
  return verbosity == Verbosity::kDETAILED ? 2 : 1;
}

ContextOptions options_for(const nv::IRuntimeConfig& config, Log log) {
  ContextOptions options = context_options_of(config);
  options.log = std::move(log);
  return options;
}

class ContextAdapter final : public Adapter<nv::IExecutionContext> {
 public:
  ContextAdapter(const nv::ICudaEngine& parent, std::shared_ptr<const Engine> engine,
                 std::shared_ptr<nv::IRuntimeConfig> config, const Reporter& creator)
      : Adapter("IExecutionContext", creator),
        parent_(parent),
        config_(std::move(config)),
        context_(std::move(engine), options_for(*config_, log())),
        output_allocators_(ports().size()) {
    use_nvtx_verbosity(verbosity_of(context_.engine()));
  }

  const Context& context() const { return context_; }

  bool enqueueV3(cudaStream_t stream) noexcept override {
    return succeeds([&] {
      run(stream, &Context::enqueue);
      if (emits_profile_) emit_profile();
    });
  }

  bool executeV2(void* const* bindings) noexcept override {
    return succeeds([&] {
      if (!bindings) fail(Fault::invalid_argument, "the bindings are null");
      for (int i = 0; i < std::ssize(ports()); ++i) context_.set_address(i, bindings[i]);
      // The default stream puts the run after the caller's plain cudaMemcpy.
      run(nullptr, &Context::run);
      emit_profile();
    });
  }

  bool isStreamCapturable(cudaStream_t /*stream*/) const noexcept override {
    return !device().is_host() && context_.engine().is_capturable() && !profiler_ &&
           !debug_tensors().is_active();
  }

  bool setOptimizationProfileAsync(int32_t index, cudaStream_t stream) noexcept override {
    return succeeds([&] { context_.select_profile(index, stream); });
  }
  int32_t getOptimizationProfile() const noexcept override { return context_.selected_profile(); }

  bool setInputShape(const char* name, const nv::Dims& dims) noexcept override {
    return succeeds([&] { context_.set_input_shape(input(name), from_dims(dims)); });
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return attempt(kNoDims, [&] { return to_dims(context_.shape(port(name))); });
  }
  nv::Dims getTensorStrides(const char* name) const noexcept override {
    return attempt(kNoDims, [&] {
      const int position = port(name);
      const Ints shape = context_.shape(position);
      return is_known(shape) ? to_dims(vector_strides(ports()[position].format, shape)) : kNoDims;
    });
  }

  int32_t inferShapes(int32_t capacity, const char** names) noexcept override {
    return attempt(-1, [&] {
      if (capacity < 0 || (capacity > 0 && !names)) {
        fail(Fault::invalid_argument, "the list for names is null, or its size of {} is negative",
             capacity);
      }
      const std::vector<int> missing = context_.unspecified_inputs();
      const auto count = static_cast<int32_t>(missing.size());
      for (int i = 0; i < std::min(count, capacity); ++i) names[i] = name_of(missing[i]);
      if (missing.empty()) context_.infer_shapes();
      return count;
    });
  }

  bool allInputDimensionsSpecified() const noexcept override {
    return attempt(false, [&] {
      const std::vector<int> missing = context_.unspecified_inputs();
      return std::all_of(missing.begin(), missing.end(),
                         [&](int i) { return ports()[i].is_shape_input; });
    });
  }

  bool allInputShapesSpecified() const noexcept override {
    for (int i = 0; i < std::ssize(ports()); ++i) {
      if (ports()[i].is_shape_input && !context_.address(i)) return false;
    }
    return true;
  }

  int64_t getMaxOutputSize(const char* name) const noexcept override {
    return attempt(-1, [&] {
      const int position = output(name);
      context_.check_shapes();
      const std::optional<size_t> size = context_.max_output_size(position);
      if (!size) {
        fail(Fault::unsupported, "the size of '{}' has no bound; give it an output allocator",
             name);
      }
      return static_cast<int64_t>(*size);
    });
  }

  bool setTensorAddress(const char* name, void* data) noexcept override {
    return succeeds([&] { context_.set_address(port(name), data); });
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept override {
    return succeeds([&] { context_.set_address(input(name), data); });
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept override {
    return succeeds([&] { context_.set_address(output(name), data); });
  }
  const void* getTensorAddress(const char* name) const noexcept override {
    return attempt(nullptr, [&] { return context_.address(port(name)); });
  }
  void* getOutputTensorAddress(const char* name) const noexcept override {
    return attempt(nullptr, [&] { return output_address(output(name)); });
  }

  bool setOutputAllocator(const char* name, nv::IOutputAllocator* allocator) noexcept override {
    return succeeds([&] {
      const int position = output(name);
      context_.set_output_allocator(position,
                                    allocator ? bridge(*allocator, position) : OutputAllocator());
      output_allocators_[position] = allocator;
    });
  }
  nv::IOutputAllocator* getOutputAllocator(const char* name) const noexcept override {
    return attempt(nullptr, [&] { return output_allocators_[output(name)]; });
  }

  size_t updateDeviceMemorySizeForShapes() noexcept override {
    return attempt(0, [&] { return context_.arena_size(); });
  }
  void setDeviceMemoryV2(void* memory, int64_t size) noexcept override {
    succeeds([&] {
      if (size < 0) fail(Fault::invalid_argument, "the size {} is negative", size);
      context_.set_arena(memory, static_cast<size_t>(size));
      unsized_memory_ = nullptr;
    });
  }
  void setDeviceMemory(void* memory) noexcept override {
    succeeds([&] {
      context_.set_arena(memory, 0);
      unsized_memory_ = memory;
    });
  }

  bool setTemporaryStorageAllocator(nv::IGpuAllocator* allocator) noexcept override {
    return succeeds([&] {
      context_.set_temporary_allocator(allocator_of(allocator, [this] { return run_stream_; }));
      temporary_allocator_ = allocator;
    });
  }
  nv::IGpuAllocator* getTemporaryStorageAllocator() const noexcept override {
    return temporary_allocator_;
  }

  bool setInputConsumedEvent(cudaEvent_t event) noexcept override {
    input_consumed_ = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept override { return input_consumed_; }

  void setAuxStreams(cudaStream_t* streams, int32_t count) noexcept override {
    succeeds([&] {
      if (count < 0 || (count > 0 && !streams)) {
        fail(Fault::invalid_argument, "the streams are null, or their count of {} is negative",
             count);
      }
      const std::vector<Stream> used(
          streams, streams + std::min(count, context_.engine().aux_stream_count()));
      for (const Stream stream : used) {
        if (!stream || std::ranges::count(used, stream) > 1) {
          fail(Fault::invalid_argument,
               "the streams must all differ, and none be the default stream");
        }
      }
      context_.launch_options().aux_streams = used;
    });
  }

  // It concerns only `executeV2`, which waits in any case.
  void setDebugSync(bool sync) noexcept override { debug_sync_ = sync; }
  bool getDebugSync() const noexcept override { return debug_sync_; }

  void setProfiler(nv::IProfiler* profiler) noexcept override {
    profiler_ = profiler;
    times_.reset();
  }
  nv::IProfiler* getProfiler() const noexcept override { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept override { emits_profile_ = emits; }
  bool getEnqueueEmitsProfile() const noexcept override { return emits_profile_; }
  bool reportToProfiler() const noexcept override {
    return succeeds([&] {
      if (!profiler_) fail(Fault::invalid_argument, "there is no profiler; call setProfiler");
      if (emits_profile_) return;
      if (!times_) fail(Fault::invalid_argument, "nothing has run since the profiler was set");
      emit_profile();
    });
  }

  const nv::ICudaEngine& getEngine() const noexcept override { return parent_; }
  nv::IRuntimeConfig* getRuntimeConfig() const noexcept override { return config_.get(); }
  void setName(const char* name) noexcept override {
    succeeds([&] { name_ = checked_text(name, "the name"); });
  }
  const char* getName() const noexcept override { return name_.c_str(); }

  void setPersistentCacheLimit(size_t size) noexcept override {
    context_.launch_options().persisting_size = size;
  }
  size_t getPersistentCacheLimit() const noexcept override {
    return context_.launch_options().persisting_size;
  }

  bool setNvtxVerbosity(Verbosity verbosity) noexcept override {
    return succeeds([&] {
      if (detail_of(checked_enum(verbosity)) > detail_of(verbosity_of(context_.engine()))) {
        fail(Fault::invalid_argument,
             "the engine was built with a lower verbosity; raise that with setProfilingVerbosity");
      }
      use_nvtx_verbosity(verbosity);
    });
  }
  Verbosity getNvtxVerbosity() const noexcept override { return nvtx_verbosity_; }

  bool setCommunicator(void* communicator) noexcept override {
    return succeeds([&] {
      if (communicator)
        fail(Fault::unsupported, "an engine runs on one GPU, and has no collectives");
    });
  }

  bool setDebugListener(nv::IDebugListener* listener) noexcept override {
    return succeeds([&] {
      debug_tensors().set_listener(listener ? bridge(*listener) : DebugListener());
      debug_listener_ = listener;
    });
  }
  nv::IDebugListener* getDebugListener() noexcept override { return debug_listener_; }
  bool setTensorDebugState(const char* name, bool is_on) noexcept override {
    return succeeds([&] { debug_tensors().set_shown(checked_text(name, "the name"), is_on); });
  }
  bool getDebugState(const char* name) const noexcept override {
    return attempt(false, [&] { return debug_tensors().is_shown(checked_text(name, "the name")); });
  }
  bool setAllTensorsDebugState(bool is_on) noexcept override {
    return succeeds([&] { debug_tensors().set_all_shown(is_on); });
  }
  bool setUnfusedTensorsDebugState(bool is_on) noexcept override {
    // Programs turn this on along with the marked tensors, and TensorRT lets them.
    return succeeds([&] {
      const auto set = capture([&] { return debug_tensors().set_unfused_shown(is_on), true; });
      if (!set) log()(Severity::warning, set.error().message());
    });
  }
  bool getUnfusedTensorsDebugState() const noexcept override {
    return debug_tensors().is_unfused_shown();
  }

 private:
  DebugTensors& debug_tensors() const { return context_.debug_tensors(); }
  Device& device() const { return context_.engine().device(); }
  const std::vector<Port>& ports() const { return context_.engine().ports(); }
  const char* name_of(int position) const { return ports()[position].name.c_str(); }
  int port(const char* name) const { return port_named(context_.engine(), name); }
  int input(const char* name) const {
    return port_named(context_.engine(), name, TensorIOMode::kINPUT);
  }
  int output(const char* name) const {
    return port_named(context_.engine(), name, TensorIOMode::kOUTPUT);
  }
  void* output_address(int position) const { return const_cast<void*>(context_.address(position)); }

  OutputAllocator bridge(nv::IOutputAllocator& allocator, int position) const {
    const auto allocate = [this, &allocator, position](size_t size, Stream stream) {
      return allocator.reallocateOutputAsync(name_of(position), output_address(position), size,
                                             kDeviceAlignment, static_cast<cudaStream_t>(stream));
    };
    const auto notify_shape = [this, &allocator, position](const Ints& shape) {
      allocator.notifyShape(name_of(position), to_dims(shape));
    };
    return {allocate, notify_shape};
  }

  DebugListener bridge(nv::IDebugListener& listener) const {
    return [this, &listener](const DebugTensor& tensor) {
      const bool is_processed =
          tensor.shape.size() <= nv::Dims::MAX_DIMS &&
          listener.processDebugTensor(
              tensor.address, nv::TensorLocation::kDEVICE, to_data_type(tensor.dtype),
              to_dims(tensor.shape), tensor.name.c_str(), static_cast<cudaStream_t>(tensor.stream));
      if (!is_processed) {
        log()(Severity::warning, str("debug tensor '{}' was not processed", tensor.name));
      }
    };
  }

  void use_nvtx_verbosity(Verbosity verbosity) {
    auto& range_name = context_.launch_options().range_name;
    range_name = nullptr;
    if (verbosity != Verbosity::kNONE && cuda::is_nvtx_observed()) {
      range_name = [verbosity](const Layer& layer) { return layer_line(layer, verbosity); };
    }
    nvtx_verbosity_ = verbosity;
  }

  void run(Stream stream, void (Context::*start)(Stream)) {
    const char* const run_name = name_.empty() ? "enqueue" : name_.c_str();
    const cuda::NvtxRange range(nvtx_verbosity_ == Verbosity::kNONE ? nullptr : run_name);
    // The caller vouches only for what these shapes need, and may have asked before a widening.
    if (unsized_memory_) {
      const size_t size = context_.arena_size();
      context_.set_arena(unsized_memory_, context_.engine().schedule().is_widened ? 0 : size);
    }
    run_stream_ = stream;
    if (profiler_) {
      times_ = context_.profile(stream);
    } else {
      (context_.*start)(stream);
    }
    // The CPU device has finished by now, and an event that was never recorded counts as reached.
    if (input_consumed_ && !device().is_host()) record_event(input_consumed_, stream);
  }

  void emit_profile() const {
    if (!times_) return;
    const auto times = *times_;  // The profiler may replace itself as it goes.
    for (const auto& [layer, milliseconds] : times) {
      if (profiler_) profiler_->reportLayerTime(display_name(layer).c_str(), milliseconds);
    }
  }

  const nv::ICudaEngine& parent_;
  std::shared_ptr<nv::IRuntimeConfig> config_;
  /// Mutable, since TensorRT's const queries settle shapes.
  mutable Context context_;
  std::vector<nv::IOutputAllocator*> output_allocators_;
  nv::IGpuAllocator* temporary_allocator_ = nullptr;
  Stream run_stream_ = nullptr;  ///< For that allocator, which only a run calls.
  void* unsized_memory_ = nullptr;
  cudaEvent_t input_consumed_ = nullptr;
  bool debug_sync_ = false;
  nv::IDebugListener* debug_listener_ = nullptr;
  nv::IProfiler* profiler_ = nullptr;
  bool emits_profile_ = true;
  std::optional<std::vector<LayerTime>> times_;  ///< Of the latest run with this profiler.
  Verbosity nvtx_verbosity_ = Verbosity::kNONE;
  std::string name_;
};

}  // namespace

nv::IExecutionContext* new_execution_context(const nv::ICudaEngine& parent,
                                             std::shared_ptr<const Engine> engine,
                                             std::shared_ptr<nv::IRuntimeConfig> config,
                                             const Reporter& creator) {
  return new ContextAdapter(parent, std::move(engine), std::move(config), creator);
}

const Context& context_of(const nv::IExecutionContext& context) {
  return static_cast<const ContextAdapter&>(context).context();
}

}  // namespace tk::api
