// The emulator under the names of NVIDIA's libraries, for programs that cannot call `install`:
//
//   LD_LIBRARY_PATH=build/emulator build/bin/kiln run model.onnx --device cuda ...

#include <nvrtc.h>

#include "cuda/driver/driver.h"
#include "cuda/jit/compiler.h"
#include "emulator/emulator.h"
#include "emulator/host_compiler.h"

namespace {

const tk::cuda::Driver& table() {
  [[maybe_unused]] static const bool installed = (tk::emulator::install(), true);
  return tk::cuda::driver();
}

}  // namespace

#define KILN_EXPORT extern "C" __attribute__((visibility("default")))

// Each is an indirect function, which `dlsym` resolves to the entry of the table.
#define KILN_FORWARD(name)                                               \
  extern "C" decltype(&(name)) resolve_##name() { return table().name; } \
  KILN_EXPORT decltype(name) name __attribute__((ifunc("resolve_" #name)));
KILN_DRIVER_FUNCTIONS(KILN_FORWARD)

struct _nvrtcProgram {
  tk::cuda::KernelSource source;
  std::string output;  ///< The image, or else the log.
};

/// One that no real NVRTC has, to keep the entries of a runtime cache apart.
KILN_EXPORT nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = 0;
  return NVRTC_SUCCESS;
}

KILN_EXPORT const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "in the emulator"; }

/// The headers are ignored: this library embeds the same ones.
KILN_EXPORT nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text,
                                           const char* file, int /*count*/,
                                           const char* const* /*headers*/,
                                           const char* const* /*names*/) {
  const std::string name = file;
  *program = new _nvrtcProgram{{name.substr(0, name.rfind('.')), text}};
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count,
                                            const char* const* options) {
  constexpr std::string_view kPrefix = "--gpu-architecture=";
  std::string architecture;
  for (const std::string_view option : std::span(options, static_cast<size_t>(count))) {
    if (option.starts_with(kPrefix)) architecture = option.substr(kPrefix.size());
  }
  try {
    program->output = tk::emulator::host_compiler().compile(program->source, architecture);
    return NVRTC_SUCCESS;
  } catch (const std::exception& error) {
    program->output = error.what();
    return NVRTC_ERROR_COMPILATION;
  }
}

KILN_EXPORT nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->output.size();
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  program->output.copy(image, program->output.size());
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* /*size*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}

KILN_EXPORT nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* /*text*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}

KILN_EXPORT nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 2;
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcGetSupportedArchs(int* capabilities) {
  capabilities[0] = 75;
  capabilities[1] = 80;
  return NVRTC_SUCCESS;
}

KILN_EXPORT nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return nvrtcGetCUBINSize(program, size);
}

KILN_EXPORT nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return nvrtcGetCUBIN(program, log);
}
