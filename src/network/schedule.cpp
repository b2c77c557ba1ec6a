#include "network/schedule.h"

#include "base/error.h"
#include "base/flat_map.h"

namespace tk {
namespace {

/// What a node reads, through its blocks too.
void collect_reads(const NetworkNode& node, NetworkTensors& reads) {
  reads.insert(reads.end(), node.inputs.begin(), node.inputs.end());
  for (const Block* block : blocks_of(node)) {
    for (const NetworkNode* inner : block->nodes) collect_reads(*inner, reads);
    reads.insert(reads.end(), block->outputs.begin(), block->outputs.end());
  }
}

using Positions = std::vector<size_t>;

class Producers {
 public:
  explicit Producers(const Block& block) {
    for (size_t i = 0; i < block.nodes.size(); ++i) {
      for (const NetworkTensor* output : block.nodes[i]->outputs) {
        if (output != nullptr) positions_.insert(output, i);
      }
    }
  }

  Positions of(const NetworkTensors& tensors) const {
    Positions found;
    for (const NetworkTensor* tensor : tensors) {
      if (const size_t* position = positions_.find(tensor)) found.push_back(*position);
    }
    return found;
  }

 private:
  FlatMap<const NetworkTensor*, size_t> positions_;
};

}  // namespace

NetworkTensors reads_of(const NetworkNode& node) {
  NetworkTensors reads;
  collect_reads(node, reads);
  return reads;
}

std::vector<const Block*> blocks_of(const NetworkNode& node) {
  std::vector<const Block*> blocks;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* block = std::get_if<const Block*>(&attribute)) blocks.push_back(*block);
  }
  return blocks;
}

std::vector<const NetworkNode*> schedule(const Block& block, const NetworkTensors& wanted) {
  enum class State : uint8_t { unneeded, needed, open, placed };
  const Producers producers(block);
  std::vector<State> states(block.nodes.size(), State::unneeded);
  std::vector<Positions> waits_for(block.nodes.size());
  for (Positions pending = producers.of(wanted); !pending.empty();) {
    const size_t at = pending.back();
    pending.pop_back();
    if (states[at] == State::needed) continue;
    states[at] = State::needed;
    waits_for[at] = producers.of(reads_of(*block.nodes[at]));
    pending.insert(pending.end(), waits_for[at].begin(), waits_for[at].end());
  }

  // Depth first, with a stack of its own: a chain may be as long as the model.
  std::vector<const NetworkNode*> order;
  Positions path;
  for (size_t root = 0; root < states.size(); ++root) {
    if (states[root] == State::needed) path.push_back(root);
    while (!path.empty()) {
      const size_t at = path.back();
      states[at] = State::open;
      if (waits_for[at].empty()) {
        states[at] = State::placed;
        order.push_back(block.nodes[at]);
        path.pop_back();
        continue;
      }
      const size_t next = waits_for[at].back();
      waits_for[at].pop_back();
      if (states[next] == State::open) {
        fail(Fault::invalid_model, "node '{}' ({}) depends on its own result",
             block.nodes[next]->name, block.nodes[next]->op_type);
      }
      if (states[next] == State::needed) path.push_back(next);
    }
  }
  return order;
}

}  // namespace tk
