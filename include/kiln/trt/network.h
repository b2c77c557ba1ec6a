#pragma once

#include "kiln/trt/reporting.h"

namespace nvinfer1 {

class IBuilder;

/// A value in a network, which owns it.
class ITensor : public INoCopy {
 public:
  /// Inputs and outputs need names that differ.
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;

  /// Only for an input.
  virtual void setDimensions(const Dims& dimensions) noexcept = 0;
  /// Inferred from the inputs. `nbDims` is -1 if that fails.
  virtual Dims getDimensions() const noexcept = 0;
  /// Only for an input. Dynamic sizes that share a name must be equal. Null clears the name.
  virtual void setDimensionName(int32_t index, const char* name) noexcept = 0;
  virtual const char* getDimensionName(int32_t index) const noexcept = 0;

  /// The type in which an input is passed or an output is given. The model computes in its own.
  virtual void setType(DataType type) noexcept = 0;
  virtual DataType getType() const noexcept = 0;
  /// Must include `kLINEAR`, which is what the engine uses.
  virtual void setAllowedFormats(TensorFormats formats) noexcept = 0;
  virtual TensorFormats getAllowedFormats() const noexcept = 0;

  virtual bool isNetworkInput() const noexcept = 0;
  virtual bool isNetworkOutput() const noexcept = 0;
  /// Whether it is an input whose values decide shapes. It then lives on the host.
  virtual bool isShapeTensor() const noexcept = 0;
  virtual bool isExecutionTensor() const noexcept = 0;
  virtual TensorLocation getLocation() const noexcept = 0;

 protected:
  ~ITensor() noexcept override = default;
};

/// None of these changes a network: shapes are always explicit, declared types are always kept,
/// and the builder's precision flags always apply.
enum class NetworkDefinitionCreationFlag : int32_t {
  kSTRONGLY_TYPED = 0,
  kEXPLICIT_BATCH = 0,
  kPREFER_JIT_PYTHON_PLUGINS = 2,
  kPREFER_AOT_PYTHON_PLUGINS = 3,
};
KILN_ENUM_MAX(NetworkDefinitionCreationFlag, 4)
/// One bit for each `NetworkDefinitionCreationFlag`.
using NetworkDefinitionCreationFlags = uint32_t;

/// A model that can be edited and built, by one thread at a time. A parser fills it.
class INetworkDefinition : public INoCopy {
 public:
  ~INetworkDefinition() noexcept override = default;
  virtual IBuilder& getBuilder() const noexcept = 0;

  /// -1 makes a size dynamic. Null on failure.
  virtual ITensor* addInput(const char* name, DataType type, const Dims& dimensions) noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;

  /// What no output needs is left out of the engine.
  virtual void markOutput(ITensor& tensor) noexcept = 0;
  virtual void unmarkOutput(ITensor& tensor) noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;

  /// One for each top-level node of a parsed model.
  virtual int32_t getNbLayers() const noexcept = 0;

  /// The engine takes the name over.
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;
  virtual NetworkDefinitionCreationFlags getFlags() const noexcept = 0;
  virtual bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept = 0;
  virtual bool hasImplicitBatchDimension() const noexcept = 0;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

}  // namespace nvinfer1
