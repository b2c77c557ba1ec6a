#include "cuda/run/replay.h"

#include <algorithm>
#include <map>

namespace tk::cuda {
namespace {

/// Which nodes of one graph a kernel must follow. What lies in earlier graphs has ended.
class Dependencies {
 public:
  explicit Dependencies(const StreamAssignment& streams) : streams_(streams) {}

  void forget() {
    of_stream_.clear();
    of_step_.clear();
  }

  /// What the next kernel of `step` follows, for the caller to replace with that kernel. Steps come
  /// in order, and those without a kernel pass on what they await.
  std::vector<CUgraphNode>& advance(size_t step) {
    if (streams_.steps.empty()) return of_stream_[0];
    for (; entered_ <= step; ++entered_) {
      if (entered_ > 0) of_step_[entered_ - 1] = frontier(entered_ - 1);
      std::vector<CUgraphNode>& own = frontier(entered_);
      for (const int other : streams_.steps[entered_].awaits) {
        for (CUgraphNode node : of_step_[other]) {
          if (std::ranges::count(own, node) == 0) own.push_back(node);
        }
      }
    }
    return frontier(step);
  }

 private:
  std::vector<CUgraphNode>& frontier(size_t step) {
    return of_stream_[streams_.steps[step].stream];
  }

  const StreamAssignment& streams_;
  size_t entered_ = 0;
  std::map<int, std::vector<CUgraphNode>> of_stream_;
  std::map<size_t, std::vector<CUgraphNode>> of_step_;
};

}  // namespace

Replay::Replay(const std::shared_ptr<const Gpu>& gpu, const Executable& executable,
               const StreamAssignment& streams, const CUaccessPolicyWindow& window,
               size_t longest) {
  Dependencies dependencies(streams);
  for (const Executable::Call& call : executable.calls()) {
    if (!call.is_active) continue;
    if (call.function == nullptr) {
      pieces_.push_back({.nodes = {{&call}}});
      continue;
    }
    if (pieces_.empty() || !pieces_.back().graph || pieces_.back().nodes.size() == longest) {
      pieces_.push_back({LaunchGraph(gpu, window)});
      dependencies.forget();
    }
    auto& [graph, nodes] = pieces_.back();
    std::vector<CUgraphNode>& after = dependencies.advance(call.step);
    after = {graph->add(call.function, call.shape, call.arguments.data(), after)};
    nodes.push_back({&call, after[0], call.revision});
  }
}

void Replay::launch(CUstream stream) {
  for (auto& [graph, nodes] : pieces_) {
    if (!graph) {
      nodes[0].call->enqueue(nodes[0].call->shape, stream);
      continue;
    }
    for (auto& [call, handle, revision] : nodes) {
      if (revision == call->revision) continue;
      graph->patch(handle, call->function, call->shape, call->arguments.data());
      revision = call->revision;
    }
    graph->launch(stream);
  }
}

}  // namespace tk::cuda
