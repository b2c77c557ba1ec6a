#pragma once

// The generated part of a kernel: straight-line code that computes a few neighbouring elements of
// a value, from the buffers that its group reads.

#include <bitset>
#include <map>

#include "cuda/codegen/arguments.h"

namespace tk::cuda {

/// The elements of a short row that a thread loads at once for its norm. A loop with such a norm
/// must have as many lanes.
constexpr int kRunOfNorm = 8;

/// A guard as one condition for all lanes, and a fixed set of those.
struct GuardedLanes {
  std::string condition;
  std::bitset<32> lanes = ~0U;
};

/// A variable or a literal in the generated code.
struct Variable {
  std::string name;
  bool varying = false;  ///< A `Vec` with a value for each lane, rather than one value for all.
  bool literal = false;
  std::string packed;     ///< The variable that holds it as it lies in memory, if there is one.
  std::string unrounded;  ///< Of a `round`, the variable that it rounds.
  /// Of a guard that picks a part of a row, the one under which the row exists.
  std::optional<std::string> for_row;
  std::optional<GuardedLanes> guarded;  ///< Of a varying guard, if it has that form.

  /// Its value inside a loop over `lane`.
  std::string at_lane() const { return varying ? name + "[lane]" : name; }
};

/// The body of one device function. The index "lane" counts its `width` neighbouring elements.
class ExpressionWriter {
 public:
  /// With `has_deferral` it has a parameter `Deferral deferral`, which its stores and checks obey.
  ExpressionWriter(const GroupContext& context, Arguments& arguments, int width,
                   bool has_deferral = false)
      : context_(context), arguments_(arguments), width_(width), has_deferral_(has_deferral) {}

  int width() const { return width_; }
  /// For the code that follows.
  void set_width(int width) { width_ = width; }

  /// The condition `guard` and `holds`. A guard without a name is true.
  Variable restrict(const Variable& guard, const Dim& holds);
  /// `value` at `index`. Where `guard` is false nothing is loaded, and the result means nothing.
  Variable read(Value value, const Index& index, const Variable& guard = {});
  Variable load(const Location& location, const Variable& guard = {});
  /// Stores the element at `index` of a buffer's value, where `guard` holds.
  void store(int buffer, const Index& index, const Variable& value, const Variable& guard = {});
  /// A view that is a member of the group. A pick takes some lanes of `input`, and the others all.
  Variable view(const Node& node, const Variable& input);
  /// A member that swaps neighbouring lanes.
  Variable swapped(const Node& node, const Variable& input);
  /// An elementwise primitive. It reports no fault where `guard` is false.
  Variable apply(const Node& node, const std::vector<Variable>& inputs, const Variable& guard = {});
  /// Reports if the lanes of `value`, which are about to be rounded to its type, overflow float16.
  void check_store(Value value, const Variable& lanes);
  Variable choose(DType dtype, const Variable& condition, const Variable& a, const Variable& b);
  /// (x - shift) * scale, in float32.
  Variable rescale(const Variable& x, const Variable& shift, const Variable& scale);
  /// With a value for each lane.
  Variable spread(DType dtype, const Variable& value);

  void line(const std::string& code) { code_ += "    " + code + "\n"; }
  const std::string& code() const { return code_; }

 private:
  Variable define(DType dtype, bool varying, const std::string& expression);
  Variable define_packed(const std::string& expression);
  /// A cast to or from 8 bits that takes whole words at a time, if this is one.
  std::optional<Variable> convert_packed(const Node& cast, const Variable& input);
  Variable check_index(const Node& node, const std::vector<Variable>& inputs,
                       const Variable& guard);
  void check_f16(int site, const Variable& value);
  /// The variable that holds `value` as it is stored, if there is one. Float16 gets one, which its
  /// check shares.
  std::string packed_form(DType dtype, const Variable& value);
  /// The condition under which a lane has any effect.
  std::string exists(const Variable& guard) const;
  Variable compute(Value value, const Index& index, const Variable& guard);
  Variable sizes(const Node& node, const Index& index);
  Variable concat(const Node& node, const Index& index, const Variable& guard);
  /// A concatenation of two slices of one value, as in a roll or a rotation, reads that only once.
  std::optional<Variable> roll(const Node& node, const Index& index, const Variable& guard);
  Variable pad(const Node& node, const Index& index, const Variable& guard);
  Variable gather(const Node& node, const Index& index, const Variable& guard);
  Variable update(const Node& node, const Index& index, const Variable& guard);
  Variable normalize(const Node& node, const Index& index, const Variable& guard);
  /// What `known_` has an element under.
  std::string key_of(Value value, const Index& index, const std::string& guard) const;
  /// The position of the first lane, if one aligned access covers all of them.
  std::optional<Dim> contiguous(const Location& location) const;
  std::optional<GuardedLanes> narrowed(const Variable& guard, const Dim& holds);
  /// Loads whole vectors and picks the lanes from them, if that takes fewer loads.
  std::optional<Variable> load_scattered(const Location& location, const Variable& guard);

  const GroupContext& context_;
  Arguments& arguments_;
  int width_;
  bool has_deferral_;
  int count_ = 0;
  std::string code_;
  std::map<std::string, Variable> known_;
  std::map<std::string, std::string> rounded_;  ///< What `packed_form` has made, by its source.
};

/// Zero in the type that `dtype` is computed in.
Variable zero(DType dtype);

}  // namespace tk::cuda
