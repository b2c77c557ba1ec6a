#include <cmath>

#include "api/tensorrt/layers/layer.h"

namespace tk::api {
namespace {

using enum nv::LayerType;
using enum nv::DataType;

/// Its settings and inputs are those of its input layer, which computes it all.
class Attention final : public nv::IAttention {
 public:
  explicit Attention(LayerCore& input_layer) : core_(input_layer) {}

  nv::ILayer* output_layer = nullptr;

  bool setNormalizationOperation(nv::AttentionNormalizationOp value) noexcept override {
    return core_.set_enum("operation", value);
  }
  nv::AttentionNormalizationOp getNormalizationOperation() const noexcept override {
    return core_.get<nv::AttentionNormalizationOp>("operation");
  }
  bool setMask(nv::ITensor& value) noexcept override { return core_.connect(3, &value); }
  nv::ITensor* getMask() noexcept override { return core_.input(3); }
  bool setCausal(bool value) noexcept override { return setCausalKind(causal_kind(value)); }
  bool getCausal() const noexcept override { return getCausalKind() != nv::CausalMaskKind::kNONE; }
  bool setDecomposable(bool value) noexcept override {
    return core_.set_integer("decomposable", value);
  }
  bool getDecomposable() const noexcept override { return core_.get<bool>("decomposable"); }
  bool setInput(int32_t index, nv::ITensor& input) noexcept override {
    return core_.edit([&] { checked_index(index, 3, "input"); }) && core_.set_input(index, input);
  }
  int32_t getNbInputs() const noexcept override { return core_.input_count(); }
  nv::ITensor* getInput(int32_t index) const noexcept override {
    return core_.checked_input(index);
  }
  int32_t getNbOutputs() const noexcept override { return 1; }
  nv::ITensor* getOutput(int32_t index) const noexcept override {
    return output_layer->getOutput(index);
  }
  bool setName(const char* value) noexcept override { return core_.set_name(value); }
  const char* getName() const noexcept override { return core_.node().name.c_str(); }
  bool setNormalizationQuantizeScale(nv::ITensor& value) noexcept override {
    return core_.connect(4, &value);
  }
  nv::ITensor* getNormalizationQuantizeScale() const noexcept override { return core_.input(4); }
  bool setNormalizationQuantizeToType(nv::DataType value) noexcept override {
    return core_.set_type("quantized", value, {kFP8, kINT8});
  }
  nv::DataType getNormalizationQuantizeToType() const noexcept override {
    return core_.type("quantized");
  }
  bool setMetadata(const char* value) noexcept override { return core_.set_metadata(value); }
  const char* getMetadata() const noexcept override { return core_.node().metadata.c_str(); }
  bool setNbRanks(int32_t value) noexcept override { return core_.set_ranks(value); }
  int32_t getNbRanks() const noexcept override { return 1; }
  bool setCausalKind(nv::CausalMaskKind value) noexcept override {
    return core_.set_enum("causal", value);
  }
  nv::CausalMaskKind getCausalKind() const noexcept override {
    return core_.get<nv::CausalMaskKind>("causal");
  }
  bool setQueryForm(nv::AttentionIOForm value) noexcept override {
    return core_.set_enum("query_form", value);
  }
  nv::AttentionIOForm getQueryForm() const noexcept override {
    return core_.get<nv::AttentionIOForm>("query_form");
  }
  bool setKeyValueForm(nv::AttentionIOForm value) noexcept override {
    return core_.set_enum("key_form", value);
  }
  nv::AttentionIOForm getKeyValueForm() const noexcept override {
    return core_.get<nv::AttentionIOForm>("key_form");
  }
  bool setQueryLengths(nv::ITensor* value) noexcept override { return core_.connect(5, value); }
  nv::ITensor* getQueryLengths() const noexcept override { return core_.input(5); }
  bool setKeyValueLengths(nv::ITensor* value) noexcept override { return core_.connect(6, value); }
  nv::ITensor* getKeyValueLengths() const noexcept override { return core_.input(6); }

  static nv::CausalMaskKind causal_kind(bool is_causal) {
    return is_causal ? nv::CausalMaskKind::kUPPER_LEFT : nv::CausalMaskKind::kNONE;
  }

 private:
  LayerCore& core_;
};

struct AttentionInputLayer final : LayerAdapter<nv::IAttentionInputLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kATTENTION_INPUT, "Attention", 7}; }

  nv::IAttention* getAttention() const noexcept override { return &attention; }

  mutable Attention attention{*this};
};

struct AttentionOutputLayer final : LayerAdapter<nv::IAttentionOutputLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kATTENTION_OUTPUT, "AttentionOutput"}; }

  nv::IAttention* getAttention() const noexcept override { return attention; }

  nv::IAttention* attention = nullptr;
};

struct RotaryEmbeddingLayer final : LayerAdapter<nv::IRotaryEmbeddingLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kROTARY_EMBEDDING, "RotaryEmbedding", 4}; }

  void setInterleaved(bool value) noexcept override { set_integer("interleaved", value); }
  bool getInterleaved() const noexcept override { return get<bool>("interleaved"); }
  bool setRotaryEmbeddingDim(int32_t value) noexcept override {
    return edit([&] {
      if (value < 0 || value % 2 != 0) {
        fail(Fault::invalid_argument, "features turn in pairs, so there cannot be {}", value);
      }
      settings_to_edit()["features"] = value;
    });
  }
  int32_t getRotaryEmbeddingDim() const noexcept override { return get<int32_t>("features"); }
};

struct KVCacheUpdateLayer final : LayerAdapter<nv::IKVCacheUpdateLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kKVCACHE_UPDATE, "KVCacheUpdate", 4}; }

  bool setCacheMode(nv::KVCacheMode value) noexcept override { return set_enum("mode", value); }
  nv::KVCacheMode getCacheMode() const noexcept override { return get<nv::KVCacheMode>("mode"); }
  bool setUpdateForm(nv::AttentionIOForm value) noexcept override {
    return set_enum("form", value);
  }
  nv::AttentionIOForm getUpdateForm() const noexcept override {
    return get<nv::AttentionIOForm>("form");
  }
  bool setUpdateLengths(nv::ITensor* value) noexcept override { return connect(3, value); }
  nv::ITensor* getUpdateLengths() const noexcept override { return input(3); }
};

/// The inputs of a mixture of experts past the three that `setInput` takes.
constexpr size_t kExpertWeights = 3;
constexpr size_t kExpertBiases = 6;
constexpr size_t kExpertScale = 9;

struct MoELayer final : LayerAdapter<nv::IMoELayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() {
    return {kMOE, "MoE", 3, {{"limit", HUGE_VAL}, {"alpha", 1.0}, {"block", Ints()}}};
  }

  void setGatedWeights(nv::ITensor& gate, nv::ITensor& up, nv::ITensor& down,
                       nv::MoEActType activation) noexcept override {
    if (set_enum("operation", activation)) connect_all(kExpertWeights, {&gate, &up, &down});
  }
  void setGatedBiases(nv::ITensor& gate, nv::ITensor& up, nv::ITensor& down) noexcept override {
    connect_all(kExpertBiases, {&gate, &up, &down});
  }
  void setActivationType(nv::MoEActType value) noexcept override { set_enum("operation", value); }
  nv::MoEActType getActivationType() const noexcept override {
    return get<nv::MoEActType>("operation");
  }
  void setQuantizationStatic(nv::ITensor& scale, nv::DataType to) noexcept override {
    if (set_type("quantized", to, {kFP8, kFP4}) && connect(kExpertScale, &scale)) {
      set_integer("is_dynamic", 0);
    }
  }
  void setQuantizationDynamicDblQ(nv::ITensor& scale, nv::DataType to, const nv::Dims& block,
                                  nv::DataType scale_type) noexcept override {
    if (set_type("quantized", to, {kFP8, kFP4}) && set_dims("block", block, -1) &&
        set_type("scale_type", scale_type, {kFP8, kE8M0, kFLOAT}) &&
        connect(kExpertScale, &scale)) {
      set_integer("is_dynamic", 1);
    }
  }
  void setQuantizationToType(nv::DataType value) noexcept override {
    set_type("quantized", value, {kFP8, kFP4});
  }
  nv::DataType getQuantizationToType() const noexcept override { return type("quantized"); }
  void setQuantizationBlockShape(const nv::Dims& value) noexcept override {
    set_dims("block", value, -1);
  }
  nv::Dims getQuantizationBlockShape() const noexcept override { return dims("block"); }
  void setDynQOutputScaleType(nv::DataType value) noexcept override {
    set_type("scale_type", value, {kFP8, kE8M0, kFLOAT});
  }
  nv::DataType getDynQOutputScaleType() const noexcept override { return type("scale_type"); }
  void setSwigluParams(float limit, float alpha, float beta) noexcept override {
    setSwigluParamLimit(limit);
    setSwigluParamAlpha(alpha);
    setSwigluParamBeta(beta);
  }
  void setSwigluParamLimit(float value) noexcept override { set_real("limit", value); }
  float getSwigluParamLimit() const noexcept override { return static_cast<float>(real("limit")); }
  void setSwigluParamAlpha(float value) noexcept override { set_real("alpha", value); }
  float getSwigluParamAlpha() const noexcept override { return static_cast<float>(real("alpha")); }
  void setSwigluParamBeta(float value) noexcept override { set_real("beta", value); }
  float getSwigluParamBeta() const noexcept override { return static_cast<float>(real("beta")); }

 private:
  void connect_all(size_t index, std::initializer_list<nv::ITensor*> tensors,
                   Method method = __builtin_FUNCTION()) {
    for (nv::ITensor* tensor : tensors) connect(index++, tensor, method);
  }
};

}  // namespace

nv::IAttention* NetworkAdapter::addAttention(nv::ITensor& query, nv::ITensor& key,
                                             nv::ITensor& value, nv::AttentionNormalizationOp op,
                                             bool causal) noexcept {
  return addAttentionV2(query, key, value, op, Attention::causal_kind(causal));
}

nv::IAttention* NetworkAdapter::addAttentionV2(nv::ITensor& query, nv::ITensor& key,
                                               nv::ITensor& value, nv::AttentionNormalizationOp op,
                                               nv::CausalMaskKind causal) noexcept {
  auto* const first = add_layer<AttentionInputLayer>({&query, &key, &value}, [&](auto& layer) {
    layer.attention.setNormalizationOperation(op);
    layer.attention.setCausalKind(causal);
  });
  if (first == nullptr) return nullptr;
  Attention& attention = first->attention;
  attention.output_layer = add_layer<AttentionOutputLayer>(
      {first->getOutput(0)}, [&](auto& layer) { layer.attention = &attention; });
  return attention.output_layer != nullptr ? &attention : nullptr;
}

nv::IRotaryEmbeddingLayer* NetworkAdapter::addRotaryEmbedding(nv::ITensor& input, nv::ITensor& cos,
                                                              nv::ITensor& sin, bool interleaved,
                                                              int32_t features) noexcept {
  return add_layer<RotaryEmbeddingLayer>({&input, &cos, &sin}, [&](auto& layer) {
    layer.setInterleaved(interleaved);
    layer.setRotaryEmbeddingDim(features);
  });
}

nv::IKVCacheUpdateLayer* NetworkAdapter::addKVCacheUpdate(nv::ITensor& cache, nv::ITensor& update,
                                                          nv::ITensor& positions,
                                                          nv::KVCacheMode mode) noexcept {
  return add_layer<KVCacheUpdateLayer>({&cache, &update, &positions},
                                       [&](auto& layer) { layer.setCacheMode(mode); });
}

nv::IMoELayer* NetworkAdapter::addMoE(nv::ITensor& input, nv::ITensor& experts,
                                      nv::ITensor& scores) noexcept {
  return add_layer<MoELayer>({&input, &experts, &scores}, keep_defaults);
}

nv::IDistCollectiveLayer* NetworkAdapter::addDistCollective(nv::ITensor&, nv::CollectiveOperation,
                                                            nv::ReduceOperation, int64_t, int64_t*,
                                                            int64_t) noexcept {
  succeeds([] {
    fail(Fault::unsupported,
         "a network runs on one device, and so has no collectives; build an engine for each "
         "device, and exchange their tensors between runs");
  });
  return nullptr;
}

}  // namespace tk::api
