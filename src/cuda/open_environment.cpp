#include "cuda/open_environment.h"

#include <cstdlib>

#include "base/error.h"
#include "cuda/jit/compiler.h"

namespace tk::cuda {
namespace {

std::string version_of(const Arch& arch) {
  return str("{}.{}", arch.capability / 10, arch.capability % 10);
}

const Arch& row_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Arch& arch : architectures()) {
    if (names.emplace_back(version_of(arch)) == name) return arch;
  }
  fail(Fault::invalid_argument, "KILN_ARCH is '{}', but must be one of {}", name, join(names));
}

}  // namespace

Gpu usable(Gpu gpu) {
  if (const char* row = std::getenv("KILN_ARCH"); row != nullptr && *row != '\0')
    gpu = imitating(gpu, row_named(row));
  // Without a compiler the device is of no use, and `auto` must know that now. One that is older
  // than the GPU still gives PTX that it can run.
  const int wanted = gpu.ptx_capability != 0 ? gpu.ptx_capability : gpu.capability;
  if (const int known = compiler().newest_target(wanted); known != wanted)
    gpu.ptx_capability = known;
  gpu.has_float8_mma = gpu.arch().mma_float8 && compiler().knows_float8_mma();
  return gpu;
}

Environment open_environment(std::optional<int> ordinal, const DeviceOptions& options) {
  const std::shared_ptr<const Gpu> whole = open_gpu(ordinal);
  Environment environment{with_shared_limit(usable(*whole), options.shared_limit), options};
  if (!options.allocator) {
    environment.options.allocator = [gpu = environment.gpu](size_t size) {
      return allocate(gpu, size);
    };
  }
  // The libraries say neither how much shared memory their kernels take, nor what they need of a
  // GPU.
  if (environment.gpu->shared_per_block < whole->shared_per_block ||
      environment.gpu->capability != whole->capability) {
    environment.options.cublas = environment.options.cudnn = false;
  }
  const char* overlap = std::getenv("KILN_OVERLAP");
  environment.pdl =
      environment.gpu->arch().pdl && (overlap == nullptr || std::string_view(overlap) != "0");
  return environment;
}

}  // namespace tk::cuda
