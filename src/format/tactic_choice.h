#pragma once

#include <map>

#include "base/hash.h"

namespace tk {

/// What timing found for the layers of one form on one kind of GPU. A tactic is given by the hash
/// of its name, so a choice is only ever advice: one that names no candidate is passed over.
struct TacticChoice {
  uint64_t fastest = 0;
  uint64_t own = 0;  ///< The fastest that needs no library.
  float milliseconds = 0;
  bool operator==(const TacticChoice&) const = default;
};

/// By the digest of all that the choice depends on.
using TacticChoices = std::map<Digest, TacticChoice>;

inline uint64_t tactic_hash(std::string_view name) { return digest(name).low; }

}  // namespace tk
