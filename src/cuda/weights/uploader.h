#pragma once

#include <map>

#include "cuda/driver/environment.h"
#include "cuda/driver/resources.h"
#include "cuda/jit/jit.h"
#include "plan/plan.h"
#include "runtime/device_weights.h"

namespace tk::cuda {

/// How a weight lies in memory.
struct WeightLayout {
  /// The sizes of its axes from the innermost out, and their strides in the row-major tensor. Axes
  /// that stay neighbours are merged, so a layout that moves nothing has one axis at most.
  Ints sizes;
  Ints strides;
  size_t byte_size = 0;  ///< With padding, which is zero.

  static WeightLayout of(const Tensor& tensor, const AxisOrder& order, int64_t padded_count);
  bool moves() const { return sizes.size() > 1; }
};

struct Upload {
  Tensor from;
  const WeightLayout* layout;
  void* to;
  bool is_on_host;                     ///< Whether `to` is page-locked host memory.
  const WeightReader* read = nullptr;  ///< Is asked for the bytes of `from` first.
};

/// Puts tensors into their layouts, which the GPU does far faster than the host. The GPU's context
/// must be current.
class Uploader {
 public:
  explicit Uploader(const Environment& environment) : environment_(environment) {}
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader();

  /// Compiles and allocates all that it needs before it writes anything.
  void enqueue(const std::vector<Upload>& uploads, const JitOptions& options, CUstream stream);
  /// Waits for what was enqueued, and releases the memory that it passed through.
  void finish();

 private:
  void repack(const Upload& upload, void* to, CUstream stream);

  const Environment& environment_;
  std::map<std::string, Kernel> kernels_;
  DeviceMemory plain_;   ///< Holds a tensor that is to be repacked.
  DeviceMemory packed_;  ///< Holds one that is on its way back to the host.
  SharedEvent is_done_;
};

}  // namespace tk::cuda
