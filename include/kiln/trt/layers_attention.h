#pragma once

// The layers of transformers.

#include "kiln/trt/layer.h"

namespace nvinfer1 {

class IAttention;

enum class AttentionNormalizationOp : int32_t { kNONE = 0, kSOFTMAX = 1 };
KILN_ENUM_MAX(AttentionNormalizationOp, 2)

enum class CausalMaskKind : int32_t {
  kNONE = 0,
  kUPPER_LEFT = 1,   ///< The first query sees the first key.
  kLOWER_RIGHT = 2,  ///< The last query sees every key.
};
KILN_ENUM_MAX(CausalMaskKind, 3)

enum class AttentionIOForm : int32_t {
  kPADDED_BHND = 0,  ///< [batch, heads, tokens, features]
  kPACKED_NHD = 1,   ///< [all tokens, heads, features], with [batch + 1] offsets for lengths.
};
KILN_ENUM_MAX(AttentionIOForm, 2)

class IAttentionBoundaryLayer : public ILayer {
 public:
  virtual IAttention* getAttention() const noexcept = 0;

 protected:
  ~IAttentionBoundaryLayer() noexcept override = default;
};

/// (query, key, value, mask, quantization scale, query lengths, key lengths)
class IAttentionInputLayer : public IAttentionBoundaryLayer {
 protected:
  ~IAttentionInputLayer() noexcept override = default;
};

class IAttentionOutputLayer : public IAttentionBoundaryLayer {
 protected:
  ~IAttentionOutputLayer() noexcept override = default;
};

/// softmax(query key' + mask) value, with no scale. The network owns it, and lists it as two
/// layers.
class IAttention : public INoCopy {
 public:
  virtual bool setNormalizationOperation(AttentionNormalizationOp op) noexcept = 0;
  virtual AttentionNormalizationOp getNormalizationOperation() const noexcept = 0;
  /// Of rank 4: added to the scores, or a bool that is true where a key is seen. Not for a causal
  /// or a packed attention.
  virtual bool setMask(ITensor& mask) noexcept = 0;
  virtual ITensor* getMask() noexcept = 0;
  virtual bool setCausal(bool isCausal) noexcept = 0;
  virtual bool getCausal() const noexcept = 0;
  /// A hint. Attention that no one kernel computes is always split up.
  virtual bool setDecomposable(bool decomposable) noexcept = 0;
  virtual bool getDecomposable() const noexcept = 0;
  virtual bool setInput(int32_t index, ITensor& input) noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual bool setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;
  /// With a type, `kFP8` or `kINT8`, it quantizes the normalized scores.
  virtual bool setNormalizationQuantizeScale(ITensor& tensor) noexcept = 0;
  virtual ITensor* getNormalizationQuantizeScale() const noexcept = 0;
  virtual bool setNormalizationQuantizeToType(DataType type) noexcept = 0;
  virtual DataType getNormalizationQuantizeToType() const noexcept = 0;
  virtual bool setMetadata(const char* metadata) noexcept = 0;
  virtual const char* getMetadata() const noexcept = 0;
  /// False for any number but 1.
  virtual bool setNbRanks(int32_t nbRanks) noexcept = 0;
  virtual int32_t getNbRanks() const noexcept = 0;
  virtual bool setCausalKind(CausalMaskKind kind) noexcept = 0;
  virtual CausalMaskKind getCausalKind() const noexcept = 0;
  virtual bool setQueryForm(AttentionIOForm form) noexcept = 0;
  virtual AttentionIOForm getQueryForm() const noexcept = 0;
  virtual bool setKeyValueForm(AttentionIOForm form) noexcept = 0;
  virtual AttentionIOForm getKeyValueForm() const noexcept = 0;
  /// Null removes them.
  virtual bool setQueryLengths(ITensor* lengths) noexcept = 0;
  virtual ITensor* getQueryLengths() const noexcept = 0;
  virtual bool setKeyValueLengths(ITensor* lengths) noexcept = 0;
  virtual ITensor* getKeyValueLengths() const noexcept = 0;

 protected:
  ~IAttention() noexcept override = default;
};

/// (x [B, H, S, D], cosines, sines, optional positions [B, S]), as ONNX's RotaryEmbedding.
class IRotaryEmbeddingLayer : public ILayer {
 public:
  virtual void setInterleaved(bool interleaved) noexcept = 0;
  virtual bool getInterleaved() const noexcept = 0;
  /// How many features turn: an even number, or 0 for all.
  virtual bool setRotaryEmbeddingDim(int32_t rotaryEmbeddingDim) noexcept = 0;
  virtual int32_t getRotaryEmbeddingDim() const noexcept = 0;

 protected:
  ~IRotaryEmbeddingLayer() noexcept override = default;
};

enum class KVCacheMode : int32_t { kLINEAR = 0 };
KILN_ENUM_MAX(KVCacheMode, 1)

/// (cache [B, H, S, D], update, first positions [B]): the cache with the update written into it.
/// The output may have the cache's address.
class IKVCacheUpdateLayer : public ILayer {
 public:
  virtual bool setCacheMode(KVCacheMode cacheMode) noexcept = 0;
  virtual KVCacheMode getCacheMode() const noexcept = 0;
  virtual bool setUpdateForm(AttentionIOForm form) noexcept = 0;
  virtual AttentionIOForm getUpdateForm() const noexcept = 0;
  virtual bool setUpdateLengths(ITensor* lengths) noexcept = 0;
  virtual ITensor* getUpdateLengths() const noexcept = 0;

 protected:
  ~IKVCacheUpdateLayer() noexcept override = default;
};

enum class MoEActType : int32_t { kNONE = 0, kSILU = 1 };
KILN_ENUM_MAX(MoEActType, 2)

/// A mixture of experts, of (x [B, S, H], experts [B, S, K], scores [B, S, K]). Each gives
/// down(activation(gate(x)) * up(x)).
class IMoELayer : public ILayer {
 public:
  /// [experts, H, I], [experts, H, I] and [experts, I, H].
  virtual void setGatedWeights(ITensor& fcGateWeights, ITensor& fcUpWeights, ITensor& fcDownWeights,
                               MoEActType activationType) noexcept = 0;
  virtual void setGatedBiases(ITensor& fcGateBiases, ITensor& fcUpBiases,
                              ITensor& fcDownBiases) noexcept = 0;
  virtual void setActivationType(MoEActType activationType) noexcept = 0;
  virtual MoEActType getActivationType() const noexcept = 0;
  /// These two quantize what `down` reads.
  virtual void setQuantizationStatic(ITensor& fcDownActivationScale,
                                     DataType dataType) noexcept = 0;
  virtual void setQuantizationDynamicDblQ(ITensor& fcDownActivationDblQScale, DataType dataType,
                                          const Dims& blockShape,
                                          DataType dynQOutputScaleType) noexcept = 0;
  virtual void setQuantizationToType(DataType type) noexcept = 0;
  virtual DataType getQuantizationToType() const noexcept = 0;
  virtual void setQuantizationBlockShape(const Dims& blockShape) noexcept = 0;
  virtual Dims getQuantizationBlockShape() const noexcept = 0;
  virtual void setDynQOutputScaleType(DataType type) noexcept = 0;
  virtual DataType getDynQOutputScaleType() const noexcept = 0;
  /// With `kSILU`: g * sigmoid(alpha * g) * (u + beta), where g is at most `limit` and u within it.
  virtual void setSwigluParams(float limit, float alpha, float beta) noexcept = 0;
  virtual void setSwigluParamLimit(float limit) noexcept = 0;
  virtual float getSwigluParamLimit() const noexcept = 0;
  virtual void setSwigluParamAlpha(float alpha) noexcept = 0;
  virtual float getSwigluParamAlpha() const noexcept = 0;
  virtual void setSwigluParamBeta(float beta) noexcept = 0;
  virtual float getSwigluParamBeta() const noexcept = 0;

 protected:
  ~IMoELayer() noexcept override = default;
};

enum class CollectiveOperation : int32_t {
  kALL_REDUCE = 0,
  kALL_GATHER = 1,
  kBROADCAST = 2,
  kREDUCE = 3,
  kREDUCE_SCATTER = 4,
  kALL_TO_ALL = 5,
  kGATHER = 6,
  kSCATTER = 7,
};
KILN_ENUM_MAX(CollectiveOperation, 8)

/// Never made: a network runs on one device.
class IDistCollectiveLayer : public ILayer {
 protected:
  ~IDistCollectiveLayer() noexcept override = default;
};

}  // namespace nvinfer1
