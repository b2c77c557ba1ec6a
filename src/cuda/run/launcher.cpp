#include "cuda/run/launcher.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/driver/nvtx.h"

namespace tk::cuda {
namespace {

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

void Launcher::bind(const Bindings& sizes, const Placement& placement, size_t arena_size,
                    uint64_t stamp) {
  stamp_ = 0;
  executable_.bind(sizes, placement);
  arena_size_ = arena_size;
  stamp_ = stamp;
}

void Launcher::fork(CUstream stream, std::span<const Stream> aux_streams) {
  const std::shared_ptr<const Gpu>& gpu = environment_.gpu;
  while (step_events_.size() < streams_.steps.size()) {
    const bool is_awaited = streams_.steps[step_events_.size()].is_awaited;
    step_events_.push_back(is_awaited ? create_event(gpu, EventUse::ordering) : nullptr);
  }
  while (std::ssize(stream_events_) < streams_.count) {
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

/// The arena, of which the frame's share persists. Empty if the GPU cannot do that.
CUaccessPolicyWindow Launcher::window_for(const Frame& frame) const {
  if (frame.launch == nullptr || frame.launch->persisting_size == 0) return {};
  int widest = 0;
  KILN_CUDA(cuDeviceGetAttribute, &widest, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
            environment_.gpu->device);
  const size_t size = std::min<size_t>(arena_size_, widest);
  if (size == 0) return {};
  const float share = static_cast<float>(frame.launch->persisting_size) / static_cast<float>(size);
  return {.base_ptr = frame.arena,
          .num_bytes = size,
          .hitRatio = std::min(1.0F, share),
          .hitProp = CU_ACCESS_PROPERTY_PERSISTING,
          .missProp = CU_ACCESS_PROPERTY_NORMAL};
}

void Launcher::enqueue(const Frame& frame, std::span<const std::string> range_names) {
  const auto issue = [&](size_t step, CUstream stream) {
    const NvtxRange range(range_names.empty() ? nullptr : range_names[step].c_str());
    executable_.enqueue_step(step, stream);
  };
  has_run_ = true;
  std::span<const Stream> aux_streams;
  if (frame.launch != nullptr) {
    KILN_ASSERT(std::ssize(frame.launch->aux_streams) >= streams_.count - 1);
    aux_streams = std::span(frame.launch->aux_streams).first(streams_.count - 1);
  }
  auto* const main = static_cast<CUstream>(frame.stream);

  const CUaccessPolicyWindow window = window_for(frame);
  WindowScope windows;
  windows.apply(main, window);
  for (const Stream aux : aux_streams) windows.apply(aux, window);

  const size_t steps = executable_.tactics().size();
  if (aux_streams.empty()) {
    for (size_t step = 0; step < steps; ++step) issue(step, main);
    return;
  }

  fork(main, aux_streams);
  try {
    for (size_t step = 0; step < steps; ++step) {
      const auto& [number, awaits, is_awaited] = streams_.steps[step];
      auto* const stream = number == 0 ? main : static_cast<CUstream>(aux_streams[number - 1]);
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

Replay& Launcher::replay_for(const CUaccessPolicyWindow& window, CUstream stream) {
  const std::tuple wanted(executable_.layout(), window.base_ptr, window.num_bytes, window.hitRatio);
  if (!replay_ || wanted != built_for_ || !replay_->has_room()) {
    replay_.emplace(environment_.gpu, executable_, streams_, window, patching_);
    replay_->upload(stream);
    built_for_ = wanted;
  }
  return *replay_;
}

void Launcher::record(const Bindings& sizes, const Bindings& largest) {
  executable_.rehearse(sizes, largest);
  const SharedStream stream = create_stream(environment_.gpu);
  replay_for({}, stream.get());
  KILN_CUDA(cuStreamSynchronize, stream.get());
}

void Launcher::replay(const Frame& frame) {
  auto* const stream = static_cast<CUstream>(frame.stream);
  const CUaccessPolicyWindow window = window_for(frame);
  WindowScope windows;
  windows.apply(stream, window);
  replay_for(window, stream).launch(stream);
}

}  // namespace tk::cuda
