#pragma once

// Layers that quantize. A scale is one value, a vector along an axis, or one value for each block.

#include "kiln/trt/layer.h"

namespace nvinfer1 {

/// (x, scale, optional zero point): round(x / scale) + zero point, clamped.
class IQuantizeLayer : public ILayer {
 public:
  virtual int32_t getAxis() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  /// -1 makes a whole axis one block. By default the blocks follow from the shape of the scale.
  virtual bool setBlockShape(const Dims& blockShape) noexcept = 0;
  virtual Dims getBlockShape() const noexcept = 0;
  virtual void setToType(DataType toType) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;

 protected:
  ~IQuantizeLayer() noexcept override = default;
};

/// (x, scale, optional zero point): (x - zero point) * scale.
class IDequantizeLayer : public ILayer {
 public:
  virtual int32_t getAxis() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual bool setBlockShape(const Dims& blockShape) noexcept = 0;
  virtual Dims getBlockShape() const noexcept = 0;
  virtual void setToType(DataType toType) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;

 protected:
  ~IDequantizeLayer() noexcept override = default;
};

/// Gives the quantized input, and for each block the scale that takes its largest magnitude to that
/// of the type. Input 1 may give a scalar by which those scales are quantized in turn.
class IDynamicQuantizeLayer : public ILayer {
 public:
  virtual void setToType(DataType toType) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;
  virtual void setScaleType(DataType scaleType) noexcept = 0;
  virtual DataType getScaleType() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
  virtual void setBlockSize(int32_t size) noexcept = 0;
  virtual int32_t getBlockSize() const noexcept = 0;
  /// Takes the place of the axis and the block size.
  virtual void setBlockShape(const Dims& blockShape) noexcept = 0;
  virtual Dims getBlockShape() const noexcept = 0;

 protected:
  ~IDynamicQuantizeLayer() noexcept override = default;
};

}  // namespace nvinfer1
