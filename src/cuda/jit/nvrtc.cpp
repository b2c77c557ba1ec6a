#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/shared_library.h"
#include "cuda/jit/compiler.h"

namespace tk::cuda {
namespace {

#define KILN_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)               \
  X(nvrtcGetErrorString)        \
  X(nvrtcCreateProgram)         \
  X(nvrtcDestroyProgram)        \
  X(nvrtcCompileProgram)        \
  X(nvrtcGetProgramLogSize)     \
  X(nvrtcGetProgramLog)         \
  X(nvrtcGetNumSupportedArchs)  \
  X(nvrtcGetSupportedArchs)     \
  X(nvrtcGetPTXSize)            \
  X(nvrtcGetPTX)                \
  X(nvrtcGetCUBINSize)          \
  X(nvrtcGetCUBIN)

/// A cubin needs a driver of its compiler's major version or later.
int newest_usable_major() {
  try {
    int version = 0;
    KILN_CUDA(cuDriverGetVersion, &version);
    return version / 1000;
  } catch (const Error&) {
    return CUDA_VERSION / 1000;
  }
}

SharedLibrary open_nvrtc() {
  constexpr int kOldestMajor = 12;
  const int newest = newest_usable_major();
  for (int major = newest; major >= kOldestMajor; --major) {
    if (const auto library = SharedLibrary::open(str("libnvrtc.so.{}", major))) return *library;
  }
  fail(
      Fault::device,
      "NVRTC, which compiles the GPU kernels, was not found: install libnvrtc.so.{0} with the CUDA "
      "{0} toolkit or NVIDIA's Python package for it, or set CUDA_HOME to where it is",
      newest);
}

class Nvrtc final : public Compiler {
 public:
  Nvrtc() {
    const SharedLibrary library = open_nvrtc();
#define KILN_LOAD(name) \
  if (!library.find(#name, name)) fail(Fault::device, "the NVRTC library has no {}", #name);
    KILN_NVRTC_FUNCTIONS(KILN_LOAD)
#undef KILN_LOAD

    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor), "nvrtcVersion");
    library.preload_sibling(str("libnvrtc-builtins.so.{}.{}", major, minor));

    const int version = 100 * major + minor;
    knows_float8_mma_ = version >= 1204;
    if (version >= 1204) options_.push_back("--minimal");
    // The runtime cache is the one place where compiled kernels are kept.
    if (version >= 1209) options_.push_back("--no-cache");
    if (secure_getenv("KILN_DUMP_KERNELS") != nullptr) options_.push_back("--generate-line-info");
    identity_ = str("NVRTC {}.{} {}", major, minor, join(options_, " "));
  }

  std::string identity() const override { return identity_; }
  bool knows_float8_mma() const override { return knows_float8_mma_; }

  int newest_target(int capability) const override {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
    std::vector<int> known(count);
    check(nvrtcGetSupportedArchs(known.data()), "nvrtcGetSupportedArchs");
    std::erase_if(known, [=](int target) { return target > capability; });
    return known.empty() ? capability : std::ranges::max(known);
  }

  std::string compile(const KernelSource& source, const std::string& architecture) const override {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const KernelHeader& header : kernel_headers()) {
      names.push_back(header.name.data());
      texts.push_back(header.text.data());
    }
    nvrtcProgram program = nullptr;
    check(nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                             static_cast<int>(names.size()), texts.data(), names.data()),
          "nvrtcCreateProgram");
    const std::unique_ptr<nvrtcProgram, decltype(nvrtcDestroyProgram)> owner(&program,
                                                                             nvrtcDestroyProgram);

    const std::string target = "--gpu-architecture=" + architecture;
    std::vector<const char*> options = options_;
    options.push_back(target.c_str());
    const nvrtcResult result =
        nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
    if (result != NVRTC_SUCCESS) {
      // Kernel source is ours, so an error in it is our bug.
      fail(result == NVRTC_ERROR_COMPILATION ? Fault::internal : Fault::device,
           "NVRTC cannot compile the kernel {} for {} ({}):\n{}", source.name, architecture,
           nvrtcGetErrorString(result), log_of(program));
    }

    const bool is_ptx = architecture.starts_with("compute_");
    size_t size = 0;
    check((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size), "sizing a kernel");
    std::string image(size, '\0');
    check((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image.data()), "fetching a kernel");
    return image;
  }

 private:
  void check(nvrtcResult result, const char* call) const {
    if (result == NVRTC_SUCCESS) return;
    fail(Fault::device, "{} failed: {}", call, nvrtcGetErrorString(result));
  }

  std::string log_of(nvrtcProgram program) const {
    size_t size = 0;
    check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
    if (log.ends_with('\0')) log.pop_back();
    return log;
  }

  KILN_NVRTC_FUNCTIONS(KILN_FUNCTION_POINTER)

  // Warning 186 is for comparing an unsigned value with zero, as templates do.
  std::vector<const char*> options_ = {"--std=c++20", "--device-as-default-execution-space",
                                       "--diag-suppress=186"};
  std::string identity_;
  bool knows_float8_mma_ = false;
};

}  // namespace

const Compiler& nvrtc() {
  // Never destroyed, since a thread may be compiling while the process exits.
  static const Compiler* const instance = new Nvrtc;
  return *instance;
}

}  // namespace tk::cuda
