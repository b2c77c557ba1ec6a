#include "cuda/run/timing.h"

namespace tk::cuda {

Laps::Laps(const std::shared_ptr<const Gpu>& gpu, int count) : events_(count + 1) {
  for (SharedEvent& event : events_) event = create_event(gpu, EventUse::timing);
}

void Laps::enqueue(CUstream stream, const std::function<void()>& enqueue) const {
  for (const SharedEvent& event : events_) {
    KILN_CUDA(cuEventRecord, event.get(), stream);
    if (event != events_.back()) enqueue();
  }
}

std::vector<float> Laps::wait() const {
  KILN_CUDA(cuEventSynchronize, events_.back().get());
  std::vector<float> times(events_.size() - 1);
  for (size_t i = 0; i < times.size(); ++i)
    KILN_CUDA(cuEventElapsedTime, &times[i], events_[i].get(), events_[i + 1].get());
  return times;
}

std::vector<float> time_each(const std::shared_ptr<const Gpu>& gpu, CUstream stream, int count,
                             const std::function<void()>& enqueue) {
  const Laps laps(gpu, count);
  laps.enqueue(stream, enqueue);
  return laps.wait();
}

}  // namespace tk::cuda
