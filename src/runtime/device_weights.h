#pragma once

// What the runtime asks of a device to replace weights, and to keep some of them off the device.

#include <vector>

#include "runtime/device.h"

namespace tk {

/// The derived constants of an engine after a refit, by their number.
class NewConstants {
 public:
  NewConstants(std::vector<Tensor> values, std::vector<bool> is_changed)
      : values_(std::move(values)), is_changed_(std::move(is_changed)) {}

  const std::vector<Tensor>& values() const { return values_; }

  /// Whether the refit changes a constant of a graph that was loaded, or one folded from those.
  bool changes(const Tensor& constant) const;
  /// What such a constant is now, with the derivation that it had.
  Tensor value_of(const Tensor& constant) const;

 private:
  std::vector<Tensor> values_;
  std::vector<bool> is_changed_;
};

/// In bytes.
struct StreamingSizes {
  size_t streamable = 0;  ///< The weights that can stay on the host until a run needs them.
  size_t resident = 0;    ///< Those of them that are on the device.
  size_t scratch = 0;     ///< What each arena has in addition, for the others to pass through.
};

/// Puts the same bytes as `stored` into device memory from somewhere else, or says that it cannot.
using WeightReader = std::function<bool(void* to, const Bytes& stored)>;

/// A device's weights. Calls take turns.
class DeviceWeights {
 public:
  virtual ~DeviceWeights() = default;

  /// Writes over the old values, so that programs and captured graphs stay valid. On a GPU that is
  /// in stream order, and done on return if it `waits`. Short of a fault of the device itself, a
  /// failure changes nothing.
  virtual void replace(const NewConstants& constants, Stream stream, bool waits) = 0;

  /// Writes now, and waits for, the weights that it would have left until a run needs them.
  virtual void load(const WeightReader& /*read*/, Stream /*stream*/) {}

  /// As they would be under that budget.
  virtual StreamingSizes streaming(size_t /*budget*/) const { return {}; }
  /// Keeps at most `budget` bytes of the streamable weights on the device. With
  /// `DeviceOptions::streams_weights`, it must succeed before a program is made. None may exist.
  virtual void set_budget(size_t /*budget*/) {}
  /// The bytes that could still be allocated.
  virtual size_t free_memory() const { return SIZE_MAX; }
};

}  // namespace tk
