#pragma once

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

/// The shapes that an engine must accept. The builder owns it. An input needs all three selectors
/// or none, and one with none takes any shape.
class IOptimizationProfile : public INoCopy {
 public:
  /// False for a negative size, or for a rank unlike that of the input's other selectors.
  virtual bool setDimensions(const char* inputName, OptProfileSelector select,
                             const Dims& dims) noexcept = 0;
  /// `nbDims` is -1 if they are not set.
  virtual Dims getDimensions(const char* inputName, OptProfileSelector select) const noexcept = 0;

  /// The same for the values of a shape input. Null and -1 if they are not set.
  virtual bool setShapeValuesV2(const char* inputName, OptProfileSelector select,
                                const int64_t* values, int32_t nbValues) noexcept = 0;
  virtual const int64_t* getShapeValuesV2(const char* inputName,
                                          OptProfileSelector select) const noexcept = 0;
  virtual bool setShapeValues(const char* inputName, OptProfileSelector select,
                              const int32_t* values, int32_t nbValues) noexcept = 0;
  virtual const int32_t* getShapeValues(const char* inputName,
                                        OptProfileSelector select) const noexcept = 0;
  virtual int32_t getNbShapeValues(const char* inputName) const noexcept = 0;

  /// Whether each input has all three selectors, with min <= opt <= max.
  virtual bool isValid() const noexcept = 0;

  /// From 0 to 1. Without effect, as profiles share their weights.
  virtual bool setExtraMemoryTarget(float target) noexcept = 0;
  virtual float getExtraMemoryTarget() const noexcept = 0;

 protected:
  ~IOptimizationProfile() noexcept override = default;
};

}  // namespace nvinfer1
