#include <algorithm>
#include <cstring>
#include <deque>

#include "emulator/work.h"

struct CUgraphExec_st {
  std::vector<std::weak_ptr<CUgraphNode_st>> origins;
  std::vector<tk::emulator::Work> works;
};

namespace tk::emulator {
namespace {

void create_graph(CUgraph* graph, unsigned /*flags*/) { *graph = new CUgraph_st; }

void add_kernel(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Work work{.launch = describe_launch(parameters->func, *parameters, parameters->kernelParams)};
  graph->nodes.push_back(
      std::make_shared<CUgraphNode_st>(CUgraphNode_st{std::move(work), {after, after + count}}));
  *node = graph->nodes.back().get();
}

void add_edges(CUgraph /*graph*/, const CUgraphNode* from, const CUgraphNode* to,
               const CUgraphEdgeData* data, size_t count) {
  if (data != nullptr)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "dependent launch needs compute capability 9.0");
  for (size_t i = 0; i < count; ++i) {
    if (std::ranges::count(to[i]->dependencies, from[i]) > 0)
      refuse(CUDA_ERROR_INVALID_VALUE, "the graph has this edge already");
    to[i]->dependencies.push_back(from[i]);
  }
}

void set_node_attribute(CUgraphNode node, CUkernelNodeAttrID id,
                        const CUkernelNodeAttrValue* value) {
  if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) {
    if (!state().options.kernels_patch_graphs) refuse(CUDA_ERROR_INVALID_VALUE, "needs CUDA 12.4");
    node->work.launch.device_name = node;
    const_cast<CUkernelNodeAttrValue*>(value)->deviceUpdatableKernelNode.devNode =
        reinterpret_cast<CUgraphDeviceNode>(node);
    return;
  }
  if (id != CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "clusters need compute capability 9.0");
  node->work.launch.persists = value->accessPolicyWindow.num_bytes > 0;
}

void get_nodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = nodes != nullptr ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = graph->nodes[i].get();
}

/// Late nodes come as early as the edges allow, so that a missing edge shows.
std::vector<std::shared_ptr<CUgraphNode_st>> in_running_order(const CUgraph_st& graph) {
  std::map<CUgraphNode, int> depths;
  for (const auto& node : graph.nodes) {
    int& depth = depths[node.get()];
    for (CUgraphNode prior : node->dependencies) depth = std::max(depth, depths[prior] + 1);
  }
  std::vector order(graph.nodes.rbegin(), graph.nodes.rend());
  std::ranges::stable_sort(order, {}, [&](const auto& node) { return depths[node.get()]; });
  return order;
}

void instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  require_context();
  *executable = new CUgraphExec_st;
  for (const auto& node : in_running_order(*graph)) {
    (*executable)->origins.emplace_back(node);
    (*executable)->works.push_back(node->work);
  }
  ++state().counters.graphs_instantiated;
}

void upload_graph(CUgraphExec /*executable*/, CUstream stream) {
  forbid_in(capture_of(stream), "uploading a graph");
}

/// The part of a graph's launch that is yet to run. No driver promises that what kernels patch
/// there lasts for the next launch, so here it does not.
std::deque<Work> pending;

/// As on a GPU, for a parameter that holds a tensor map.
constexpr size_t kParameterOffset = 48;

void get_parameter(CUfunction function, size_t /*index*/, size_t* offset, size_t* size) {
  *offset = kParameterOffset;
  *size = module_of(function)->parameter_size;
}

KernelLaunch* find_pending(const void* name) {
  const auto found =
      std::ranges::find(pending, name, [](const Work& work) { return work.launch.device_name; });
  return name == nullptr || found == pending.end() ? nullptr : &found->launch;
}

void launch_graph(CUgraphExec executable, CUstream stream) {
  forbid_in(capture_of(stream), "launching a graph");
  ++state().counters.graphs_launched;
  pending.assign(executable->works.begin(), executable->works.end());
  for (; !pending.empty(); pending.pop_front()) perform(pending.front());
}

void patch_kernel(CUgraphExec executable, CUgraphNode node,
                  const CUDA_KERNEL_NODE_PARAMS* parameters) {
  for (size_t i = 0; i < executable->works.size(); ++i) {
    if (executable->origins[i].lock().get() != node || executable->works[i].transfer) continue;
    KernelLaunch& launch = executable->works[i].launch;
    const bool persists = launch.persists;
    launch = describe_launch(parameters->func, *parameters, parameters->kernelParams);
    launch.persists = persists;
    ++state().counters.nodes_patched;
    return;
  }
  refuse(CUDA_ERROR_INVALID_VALUE, "the node is no kernel of the graph that was instantiated");
}

}  // namespace

bool set_node_parameter(void* node, size_t offset, const void* value, size_t size) {
  KernelLaunch* launch = find_pending(node);
  if (launch == nullptr || offset < kParameterOffset) return false;
  offset -= kParameterOffset;
  if (offset + size > launch->parameter.size()) return false;
  std::memcpy(launch->parameter.data() + offset, value, size);
  return true;
}

bool set_node_grid(void* node, kiln_emulator::Dim3 grid) {
  KernelLaunch* launch = find_pending(node);
  if (launch != nullptr) launch->shape.grid = grid;
  return launch != nullptr;
}

void add_graph_calls(cuda::Driver& table) {
  table.cuFuncGetParamInfo = call<get_parameter>;
  table.cuGraphCreate = call<create_graph>;
  table.cuGraphAddKernelNode = call<add_kernel>;
  table.cuGraphAddDependencies_v2 = call<add_edges>;
  table.cuGraphKernelNodeSetAttribute = call<set_node_attribute>;
  table.cuGraphDestroy = call<destroy<CUgraph_st>>;
  table.cuGraphGetNodes = call<get_nodes>;
  table.cuGraphInstantiate = call<instantiate>;
  table.cuGraphUpload = call<upload_graph>;
  table.cuGraphLaunch = call<launch_graph>;
  table.cuGraphExecKernelNodeSetParams = call<patch_kernel>;
  table.cuGraphExecDestroy = call<destroy<CUgraphExec_st>>;
}

}  // namespace tk::emulator
