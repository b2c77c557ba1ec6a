#pragma once

#include "network/call.h"

namespace tk {

/// Sorts the choices of a mixture of experts into tiles of rows that share an expert, so that one
/// batched product computes the chosen experts alone. There are at most twice as many rows as
/// choices, and the sizes follow from the number of tokens, so the host never waits.
class Routing {
 public:
  /// `chosen` is integers [tokens, choices].
  Routing(Value chosen, const Dim& experts);

  /// [tokens, D] or [tokens, choices, D] as [tiles, rows, D].
  Value dispatch(Value x) const;
  /// [experts, ...] as [tiles, ...]. None stays none.
  Value of_tiles(Value parameter) const;
  /// Tiles times `weights` [tiles, D, N], plus `bias` [experts, N] if there is one.
  Value project(Value tiles, Value weights, Value bias) const;
  /// [tiles, rows, D] as [tokens, choices, D].
  Value collect(Value tiles) const;
  /// The same, summed over the choices by their `shares` [tokens, choices].
  Value mix(Value tiles, Value shares) const;

 private:
  Value rows_;     ///< [tokens, choices]: where each choice lies among the rows of all tiles.
  Value choices_;  ///< [tiles, rows]: the reverse.
  Value experts_;  ///< [tiles]
};

}  // namespace tk
