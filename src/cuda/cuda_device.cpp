#include "cuda/cuda_device.h"

#include "cuda/driver/resources.h"
#include "cuda/module.h"
#include "cuda/open_environment.h"
#include "cuda/run/timing.h"

namespace tk {
namespace cuda {
namespace {

class CudaDevice final : public Device, DeviceWeights {
 public:
  explicit CudaDevice(Environment environment)
      : environment_(std::move(environment)),
        may_use_pdl_(environment_.pdl),
        weights_(environment_) {}

  std::string name() const override { return environment_.gpu->name; }
  bool is_host() const override { return false; }

  DeviceMemory allocate(size_t size) override {
    const ContextScope scope(*environment_.gpu);
    // Types under 8 bits are written a word at a time.
    return size == 0 ? nullptr : environment_.options.allocator((size + 3) / 4 * 4);
  }

  std::shared_ptr<void> allocate_shared(size_t size) override {
    return allocate_pinned(environment_.gpu, size);
  }

  void copy(void* to, const void* from, size_t size, Direction direction, Stream stream) override {
    if (size == 0) return;
    const ContextScope scope(*environment_.gpu);
    auto* queue = static_cast<CUstream>(stream);
    switch (direction) {
      case Direction::within_device:
        KILN_CUDA(cuMemcpyDtoDAsync, device_address(to), device_address(from), size, queue);
        return;
      case Direction::to_device:
        KILN_CUDA(cuMemcpyHtoDAsync, device_address(to), from, size, queue);
        break;
      case Direction::to_host:
        KILN_CUDA(cuMemcpyDtoHAsync, to, device_address(from), size, queue);
        break;
    }
    KILN_CUDA(cuStreamSynchronize,
              queue);  // The host's side may be page-locked, and so not staged.
  }

  std::shared_ptr<void> create_stream() override { return cuda::create_stream(environment_.gpu); }

  void synchronize(Stream stream) override {
    const ContextScope scope(*environment_.gpu);
    KILN_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
  }

  bool is_capturing(Stream stream) const override {
    const ContextScope scope(*environment_.gpu);
    return cuda::is_capturing(static_cast<CUstream>(stream));
  }

  std::vector<float> time(int count, const std::function<void()>& enqueue, Stream stream) override {
    const ContextScope scope(*environment_.gpu);
    return time_each(environment_.gpu, static_cast<CUstream>(stream), count, enqueue);
  }

  std::unique_ptr<Module> load(std::shared_ptr<const Graph> graph) override {
    return std::make_unique<CudaModule>(environment_, weights_, *graph);
  }

  size_t weight_size() const override { return weights_.size(); }
  DeviceWeights* weights() override { return this; }

 private:
  void replace(const NewConstants& constants, Stream stream, bool waits) override {
    weights_.replace(constants, static_cast<CUstream>(stream), waits);
  }

  void load(const WeightReader& read, Stream stream) override {
    weights_.load(read, static_cast<CUstream>(stream));
  }

  StreamingSizes streaming(size_t budget) const override {
    return environment_.options.streams_weights ? weights_.streaming(budget) : StreamingSizes();
  }

  void set_budget(size_t budget) override {
    weights_.set_budget(budget);
    // A kernel that starts early takes its weights to be there already.
    environment_.pdl = may_use_pdl_ && streaming(budget).scratch == 0;
  }

  size_t free_memory() const override {
    const ContextScope scope(*environment_.gpu);
    size_t free = 0;
    size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &free, &total);
    return free;
  }

  Environment environment_;
  bool may_use_pdl_;
  Weights weights_;
};

}  // namespace
}  // namespace cuda

std::shared_ptr<Device> open_cuda_device(std::optional<int> ordinal, const DeviceOptions& options) {
  return std::make_shared<cuda::CudaDevice>(cuda::open_environment(ordinal, options));
}

}  // namespace tk
