#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "api/tensorrt/adapter.h"
#include "ir/graph.h"
#include "kiln/trt/network.h"
#include "network/network.h"

namespace tk::api {

class NetworkAdapter final : public Adapter<nv::INetworkDefinition> {
 public:
  NetworkAdapter(nv::IBuilder& builder, const Reporter& creator,
                 nv::NetworkDefinitionCreationFlags flags);
  ~NetworkAdapter() override;

  Network& model() { return model_; }
  const Network& model() const { return model_; }
  /// The same for the same tensor, for as long as the network lives.
  nv::ITensor* handle(NetworkTensor& tensor) const;

  nv::IBuilder& getBuilder() const noexcept override { return builder_; }
  nv::ITensor* addInput(const char* name, nv::DataType type,
                        const nv::Dims& dimensions) noexcept override;
  int32_t getNbInputs() const noexcept override;
  nv::ITensor* getInput(int32_t index) const noexcept override;
  void markOutput(nv::ITensor& tensor) noexcept override;
  void unmarkOutput(nv::ITensor& tensor) noexcept override;
  int32_t getNbOutputs() const noexcept override;
  nv::ITensor* getOutput(int32_t index) const noexcept override;
  int32_t getNbLayers() const noexcept override;
  void setName(const char* name) noexcept override;
  const char* getName() const noexcept override { return model_.name.c_str(); }
  nv::NetworkDefinitionCreationFlags getFlags() const noexcept override { return flags_; }
  bool getFlag(nv::NetworkDefinitionCreationFlag flag) const noexcept override;
  bool hasImplicitBatchDimension() const noexcept override { return false; }

 private:
  class Handle;

  /// What lowering has told about one revision of the model.
  struct Inferred {
    uint64_t revision = 0;
    std::map<const NetworkTensor*, Type> types;
    std::optional<std::set<std::string>> shape_inputs;
  };

  NetworkTensor& own_tensor(nv::ITensor& tensor) const;
  Inferred& inferred() const;
  const Type& type_of(NetworkTensor& tensor) const;
  bool is_shape_input(const NetworkTensor& tensor) const;

  nv::IBuilder& builder_;
  nv::NetworkDefinitionCreationFlags flags_;
  Network model_;
  mutable std::map<const NetworkTensor*, std::unique_ptr<Handle>> handles_;
  mutable Inferred inferred_;
};

}  // namespace tk::api
