#pragma once

// Layers that make, move and choose elements.

#include "kiln/trt/layer.h"
#include "kiln/trt/layers_spatial.h"

namespace nvinfer1 {

class IConstantLayer : public ILayer {
 public:
  virtual void setWeights(Weights weights) noexcept = 0;
  virtual Weights getWeights() const noexcept = 0;
  virtual void setDimensions(const Dims& dimensions) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;

 protected:
  ~IConstantLayer() noexcept override = default;
};

enum class FillOperation : int32_t {
  kLINSPACE = 0,        ///< From alpha, in steps of beta.
  kRANDOM_UNIFORM = 1,  ///< From alpha to beta.
  kRANDOM_NORMAL = 2,   ///< Of mean alpha and deviation beta.
};
KILN_ENUM_MAX(FillOperation, 3)

/// Inputs 0 to 2 may give the dimensions, alpha and beta; for `kLINSPACE`, one beta for each axis.
/// Random numbers follow from the layer's name, so each run draws the same.
class IFillLayer : public ILayer {
 public:
  virtual void setDimensions(const Dims& dimensions) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  virtual void setOperation(FillOperation op) noexcept = 0;
  virtual FillOperation getOperation() const noexcept = 0;
  virtual void setAlpha(double alpha) noexcept = 0;
  /// -1 if an input gives it.
  virtual double getAlpha() const noexcept = 0;
  virtual void setBeta(double beta) noexcept = 0;
  virtual double getBeta() const noexcept = 0;
  virtual void setAlphaInt64(int64_t alpha) noexcept = 0;
  virtual int64_t getAlphaInt64() const noexcept = 0;
  virtual void setBetaInt64(int64_t beta) noexcept = 0;
  virtual int64_t getBetaInt64() const noexcept = 0;
  virtual bool isAlphaBetaInt64() const noexcept = 0;
  virtual void setToType(DataType toType) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;

 protected:
  ~IFillLayer() noexcept override = default;
};

/// The sizes of its input, as int64.
class IShapeLayer : public ILayer {
 protected:
  ~IShapeLayer() noexcept override = default;
};

/// Axis i of the result is axis `order[i]` of the input.
struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

/// Transposes, reshapes and transposes again. Input 1 may give the shape.
class IShuffleLayer : public ILayer {
 public:
  virtual void setFirstTranspose(Permutation permutation) noexcept = 0;
  virtual Permutation getFirstTranspose() const noexcept = 0;
  /// One size may be -1, which takes what remains.
  virtual void setReshapeDimensions(const Dims& dimensions) noexcept = 0;
  /// `nbDims` is -1 if none are set.
  virtual Dims getReshapeDimensions() const noexcept = 0;
  virtual void setSecondTranspose(Permutation permutation) noexcept = 0;
  virtual Permutation getSecondTranspose() const noexcept = 0;
  /// Whether a 0 copies the input's size, as it does by default.
  virtual void setZeroIsPlaceholder(bool zeroIsPlaceholder) noexcept = 0;
  virtual bool getZeroIsPlaceholder() const noexcept = 0;

 protected:
  ~IShuffleLayer() noexcept override = default;
};

/// (x, axes)
class ISqueezeLayer : public ILayer {
 protected:
  ~ISqueezeLayer() noexcept override = default;
};

/// (x, axes of the result)
class IUnsqueezeLayer : public ILayer {
 protected:
  ~IUnsqueezeLayer() noexcept override = default;
};

class IConcatenationLayer : public ILayer {
 public:
  /// By default the third axis from the end, or else the first.
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;

 protected:
  ~IConcatenationLayer() noexcept override = default;
};

/// result[i] = x[start + i * stride]. Inputs 1 to 5 may give the start, the size, the stride, the
/// value for `kFILL` and the axes. The getter of one that an input gives has `nbDims` -1.
class ISliceLayer : public ILayer {
 public:
  virtual void setStart(const Dims& start) noexcept = 0;
  virtual Dims getStart() const noexcept = 0;
  virtual void setSize(const Dims& size) noexcept = 0;
  virtual Dims getSize() const noexcept = 0;
  virtual void setStride(const Dims& stride) noexcept = 0;
  virtual Dims getStride() const noexcept = 0;
  virtual void setMode(SampleMode mode) noexcept = 0;
  virtual SampleMode getMode() const noexcept = 0;
  /// The axes that start, size and stride are for. By default all.
  virtual void setAxes(const Dims& axes) noexcept = 0;
  virtual Dims getAxes() const noexcept = 0;

 protected:
  ~ISliceLayer() noexcept override = default;
};

enum class GatherMode : int32_t {
  kDEFAULT = 0,  ///< As ONNX's Gather.
  kELEMENT = 1,  ///< As GatherElements.
  kND = 2,       ///< As GatherND.
};
KILN_ENUM_MAX(GatherMode, 3)

/// (data, indices). An index that is out of range reads zero.
class IGatherLayer : public ILayer {
 public:
  virtual void setGatherAxis(int32_t axis) noexcept = 0;
  virtual int32_t getGatherAxis() const noexcept = 0;
  /// How many leading axes the data and the indices share.
  virtual void setNbElementWiseDims(int32_t elementWiseDims) noexcept = 0;
  virtual int32_t getNbElementWiseDims() const noexcept = 0;
  virtual void setMode(GatherMode mode) noexcept = 0;
  virtual GatherMode getMode() const noexcept = 0;

 protected:
  ~IGatherLayer() noexcept override = default;
};

enum class ScatterMode : int32_t { kELEMENT = 0, kND = 1 };
KILN_ENUM_MAX(ScatterMode, 2)

/// (data, indices, updates), as ONNX's ScatterElements or ScatterND.
class IScatterLayer : public ILayer {
 public:
  virtual void setMode(ScatterMode mode) noexcept = 0;
  virtual ScatterMode getMode() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;

 protected:
  ~IScatterLayer() noexcept override = default;
};

/// (indices, [off, on], depth)
class IOneHotLayer : public ILayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;

 protected:
  ~IOneHotLayer() noexcept override = default;
};

/// (x, lengths). By default the batch is axis 1 and the sequence axis 0.
class IReverseSequenceLayer : public ILayer {
 public:
  virtual void setBatchAxis(int32_t batchAxis) noexcept = 0;
  virtual int32_t getBatchAxis() const noexcept = 0;
  virtual void setSequenceAxis(int32_t sequenceAxis) noexcept = 0;
  virtual int32_t getSequenceAxis() const noexcept = 0;

 protected:
  ~IReverseSequenceLayer() noexcept override = default;
};

enum class TopKOperation : int32_t { kMAX = 0, kMIN = 1 };
KILN_ENUM_MAX(TopKOperation, 2)

/// Gives sorted values and their positions. Input 1 may give k.
class ITopKLayer : public ILayer {
 public:
  virtual void setOperation(TopKOperation op) noexcept = 0;
  virtual TopKOperation getOperation() const noexcept = 0;
  virtual void setK(int32_t k) noexcept = 0;
  /// -1 if an input gives it.
  virtual int32_t getK() const noexcept = 0;
  virtual void setReduceAxes(uint32_t reduceAxes) noexcept = 0;
  virtual uint32_t getReduceAxes() const noexcept = 0;
  /// False unless it is `kINT32` or `kINT64`, as for the layers below.
  virtual bool setIndicesType(DataType type) noexcept = 0;
  virtual DataType getIndicesType() const noexcept = 0;

 protected:
  ~ITopKLayer() noexcept override = default;
};

/// Gives [rank, count] coordinates.
class INonZeroLayer : public ILayer {
 public:
  virtual bool setIndicesType(DataType type) noexcept = 0;
  virtual DataType getIndicesType() const noexcept = 0;

 protected:
  ~INonZeroLayer() noexcept override = default;
};

enum class BoundingBoxFormat : int32_t { kCORNER_PAIRS = 0, kCENTER_SIZES = 1 };
KILN_ENUM_MAX(BoundingBoxFormat, 2)

/// Non-maximum suppression of (boxes [B, N, 4] or [B, N, C, 4], scores [B, N, C], most boxes for
/// each class, optional overlap threshold, optional score threshold). Gives rows of (batch, class,
/// box), by batch and then by falling score, and their number.
class INMSLayer : public ILayer {
 public:
  virtual void setBoundingBoxFormat(BoundingBoxFormat fmt) noexcept = 0;
  virtual BoundingBoxFormat getBoundingBoxFormat() const noexcept = 0;
  /// How many of a batch item's best scores are looked at. By default 5000.
  virtual void setTopKBoxLimit(int32_t limit) noexcept = 0;
  virtual int32_t getTopKBoxLimit() const noexcept = 0;
  virtual bool setIndicesType(DataType type) noexcept = 0;
  virtual DataType getIndicesType() const noexcept = 0;

 protected:
  ~INMSLayer() noexcept override = default;
};

}  // namespace nvinfer1
