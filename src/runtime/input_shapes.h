#pragma once

#include <span>
#include <vector>

#include "runtime/executor.h"

namespace tk {

/// The shapes that a context's inputs were given, and the symbols that they bind.
class InputShapes {
 public:
  explicit InputShapes(const Engine& engine);

  /// Fails if the engine has no such profile.
  void check_profile(int index) const;
  /// Keeps only the shapes that the profile leaves no choice about.
  void select_profile(int index);
  int selected_profile() const { return profile_; }

  void set(int input, std::span<const int64_t> shape);
  /// Null if it has none yet.
  const Ints* find(int input) const {
    return inputs_[input].is_set ? &inputs_[input].shape : nullptr;
  }
  bool is_specified(int input, std::span<const Endpoint> endpoints) const;

  /// Binds the symbols, reading the shape inputs anew, and checks all that can be checked before a
  /// run. Once it has succeeded, it allocates nothing.
  const Bindings& bind(std::span<const Endpoint> endpoints);
  /// Changes whenever `bind` gives other values.
  uint64_t revision() const { return revision_; }

 private:
  struct Input {
    Ints shape;
    bool is_set = false;
    const Bounds* shape_bounds = nullptr;
    const Bounds* value_bounds = nullptr;
  };

  void bind_shapes();
  void bind_values(const ShapeRead& read, const void* address);
  [[noreturn]] void fail_disagreement(int input, size_t axis) const;
  std::string describe() const;

  const Engine& engine_;
  int profile_ = 0;
  std::vector<Input> inputs_;
  Bindings bindings_;
  Bindings checked_;  ///< The latest that met the requirements.
  bool is_checked_ = false;
  uint64_t revision_ = 0;
};

}  // namespace tk
