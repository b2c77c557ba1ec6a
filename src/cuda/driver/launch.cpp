#include "cuda/driver/launch.h"

#include "base/error.h"
#include "cuda/driver/resources.h"

namespace tk::cuda {
namespace {

std::shared_ptr<CUgraph_st> record(const std::shared_ptr<const Gpu>& gpu, CUstream stream,
                                   const std::function<void()>& enqueue) {
  // Relaxed, so that what the caller's other threads do meanwhile neither fails nor breaks this.
  KILN_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  KILN_CUDA(cuStreamEndCapture, stream, &graph);
  return own(gpu, graph, &Driver::cuGraphDestroy);
}

}  // namespace

void launch(CUfunction function, const LaunchShape& shape, const void* arguments, CUstream stream) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.pdl) {
    CUlaunchAttribute& attribute = attributes[count++];
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    CUlaunchAttribute& attribute = attributes[count++];
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = {shape.cluster, 1, 1};
  }
  const CUlaunchConfig config{
      .gridDimX = shape.grid[0],
      .gridDimY = shape.grid[1],
      .gridDimZ = shape.grid[2],
      .blockDimX = shape.block[0],
      .blockDimY = shape.block[1],
      .blockDimZ = shape.block[2],
      .sharedMemBytes = shape.shared_size,
      .hStream = stream,
      .attrs = count > 0 ? attributes.data() : nullptr,
      .numAttrs = count,
  };
  void* parameter = const_cast<void*>(arguments);
  KILN_CUDA(cuLaunchKernelEx, &config, function, &parameter, nullptr);
}

int resident_blocks(CUfunction function, const LaunchShape& shape) {
  int blocks = 0;
  KILN_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, function,
            static_cast<int>(shape.block[0] * shape.block[1] * shape.block[2]), shape.shared_size);
  return blocks;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  KILN_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUgraphNode last_captured_node(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  // The driver refuses a query that would drop edge data.
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  KILN_CUDA(cuStreamGetCaptureInfo_v3, stream, &status, nullptr, nullptr, &nodes, &edges, &count);
  KILN_ASSERT(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1);
  return nodes[0];
}

LaunchGraph::LaunchGraph(std::shared_ptr<const Gpu> gpu, CUstream stream,
                         const std::function<void()>& enqueue)
    : gpu_(std::move(gpu)) {
  instantiate(record(gpu_, stream, enqueue));
}

void LaunchGraph::launch(CUstream stream) const {
  KILN_CUDA(cuGraphLaunch, executable_.get(), stream);
}

void LaunchGraph::patch(CUgraphNode node, CUfunction function, const LaunchShape& shape,
                        const void* arguments) {
  void* parameter = const_cast<void*>(arguments);
  const CUDA_KERNEL_NODE_PARAMS parameters{
      .func = function,
      .gridDimX = shape.grid[0],
      .gridDimY = shape.grid[1],
      .gridDimZ = shape.grid[2],
      .blockDimX = shape.block[0],
      .blockDimY = shape.block[1],
      .blockDimZ = shape.block[2],
      .sharedMemBytes = shape.shared_size,
      .kernelParams = &parameter,
  };
  KILN_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), node, &parameters);
}

bool LaunchGraph::update(CUstream stream, const std::function<void()>& enqueue) {
  auto graph = record(gpu_, stream, enqueue);
  const RelaxedCapture relaxed;
  CUgraphExecUpdateResultInfo info{};
  const CUresult result = driver().cuGraphExecUpdate(executable_.get(), graph.get(), &info);
  if (result == CUDA_SUCCESS) return true;
  if (result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) check(result, "cuGraphExecUpdate");
  instantiate(std::move(graph));
  return false;
}

void LaunchGraph::instantiate(std::shared_ptr<CUgraph_st> graph) {
  const RelaxedCapture relaxed;
  CUgraphExec executable = nullptr;
  KILN_CUDA(cuGraphInstantiate, &executable, graph.get(), 0);
  executable_ = own(gpu_, executable, &Driver::cuGraphExecDestroy);
  graph_ = std::move(graph);
}

}  // namespace tk::cuda
