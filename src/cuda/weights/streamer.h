#pragma once

#include "cuda/driver/resources.h"
#include "cuda/weights/streaming_plan.h"

namespace tk::cuda {

/// Copies a program's streamed weights on a second stream, one batch ahead of the steps that read
/// them. That stream forks from the caller's and has rejoined it by the last step, so a run can be
/// captured. The GPU's context must be current.
class Streamer {
 public:
  Streamer(const std::shared_ptr<const Gpu>& gpu, const StreamingPlan& plan);

  /// Comes before the launches of each step of a run, from step 0 on.
  void prepare(size_t step, std::span<void* const> buffers, CUstream stream);

 private:
  /// Starts to copy the next batch, once the steps that `stream` has so far are done.
  void fetch(std::span<void* const> buffers, CUstream stream, bool awaits_current);

  const std::vector<Transfer>& transfers_;
  SharedStream copies_;
  SharedEvent is_free_;
  SharedEvent has_arrived_;
  size_t current_ = 0;  ///< The first transfer of the batch that is on its way.
  size_t next_ = 0;
};

}  // namespace tk::cuda
