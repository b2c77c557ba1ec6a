#pragma once

#include <tuple>

#include "cuda/compile/launchers.h"

namespace tk::cuda {

/// What decides which kernels a run can use.
struct Request {
  Request(const DevicePlan& its_plan, const Bindings& all_sizes);

  const DevicePlan* plan;
  Bindings sizes;
  Bindings size_class;
  Bindings fine_class;
  bool index64;
  std::vector<int> unaligned;  ///< The plan's ports whose addresses are no multiples of 16.
};

/// The sizes that kernels are made for, from the widest to the narrowest.
enum class Scope : uint8_t {
  all,
  size_class,  ///< They take sizes as arguments, as those for all do, but are tiled for these.
  point,       ///< Sizes are constants in them.
};

/// How tactics are chosen.
enum class Effort : uint8_t {
  modelled,  ///< By what the cache remembers, or else by the cost model.
  timed,     ///< Among the libraries' too.
};

/// The requests that a variant serves.
struct Guard {
  Guard(const Request& request, Scope its_scope);

  const DevicePlan* plan;
  Scope scope;
  Bindings sizes;  ///< Of the point or the class.
  bool index64;
  std::vector<int> unaligned;  ///< Only the groups that touch these use narrow accesses.
  DimProgram positive;         ///< What its tactics need of the sizes.

  /// A class also serves its neighbours, until they have their own.
  bool holds(const Request& request) const;
};

struct Variant {
  Guard guard;
  Effort effort;
  CompiledTactics tactics;
  TacticChoices choices;  ///< What timing found.
  /// The cache that it was made with, which has its kernels and choices.
  std::weak_ptr<RuntimeCache> cache;
  std::shared_ptr<Launchers> launchers;

  /// Of those that serve a request, the one with the most is best.
  using Merit = std::tuple<Scope, bool, double, ptrdiff_t, Effort>;
  Merit merit_for(const Request& request) const;
  void share_with(const std::shared_ptr<RuntimeCache>& other) const;
};

}  // namespace tk::cuda
