#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace tk {

/// One declared dimension.
struct Extent {
  int64_t size = -1;  ///< -1 if it is dynamic.
  std::string name;   ///< Dynamic input dimensions that share a name are equal. May be empty.
};
using Extents = std::vector<Extent>;

/// What weights are to the layer that was given them.
enum class LayerRole : uint8_t { none, kernel, bias, shift, scale, constant, other };

/// The values that a tensor is expected to take, for quantizing it.
struct DynamicRange {
  float low = 0;
  float high = 0;
};

/// A named value of the model: an input, a weight or the result of a node.
struct NetworkTensor {
  std::string name;
  /// As the model declares them. Lowering trusts them for inputs only; `infer_types` has the rest.
  std::optional<DType> dtype;
  std::optional<Extents> shape;
  /// What it is declared as, such as "sequence" or "string tensor", if not a numeric tensor.
  std::string other_type;
  /// The type in which the caller passes or gets it, if that is set apart from the model's own.
  std::optional<DType> io_dtype;
  /// For an input or an output: one bit for each layout that the caller accepts, numbered as
  /// TensorRT's `TensorFormat` is.
  uint32_t allowed_formats = 1;
  std::optional<DynamicRange> dynamic_range;
  bool is_debug = false;         ///< A debug listener may ask for it.
  bool is_shape_output = false;  ///< An output that follows from the input shapes alone.

  std::optional<Tensor> weights;
  /// Set for the weights that an added layer was given. Those have no `name`, and are an input of
  /// that layer's node alone.
  LayerRole role = LayerRole::none;
  std::string weights_name;  ///< The name to refit them by, if that is not `name`.
  bool is_refittable = false;
};
using NetworkTensors = std::vector<NetworkTensor*>;

struct Block;

/// Stands for an attribute of the call, inside the body of a function.
struct AttributeReference {
  std::string name;
};

/// An object of the caller's, such as a plugin. Only the node's own lowering knows its type.
using OpaqueAttribute = std::shared_ptr<void>;

/// The empty state is for a kind of attribute that no lowering reads.
using NetworkAttribute =
    std::variant<std::monostate, int64_t, double, std::string, Tensor, Ints, std::vector<double>,
                 std::vector<std::string>, const Block*, AttributeReference, OpaqueAttribute>;
using NetworkAttributes = std::map<std::string, NetworkAttribute, std::less<>>;

/// One operator. Its domain and type choose the table row that lowers it, so a family of nodes
/// other than ONNX's, such as TensorRT's layers, is another domain.
struct NetworkNode {
  std::string name;
  std::string op_type;
  std::string domain;  ///< Empty for ONNX's default domain.
  int opset = 0;       ///< The version of the domain.
  NetworkAttributes attributes;
  NetworkTensors inputs;  ///< Null where an optional one is left out, as for `outputs`.
  NetworkTensors outputs;
  std::string metadata;  ///< The caller's text, for the inspector.
  /// The type to compute in, whatever the build's precision. It holds for inner nodes too.
  std::optional<DType> precision;
  /// By output, the type to round it to. It may be shorter than `outputs`.
  std::vector<std::optional<DType>> output_types;
};

/// What a build makes of the `precision` and `output_types` of nodes.
enum class PrecisionConstraints : uint8_t {
  ignore,
  prefer,  ///< One that cannot be met is dropped.
  obey,    ///< One that cannot be met fails the build.
};

/// Nodes in any order, with what goes in and out: the model itself, a branch, a loop's body or a
/// function. The nodes of a branch or a body may read the tensors of the blocks around it.
struct Block {
  NetworkTensors inputs;
  std::vector<NetworkNode*> nodes;
  NetworkTensors outputs;
};

/// An operator that the model defines for itself.
struct Function {
  const Block* body = nullptr;
  NetworkAttributes defaults;
};

/// The editable model. It owns its tensors, nodes and blocks, whose addresses never change.
class Network {
 public:
  Network() = default;
  Network(Network&&) = default;
  Network& operator=(Network&&) = default;

  std::string name;
  std::map<std::string, std::string>
      metadata;  ///< ONNX's `metadata_props`, for the engine to keep.
  /// A debug listener is also given each tensor that fusion leaves in memory.
  bool debugs_unfused_tensors = false;

  const NetworkTensors& inputs() const { return main_.inputs; }
  const NetworkTensors& outputs() const { return main_.outputs; }
  const std::vector<NetworkNode*>& nodes() const { return main_.nodes; }
  const Block& main() const { return main_; }
  /// Of all blocks, and of none.
  const std::deque<NetworkTensor>& tensors() const { return tensors_; }
  std::deque<NetworkTensor>& tensors() { return tensors_; }
  bool is_input(const NetworkTensor& tensor) const;
  bool is_output(const NetworkTensor& tensor) const;
  /// Among the inputs, the outputs and what the top-level nodes read and write. Null if none.
  NetworkTensor* find_tensor(std::string_view tensor_name) const;
  const Function* find_function(const NetworkNode& call) const;

  /// Changes with each of the edits below, so that what was derived from the network can be kept.
  uint64_t revision() const { return revision_; }
  /// For whoever changes a node or a tensor directly.
  void note_edit() { ++revision_; }

  NetworkTensor& add_input(std::string input_name, DType dtype, Extents shape);
  /// Nothing may read it.
  void remove_input(const NetworkTensor& input);
  NetworkNode& add_node(NetworkNode node);
  /// Marking twice, or unmarking what is no output, does nothing.
  void mark_output(NetworkTensor& tensor);
  void unmark_output(NetworkTensor& tensor);
  /// Fails if the name is empty, or if two inputs or outputs would share it.
  void rename(NetworkTensor& tensor, std::string new_name);
  /// The caller passes or gets this type, and the model computes in its own.
  void set_io_dtype(NetworkTensor& tensor, DType dtype);
  /// Fails unless the tensor is an input.
  void set_shape(NetworkTensor& input, Extents shape);

  /// Parts that belong to no block until they are put into one.
  NetworkTensor& new_tensor(std::string tensor_name);
  NetworkNode& new_node(NetworkNode node);
  Block& new_block();
  /// Adds the inputs, nodes and outputs of `block` to the top level.
  void append(const Block& block);
  void define_function(const std::string& domain, const std::string& op_type, Function function);

 private:
  Block main_;
  std::deque<NetworkTensor> tensors_;
  std::deque<NetworkNode> nodes_;
  std::deque<Block> blocks_;
  std::map<std::pair<std::string, std::string>, Function> functions_;
  uint64_t revision_ = 0;
};

}  // namespace tk
