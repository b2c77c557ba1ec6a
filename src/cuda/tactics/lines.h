#pragma once

// The lines that a primitive works along, as they lie in memory, and the teams of threads that
// share them out. `kernels/team.cuh` is the other side of this.

#include "cuda/codegen/kernel_writer.h"

namespace tk::cuda {

/// The elements of a tensor as [outer][steps][columns] in memory. A line has all the steps.
struct Lines {
  Dim outer;
  Dim steps;
  Dim columns = 1;
  /// This many lines side by side make one row, as the channels of a group do in a group norm.
  Dim span = 1;
  int width = 1;  ///< Of a vector: across the columns if there are several, or else along a line.
  std::function<Index(const Dim& outer, const Dim& column, const Dim& step)> element;

  bool is_across() const { return columns != 1; }
  Dim count() const { return outer * columns; }
  Dim length() const { return steps * span; }  ///< Of a row.
  Dim column_vectors() const { return is_across() ? columns / width : 1; }
  Dim step_vectors() const { return is_across() ? steps : steps / width; }

  /// Adds the coordinates `outer` and `column`, and gives the first element of their line.
  Index add_line(Coordinates& at) const;
  /// Adds those and `step`.
  Index add_element(Coordinates& at) const;
};

/// Rows along the last axis of `shape`, each taken to be contiguous.
Lines plain_rows(const Shape& shape, DType dtype);
/// The order in which most of `value` lies in the memory that `group` loads it from.
AxisOrder loaded_order(const GroupContext& context, Value value);
/// The rows of the root's first input, as the group loads them. Unless `in_any_order`, a row is
/// one line.
Lines loaded_rows(const Plan& plan, const Group& group, const Indexer& indexer, bool in_any_order);
/// The rows of the root, as the group stores them.
Lines stored_rows(const GroupContext& context);

struct Teams {
  int threads = 256;
  Dim size;       ///< A power of two, at most `threads`.
  Dim parts = 1;  ///< Of a line, each for a team in a block of its own.

  std::string name() const;
  Grid grid(const Lines& lines) const;
  /// Writes what `Member` reads.
  void describe(KernelWriter& kernel, const Lines& lines) const;
};

/// Ways to share out `lines` of `dtype`, the likeliest to be fastest first. No line gets more than
/// `most_parts` parts.
std::vector<Teams> teams_for(const GroupContext& context, const Lines& lines, DType dtype,
                             const Dim& most_parts);

}  // namespace tk::cuda
