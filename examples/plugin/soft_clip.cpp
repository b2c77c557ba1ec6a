// A library of one plugin for the CPU device: the ONNX operator SoftClip, y = limit tanh(x /
// limit). Its twin for a GPU would leave the namespace empty, and launch a kernel in `enqueue`.

#include <NvInferRuntime.h>

#include <cmath>
#include <cstring>

namespace {

using namespace nvinfer1;

class SoftClip final : public IPluginV3,
                       public IPluginV3OneCore,
                       public IPluginV3OneBuild,
                       public IPluginV3OneRuntime {
 public:
  explicit SoftClip(float limit) : limit_(limit) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new SoftClip(limit_); }

  const char* getPluginName() const noexcept override { return "SoftClip"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return KILN_HOST_NAMESPACE; }

  // In a build: one output, like the input. Other float types are cast to float32 and back.

  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs,
                             int32_t count) const noexcept override {
    if (count != 1) return 1;
    outputs[0] = inputs[0];
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t, IExprBuilder&) noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t,
                                 int32_t) noexcept override {
    const PluginTensorDesc& tensor = tensors[position].desc;
    return tensor.type == DataType::kFLOAT && tensor.format == TensorFormat::kLINEAR;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    return 0;
  }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

  // In an execution context.

  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t, const PluginTensorDesc*,
                        int32_t) noexcept override {
    count_ = 1;
    for (int32_t axis = 0; axis < inputs[0].dims.nbDims; ++axis) count_ *= inputs[0].dims.d[axis];
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void*, cudaStream_t) noexcept override {
    const auto* x = static_cast<const float*>(inputs[0]);
    auto* y = static_cast<float*>(outputs[0]);
    for (int64_t i = 0; i < count_; ++i) y[i] = limit_ * std::tanh(x[i] / limit_);
    return 0;
  }

 private:
  float limit_;
  int64_t count_ = 0;
  PluginField field_{"limit", &limit_, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

class SoftClipCreator final : public IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return "SoftClip"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return KILN_HOST_NAMESPACE; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }

  /// The node's attributes and the serialized fields are alike here, so the phase does not matter.
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given,
                          TensorRTPhase) noexcept override {
    float limit = 1;
    for (int32_t i = 0; i < given->nbFields; ++i) {
      const PluginField& field = given->fields[i];
      if (std::strcmp(field.name, "limit") != 0) continue;
      if (field.type != PluginFieldType::kFLOAT32 || field.length != 1) return nullptr;
      limit = *static_cast<const float*>(field.data);
    }
    return limit > 0 ? new SoftClip(limit) : nullptr;
  }

 private:
  PluginField field_{"limit", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

}  // namespace

extern "C" TENSORRTAPI IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static SoftClipCreator creator;
  static IPluginCreatorInterface* const creators[] = {&creator};
  count = 1;
  return creators;
}
