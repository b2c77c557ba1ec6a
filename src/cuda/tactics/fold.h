#pragma once

// The launches of `kernels/fold.cuh`, which reductions, long rows and scans share.

#include "cuda/tactics/lines.h"

namespace tk::cuda {

/// What is computed of each line of the root's first input.
struct Fold {
  std::string_view name;  ///< Of the template.
  std::string_view header = "fold.cuh";
  int size = 0;                ///< The most bytes that one takes.
  bool is_read_again = false;  ///< The input, by the launch after the merge.
  /// Writes the constants that the template reads.
  std::function<void(KernelWriter&)> constants;

  void describe(KernelWriter& kernel) const;
};

/// Of a `reduce` or an `arg_reduce`.
Fold reduction_fold(const Node& node);

/// How many partial folds to keep room for, for `count` elements in lines of `steps`: none if they
/// are too few or too short to be worth a second launch.
Dim partial_fold_count(const Dim& count, const Dim& steps, const Gpu& gpu);

/// Leaves the fold of each part at the start of the scratch buffer. If it `concludes`, a line of
/// one part goes to the epilogue instead.
Launch fold_launch(const GroupContext& context, const Fold& fold, const Lines& lines,
                   const Teams& teams, bool concludes);

/// Merges the partial folds of each row. The results go to the epilogue, or else to the scratch
/// buffer from `results_offset` on.
Launch merge_launch(const GroupContext& context, const Fold& fold, const Lines& lines,
                    const Teams& teams, const std::optional<Dim>& results_offset = {});

}  // namespace tk::cuda
