#include "api/tensorrt/engine_validity.h"

#include "cuda/driver/gpu.h"
#include "cuda/driver/presence.h"
#include "cuda/driver/shared_library.h"
#include "cuda/jit/compiler.h"
#include "format/engine_layout.h"

namespace tk::api {
namespace {

using enum nv::EngineInvalidityDiagnostics;

constexpr uint64_t bit(nv::EngineInvalidityDiagnostics cause) {
  return static_cast<uint64_t>(cause);
}

template <class Work>
bool works(const Work& work) {
  return static_cast<bool>(capture([&] { return work(), true; }));
}

bool is_driver_old() {
  const auto library = cuda::SharedLibrary::open("libcuda.so.1");
  CUresult (*get_version)(int*) = nullptr;
  int version = cuda::kOldestDriver;
  return library && library->find("cuDriverGetVersion", get_version) &&
         get_version(&version) == CUDA_SUCCESS && version < cuda::kOldestDriver;
}

/// Of the GPU that `open_gpu` takes.
int capability_of(std::optional<int> ordinal) {
  CUcontext current = nullptr;
  CUdevice device = 0;
  KILN_CUDA(cuCtxGetCurrent, &current);
  if (current != nullptr && !ordinal) {
    KILN_CUDA(cuCtxGetDevice, &device);
  } else {
    KILN_CUDA(cuDeviceGet, &device, ordinal.value_or(0));
  }
  int major = 0;
  int minor = 0;
  KILN_CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  KILN_CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

uint64_t diagnose_gpu(std::optional<int> ordinal, uint64_t weight_size) {
  if (!works(cuda::driver)) return bit(is_driver_old() ? kOLD_CUDA_DRIVER : kCUDA_ERROR);
  uint64_t found = works(cuda::compiler) ? 0 : bit(kOLD_CUDA_RUNTIME);
  const bool answers = works([&] {
    if (cuda::find_arch(capability_of(ordinal)) == nullptr) {
      found |= bit(kUNSUPPORTED_CC);
      return;
    }
    const auto gpu = cuda::open_gpu(ordinal);
    const cuda::ContextScope scope(*gpu);
    size_t available = 0;
    size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &available, &total);
    if (weight_size > total) found |= bit(kINSUFFICIENT_GPU_MEMORY);
  });
  return found | (answers ? 0 : bit(kCUDA_ERROR));
}

}  // namespace

Verdict judge_engine(std::string_view start, const DeviceChoice& choice) {
  uint64_t found = 0;
  uint64_t weight_size = 0;
  const HeaderStatus status = check_header(start);
  if (status == HeaderStatus::valid) {
    const EngineHeader header = read_header(start);
    const uint64_t stored =
        header.file_size - std::min(header.file_size, weights_start(header.graph_size));
    weight_size = stored - std::min(stored, header.host_size);
  } else {
    const bool is_sound = status == HeaderStatus::newer || status == HeaderStatus::nvidia;
    found = bit(is_sound ? kVERSION_MISMATCH : kMALFORMED_ENGINE);
  }

  const bool falls_back = choice.kind == DeviceChoice::Kind::automatic && !cuda::driver_sees_gpu();
  if (choice.kind != DeviceChoice::Kind::cpu && !falls_back) {
    found |= diagnose_gpu(choice.ordinal, weight_size);
  }
  if (found != 0) return {nv::EngineValidity::kINVALID, found};
  return {falls_back ? nv::EngineValidity::kSUBOPTIMAL : nv::EngineValidity::kVALID};
}

}  // namespace tk::api
