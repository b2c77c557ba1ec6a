#pragma once

// Matches what a caller offers for a refit with the weights that an engine has.

#include <unordered_map>

#include "network/network.h"
#include "runtime/refit.h"

namespace tk::api {

/// An engine's weights by name.
class WeightsIndex {
 public:
  /// Fails if the engine is not refittable. It must outlive this.
  explicit WeightsIndex(const EngineFile& file);

  const RefitTable& table() const { return table_; }
  /// The position of weights that may be given. Fails with the reason if there are none such.
  int find(std::string_view name) const;
  /// Fails unless the weights at `position` have this type and as many elements.
  void check(int position, DType dtype, int64_t count) const;

  /// All the weights of a model, which must have the nodes and weights of the engine's own.
  GivenWeights take_from(const Network& model) const;

 private:
  const RefitTable& table_;
  bool is_individual_;
  std::unordered_map<std::string_view, int> positions_;
};

}  // namespace tk::api
