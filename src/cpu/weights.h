#pragma once

#include <any>
#include <functional>
#include <map>
#include <mutex>

#include "ir/graph.h"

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

  Weights(std::shared_ptr<const Graph> graph, Value value)
      : graph_(std::move(graph)), value_(value) {}

  /// Row-major and aligned. It is computed once and kept.
  const Tensor& plain();
  /// The first packing that `suits`, or else the one that `pack` makes from the row-major elements.
  Packing packed(const std::function<bool(const Packing&)>& suits,
                 const std::function<Packing(const Tensor&)>& pack);
  /// The bytes of every form so far, and at least of one.
  size_t size() const;

 private:
  std::shared_ptr<const Graph> graph_;
  Value value_;
  mutable std::mutex mutex_;
  std::optional<Tensor> plain_;
  std::vector<Packing> packings_;
};

/// Whether the value is a short expression of constants.
bool is_weight(Value value);

/// One device's weights, so that modules share what they have in common.
class WeightStore {
 public:
  /// `reader` is the primitive that packs them, or `constant` if none does.
  std::shared_ptr<Weights> find_or_add(const std::shared_ptr<const Graph>& graph, Value value,
                                       Op reader);
  size_t size() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Weights>> entries_;
};

}  // namespace tk::cpu
