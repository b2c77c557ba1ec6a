#pragma once

#include <memory>
#include <optional>

#include "runtime/device.h"

namespace tk::cuda {
struct Gpu;
}

namespace tk::api {

/// Keeps the runs of one context from overlapping when they come on different streams, as they
/// share its memory. It does nothing for the CPU device.
class StreamOrder {
 public:
  /// `ordinal` is what `device` was opened with, just before and on this thread.
  StreamOrder(const Device& device, std::optional<int> ordinal);

  std::optional<int> gpu() const;
  /// What `stream` is given next starts after the run that was last left in flight.
  void enter(Stream stream);
  /// Notes a run that nothing has waited for.
  void leave(Stream stream);

 private:
  const Device& device_;
  std::shared_ptr<const cuda::Gpu> gpu_;
  std::shared_ptr<void> finished_;
};

}  // namespace tk::api
