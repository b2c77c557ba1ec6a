#pragma once

// `rotate` as each of the four older kinds of plugin.

#include "plugins/scripted_plugin.h"

namespace plugin_test {

/// The calls of the life cycle, in order.
inline std::string older_calls;
inline cublasContext* older_cublas = nullptr;

struct OlderState {
  int32_t shift = 1;
  int64_t item = 0;  ///< The elements of one item of the batch, which the build tells it.
};

template <class Self, class Interface>
class Older : public Interface {
 public:
  Older(OlderState state, bool is_host) : state_(state), is_host_(is_host) {}

  const char* getPluginType() const noexcept override { return "Older"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* space) noexcept override { space_ = space; }
  const char* getPluginNamespace() const noexcept override { return space_; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t initialize() noexcept override { return older_calls += "initialize ", 0; }
  void terminate() noexcept override { older_calls += "terminate "; }
  size_t getSerializationSize() const noexcept override { return sizeof state_; }
  void serialize(void* to) const noexcept override { std::memcpy(to, &state_, sizeof state_); }
  void destroy() noexcept override { delete this; }
  Interface* clone() const noexcept override { return new Self(state_, is_host_); }

 protected:
  int32_t turn(int64_t count, const void* const* inputs, void* const* outputs, void* workspace,
               cudaStream_t stream) const {
    return rotate({is_host_, state_.shift, nullptr, nullptr, inputs, outputs, workspace, stream},
                  count);
  }

  OlderState state_;

 private:
  bool is_host_;
  const char* space_ = "";
};

template <class Base>
struct Typed : Base {
  using Base::Base;
  DataType getOutputDataType(int32_t, const DataType* in, int32_t) const noexcept override {
    return in[0];
  }
  void attachToContext(cudnnContext*, cublasContext* cublas,
                       IGpuAllocator* allocator) noexcept override {
    older_cublas = cublas;
    older_calls += allocator != nullptr ? "attach " : "attach without an allocator ";
  }
  void detachFromContext() noexcept override { older_calls += "detach "; }
  bool canBroadcastInputAcrossBatch(int32_t) const noexcept override { return true; }
};

template <class Base>
struct Batched : Base {
  using Base::Base;
  Dims getOutputDimensions(int32_t, const Dims* in, int32_t) noexcept override { return in[0]; }
  size_t getWorkspaceSize(int32_t batch) const noexcept override {
    return batch * this->state_.item * sizeof(float);
  }
  int32_t enqueue(int32_t batch, const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return this->turn(batch * this->state_.item, inputs, outputs, workspace, stream);
  }
};

inline bool is_plain(DataType type, TensorFormat format) {
  return type == DataType::kFLOAT && format == TensorFormat::kLINEAR;
}

struct PlainV2 final : Batched<Older<PlainV2, IPluginV2>> {
  using Batched::Batched;
  bool supportsFormat(DataType type, PluginFormat format) const noexcept override {
    return is_plain(type, format);
  }
  void configureWithFormat(const Dims* in, int32_t, const Dims*, int32_t, DataType, PluginFormat,
                           int32_t) noexcept override {
    state_.item = volume(in[0]);
  }
};

struct V2Ext final : Batched<Typed<Older<V2Ext, IPluginV2Ext>>> {
  using Batched::Batched;
  bool supportsFormat(DataType type, PluginFormat format) const noexcept override {
    return is_plain(type, format);
  }
  void configurePlugin(const Dims* in, int32_t, const Dims*, int32_t, const DataType*,
                       const DataType*, const bool*, const bool*, PluginFormat,
                       int32_t) noexcept override {
    state_.item = volume(in[0]);
  }
};

struct V2IOExt final : Batched<Typed<Older<V2IOExt, IPluginV2IOExt>>> {
  using Batched::Batched;
  bool supportsFormatCombination(int32_t at, const PluginTensorDesc* all, int32_t,
                                 int32_t) const noexcept override {
    return is_plain(all[at].type, all[at].format);
  }
  void configurePlugin(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*,
                       int32_t) noexcept override {
    state_.item = volume(in[0].dims);
  }
};

struct V2Dynamic final : Typed<Older<V2Dynamic, IPluginV2DynamicExt>> {
  using Typed::Typed;
  DimsExprs getOutputDimensions(int32_t, const DimsExprs* in, int32_t,
                                IExprBuilder&) noexcept override {
    return in[0];
  }
  bool supportsFormatCombination(int32_t at, const PluginTensorDesc* all, int32_t,
                                 int32_t) noexcept override {
    return is_plain(all[at].type, all[at].format);
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t, const DynamicPluginTensorDesc*,
                       int32_t) noexcept override {
    count_ = volume(in[0].desc.dims);
  }
  size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*,
                          int32_t) const noexcept override {
    return volume(in[0].dims) * sizeof(float);
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    return turn(count_, inputs, outputs, workspace, stream);
  }

 private:
  int64_t count_ = 0;
};

template <class Kind>
class OlderCreator final : public IPluginCreator {
 public:
  explicit OlderCreator(bool is_host) : is_host_(is_host) {}

  const char* getPluginName() const noexcept override { return "Older"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* space) noexcept override { space_ = space; }
  const char* getPluginNamespace() const noexcept override { return space_; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &names_; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* given) noexcept override {
    return new Kind({*static_cast<const int32_t*>(given->fields->data)}, is_host_);
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
    return size == sizeof(OlderState) ? new Kind(*static_cast<const OlderState*>(data), is_host_)
                                      : nullptr;
  }

 private:
  bool is_host_;
  const char* space_ = "";
  PluginField name_{"shift", nullptr, PluginFieldType::kINT32, 1};
  PluginFieldCollection names_{1, &name_};
};

}  // namespace plugin_test
