#include "session/device_choice.h"

#include <atomic>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"
#include "cuda/driver/gpu.h"
#include "cuda/driver/presence.h"

namespace tk::api {
namespace {

using Kind = DeviceChoice::Kind;

DeviceChoice parse(std::string_view name, std::string_view source) {
  if (name == "auto") return {Kind::automatic};
  if (name == "cpu") return {Kind::cpu};
  if (name == "cuda") return {Kind::cuda};
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kPrefix.size(), end, ordinal);
    if (parsed.ptr == end && ordinal >= 0) return {Kind::cuda, ordinal};
  }
  fail(Fault::invalid_argument, "{} is '{}', but must be auto, cpu, cuda or cuda:N", source, name);
}

}  // namespace

DeviceChoice choose_device(const std::string& name) {
  if (!name.empty()) return parse(name, "the device");
  const char* const variable = std::getenv("KILN_DEVICE");
  return variable && *variable ? parse(variable, "KILN_DEVICE") : DeviceChoice{};
}

std::shared_ptr<Device> open_device(const DeviceChoice& choice, const DeviceOptions& options,
                                    Buffers buffers) {
  if (choice.kind == Kind::cpu) return open_cpu_device(options);
  try {
    return open_cuda_device(choice.ordinal, options);
  } catch (const Error& error) {
    if (choice.kind == Kind::cuda || error.fault() != Fault::device) throw;
    if (buffers == Buffers::callers && cuda::driver_sees_gpu()) {
      fail(Fault::device, "{}. To run on the CPU, with host addresses, set KILN_DEVICE=cpu",
           error.what());
    }
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      options.log(Severity::warning, str("running on the CPU: {}", error.what()));
    }
  }
  return open_cpu_device(options);
}

void record_event(void* event, Stream stream) {
  KILN_CUDA(cuEventRecord, static_cast<CUevent>(event), static_cast<CUstream>(stream));
}

}  // namespace tk::api
