#pragma once

#include <functional>
#include <vector>

#include "cuda/driver/resources.h"

namespace tk::cuda {

/// Times pieces of work that follow each other in a stream. The GPU's context must be current.
class Laps {
 public:
  Laps(const std::shared_ptr<const Gpu>& gpu, int count);

  /// Calls `enqueue` once for each lap.
  void enqueue(CUstream stream, const std::function<void()>& enqueue) const;
  /// The device's milliseconds for each.
  std::vector<float> wait() const;

 private:
  std::vector<SharedEvent> events_;
};

/// Both halves at once.
std::vector<float> time_each(const std::shared_ptr<const Gpu>& gpu, CUstream stream, int count,
                             const std::function<void()>& enqueue);

}  // namespace tk::cuda
