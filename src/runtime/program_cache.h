#pragma once

#include <memory>
#include <vector>

#include "runtime/schedule.h"

namespace tk {

/// A stage at one set of sizes.
struct CachedProgram {
  Ints key;             ///< The values of the stage's symbols.
  SymbolRanges ranges;  ///< Those that its arena was planned within.
  std::unique_ptr<Program> program;
  std::vector<size_t> output_sizes;  ///< In bytes.
  /// A graph that the caller captured refers to it, so it is never evicted.
  bool is_pinned = false;
};

/// One context's programs for one stage. Finding one that is there allocates nothing.
class ProgramCache {
 public:
  ProgramCache(const Stage& stage, size_t capacity) : stage_(&stage), capacity_(capacity) {}

  /// Makes the program if it is not there. The reference holds until the next call.
  CachedProgram& get(const Bindings& bindings, const ProgramOptions& options);
  /// What `get` last gave. Null before the first.
  Program* latest() const { return entries_.empty() ? nullptr : entries_.front()->program.get(); }
  /// Those of the latest program, with its sizes; or else those of the module.
  std::vector<Layer> layers() const;

 private:
  const Stage* stage_;
  size_t capacity_;
  std::vector<std::unique_ptr<CachedProgram>> entries_;  ///< The most recently used first.
  Ints key_;
};

}  // namespace tk
