#pragma once

// An IPluginV3 whose behaviour a test writes as a few functions. It needs no kernel compiler: on a
// GPU it moves data through the driver.

#include <dlfcn.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "NvInferRuntime.h"

namespace plugin_test {

using namespace nvinfer1;

inline int64_t volume(const Dims& dims) {
  int64_t count = 1;
  for (int i = 0; i < dims.nbDims; ++i) count *= dims.d[i];
  return count;
}

/// One call of `enqueue`.
struct Launch {
  bool is_host;
  int shift;
  const PluginTensorDesc* in;
  const PluginTensorDesc* out;
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  cudaStream_t stream;

  /// In stream order, so that it can be captured.
  void copy(void* to, const void* from, size_t size,
            const char* function = "cuMemcpyDtoDAsync_v2") const {
    if (size == 0) return;
    if (is_host) return static_cast<void>(std::memcpy(to, from, size));
    driver(function, to, from, size, stream);
  }

  template <class T = float>
  std::vector<T> read(int input, size_t count) const {
    std::vector<T> values(count);
    copy(values.data(), inputs[input], count * sizeof(T), "cuMemcpyDtoHAsync_v2");
    if (!is_host) driver("cuStreamSynchronize", stream);
    return values;
  }

  template <class T>
  void write(int output, const std::vector<T>& values) const {
    copy(outputs[output], values.data(), values.size() * sizeof(T), "cuMemcpyHtoDAsync_v2");
    if (!is_host) driver("cuStreamSynchronize", stream);
  }

  template <class... Args>
  static void driver(const char* function, Args... args) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (reinterpret_cast<int (*)(Args...)>(dlsym(library, function))(args...) != 0) std::abort();
  }
};

/// Moves `count` elements `shift` places to the left, by way of the workspace.
inline int rotate(const Launch& launch, int64_t count, size_t element_size = sizeof(float)) {
  if (count == 0) return 0;
  const size_t size = count * element_size;
  const size_t front = launch.shift % count * element_size;
  auto* const spare = static_cast<char*>(launch.workspace);
  launch.copy(spare, launch.inputs[0], size);
  launch.copy(launch.outputs[0], spare + front, size - front);
  launch.copy(static_cast<char*>(launch.outputs[0]) + size - front, spare, front);
  return 0;
}

/// By default, `rotate` of a row-major float tensor.
struct Script {
  std::vector<DataType> output_types;  ///< If empty, that of the input.
  std::function<void(const DimsExprs* in, const DimsExprs* values, DimsExprs* out, IExprBuilder&)>
      shapes = [](const DimsExprs* in, const DimsExprs*, DimsExprs* out, IExprBuilder&) {
        out[0] = in[0];
      };
  std::function<bool(int, const PluginTensorDesc&)> supports = [](int, const PluginTensorDesc& t) {
    return t.format == TensorFormat::kLINEAR;
  };
  std::function<int(const Launch&)> run = [](const Launch& launch) {
    return rotate(launch, volume(launch.in[0].dims));
  };
  std::function<void(const PluginFieldCollection&, TensorRTPhase)> on_create;
  std::function<void(IPluginResourceContext&)> on_attach;
  std::vector<PluginField> fields = {{"shift", nullptr, PluginFieldType::kINT32, 1}};
  std::vector<int32_t> tactics;
  int aliased_input = -1;

  // What the plugins have seen.
  int alive = 0;
  int shape_changes = 0;
  std::vector<int32_t> tactics_set;
  DynamicPluginTensorDesc configured{};
};

class Scripted final : public IPluginV3,
                       public IPluginV3OneCore,
                       public IPluginV3OneBuildV2,
                       public IPluginV3OneRuntime {
 public:
  Scripted(Script& script, int32_t shift, bool is_host = false)
      : script_(script), shift_(shift), is_host_(is_host) {
    ++script_.alive;
  }
  ~Scripted() override { --script_.alive; }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuildV2*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Scripted(script_, shift_, is_host_); }
  const char* getPluginName() const noexcept override { return "Rotate"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override {
    return std::max<int32_t>(script_.output_types.size(), 1);
  }
  int32_t getOutputDataTypes(DataType* out, int32_t, const DataType* in,
                             int32_t) const noexcept override {
    out[0] = in[0];
    std::copy(script_.output_types.begin(), script_.output_types.end(), out);
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* in, int32_t, const DimsExprs* values, int32_t,
                          DimsExprs* out, int32_t, IExprBuilder& builder) noexcept override {
    script_.shapes(in, values, out, builder);
    return 0;
  }
  bool supportsFormatCombination(int32_t at, const DynamicPluginTensorDesc* all, int32_t,
                                 int32_t) noexcept override {
    return script_.supports(at, all[at].desc);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* in, int32_t,
                          const DynamicPluginTensorDesc*, int32_t) noexcept override {
    script_.configured = in[0];
    return 0;
  }
  size_t getWorkspaceSize(const DynamicPluginTensorDesc* in, int32_t,
                          const DynamicPluginTensorDesc*, int32_t) const noexcept override {
    return volume(in[0].max) * sizeof(float);
  }
  int32_t getNbTactics() noexcept override { return static_cast<int32_t>(script_.tactics.size()); }
  int32_t getValidTactics(int32_t* tactics, int32_t) noexcept override {
    std::copy(script_.tactics.begin(), script_.tactics.end(), tactics);
    return 0;
  }
  int32_t getAliasedInput(int32_t) noexcept override { return script_.aliased_input; }
  const char* getMetadataString() noexcept override { return "by copies"; }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

  IPluginV3* attachToContext(IPluginResourceContext* context) noexcept override {
    if (script_.on_attach) script_.on_attach(*context);
    return clone();
  }
  int32_t setTactic(int32_t tactic) noexcept override {
    script_.tactics_set.push_back(tactic);
    return 0;
  }
  int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                        int32_t) noexcept override {
    ++script_.shape_changes;
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return script_.run({is_host_, shift_, in, out, inputs, outputs, workspace, stream});
  }

 private:
  Script& script_;
  int32_t shift_;
  bool is_host_;
  PluginField field_{"shift", &shift_, PluginFieldType::kINT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

class ScriptedCreator : public IPluginCreatorV3One {
 public:
  ScriptedCreator(Script& script, bool is_host, const char* name = "Rotate")
      : script_(script), is_host_(is_host), name_(name) {}

  const char* getPluginName() const noexcept override { return name_; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override {
    return is_host_ ? KILN_HOST_NAMESPACE : "";
  }
  const PluginFieldCollection* getFieldNames() noexcept override {
    names_ = {static_cast<int32_t>(script_.fields.size()), script_.fields.data()};
    return &names_;
  }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given,
                          TensorRTPhase phase) noexcept override {
    if (script_.on_create) script_.on_create(*given, phase);
    const int32_t shift =
        given->nbFields > 0 ? *static_cast<const int32_t*>(given->fields->data) : 1;
    return shift < 0 ? nullptr : new Scripted(script_, shift, is_host_);
  }

 private:
  Script& script_;
  bool is_host_;
  const char* name_;
  PluginFieldCollection names_;
};

}  // namespace plugin_test
