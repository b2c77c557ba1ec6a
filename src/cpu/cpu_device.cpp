#include "cpu/cpu_device.h"

#include <cstring>

#include "base/error.h"
#include "cpu/module.h"
#include "cpu/threads.h"

namespace tk {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options)
      : allocator_(options.allocator), threads_(cpu::thread_count(options.threads)) {}

  std::string name() const override {
    return str("CPU ({} thread{})", threads_, threads_ == 1 ? "" : "s");
  }
  bool is_host() const override { return true; }

  DeviceMemory allocate(size_t size) override {
    if (allocator_) return allocator_(size);
    constexpr size_t kAlignment = 256;
    size_t space = std::max(size + kAlignment, size);
    const auto bytes = std::make_shared<Bytes>(Bytes::allocate(space));
    void* data = bytes->mutable_data();
    return {bytes, std::align(kAlignment, size, data, space)};
  }

  void copy(void* to, const void* from, size_t size, Direction, Stream) override {
    if (size != 0) std::memmove(to, from, size);
  }

  // All work is done by the time its call returns.
  std::shared_ptr<void> create_stream() override { return nullptr; }
  void synchronize(Stream) override {}

  std::vector<float> time(int count, const std::function<void()>& enqueue, Stream) override {
    std::vector<float> times(std::max(count, 0));
    for (float& time : times) time = cpu::milliseconds(enqueue);
    return times;
  }

  std::unique_ptr<Module> load(std::shared_ptr<const Graph> graph) override {
    return cpu::make_module(cpu::make_schedule(std::move(graph), weights_, threads_), threads_);
  }
  size_t weight_size() const override { return weights_.size(); }
  DeviceWeights* weights() override { return &weights_; }

 private:
  Allocator allocator_;
  int threads_;
  cpu::WeightStore weights_;
};

}  // namespace

std::shared_ptr<Device> open_cpu_device(const DeviceOptions& options) {
  return std::make_shared<CpuDevice>(options);
}

}  // namespace tk
