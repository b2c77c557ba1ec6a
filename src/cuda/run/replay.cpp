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

void Replay::cut(const Executable& executable, const Patching& patching) {
  constexpr size_t kShortGraph = 8;
  size_t longest = patching.on_device    ? PatchTable::kMostNodes
                   : patching.sizes_vary ? kShortGraph
                                         : SIZE_MAX;
  bool is_open = false;
  for (const Executable::Call& call : executable.calls()) {
    if (!call.is_active) continue;
    if (!is_open || call.function == nullptr) pieces_.emplace_back();
    pieces_.back().calls.push_back(&call);
    const bool is_full = pieces_.back().calls.size() == longest;
    if (is_full && !patching.on_device) longest *= 2;
    is_open = !is_full && call.function != nullptr;
  }
}

Replay::Replay(const std::shared_ptr<const Gpu>& gpu, const Executable& executable,
               const StreamAssignment& streams, const CUaccessPolicyWindow& window,
               const Patching& patching) {
  cut(executable, patching);
  Dependencies dependencies(streams);
  for (auto& [calls, graph, table, nodes, revisions] : pieces_) {
    if (calls[0]->function == nullptr) continue;
    graph.emplace(gpu, window);
    if (patching.on_device) table.emplace(gpu, patching.on_device, *graph, calls);
    dependencies.forget();
    for (const Executable::Call* call : calls) {
      std::vector<CUgraphNode>& after = dependencies.advance(call->step);
      LaunchShape shape = call->shape;
      if (table && after.empty()) {
        after = {table->node()};
        shape.pdl = false;
      }
      after = {graph->add(call->function, shape, call->arguments.data(), after)};
      if (table) table->name(nodes.size(), graph->let_kernels_patch(after[0]));
      if (table && !PatchTable::sets_grid(*call)) fixed_grids_.emplace_back(call, shape.grid[0]);
      nodes.push_back(after[0]);
      revisions.push_back(call->revision);
    }
  }
}

bool Replay::has_room() const {
  return std::ranges::all_of(
      fixed_grids_, [](const auto& fixed) { return fixed.first->shape.grid[0] <= fixed.second; });
}

void Replay::upload(CUstream stream) {
  for (Piece& piece : pieces_) {
    if (piece.graph) piece.graph->upload(stream);
  }
}

void Replay::Piece::launch(CUstream stream) {
  if (!graph) return calls[0]->enqueue(calls[0]->shape, stream);
  for (size_t i = 0; i < calls.size(); ++i) {
    const Executable::Call& call = *calls[i];
    if (revisions[i] == call.revision) continue;
    table ? table->patch(i, call)
          : graph->patch(nodes[i], call.function, call.shape, call.arguments.data());
    revisions[i] = call.revision;
  }
  if (table) table->send(stream);
  graph->launch(stream);
}

void Replay::launch(CUstream stream) {
  for (Piece& piece : pieces_) piece.launch(stream);
}

}  // namespace tk::cuda
