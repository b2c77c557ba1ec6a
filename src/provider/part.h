#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "kiln/enqueue.h"
#include "provider/added_weights.h"
#include "provider/model_writer.h"

namespace provider {

/// The value that an input has unless the caller gives one. ONNX Runtime passes it like any other,
/// but an engine runs faster with it as a weight.
class DefaultValue {
 public:
  explicit DefaultValue(const kiln::Tensor& value);
  /// It reads ONNX Runtime's own copy only once, and any other tensor each time.
  bool matches(const kiln::Tensor& given);

 private:
  const kiln::Shape shape_;
  const size_t hash_;
  const void* const address_;
  std::atomic<bool> is_still_there_ = false;
};

/// A group of nodes as an engine. Any thread may run it.
class Part {
 public:
  /// `fused` stands for the nodes of `graph` in the model.
  Part(const ort::Graph* graph, const ort::Node* fused, const kiln::Options& options,
       AddedWeights& added);

  void run(ort::KernelContext* context);

 private:
  struct Input {
    std::string name;
    size_t position = 0;  ///< Among those of the fused node.
    bool has_rank = true;
    std::optional<DefaultValue> default_value;
  };

  /// Added weights put the build off until a run. So do inputs of unknown rank, which make one for
  /// each set of ranks.
  const kiln::Session& session_for(const std::vector<kiln::ShapeRange>& ranges,
                                   const ort::KernelContext* context);
  bool knows_ranks() const;

  const kiln::Options options_;
  WrittenModel model_;  ///< Only while builds may follow.
  std::deque<Input> inputs_;
  std::map<std::string, size_t>
      awaited_;  ///< Added weights that `model_` lacks, with their positions.
  std::mutex mutex_;
  std::map<std::vector<size_t>, kiln::Session> sessions_;
};

}  // namespace provider
