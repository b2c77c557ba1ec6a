#include "session/stream_order.h"

#include "cuda/driver/resources.h"

namespace tk::api {

StreamOrder::StreamOrder(const Device& device, std::optional<int> ordinal)
    : device_(device), gpu_(device.is_host() ? nullptr : cuda::open_gpu(ordinal)) {}

std::optional<int> StreamOrder::gpu() const {
  return gpu_ ? std::optional(gpu_->device) : std::nullopt;
}

// Equal handles do not prove that the stream is the same: they are reused, and the per-thread
// stream has one handle for all threads. A stream that is being captured runs nothing yet.
void StreamOrder::enter(Stream stream) {
  if (!finished_ || device_.is_capturing(stream)) return;
  const cuda::ContextScope scope(*gpu_);
  KILN_CUDA(cuStreamWaitEvent, static_cast<CUstream>(stream), static_cast<CUevent>(finished_.get()),
            0);
}

void StreamOrder::leave(Stream stream) {
  if (!gpu_ || device_.is_capturing(stream)) return;
  if (!finished_) finished_ = cuda::create_event(gpu_, cuda::EventUse::ordering);
  const cuda::ContextScope scope(*gpu_);
  KILN_CUDA(cuEventRecord, static_cast<CUevent>(finished_.get()), static_cast<CUstream>(stream));
}

}  // namespace tk::api
