#pragma once

// A kernel is a template from `cuda/kernels/` applied to one generated struct. The struct holds the
// arguments, and tells the template its tile sizes, how to read each operand, and what to do with
// a result. So a template knows nothing of layouts, views or fusion.

#include "base/text.h"
#include "cuda/codegen/expression_writer.h"

namespace tk::cuda {

/// The parameters of a generated function, which are a template's loop variables.
class Coordinates {
 public:
  Dim add(std::string name, const Dim& extent);
  /// A parameter that counts vectors of `width` elements, which must divide `extent`. Gives the
  /// position of each lane.
  Dim add_vector(std::string name, const Dim& extent, int width);

  int width() const { return width_; }
  std::string declaration() const {
    return names_.empty() ? "" : "Index " + join(names_, ", Index ");
  }

 private:
  std::vector<std::string> names_;
  int width_ = 1;
};

/// The widest vector, up to `limit` elements, that divides `extent`.
int vector_width(const Dim& extent, int limit);
/// The elements of this type in 16 bytes, and 8 at most.
int vector_limit(DType dtype);

struct Grid {
  Dim blocks;
  int threads = 0;
  int shared_size = 0;
  int cluster = 1;
  /// Registers are rationed so that a multiprocessor holds this many blocks.
  int blocks_per_sm = 1;
  int most_registers = 0;  ///< Or else to this many for a thread.
};

class KernelWriter {
 public:
  explicit KernelWriter(const GroupContext& context) : context_(context), arguments_(context) {}

  /// Compile-time constants.
  void integer(std::string_view name, int64_t value);
  void flag(std::string_view name, bool value);
  void real(std::string_view name, double value);
  void type(std::string_view name, DType dtype);
  void reduction(std::string_view name, Reduction kind);

  /// Any other member, as text.
  void member(const std::string& code) { constants_ += "  " + code + "\n"; }

  /// `Index name(coordinates)`, with or without any.
  void size(std::string_view name, const Dim& size);
  void function(std::string_view name, const Coordinates& coordinates, const Dim& result);

  /// For a template that waits through `await_inputs(kernel)` alone, and starts no successor
  /// before.
  void join_waves() { joins_waves_ = true; }
  /// For a template that orders its work through `in_turn`.
  void allow_reversal() { is_reversible_ = true; }

  /// `Vec name(coordinates, bool valid)`: lanes of `value`, or `fill` (else zeros) where they do
  /// not exist or are not `valid`.
  void reader(std::string_view name, const Coordinates& coordinates, Value value,
              const Element& element, const std::string& fill = {});
  /// The same from a place in memory.
  void reader(std::string_view name, const Coordinates& coordinates, const Location& location);
  /// A reader in two halves, the second of which is `Vec round_name(Vec)`. Rounding to float16 is
  /// checked, and no later load may pass a check, so a template does its loads first.
  void unrounded_reader(std::string_view name, const Coordinates& coordinates, Value value,
                        const Element& element);
  /// `name(coordinates, Vec)`, which stores lanes of `value` in each buffer that the group has for
  /// it.
  void writer(std::string_view name, const Coordinates& coordinates, Value value,
              const Index& index);
  /// `name(Vec)`, which checks lanes of `value` that the template is about to round to its type.
  void checker(std::string_view name, int width, Value value);
  /// `T* name(coordinates)`.
  void pointer(std::string_view name, const Coordinates& coordinates, const Location& location);
  /// `bool name()`: whether two buffers start at one address.
  void coincidence(std::string_view name, int buffer, int other);
  /// `T* name()`, which points into the group's scratch buffer.
  void scratch(std::string_view name, DType dtype, const Dim& byte_offset);
  /// A member `TensorMap name`.
  void tensor_map(std::string_view name, TensorMap map);

  /// Has the epilogue compute the handover's norm wherever it would load it.
  void repeat_norm(const Handover& handover) { repeated_ = &handover; }

  /// The epilogue, for the root's element at `index`, in two halves so that a template can hide the
  /// latency of the first: `Side fetch(coordinates)` loads what it needs beside the root, and
  /// `finish(coordinates, Vec root, Side)` computes the members and stores them. It also
  /// takes a `Deferral`, and gives the lanes of the member `returned`, if any.
  void epilogue(const Coordinates& coordinates, const Index& index, Value returned = {});

  /// The same for the group's prologue: `PrologueSide fetch_prologue(coordinates)`, and
  /// `Vec prologue(coordinates, Vec root, PrologueSide, Deferral)`, which gives its last member.
  void prologue(const Coordinates& coordinates, const Index& index);

  /// The kernel that calls `entry` in `header`.
  Launch launch(std::string_view header, std::string_view entry, const Grid& grid) const;

 private:
  struct Halves;

  void define_reader(std::string_view name, const Coordinates& coordinates, DType dtype,
                     ExpressionWriter& body, const Variable& result);

  const GroupContext& context_;
  Arguments arguments_;
  std::vector<TensorMap> maps_;
  std::string map_members_;
  std::string constants_;
  std::string functions_;
  const Handover* repeated_ = nullptr;
  bool joins_waves_ = false;
  bool is_reversible_ = false;
};

}  // namespace tk::cuda
