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

size_t persisting_size(const Frame& frame) {
  return frame.launch != nullptr ? frame.launch->persisting_size : 0;
}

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

void Launcher::enqueue(const Frame& frame,
                       const std::function<void(size_t step, CUstream)>& issue) {
  std::span<const Stream> aux_streams;
  if (frame.launch != nullptr) {
    KILN_ASSERT(std::ssize(frame.launch->aux_streams) >= streams_.count - 1);
    aux_streams = std::span(frame.launch->aux_streams).first(streams_.count - 1);
  }
  auto* const main = static_cast<CUstream>(frame.stream);

  const CUaccessPolicyWindow window =
      persisting_window(*environment_.gpu, frame.arena, arena_size_, persisting_size(frame));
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

void Launcher::enqueue(const Frame& frame, std::span<const std::string> range_names) {
  enqueue(frame, [this, &range_names](size_t step, CUstream stream) {
    const NvtxRange range(range_names.empty() ? nullptr : range_names[step].c_str());
    executable_.enqueue_step(step, stream);
  });
  has_run_ = true;
}

void Launcher::record(const Frame& frame) {
  // The caller's streams may be the default one, which cannot be captured, or in use elsewhere.
  std::vector<SharedStream> streams = {create_stream(environment_.gpu)};
  LaunchOptions options{.persisting_size = persisting_size(frame)};
  while (std::ssize(streams) < streams_.count)
    options.aux_streams.push_back(streams.emplace_back(create_stream(environment_.gpu)).get());
  Frame recording = frame;
  recording.stream = streams[0].get();
  recording.launch = &options;
  const auto record_steps = [&] {
    enqueue(recording, [this](size_t step, CUstream to) { executable_.record_step(step, to); });
  };

  if (graph_ && executable_.change() != Executable::Change::launches) {
    executable_.end_recording(!graph_->update(streams[0].get(), record_steps));
  } else {
    graph_.emplace(environment_.gpu, streams[0].get(), record_steps);
    executable_.end_recording(true);
  }
  recorded_persisting_size_ = options.persisting_size;
}

void Launcher::replay(const Frame& frame) {
  using enum Executable::Change;
  const Executable::Change change = executable_.change();
  if (change == launches && executable_.is_empty()) return;
  // The window that persists is part of each node, and moves with the arena.
  const bool moves_window = persisting_size(frame) != recorded_persisting_size_ ||
                            (recorded_persisting_size_ > 0 && change != none);
  if (!graph_ || change > arguments || moves_window) {
    record(frame);
  } else if (change == arguments) {
    executable_.patch(*graph_);
  }
  graph_->launch(static_cast<CUstream>(frame.stream));
}

}  // namespace tk::cuda
