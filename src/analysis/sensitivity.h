#pragma once

// Finds the parts of a model that must keep their precision, by trying. Only the outputs judge, so
// a part whose own error is small is still found if a later one magnifies it.

#include "analysis/compare.h"

namespace tk::analysis {

/// Nodes that a build leaves in a wider type, and why.
struct KeptRegion {
  Origin nodes;
  std::string reason;
};

/// Gives the engine in which just the marked parts have the reduced precision.
using Candidate = std::function<Runner(const std::vector<bool>& is_reduced)>;

struct KeptPart {
  size_t part = 0;
  double error = 0;  ///< Of the outputs, when no other part is reduced.
};

/// The parts to leave as they are, in order, so that no output's error is past `target` in any
/// sample. It prefers those that cause much error for little `work`, which has an entry for each.
std::vector<KeptPart> choose_kept_parts(const std::vector<double>& work, const Candidate& candidate,
                                        const Reference& reference, double target,
                                        const Progress& progress);

/// Why such a part was kept out of the type `reduced`.
std::string explain(const KeptPart& kept, DType reduced);

}  // namespace tk::analysis
