#include "cuda/run/launcher.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/driver/nvtx.h"

namespace tk::cuda {
namespace {

/// Of `size` bytes at `arena`, a share of `limit` bytes persists. Empty if the GPU cannot do that.
CUaccessPolicyWindow persisting_window(const Gpu& gpu, void* arena, size_t size, size_t limit) {
  if (limit == 0) return {};
  int widest = 0;
  KILN_CUDA(cuDeviceGetAttribute, &widest, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
            gpu.device);
  size = std::min<size_t>(size, widest);
  if (size == 0) return {};
  return {.base_ptr = arena,
          .num_bytes = size,
          .hitRatio = std::min(1.0F, static_cast<float>(limit) / static_cast<float>(size)),
          .hitProp = CU_ACCESS_PROPERTY_PERSISTING,
          .missProp = CU_ACCESS_PROPERTY_NORMAL};
}

/// Gives streams a window until the end of the scope, since they are the caller's. A window on the
/// stream, unlike one on each launch, reaches the libraries' kernels too.
class WindowScope {
 public:
  WindowScope() = default;
  WindowScope(const WindowScope&) = delete;
  WindowScope& operator=(const WindowScope&) = delete;
  ~WindowScope() {
    for (const auto& [stream, old] : saved_) driver().cuStreamSetAttribute(stream, kWindow, &old);
  }

  void apply(Stream stream, const CUaccessPolicyWindow& window) {
    if (window.num_bytes == 0) return;
    auto* const queue = static_cast<CUstream>(stream);
    CUstreamAttrValue value{};
    KILN_CUDA(cuStreamGetAttribute, queue, kWindow, &value);
    saved_.emplace(saved_.begin(), queue, value);
    value.accessPolicyWindow = window;
    KILN_CUDA(cuStreamSetAttribute, queue, kWindow, &value);
  }

 private:
  static constexpr CUstreamAttrID kWindow = CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW;
  std::vector<std::pair<CUstream, CUstreamAttrValue>> saved_;
};

}  // namespace

bool Launcher::is_needed(const Frame& frame, bool as_graph) const {
  const LaunchOptions* options = frame.launch;
  return options != nullptr && (module_.aux_stream_count() > 0 || options->persisting_size > 0 ||
                                (options->range_name && !as_graph));
}

void Launcher::fork(CUstream stream, std::span<const Stream> aux_streams) {
  const std::shared_ptr<const Gpu>& gpu = module_.environment().gpu;
  const StreamAssignment& streams = module_.streams();
  while (step_events_.size() < streams.steps.size()) {
    const bool is_awaited = streams.steps[step_events_.size()].is_awaited;
    step_events_.push_back(is_awaited ? create_event(gpu, EventUse::ordering) : nullptr);
  }
  while (std::ssize(stream_events_) < streams.count) {
    stream_events_.push_back(create_event(gpu, EventUse::ordering));
  }
  KILN_CUDA(cuEventRecord, stream_events_[0].get(), stream);
  for (const Stream aux : aux_streams) {
    KILN_CUDA(cuStreamWaitEvent, static_cast<CUstream>(aux), stream_events_[0].get(), 0);
  }
}

void Launcher::join(CUstream stream, std::span<const Stream> aux_streams) const {
  for (size_t i = 0; i < aux_streams.size(); ++i) {
    KILN_CUDA(cuEventRecord, stream_events_[i + 1].get(), static_cast<CUstream>(aux_streams[i]));
    KILN_CUDA(cuStreamWaitEvent, stream, stream_events_[i + 1].get(), 0);
  }
}

void Launcher::enqueue(const Executable& executable, const Frame& frame) {
  const LaunchOptions& options = *frame.launch;
  KILN_ASSERT(std::ssize(options.aux_streams) >= module_.aux_stream_count());
  const auto aux_streams = std::span(options.aux_streams).first(module_.aux_stream_count());
  auto* const main = static_cast<CUstream>(frame.stream);

  const CUaccessPolicyWindow window = persisting_window(
      *module_.environment().gpu, frame.arena, program_.arena_size(), options.persisting_size);
  WindowScope windows;
  windows.apply(main, window);
  for (const Stream aux : aux_streams) windows.apply(aux, window);

  const std::vector<Layer> layers = options.range_name ? program_.layers() : std::vector<Layer>();
  const auto issue = [&](size_t step, CUstream stream) {
    const NvtxRange range(layers.empty() ? nullptr : options.range_name(layers[step]).c_str());
    executable.enqueue_step(step, stream);
  };
  if (aux_streams.empty()) {
    for (size_t step = 0; step < executable.tactics().size(); ++step) issue(step, main);
    return;
  }

  fork(main, aux_streams);
  try {
    for (size_t step = 0; step < executable.tactics().size(); ++step) {
      const auto& [lane, awaits, is_awaited] = module_.streams().steps[step];
      auto* const stream = lane == 0 ? main : static_cast<CUstream>(aux_streams[lane - 1]);
      for (const int other : awaits)
        KILN_CUDA(cuStreamWaitEvent, stream, step_events_[other].get(), 0);
      issue(step, stream);
      if (is_awaited) KILN_CUDA(cuEventRecord, step_events_[step].get(), stream);
    }
  } catch (...) {
    join(main, aux_streams);  // Or the caller could not wait for what was launched.
    throw;
  }
  join(main, aux_streams);
}

void Launcher::replay(const Executable& executable, const Frame& frame) {
  const size_t persisting_size = frame.launch->persisting_size;
  if (recorded_size_ != persisting_size) {
    // The caller's streams may be the default one, which cannot be captured, or in use elsewhere.
    const std::shared_ptr<const Gpu>& gpu = module_.environment().gpu;
    std::vector<SharedStream> streams = {create_stream(gpu)};
    LaunchOptions options{.persisting_size = persisting_size};
    for (int i = 0; i < module_.aux_stream_count(); ++i) {
      options.aux_streams.push_back(streams.emplace_back(create_stream(gpu)).get());
    }
    Frame recording = frame;
    recording.stream = streams[0].get();
    recording.launch = &options;
    const auto record = [&] { enqueue(executable, recording); };
    if (graph_) {
      graph_->update(streams[0].get(), record);
    } else {
      graph_.emplace(gpu, streams[0].get(), record);
    }
    recorded_size_ = persisting_size;
  }
  graph_->launch(static_cast<CUstream>(frame.stream));
}

void Launcher::reset() {
  invalidate();
  graph_.reset();
}

}  // namespace tk::cuda
