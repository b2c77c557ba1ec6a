#include "cuda/driver/driver.h"

#include <atomic>

#include "base/error.h"
#include "cuda/driver/presence.h"
#include "cuda/driver/shared_library.h"

namespace tk::cuda {
namespace {

std::atomic<const Driver*> installed = nullptr;

std::string describe(const Driver& table, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (table.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      table.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return str("error {}", static_cast<int>(result));
  }
  return str("{} ({})", name, meaning);
}

Driver load_system_driver() {
  const auto library = SharedLibrary::open("libcuda.so.1");
  if (!library) fail(Fault::device, "no NVIDIA driver is installed: libcuda.so.1 was not found");

  Driver table;
  library->find("cuDriverGetVersion", table.cuDriverGetVersion);
  if (int version = 0; table.cuDriverGetVersion &&
                       table.cuDriverGetVersion(&version) == CUDA_SUCCESS &&
                       version < kOldestDriver) {
    fail(Fault::device,
         "the NVIDIA driver is for CUDA {}.{}: update it to release 545 or later, for CUDA 12.3",
         version / 1000, version % 1000 / 10);
  }
  const auto require = [&](const char* name, auto*& function) {
    if (function != nullptr || library->find(name, function)) return;
    fail(Fault::device, "the NVIDIA driver has no {}: update it to one for CUDA 12.3 or later",
         name);
  };
  // The renamed version is recent, and the first has the same signature.
  library->find("cuEventElapsedTime", table.cuEventElapsedTime);
  library->find("cuFuncGetParamInfo", table.cuFuncGetParamInfo);
#define KILN_LOAD(name) require(KILN_SYMBOL_NAME(name), table.name);
  KILN_DRIVER_FUNCTIONS(KILN_LOAD)
#undef KILN_LOAD

  if (const CUresult result = table.cuInit(0); result != CUDA_SUCCESS) {
    fail(Fault::device, "the NVIDIA driver cannot start: {}", describe(table, result));
  }
  return table;
}

}  // namespace

const Driver& driver() {
  if (const Driver* table = installed.load(std::memory_order_acquire)) return *table;
  static const Driver system = load_system_driver();
  return system;
}

bool driver_sees_gpu() {
  Driver table;
  if (const Driver* stand_in = installed.load(std::memory_order_acquire)) {
    table = *stand_in;
  } else if (const auto library = SharedLibrary::open("libcuda.so.1")) {
    library->find("cuInit", table.cuInit);
    library->find("cuDeviceGetCount", table.cuDeviceGetCount);
  }
  int count = 0;
  return table.cuInit && table.cuDeviceGetCount && table.cuInit(0) == CUDA_SUCCESS &&
         table.cuDeviceGetCount(&count) == CUDA_SUCCESS && count > 0;
}

void install_driver(const Driver* table) { installed = table; }

bool is_system_driver() { return installed == nullptr; }

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? Fault::out_of_memory : Fault::device, "{} failed: {}",
       call, describe(driver(), result));
}

}  // namespace tk::cuda
