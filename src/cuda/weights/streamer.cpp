#include "cuda/weights/streamer.h"

#include <utility>

namespace tk::cuda {

Streamer::Streamer(const std::shared_ptr<const Gpu>& gpu, const StreamingPlan& plan)
    : transfers_(plan.transfers),
      copies_(create_stream(gpu)),
      is_free_(create_event(gpu, EventUse::ordering)),
      has_arrived_(create_event(gpu, EventUse::ordering)) {}

void Streamer::prepare(size_t step, std::span<void* const> buffers, CUstream stream) {
  if (step == 0) {
    next_ = 0;
    fetch(buffers, stream, false);
  }
  if (current_ < transfers_.size() && std::cmp_equal(transfers_[current_].use.first, step)) {
    fetch(buffers, stream, true);
  }
}

void Streamer::fetch(std::span<void* const> buffers, CUstream stream, bool awaits_current) {
  // Recorded before the wait, so that one batch follows another without a pause. A wait takes the
  // event as it is at the call, so two events serve all batches.
  KILN_CUDA(cuEventRecord, is_free_.get(), stream);
  if (awaits_current) KILN_CUDA(cuStreamWaitEvent, stream, has_arrived_.get(), 0);
  current_ = next_;
  if (current_ == transfers_.size()) return;

  KILN_CUDA(cuStreamWaitEvent, copies_.get(), is_free_.get(), 0);
  const int step = transfers_[current_].use.first;
  for (; next_ < transfers_.size() && transfers_[next_].use.first == step; ++next_) {
    const Transfer& transfer = transfers_[next_];
    KILN_CUDA(cuMemcpyHtoDAsync, device_address(buffers[transfer.buffer]), transfer.from,
              transfer.use.size, copies_.get());
  }
  KILN_CUDA(cuEventRecord, has_arrived_.get(), copies_.get());
}

}  // namespace tk::cuda
