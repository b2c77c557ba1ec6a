#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cuda/driver/arch.h"
#include "cuda/driver/driver.h"

namespace tk::cuda {

/// The bytes that the driver takes for each block, beside those of the kernel.
constexpr int kDriversSharedMemory = 1024;

/// A GPU, and the context in which we use it.
struct Gpu {
  const Driver* driver = nullptr;  ///< The table that it was opened through.
  CUcontext context = nullptr;
  CUdevice device = 0;
  std::string name;
  int capability = 0;  ///< 90 for compute capability 9.0.
  int multiprocessors = 0;
  int shared_per_block = 0;  ///< The most bytes of shared memory that one block can have.
  int shared_per_multiprocessor = 0;
  int driver_version = 0;       ///< 13000 for CUDA 13.0.
  bool has_float8_mma = false;  ///< Its tensor cores take 8-bit floats, and the compiler knows how.
  /// If not 0, kernels are compiled to PTX for this capability, and the driver does the rest.
  int ptx_capability = 0;

  const Arch& arch() const { return *find_arch(capability); }
  bool has_mma(DType dtype) const {
    return arch().has_mma(dtype) && (has_float8_mma || bit_width(dtype) > 8 || !is_float(dtype));
  }
};

/// Takes the caller's current context, unless there is none or it is on another GPU than `ordinal`;
/// then the primary context, which then lives as long as the process. Fails with `Fault::device`
/// and the reason if there is no such GPU or it is too old.
std::shared_ptr<const Gpu> open_gpu(std::optional<int> ordinal = {});

/// The same GPU, on which a block takes at most `limit` bytes of shared memory, the driver's too.
std::shared_ptr<const Gpu> with_shared_limit(Gpu gpu, size_t limit);

/// The same GPU with the tactics and within the limits of another row.
Gpu imitating(Gpu gpu, const Arch& arch);

/// What to compile for, as in "sm_80", "sm_90a" or, for PTX, "compute_75".
std::string architecture(const Gpu& gpu);

/// Makes a context current on this thread until the end of the scope. Cheap if it already is.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver* pushed_by_ = nullptr;
};

/// Lets this thread allocate, free and load without breaking a stream capture, its own or another
/// thread's, until the end of the scope.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& table = driver());
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tk::cuda
