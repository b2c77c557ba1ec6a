#include "cuda/run/timing.h"

#include "cuda/driver/resources.h"

namespace tk::cuda {

std::vector<float> time_each(const std::shared_ptr<const Gpu>& gpu, CUstream stream, int count,
                             const std::function<void()>& enqueue) {
  std::vector<SharedEvent> events(count + 1);
  for (SharedEvent& event : events) event = create_event(gpu, EventUse::timing);
  for (int i = 0; i <= count; ++i) {
    KILN_CUDA(cuEventRecord, events[i].get(), stream);
    if (i < count) enqueue();
  }
  KILN_CUDA(cuEventSynchronize, events.back().get());
  std::vector<float> times(count);
  for (int i = 0; i < count; ++i)
    KILN_CUDA(cuEventElapsedTime, &times[i], events[i].get(), events[i + 1].get());
  return times;
}

}  // namespace tk::cuda
