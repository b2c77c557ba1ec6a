#pragma once

// The radix sort of `kernels/sort.cuh`, which sort and scatter share.

#include "cuda/codegen/kernel_writer.h"

namespace tk::cuda {

/// Rows of entries, each a key and the position that it came from.
struct Entries {
  Dim rows;
  Dim length;
  int key_bytes = 4;
  bool wide_positions = false;  ///< Of 64 bits.
  std::string_view header;
  /// Writes `Keys` and what that reads.
  std::function<void(KernelWriter&)> keys;
  /// Only the positions are wanted, so the radix sort may hold half of a long key at a time.
  bool drops_keys = false;

  bool is_in_halves() const { return drops_keys && key_bytes > 4 && !wide_positions; }
  /// Of one in the radix sort.
  int size() const { return (key_bytes > 4 && !is_in_halves()) || wide_positions ? 16 : 8; }
  void describe(KernelWriter& kernel) const;
};

/// 1 if `largest` does not fit in 32 bits.
Dim is_wide(const Dim& largest);
/// The launches of `make` for positions of each width that `largest` can need.
Tactic by_position_width(const GroupContext& context, const Dim& largest,
                         const std::function<Tactic(bool wide)>& make);

/// The scratch memory that `radix_sort` takes, from the start of the buffer.
Dim radix_sort_size(const Dim& rows, const Dim& length, const Dim& entry_size, const Gpu& gpu);
/// Where in it the entries lie after this many rounds.
Dim sorted_offset(const Entries& entries, const Dim& rounds);

/// Sorts by the lowest `rounds` bytes of the keys. If there is a `conclude`, it writes the
/// epilogue, which the last byte's round then runs.
Tactic radix_sort(const GroupContext& context, const Entries& entries, const Dim& rounds,
                  const std::function<void(KernelWriter&)>& conclude = {});

}  // namespace tk::cuda
