// A plugin library as TensorRT 10's headers would lay it out. Its operator Twice gives 2 x.

#include <cstdlib>

#include "NvInferRuntime.h"
#include "api/foreign.h"

namespace plugin_for_10 {

using namespace nvinfer1;
using api_test::call_slot;

void* logger = nullptr;
int32_t version = 101600;

void say(const char* message) {
  if (logger) call_slot<void>(logger, /*log*/ 0, ILogger::Severity::kWARNING, message);
}

/// An `IPluginV2DynamicExt`. Up to the end of `IPluginV2`, all headers agree.
class Twice : public IPluginV2 {
 public:
  int32_t getTensorRTVersion() const noexcept override { return 3 << 24 | version; }
  const char* getPluginType() const noexcept override { return "Twice"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) noexcept override { std::abort(); }
  bool supportsFormat(DataType, PluginFormat) const noexcept override { std::abort(); }
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat,
                           int32_t) noexcept override {}
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int32_t) const noexcept override { std::abort(); }
  int32_t enqueue(int32_t, const void* const*, void* const*, void*,
                  cudaStream_t) noexcept override {
    std::abort();
  }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  void destroy() noexcept override { delete this; }
  IPluginV2* clone() const noexcept override { return new Twice; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return KILN_HOST_NAMESPACE; }

  virtual DataType getOutputDataType(int32_t, const DataType* inputs) { return inputs[0]; }
  virtual bool isOutputBroadcastAcrossBatch() { std::abort(); }
  virtual bool canBroadcastInputAcrossBatch() { std::abort(); }
  virtual void configureWithBatch() { std::abort(); }
  virtual void attachToContext() { say("attached"); }
  virtual void detachFromContext() { say("detached"); }
  virtual DimsExprs getOutputShape(int32_t, const DimsExprs* inputs, int32_t, void* builder) {
    DimsExprs shape = inputs[0];
    shape.d[1] = api_test::Foreign{builder}.call<IDimensionExpr*>(/*constant*/ 2, int64_t{2});
    return shape;
  }
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors) {
    return tensors[position].type == DataType::kFLOAT &&
           tensors[position].format == TensorFormat::kLINEAR;
  }
  virtual void configurePlugin() { say("configured"); }
  virtual size_t getDynamicWorkspaceSize() { return 0; }
  virtual int32_t enqueueDynamic(const PluginTensorDesc* in, const PluginTensorDesc*,
                                 const float* const* inputs, float* const* outputs) {
    for (int64_t i = 0; i < in->dims.d[0] * 2; ++i) outputs[0][i] = 2 * inputs[0][i];
    return 0;
  }
};

class Creator : public IPluginCreator {
 public:
  /// As `REGISTER_TENSORRT_PLUGIN` does.
  Creator() { call_slot<bool>(getPluginRegistry(), /*registerCreator*/ 12, this, ""); }

  const char* getPluginName() const noexcept override { return "Twice"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection*) noexcept override {
    return new Twice;
  }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept override {
    return new Twice;
  }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return KILN_HOST_NAMESPACE; }

 private:
  PluginFieldCollection fields_;
};

Creator creator;

}  // namespace plugin_for_10

extern "C" TENSORRTAPI void setLoggerFinder(void* finder) {
  plugin_for_10::logger = api_test::call_slot<void*>(finder, /*findLogger*/ 0);
}

extern "C" TENSORRTAPI void claim_version(int32_t version) { plugin_for_10::version = version; }
