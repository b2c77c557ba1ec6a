#include "cuda/driver/launch.h"

#include "base/error.h"
#include "cuda/driver/resources.h"

namespace tk::cuda {
namespace {

CUDA_KERNEL_NODE_PARAMS node_parameters(CUfunction function, const LaunchShape& shape,
                                        const void** arguments) {
  return {.func = function,
          .gridDimX = shape.grid[0],
          .gridDimY = shape.grid[1],
          .gridDimZ = shape.grid[2],
          .blockDimX = shape.block[0],
          .blockDimY = shape.block[1],
          .blockDimZ = shape.block[2],
          .sharedMemBytes = shape.shared_size,
          .kernelParams = const_cast<void**>(arguments)};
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

size_t parameter_offset(CUfunction function) {
  if (driver().cuFuncGetParamInfo == nullptr) fail(Fault::device, "the driver is before CUDA 12.4");
  size_t offset = 0;
  size_t size = 0;
  KILN_CUDA(cuFuncGetParamInfo, function, 0, &offset, &size);
  return offset;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  KILN_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

LaunchGraph::LaunchGraph(std::shared_ptr<const Gpu> gpu, const CUaccessPolicyWindow& window)
    : gpu_(std::move(gpu)), window_(window) {
  CUgraph graph = nullptr;
  KILN_CUDA(cuGraphCreate, &graph, 0);
  graph_ = own(gpu_, graph, &Driver::cuGraphDestroy);
}

CUgraphNode LaunchGraph::add(CUfunction function, const LaunchShape& shape, const void* arguments,
                             std::span<const CUgraphNode> after) {
  KILN_ASSERT(!executable_);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(function, shape, &arguments);
  KILN_CUDA(cuGraphAddKernelNode, &latest_, graph_.get(), nullptr, 0, &parameters);
  if (shape.cluster > 1) {
    const CUkernelNodeAttrValue value{.clusterDim = {shape.cluster, 1, 1}};
    KILN_CUDA(cuGraphKernelNodeSetAttribute, latest_, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
              &value);
  }
  if (window_.num_bytes > 0) {
    const CUkernelNodeAttrValue value{.accessPolicyWindow = window_};
    KILN_CUDA(cuGraphKernelNodeSetAttribute, latest_, CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
              &value);
  }
  constexpr CUgraphEdgeData kOverlapping{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                         .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  for (const CUgraphNode& prior : after) {
    KILN_CUDA(cuGraphAddDependencies_v2, graph_.get(), &prior, &latest_,
              shape.pdl ? &kOverlapping : nullptr, 1);
  }
  return latest_;
}

CUgraphNode LaunchGraph::append(CUfunction function, const LaunchShape& shape,
                                const void* arguments) {
  CUgraphNode prior = latest_;
  return add(function, shape, arguments, {&prior, prior == nullptr ? 0U : 1U});
}

CUgraphDeviceNode LaunchGraph::let_kernels_patch(CUgraphNode node) {
  KILN_ASSERT(!executable_);
  CUkernelNodeAttrValue value{.deviceUpdatableKernelNode = {.deviceUpdatable = 1}};
  KILN_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
            &value);
  if (value.deviceUpdatableKernelNode.devNode == nullptr)
    fail(Fault::device, "the driver does not let kernels patch a graph");
  return value.deviceUpdatableKernelNode.devNode;
}

CUgraphExec LaunchGraph::executable() {
  if (!executable_) {
    const RelaxedCapture relaxed;
    CUgraphExec made = nullptr;
    KILN_CUDA(cuGraphInstantiate, &made, graph_.get(), 0);
    executable_ = own(gpu_, made, &Driver::cuGraphExecDestroy);
  }
  return executable_.get();
}

void LaunchGraph::upload(CUstream stream) { KILN_CUDA(cuGraphUpload, executable(), stream); }

void LaunchGraph::launch(CUstream stream) { KILN_CUDA(cuGraphLaunch, executable(), stream); }

void LaunchGraph::patch(CUgraphNode node, CUfunction function, const LaunchShape& shape,
                        const void* arguments) {
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(function, shape, &arguments);
  KILN_CUDA(cuGraphExecKernelNodeSetParams, executable(), node, &parameters);
}

}  // namespace tk::cuda
