#pragma once

#include <map>
#include <mutex>

#include "cuda/driver/jit.h"
#include "cuda/driver/resources.h"
#include "cuda/environment.h"
#include "plan/plan.h"

namespace tk::cuda {

/// The elements that the memory of a weight has room for. Where it costs little, a matrix has whole
/// blocks of 32 rows, which Hopper's kernels read without a test.
int64_t padded_count(const Buffer& weight);

/// An engine's constants on the device, each once for each layout. Safe to share between threads.
class Weights {
 public:
  explicit Weights(const Environment& environment) : environment_(environment) {}

  /// The addresses of a plan's weights, by buffer; null for the other buffers.
  std::vector<void*> place(const Plan& plan);
  size_t size() const;

 private:
  struct Entry {
    Tensor source;  ///< Keeps its address, which is in the key, from being used again.
    DeviceMemory memory;
  };
  /// The data's address, and the sizes and strides by which the layout walks it.
  using Key = std::tuple<const void*, DType, Ints, Ints>;

  void repack(const Key& key, const Tensor& tensor, void* to, CUstream stream);

  const Environment& environment_;
  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::map<std::string, Kernel> kernels_;
  DeviceMemory staging_;
  size_t staging_size_ = 0;
  size_t size_ = 0;
};

}  // namespace tk::cuda
