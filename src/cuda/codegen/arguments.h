#pragma once

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// The name of an element type in device code.
std::string_view device_type(DType dtype);
std::string compute_type(DType dtype);

/// Whether `dim` has a loop variable with `part` in its name.
bool mentions(const Dim& dim, std::string_view part);

/// The pointers and sizes that a kernel takes, named in the order of their first use, so that two
/// layers of one form get the same source. No text of the user's ever reaches it.
class Arguments {
 public:
  explicit Arguments(const GroupContext& context) : context_(context) {}

  std::string pointer(int buffer);
  /// An expression of type `Index`. Each part that has no loop variable becomes one argument.
  std::string index(const Dim& dim, const std::string& role = {});
  /// An expression of type `i64`, for a `dim` without loop variables.
  std::string size(const Dim& dim);

  /// An expression for a constant of one element. A float with many digits, such as a scale,
  /// becomes an argument, so that layers that differ in nothing else share a kernel.
  std::string scalar(const Tensor& tensor);

  /// The last two arguments of a function of `faults.cuh`. The site is no part of the text.
  std::string fault_site(int64_t site);

  std::string declarations() const;
  void describe(Launch& launch) const;

 private:
  /// Constants in different roles stay apart, though they happen to be equal in this layer.
  std::string word(const Dim& value, const std::string& role = {});
  std::string fixed_part(const Dim& part, const std::string& role);
  std::string atom(const Atom& atom);

  const GroupContext& context_;
  std::vector<int> buffers_;
  std::vector<std::pair<Dim, std::string>> words_;  ///< With their roles.
};

}  // namespace tk::cuda
