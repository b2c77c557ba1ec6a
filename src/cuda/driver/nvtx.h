#pragma once

// Ranges for Nsight Systems and other tools, in the NVTX domain "Tensorkiln". NVTX is only headers:
// it loads the tool that NVTX_INJECTION64_PATH names, and does nothing if there is none.

namespace tk::cuda {

/// Whether a tool takes the ranges. Without one they are not worth naming.
bool is_nvtx_observed();

/// Lasts until the end of the scope.
class NvtxRange {
 public:
  /// Null makes no range.
  explicit NvtxRange(const char* name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();

 private:
  bool is_open_;
};

}  // namespace tk::cuda
