#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"

namespace tk::cuda {

/// C++20 source with one `extern "C" __global__` function called `name`. It includes the files of
/// `cuda/kernels/` by their bare names, as in `#include "scalar.cuh"`, and nothing else.
struct KernelSource {
  std::string name;
  std::string text;
};

/// A file of `cuda/kernels/`, embedded in the library. Both strings end in a zero byte.
struct KernelHeader {
  std::string_view name;
  std::string_view text;
};

std::span<const KernelHeader> kernel_headers();
/// Those that `text` includes, directly or not.
std::vector<KernelHeader> included_headers(std::string_view text);

/// Safe to share between threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// Its name, version and options: all of its own that the output depends on.
  virtual std::string identity() const = 0;
  /// Whether it knows `mma.sync` for 8-bit floats.
  virtual bool knows_float8_mma() const { return true; }
  /// The newest capability that it knows and that a GPU of `capability` can run.
  virtual int newest_target(int capability) const { return capability; }
  /// A module image for an architecture such as "sm_90a", or PTX for one such as "compute_80".
  /// Needs no GPU. A failure carries the log.
  virtual std::string compile(const KernelSource& source,
                              const std::string& architecture) const = 0;
};

/// Loaded on first use. Fails with `Fault::device` and what to install if it is not found.
const Compiler& nvrtc();

/// The installed compiler, or else NVRTC.
const Compiler& compiler();
/// For tests: `replacement` stands in for NVRTC, or no longer does if null.
void install_compiler(const Compiler* replacement);

/// Stands for the result of `compiler.compile(source, architecture)`.
Digest image_key(const Compiler& compiler, const KernelSource& source,
                 const std::string& architecture);

}  // namespace tk::cuda
