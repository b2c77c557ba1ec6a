#include "cuda/run/patch_table.h"

#include <cstring>
#include <utility>

#include "cuda/driver/resources.h"

namespace tk::cuda {

Kernel PatchTable::kernel(const Environment& environment, const JitOptions& options) {
  constexpr const char* kSource = R"(#include "patch_nodes.cuh"
extern "C" __global__ void kiln_patch_nodes(const kiln::NodePatch* table) {
  kiln::patch_nodes(table);
}
)";
  return compile(environment.gpu, {"kiln_patch_nodes", kSource}, options);
}

bool PatchTable::sets_grid(const Executable::Call& call) {
  return call.launch->takes_spare_blocks && call.shape.cluster == 1;
}

PatchTable::PatchTable(const std::shared_ptr<const Gpu>& gpu, const Kernel& kernel,
                       LaunchGraph& graph, std::span<const Executable::Call* const> calls)
    : words_(calls.size() * sizeof(Entry) / 8) {
  for (const Executable::Call* call : calls) {
    entries_.push_back({.offset = static_cast<uint32_t>(parameter_offset(call->function)),
                        .first = static_cast<uint32_t>(words_.size()),
                        .count = static_cast<uint32_t>(call->argument_size() / 8)});
    words_.resize(words_.size() + entries_.back().count);
    patch(entries_.size() - 1, *call);
  }
  memory_ = allocate(gpu, 8 * words_.size());
  const void* table = memory_.get();
  const LaunchShape shape{.grid = {static_cast<unsigned>(calls.size()), 1, 1}, .block = {96, 1, 1}};
  node_ = graph.add(kernel.get(), shape, &table, {});
}

void PatchTable::name(size_t position, CUgraphDeviceNode node) { entries_[position].node = node; }

void PatchTable::patch(size_t position, const Executable::Call& call) {
  Entry& entry = entries_[position];
  entry.blocks = sets_grid(call) ? call.shape.grid[0] : 0;
  std::memcpy(words_.data() + entry.first, call.arguments.data(), call.argument_size());
  is_sent_ = false;
}

void PatchTable::send(CUstream stream) {
  if (is_sent_) return;
  std::memcpy(words_.data(), entries_.data(), entries_.size() * sizeof(Entry));
  // The driver has read pageable memory by the time that it returns.
  KILN_CUDA(cuMemcpyHtoDAsync, device_address(memory_.get()), words_.data(), 8 * words_.size(),
            stream);
  is_sent_ = true;
}

}  // namespace tk::cuda
