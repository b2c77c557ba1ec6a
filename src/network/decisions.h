#pragma once

#include <optional>
#include <vector>

#include "ir/dim.h"

namespace tk {

/// A condition on which a rank depends, and which only a run can tell. It is thrown past the
/// lowerings to `lower_by_cases`, which lowers the node again for each answer.
struct Undecided {
  Dim condition;              ///< 0 or 1.
  std::vector<bool> answers;  ///< Those that the node was given before it asked this.
};

/// What one case of a model takes to be true.
class Decisions {
 public:
  /// Gives nothing if the model cannot be split on the condition, and throws `Undecided` if it can.
  std::optional<bool> decide(const Dim& condition, bool is_visible);

  void assume(const Dim& condition, bool answer) { assumed_.emplace_back(condition, answer); }
  /// A node that is lowered again asks in the same order, but it may name its conditions with new
  /// symbols. So its first questions get `answers`.
  void start_node(std::vector<bool> answers, bool may_split);

 private:
  std::vector<std::pair<Dim, bool>> assumed_;
  std::vector<bool> answers_;
  size_t asked_ = 0;
  bool may_split_ = false;
};

}  // namespace tk
