#pragma once

// One face for TensorRT's five kinds of plugin. A failure that a plugin reports is thrown.

#include <memory>
#include <vector>

#include "plugins/expressions.h"
#include "plugins/fields.h"
#include "plugins/library_handles.h"
#include "plugins/registry.h"
#include "runtime/device.h"

namespace tk::api {

/// A plugin's tensors as it is told of them: the inputs, then the outputs.
class Signature {
 public:
  explicit Signature(int inputs) : inputs_(inputs) {}

  /// A size that is an expression is described by its range.
  void add(const Type& type, nv::TensorFormat format = nv::TensorFormat::kLINEAR);
  void set(int position, DType dtype, nv::TensorFormat format);

  int inputs() const { return inputs_; }
  int outputs() const { return size() - inputs_; }
  int size() const { return static_cast<int>(plain_.size()); }
  bool is_bounded() const { return is_bounded_; }
  const nv::PluginTensorDesc* plain() const { return plain_.data(); }
  const nv::DynamicPluginTensorDesc* dynamic() const { return dynamic_.data(); }

 private:
  int inputs_;
  bool is_bounded_ = true;
  std::vector<nv::PluginTensorDesc> plain_;
  std::vector<nv::DynamicPluginTensorDesc> dynamic_;
};

/// What a plugin says of itself once it is configured.
struct Abilities {
  Ints tactics;
  Ints aliases;  ///< For each output the input that it updates in place, or -1. May be empty.
  std::string metadata;
  bool needs_bounds = false;  ///< It was not configured, and cannot be when it runs.
};

class Plugin {
 public:
  explicit Plugin(PluginId id) : id_(std::move(id)) {}
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  virtual ~Plugin() = default;

  const PluginId& id() const { return id_; }
  /// 2 or 3. Its creator must be of the same generation.
  virtual int generation() const = 0;
  virtual std::unique_ptr<Plugin> clone() const = 0;

  // In a build.

  virtual int output_count() const = 0;
  virtual std::vector<nv::DataType> output_types(const std::vector<nv::DataType>& inputs) const = 0;
  /// `values` has the elements of each shape input.
  virtual std::vector<Shape> output_shapes(const std::vector<Shape>& inputs,
                                           const std::vector<Dims>& values,
                                           Expressions& expressions) = 0;
  /// Given the tensors before `position`.
  virtual bool supports(int position, const Signature& tensors) = 0;
  /// These two take bounded tensors. Without bounds in the build, they wait for the sizes of a run.
  virtual void configure(const Signature& tensors) = 0;
  virtual size_t workspace_size(const Signature& tensors) const = 0;
  virtual Abilities abilities(bool is_configured) = 0;
  virtual Fields state() = 0;

  // In an engine.

  /// Readies the engine's own plugin, from which those of contexts are made.
  virtual void start() = 0;
  /// `resources` must outlive the result.
  virtual std::unique_ptr<Plugin> attach(nv::IPluginResourceContext& resources,
                                         const LibrarySources& sources) const = 0;
  virtual void prepare(const Signature& tensors, int tactic) = 0;
  /// The frame's arena is the workspace.
  virtual void enqueue(const Signature& tensors, const Frame& frame) = 0;

 protected:
  /// Fails unless the status that `method` gave is 0.
  void check(int32_t status, std::string_view method, Fault fault = Fault::invalid_model) const;

 private:
  PluginId id_;
};

/// These take what a creator or a `clone` gave, and fail on null.
std::unique_ptr<Plugin> adopt(nv::IPluginV3* plugin, PluginId id);
std::unique_ptr<Plugin> adopt(nv::IPluginV2* plugin, PluginId id);

/// The name of the one field in the `state` of an older plugin.
constexpr const char* kSerializedField = "serialized";

}  // namespace tk::api
