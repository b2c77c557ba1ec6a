#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/attributes.h"

namespace tk {

using Shape = Dims;

/// No tensor has more axes.
constexpr int kMaxRank = 16;

struct Type {
  DType dtype = DType::f32;
  Shape shape;
  bool operator==(const Type&) const = default;
};
/// As in "float32[batch, 3]".
std::string to_string(const Type& type);

/// A node of the user's model.
struct Source {
  std::string name;
  std::string op_type;
  std::string metadata;  ///< The user's text about it.
  /// Lowering the precision leaves its primitives as they are. An engine file does not store this.
  bool keeps_precision = false;
  /// Under which kernels report that its float16 results overflow, or 0 if they do not. Only a
  /// loaded engine sets this (`runtime/fault_sites.h`).
  int overflow_site = 0;
};
/// The user's nodes that a primitive came from.
using Origin = std::vector<std::shared_ptr<const Source>>;
/// As in "node 'conv1' (Conv)".
std::string to_string(const Origin& origin);

struct Node;

/// One result of a node: a handle that is valid for as long as its graph. The default is none.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node, int port = 0) : node_(node), port_(port) {}
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

  const Node& node() const { return *node_; }
  int port() const { return port_; }
  /// Dense within a graph, below `Graph::value_count()`: the key for side tables.
  int id() const;
  Graph& graph() const;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const;

  /// About the node that gives this value.
  Op op() const;
  bool is(Op op) const { return node_ != nullptr && this->op() == op; }
  Value input(size_t position) const;
  const Attributes& attributes() const;
  /// The tensor, if this is a constant.
  const Tensor* constant() const;

 private:
  const Node* node_ = nullptr;
  int port_ = 0;
};

using Values = std::vector<Value>;

/// One use of a primitive. It never changes once it is added.
struct Node {
  Op op;
  Values inputs;
  Attributes attributes;
  std::vector<Type> types;  ///< Of the results.
  Origin origin;
  Graph* graph;
  int id;  ///< The position in the graph.
  int first_value;

  Value result(int port = 0) const { return Value(this, port); }
  Values results() const;
};

struct Output {
  std::string name;
  Value value;
  /// Where a run decides it. The caller sees only the last `rank` axes, and the others are 1.
  std::optional<Dim> rank;
};

/// Something about sizes that could not be proven when the graph was made. The runtime checks it
/// as soon as its symbols are bound, and kernels rely on it.
struct Requirement {
  Dim holds;            ///< Not 0.
  std::string message;  ///< Ours, never the user's, with one `{}` for each of `values`.
  Dims values;
  Origin origin;
};

/// Primitives in an order that can run. A graph only grows: a pass makes a new one
/// (`ir/rewrite.h`).
///
/// A subgraph is closed, and takes what it needs as inputs, but it shares its parent's symbols.
/// Each dimension of a top-level input is a constant or one symbol, which the caller's shape binds.
/// The same value may be several outputs, and an output may be an input or a constant.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// An empty graph that shares this one's symbols: for a subgraph, or for a rewritten copy.
  std::shared_ptr<Graph> relative() const;

  /// Ids are dense, from 0.
  Dim new_symbol(std::string name, Range range = {});
  const Dims& symbols() const { return *symbols_; }

  /// Checks the node by its shape rule, which gives its types and may add requirements. Fails with
  /// `Fault::invalid_model`, and the caller names the source. Accepts no node that is unsafe to
  /// run.
  const Node& add(Op op, Values inputs, Attributes attributes = {});
  Value add_input(std::string name, const Type& type);
  void add_output(std::string name, Value value, std::optional<Dim> rank = {});
  /// Drops a condition that always holds or is already there, and fails on one that never holds.
  void require(const Dim& holds, std::string message, Dims values = {});

  /// What the nodes and requirements added from now on came from.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  const std::vector<const Node*>& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  int value_count() const { return value_count_; }

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
  std::shared_ptr<Dims> symbols_;
  std::vector<const Node*> nodes_;
  Values inputs_;
  std::vector<Output> outputs_;
  std::vector<Requirement> requirements_;
  Origin origin_;
  int value_count_ = 0;
};

/// The requirement's message, with the values that `bindings` give.
std::string explain(const Requirement& requirement, const Bindings& bindings);

/// One line for each node.
std::string to_string(const Graph& graph);

inline int Value::id() const { return node_->first_value + port_; }
inline Graph& Value::graph() const { return *node_->graph; }
inline const Type& Value::type() const { return node_->types[port_]; }
inline Op Value::op() const { return node_->op; }
inline Value Value::input(size_t position) const { return node_->inputs.at(position); }
inline const Attributes& Value::attributes() const { return node_->attributes; }

}  // namespace tk
