#pragma once

// From new named weights to new constants and a new engine file. None of this needs a device.

#include <map>
#include <set>

#include "format/engine_file.h"
#include "format/refit_table.h"
#include "runtime/device_weights.h"

namespace tk {

/// Bytes in host memory, by position in `RefitTable::weights`.
using GivenWeights = std::map<int, Bytes>;

struct RefitOptions {
  int threads = 1;
  bool validates = true;  ///< Refuse values that overflow half precision.
  Log log;
};

/// Fails if the engine is not refittable.
const RefitTable& refit_table(const EngineFile& file);

/// The weights that have to be given too: all that a stripped engine lacks, or else those that are
/// folded together with one that is given.
std::vector<int> missing_weights(const RefitTable& table, const std::set<int>& given,
                                 bool is_stripped);

/// What becomes of the derived constants, which are `current` until now, or nothing if stripped.
/// The result borrows nothing from `given`. Fails if weights are missing, or have values that the
/// engine cannot take.
NewConstants rederive(const RefitTable& table, const std::vector<Tensor>* current,
                      const GivenWeights& given, const RefitOptions& options);

enum class FileContents : uint8_t {
  refittable,
  stripped,
  final,  ///< With the weights, and without the means to replace them.
};

/// A refittable engine's file once more, with these values for the derived constants.
Bytes write_refitted(EngineFile file, std::vector<Tensor> derived, FileContents contents);

}  // namespace tk
