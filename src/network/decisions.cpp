#include "network/decisions.h"

#include <algorithm>

namespace tk {

std::optional<bool> Decisions::decide(const Dim& condition, bool is_visible) {
  if (condition.is_constant()) return condition != 0;
  if (!is_visible) return std::nullopt;
  if (asked_ == answers_.size()) {
    const auto known = std::ranges::find(assumed_, condition, &std::pair<Dim, bool>::first);
    if (known == assumed_.end()) {
      if (!may_split_) return std::nullopt;
      throw Undecided{condition, answers_};
    }
    answers_.push_back(known->second);
  }
  return answers_[asked_++];
}

void Decisions::start_node(std::vector<bool> answers, bool may_split) {
  answers_ = std::move(answers);
  asked_ = 0;
  may_split_ = may_split;
}

}  // namespace tk
