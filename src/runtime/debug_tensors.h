#pragma once

#include <functional>
#include <map>
#include <string>

#include "runtime/device.h"

namespace tk {

struct Schedule;

/// A finished tensor on the device, dense and row-major. It holds until the listener returns.
struct DebugTensor {
  const std::string& name;
  DType dtype;
  Ints shape;
  const void* address;
  Stream stream;
};
using DebugListener = std::function<void(const DebugTensor& tensor)>;

/// Whether the caller marked a tensor of that name when the engine was built.
bool is_debug_tensor(const Schedule& schedule, std::string_view name);

/// Which tensors one context shows, and to whom. At first it shows none.
class DebugTensors {
 public:
  DebugTensors(const Schedule& schedule, Device& device);

  /// An empty one unsets it.
  void set_listener(DebugListener listener) { listener_ = std::move(listener); }

  /// For a tensor that the caller marked. Fails on any other name.
  void set_shown(std::string_view name, bool is_shown);
  bool is_shown(std::string_view name) const;
  void set_all_shown(bool is_shown);
  /// For the tensors that the builder marked. Turning it on fails if there are none.
  void set_unfused_shown(bool is_shown);
  bool is_unfused_shown() const { return is_unfused_shown_; }

  /// Whether a run may wait for the device to show a tensor, and so cannot be captured.
  bool is_active() const;
  /// Carries out a `debug` node.
  void offer(const Node& node, const void* address, const Bindings& bindings, Stream stream) const;

 private:
  Device& device_;
  DebugListener listener_;
  std::map<std::string, bool, std::less<>> is_shown_;
  bool has_unfused_ = false;
  bool is_unfused_shown_ = false;
};

}  // namespace tk
