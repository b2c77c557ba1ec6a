#include "cuda/run/executable.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "cuda/driver/resources.h"
#include "cuda/vendor/vendor_tactic.h"

namespace tk::cuda {
namespace {

void encode(const TensorMap& map, const Ints& extents, int64_t element_size, void* address,
            CUtensorMap* to) {
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 4> strides{};
  std::array<cuuint32_t, 5> box{};
  std::array<cuuint32_t, 5> steps = {1, 1, 1, 1, 1};
  const auto first_stride = extents.begin() + std::ssize(map.sizes);
  std::copy(extents.begin(), first_stride, sizes.begin());
  std::transform(first_stride, extents.end(), strides.begin(),
                 [=](int64_t stride) { return element_size * stride; });
  std::copy(map.box.begin(), map.box.end(), box.begin());
  const auto rank = static_cast<cuuint32_t>(map.sizes.size());
  const auto type =
      element_size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const int64_t row_size = box[0] * element_size;
  const CUtensorMapSwizzle swizzle = row_size == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_size == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                      : CU_TENSOR_MAP_SWIZZLE_32B;
  if (const auto& im2col = map.im2col) {
    std::copy(im2col->steps.begin(), im2col->steps.end(), steps.begin() + 1);
    KILN_CUDA(cuTensorMapEncodeIm2col, to, type, rank, address, sizes.data(), strides.data(),
              im2col->lower.data(), im2col->upper.data(), box[0], box[1], steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    KILN_CUDA(cuTensorMapEncodeTiled, to, type, rank, address, sizes.data(), strides.data(),
              box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
}

Ints extents_of(const TensorMap& map, const Bindings& bindings) {
  Ints extents = bindings.evaluate(map.sizes);
  for (const Dim& stride : map.strides) extents.push_back(bindings.evaluate(stride));
  return extents;
}

}  // namespace

bool CompiledTactic::serves(const Bindings& bindings) const {
  for (const Launch& launch : launches) {
    for (const TensorMap& map : launch.maps) {
      if (std::ranges::min(extents_of(map, bindings)) <= 0) return false;
    }
  }
  return true;
}

bool CompiledTactic::ready() const {
  return std::all_of(kernels.begin(), kernels.end(),
                     [](const Kernel& kernel) { return !kernel || kernel.ready(); });
}

std::shared_ptr<const CompiledTactic> compile_tactic(const Environment& environment,
                                                     const Candidate& candidate,
                                                     const JitOptions& options) {
  CompiledTactic tactic{candidate.name, candidate.make()};
  for (Launch& launch : tactic.launches) {
    tactic.kernels.push_back(
        launch.vendor ? Kernel() : compile(environment.gpu, std::move(launch.source), options));
  }
  return std::make_shared<const CompiledTactic>(std::move(tactic));
}

void await_tactics(const CompiledTactics& tactics, const Progress& progress) {
  int done = 0;
  for (const auto& tactic : tactics) {
    if (tactic) {
      for (const Kernel& kernel : tactic->kernels) {
        if (kernel) kernel.get();
      }
    }
    if (progress) progress("compiling kernels", ++done, static_cast<int>(tactics.size()));
  }
}

Executable::Executable(const Environment& environment, const Plan& plan, CompiledTactics tactics,
                       const Bindings& bindings, bool in_one_stream)
    : environment_(environment),
      plan_(plan),
      tactics_(std::move(tactics)),
      pdl_(environment.pdl && in_one_stream) {
  for (size_t step = 0; step < tactics_.size(); ++step) {
    const CompiledTactic* tactic = tactics_[step].get();
    if (tactic == nullptr) continue;
    for (size_t i = 0; i < tactic->launches.size(); ++i)
      add_call(step, tactic->launches[i], tactic->kernels[i], bindings);
  }
}

void Executable::add_call(size_t step, const Launch& launch, const Kernel& kernel,
                          const Bindings& bindings) {
  Call call{.launch = &launch, .step = step};
  call.addresses.resize(launch.maps.size() + launch.pointers.size() + (launch.vendor ? 1 : 0));
  if (!launch.vendor) {
    const int64_t blocks = bindings.evaluate(launch.blocks);
    if (blocks == 0) return;
    if (blocks > INT32_MAX)
      fail(Fault::unsupported, "a kernel needs {} blocks, which is past CUDA's limit", blocks);
    call.function = kernel.get();
    call.shape = {.grid = {static_cast<unsigned>(blocks), 1, 1},
                  .block = {static_cast<unsigned>(launch.threads), 1, 1},
                  .shared_size = static_cast<unsigned>(launch.shared_size),
                  .cluster = static_cast<unsigned>(launch.cluster),
                  .pdl = pdl_ && !calls_.empty() && !calls_.back().launch->vendor};
    for (const TensorMap& map : launch.maps) call.extents.push_back(extents_of(map, bindings));
    const Ints sizes = bindings.evaluate(launch.sizes);
    const size_t before_sizes =
        launch.maps.size() * sizeof(CUtensorMap) + launch.pointers.size() * sizeof(void*);
    call.arguments.resize((before_sizes + sizes.size() * sizeof(int64_t)) / sizeof(Line) + 1);
    std::copy(sizes.begin(), sizes.end(),
              reinterpret_cast<int64_t*>(call.arguments.data()) + before_sizes / sizeof(int64_t));
  }
  calls_.push_back(std::move(call));
}

void Executable::bind(const Placement& placement) {
  for (Call& call : calls_) {
    size_t slot = 0;
    const auto record = [&](void* address) {
      call.stale |= std::exchange(call.addresses[slot++], address) != address;
      stale_ |= call.stale;
    };
    const auto resolve = [&](const Address& address) -> void* {
      if (address.buffer == Address::kStatus) return placement.status;
      if (address.buffer < 0) return nullptr;
      const DType dtype = plan_.buffers[address.buffer].dtype();
      return static_cast<std::byte*>(placement.buffers[address.buffer]) +
             byte_size(dtype, address.position);
    };
    auto* next = reinterpret_cast<std::byte*>(call.arguments.data());
    for (const TensorMap& map : call.launch->maps) {
      void* address = resolve(map.base);
      if (address != call.addresses[slot]) {
        CUtensorMap encoded;
        encode(map, call.extents[slot], byte_size(plan_.buffers[map.base.buffer].value.dtype(), 1),
               address, &encoded);
        std::memcpy(next, &encoded, sizeof(encoded));
      }
      record(address);
      next += sizeof(CUtensorMap);
    }
    for (const Address& pointer : call.launch->pointers) record(resolve(pointer));
    if (call.launch->vendor) {
      record(placement.workspace);
    } else {
      std::copy(call.addresses.begin() + std::ssize(call.launch->maps), call.addresses.end(),
                reinterpret_cast<void**>(next));
    }
  }
}

void Executable::issue(const Call& call, CUstream stream) {
  const std::vector<void*>& at = call.addresses;
  if (call.launch->vendor) {
    call.launch->vendor->run({at[0], at[1], at[2], at[3], at[4]}, stream);
  } else {
    launch(call.function, call.shape, call.arguments.data(), stream);
  }
}

void Executable::enqueue(CUstream stream) const {
  for (const Call& call : calls_) issue(call, stream);
}

void Executable::enqueue_step(size_t step, CUstream stream) const {
  auto call = std::partition_point(calls_.begin(), calls_.end(),
                                   [&](const Call& other) { return other.step < step; });
  for (; call != calls_.end() && call->step == step; ++call) issue(*call, stream);
}

void Executable::update_graph() {
  // A library's nodes are not ours to patch, so they are recorded again.
  const auto is_library = [](const Call& call) { return call.stale && call.launch->vendor; };
  if (graph_ && std::none_of(calls_.begin(), calls_.end(), is_library)) {
    for (const Call& call : calls_) {
      if (call.stale) graph_->patch(call.node, call.function, call.shape, call.arguments.data());
    }
    return;
  }
  const SharedStream stream = create_stream(environment_.gpu);
  std::vector<CUgraphNode> nodes;
  const auto record = [&] {
    for (const Call& call : calls_) {
      issue(call, stream.get());
      nodes.push_back(call.launch->vendor ? nullptr : last_captured_node(stream.get()));
    }
  };
  if (!graph_) {
    graph_.emplace(environment_.gpu, stream.get(), record);
  } else if (graph_->update(stream.get(), record)) {
    return;
  }
  for (size_t i = 0; i < calls_.size(); ++i) calls_[i].node = nodes[i];
}

void Executable::replay(CUstream stream) {
  if (calls_.empty()) return;
  if (!graph_ || stale_) {
    update_graph();
    for (Call& call : calls_) call.stale = false;
    stale_ = false;
  }
  if (graph_) graph_->launch(stream);
}

}  // namespace tk::cuda
