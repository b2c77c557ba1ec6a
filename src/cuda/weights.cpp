#include "cuda/weights.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/driver/launch.h"

namespace tk::cuda {
namespace {

constexpr int kThreads = 256;

/// Mirrors `Repack` in `kernels/repack.cuh`.
struct RepackArguments {
  const void* from;
  void* to;
  int64_t count;
  int64_t rank;
  std::array<int64_t, kMaxRank> sizes;
  std::array<int64_t, kMaxRank> strides;
};

KernelSource repack_source(DType dtype, bool wide) {
  return {"kiln_repack", str("namespace kiln {{\nusing Index = {};\n}}\n#include \"repack.cuh\"\n"
                             "extern \"C\" __global__ void kiln_repack(const "
                             "kiln::Repack<kiln::u{}> repack) {{ repack.run(); }}\n",
                             wide ? "long long" : "int", bit_width(dtype))};
}

/// The sizes of a layout's axes from the innermost out, and their strides in the row-major tensor.
/// Axes that stay neighbours are merged, so a layout that moves nothing has one axis at most.
std::pair<Ints, Ints> walk(const Ints& shape, const AxisOrder& order) {
  Ints sizes;
  Ints strides;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] == 1) continue;
    const int64_t stride = element_count(std::span(shape).subspan(*axis + 1));
    if (!sizes.empty() && stride == sizes.back() * strides.back()) {
      sizes.back() *= shape[*axis];
    } else {
      sizes.push_back(shape[*axis]);
      strides.push_back(stride);
    }
  }
  return {sizes, strides};
}

}  // namespace

int64_t padded_count(const Buffer& weight) {
  const Tensor& tensor = *weight.value.constant();
  for (const int64_t axis : weight.order) {
    const int64_t rows = tensor.shape()[axis];
    if (rows <= 1) continue;
    const int64_t extra = tensor.size() / rows * (-rows & 31);
    return tensor.size() +
           (rows >= 8 && extra <= std::max<int64_t>(tensor.size() / 8, 1 << 16) ? extra : 0);
  }
  return tensor.size();
}

std::vector<void*> Weights::place(const Plan& plan) {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(*environment_.gpu);
  const RelaxedCapture relaxed;
  const SharedStream stream = create_stream(environment_.gpu);
  std::vector<void*> addresses(plan.buffers.size());
  for (size_t id = 0; id < addresses.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home != Buffer::Home::weight || buffer.value.constant()->size() == 0) continue;
    const Tensor& tensor = *buffer.value.constant();
    auto [sizes, strides] = walk(tensor.shape(), buffer.order);
    const bool moves = sizes.size() > 1;
    sizes.push_back(padded_count(buffer));
    const Key key{tensor.bytes().data(), tensor.dtype(), sizes, strides};
    auto entry = entries_.find(key);
    if (entry == entries_.end()) {
      // Types under 8 bits are written a word at a time.
      const size_t size = (byte_size(tensor.dtype(), padded_count(buffer)) + 3) / 4 * 4;
      const DeviceMemory memory = environment_.options.allocator(size);
      KILN_CUDA(cuMemsetD8Async, device_address(memory.get()), 0, size, stream.get());
      if (moves) {
        repack(key, tensor, memory.get(), stream.get());
      } else {
        KILN_CUDA(cuMemcpyHtoDAsync, device_address(memory.get()), tensor.bytes().data(),
                  tensor.bytes().size(), stream.get());
      }
      entry = entries_.emplace(key, Entry{tensor, memory}).first;
      size_ += size;
    }
    addresses[id] = entry->second.memory.get();
  }
  KILN_CUDA(cuStreamSynchronize, stream.get());
  staging_.reset();
  staging_size_ = 0;
  return addresses;
}

void Weights::repack(const Key& key, const Tensor& tensor, void* to, CUstream stream) {
  const size_t size = tensor.bytes().size();
  if (size > staging_size_) {
    KILN_CUDA(cuStreamSynchronize, stream);
    staging_.reset();
    staging_size_ = 0;
    staging_ = environment_.options.allocator(size);
    staging_size_ = size;
  }
  KILN_CUDA(cuMemcpyHtoDAsync, device_address(staging_.get()), tensor.bytes().data(), size, stream);

  const auto& [data, dtype, sizes, strides] = key;
  RepackArguments arguments{staging_.get(), to, tensor.size(), std::ssize(strides)};
  std::copy_n(sizes.begin(), strides.size(), arguments.sizes.begin());
  std::copy(strides.begin(), strides.end(), arguments.strides.begin());
  const KernelSource source = repack_source(dtype, tensor.size() >= 1 << 30);
  Kernel& kernel = kernels_[source.text];
  if (!kernel) kernel = compile(environment_.gpu, source);
  const auto blocks = static_cast<unsigned>((tensor.size() + kThreads - 1) / kThreads);
  launch(kernel.get(), {.grid = {blocks, 1, 1}, .block = {kThreads, 1, 1}}, &arguments, stream);
}

size_t Weights::size() const {
  const std::scoped_lock lock(mutex_);
  return size_;
}

}  // namespace tk::cuda
