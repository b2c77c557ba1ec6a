#pragma once

#include <any>
#include <functional>
#include <map>
#include <mutex>

#include "runtime/device_weights.h"

namespace tk::cpu {

/// A value that constants alone decide, such as a transposed or a dequantized constant, in the
/// forms that kernels have asked for. Safe to share between threads.
class Weights {
 public:
  /// The elements in an arrangement that only its maker understands.
  struct Packing {
    std::any layout;
    Bytes data;
  };

  using Packer = std::function<Packing(const Tensor&)>;
  /// New contents for the forms that exist, made before anything is written.
  struct Update {
    std::map<const Derivation*, Tensor> constants;
    std::vector<std::pair<Bytes, Bytes>> copies;  ///< To, and from.
  };

  Weights(std::shared_ptr<const Graph> graph, Value value);

  /// Row-major and aligned. It is computed once and kept.
  const Tensor& plain();
  /// The first packing that `suits`, or else the one that `pack` makes from the row-major elements.
  /// `pack` is kept for a refit.
  Packing packed(const std::function<bool(const Packing&)>& suits, Packer pack);
  bool is_refittable() const;
  /// The bytes of every form so far, and at least of one.
  size_t size() const;

  /// Nothing if the refit leaves it as it is.
  std::optional<Update> prepare(const NewConstants& constants) const;
  /// Writes in place, since kernels hold the addresses. It cannot fail.
  void commit(Update update);

 private:
  std::shared_ptr<const Graph> graph_;
  Value value_;
  mutable std::mutex mutex_;
  /// The present values of the constants that a refit writes.
  std::map<const Derivation*, Tensor> refittable_;
  std::optional<Tensor> plain_;
  std::vector<std::pair<Packing, Packer>> packings_;
};

/// Whether the value is a short expression of constants.
bool is_weight(Value value);

/// One device's weights, so that modules share what they have in common.
class WeightStore final : public DeviceWeights {
 public:
  /// `reader` is the primitive that packs them, or `constant` if none does.
  std::shared_ptr<Weights> find_or_add(const std::shared_ptr<const Graph>& graph, Value value,
                                       Op reader);
  size_t size() const;
  void replace(const NewConstants& constants, Stream stream, bool waits) override;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Weights>> entries_;
};

}  // namespace tk::cpu
