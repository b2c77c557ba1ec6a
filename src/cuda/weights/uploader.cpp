#include "cuda/weights/uploader.h"

#include <algorithm>

#include "base/pages.h"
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

KernelSource repack_source(const Tensor& tensor) {
  const bool index64 = tensor.size() >= 1 << 30;
  return {"kiln_repack", str("namespace kiln {{\nusing Index = {};\n}}\n#include \"repack.cuh\"\n"
                             "extern \"C\" __global__ void kiln_repack(const "
                             "kiln::Repack<kiln::u{}> repack) {{ repack.run(); }}\n",
                             index64 ? "long long" : "int", bit_width(tensor.dtype()))};
}

void copy_in(void* to, const Upload& upload, CUstream stream) {
  const Bytes& from = upload.from.bytes();
  if (upload.read && (*upload.read)(to, from)) return;
  KILN_CUDA(cuMemcpyHtoDAsync, device_address(to), from.data(), from.size(), stream);
}

}  // namespace

WeightLayout WeightLayout::of(const Tensor& tensor, const AxisOrder& order, int64_t padded_count) {
  const Ints& shape = tensor.shape();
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
  // Types under 8 bits are written a word at a time.
  const size_t size = (tk::byte_size(tensor.dtype(), padded_count) + 3) / 4 * 4;
  return {sizes, strides, size};
}

Uploader::~Uploader() {
  if (!is_done_) return;
  release(*environment_.gpu, [&](const Driver& cuda) { cuda.cuEventSynchronize(is_done_.get()); });
}

void Uploader::enqueue(const std::vector<Upload>& uploads, const JitOptions& options,
                       CUstream stream) {
  finish();
  size_t plain_size = 0;
  size_t packed_size = 0;
  for (const Upload& upload : uploads) {
    if (upload.is_on_host) packed_size = std::max(packed_size, upload.layout->byte_size);
    if (!upload.layout->moves()) continue;
    plain_size = std::max(plain_size, upload.from.bytes().size());
    const KernelSource source = repack_source(upload.from);
    if (kernels_.contains(source.text)) continue;
    const Kernel kernel = compile(environment_.gpu, source, options);
    kernel.get();
    kernels_[source.text] = kernel;
  }
  DeviceMemory plain = plain_size > 0 ? environment_.options.allocator(plain_size) : nullptr;
  DeviceMemory packed = packed_size > 0 ? environment_.options.allocator(packed_size) : nullptr;
  is_done_ = create_event(environment_.gpu, EventUse::ordering);
  plain_ = std::move(plain);
  packed_ = std::move(packed);

  for (const Upload& upload : uploads) {
    const size_t size = upload.layout->byte_size;
    void* const to = upload.is_on_host ? packed_.get() : upload.to;
    KILN_CUDA(cuMemsetD8Async, device_address(to), 0, size, stream);
    upload.layout->moves() ? repack(upload, to, stream) : copy_in(to, upload, stream);
    if (!upload.is_on_host) continue;
    KILN_CUDA(cuMemcpyDtoHAsync, upload.to, device_address(to), size, stream);
    spill(upload.from.bytes());  // The copy has brought it back into memory.
  }
  KILN_CUDA(cuEventRecord, is_done_.get(), stream);
}

void Uploader::finish() {
  if (is_done_) KILN_CUDA(cuEventSynchronize, is_done_.get());
  is_done_.reset();
  plain_.reset();
  packed_.reset();
}

void Uploader::repack(const Upload& upload, void* to, CUstream stream) {
  const Tensor& tensor = upload.from;
  const WeightLayout& layout = *upload.layout;
  copy_in(plain_.get(), upload, stream);
  RepackArguments arguments{plain_.get(), to, tensor.size(), std::ssize(layout.strides)};
  std::ranges::copy(layout.sizes, arguments.sizes.begin());
  std::ranges::copy(layout.strides, arguments.strides.begin());
  const auto blocks = static_cast<unsigned>((tensor.size() + kThreads - 1) / kThreads);
  launch(kernels_.at(repack_source(tensor).text).get(),
         {.grid = {blocks, 1, 1}, .block = {kThreads, 1, 1}}, &arguments, stream);
}

}  // namespace tk::cuda
