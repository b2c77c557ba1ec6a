#include "cuda/driver/gpu.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tk::cuda {
namespace {

CUdevice device_at(int ordinal) {
  int count = 0;
  KILN_CUDA(cuDeviceGetCount, &count);
  if (ordinal < 0 || ordinal >= count) {
    fail(Fault::device, "there is no GPU {}: the NVIDIA driver sees {}, numbered from 0", ordinal,
         count);
  }
  CUdevice device = 0;
  KILN_CUDA(cuDeviceGet, &device, ordinal);
  return device;
}

Gpu describe(CUdevice device) {
  const auto attribute = [device](CUdevice_attribute which) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  KILN_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size() - 1), device);
  Gpu gpu{
      .driver = &driver(),
      .device = device,
      .name = name.data(),
      .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_per_multiprocessor =
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
  };
  KILN_CUDA(cuDriverGetVersion, &gpu.driver_version);
  return gpu;
}

}  // namespace

std::shared_ptr<const Gpu> open_gpu(std::optional<int> ordinal) {
  CUcontext current = nullptr;
  CUdevice current_device = 0;
  KILN_CUDA(cuCtxGetCurrent, &current);
  if (current != nullptr) KILN_CUDA(cuCtxGetDevice, &current_device);

  Gpu gpu =
      describe(current != nullptr && !ordinal ? current_device : device_at(ordinal.value_or(0)));
  if (find_arch(gpu.capability) == nullptr) {
    fail(Fault::device, "{} has compute capability {}.{}, and Tensorkiln needs 7.5 or later",
         gpu.name, gpu.capability / 10, gpu.capability % 10);
  }
  if (current != nullptr && current_device == gpu.device) {
    gpu.context = current;
    return std::make_shared<const Gpu>(std::move(gpu));
  }

  // Never released: starting a context takes a good part of a second, and destroying it would take
  // with it the memory and streams that the caller has made in it meanwhile.
  KILN_CUDA(cuDevicePrimaryCtxRetain, &gpu.context, gpu.device);
  return std::make_shared<const Gpu>(std::move(gpu));
}

std::shared_ptr<const Gpu> with_shared_limit(Gpu gpu, size_t limit) {
  gpu.shared_per_block =
      static_cast<int>(std::min<size_t>(gpu.shared_per_block, limit - kDriversSharedMemory));
  return std::make_shared<const Gpu>(std::move(gpu));
}

Gpu imitating(Gpu gpu, const Arch& arch) {
  if (&arch == &gpu.arch()) return gpu;
  const Arch& own = gpu.arch();
  const bool can_run = arch.capability < gpu.capability
                           ? !arch.wgmma
                           : own.pdl == arch.pdl && !arch.wgmma &&
                                 own.mma_float8 == arch.mma_float8 && own.cp_async == arch.cp_async;
  if (!can_run) fail(Fault::device, "{} cannot run the kernels for {}", gpu.name, arch.name);
  gpu.ptx_capability = std::min(gpu.capability, arch.capability);
  gpu.capability = arch.capability;
  gpu.shared_per_block = std::min(gpu.shared_per_block, arch.shared_per_block);
  gpu.shared_per_multiprocessor =
      std::min(gpu.shared_per_multiprocessor, arch.shared_per_multiprocessor);
  return gpu;
}

std::string architecture(const Gpu& gpu) {
  if (gpu.ptx_capability != 0) return str("compute_{}", gpu.ptx_capability);
  return str("sm_{}{}", gpu.capability, gpu.arch().suffix);
}

ContextScope::ContextScope(const Gpu& gpu) {
  CUcontext current = nullptr;
  check(gpu.driver->cuCtxGetCurrent(&current), "cuCtxGetCurrent");
  if (current == gpu.context) return;
  check(gpu.driver->cuCtxPushCurrent(gpu.context), "cuCtxPushCurrent");
  pushed_by_ = gpu.driver;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_by_ != nullptr) pushed_by_->cuCtxPopCurrent(&popped);
}

RelaxedCapture::RelaxedCapture(const Driver& table) : driver_(table) {
  check(table.cuThreadExchangeStreamCaptureMode(&mode_), "cuThreadExchangeStreamCaptureMode");
}

RelaxedCapture::~RelaxedCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace tk::cuda
