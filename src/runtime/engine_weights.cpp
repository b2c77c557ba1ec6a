#include "runtime/engine_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/pages.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "runtime/schedule.h"

namespace tk {
namespace {

std::shared_ptr<Graph> with_constants(const Graph& graph, const NewConstants& constants) {
  const std::shared_ptr<Graph> outer = rewrite(graph, [&](const Node& old, Rewriter& into) {
    const Tensor* tensor = old.result().constant();
    if (tensor == nullptr || !constants.changes(*tensor)) return Value();
    return constant(into.graph(), constants.value_of(*tensor));
  });
  return map_subgraphs(*outer,
                       [&](const Graph& inner) { return with_constants(inner, constants); });
}

}  // namespace

EngineWeights::EngineWeights(const EngineFile& file, Device& device, Schedule& schedule)
    : file_(file),
      device_(device),
      schedule_(schedule),
      is_stripped_(file.settings.strip),
      is_placed_(streaming(0).streamable == 0) {}

DeviceWeights& EngineWeights::device() const {
  DeviceWeights* const weights = device_.weights();
  if (!weights) fail(Fault::unsupported, "{} can neither refit nor stream weights", device_.name());
  return *weights;
}

std::shared_ptr<void> EngineWeights::lease() {
  const std::scoped_lock lock(mutex_);
  if (!is_placed_) place(budget_);
  ++leases_;
  return {nullptr, [this](void*) { --leases_; }};
}

void EngineWeights::expect_weights() const {
  if (is_stripped_) {
    fail(Fault::invalid_argument,
         "the engine is stripped of its weights; refit it first (kiln refit ENGINE MODEL)");
  }
  if (are_deferred_) {
    fail(Fault::invalid_argument, "the engine's weights are deferred; call loadWeights first");
  }
}

void EngineWeights::refit(const GivenWeights& given, const RefitOptions& options, Stream stream,
                          bool waits) {
  const RefitTable& table = refit_table(file_);
  const std::scoped_lock lock(mutex_);
  const std::vector<Tensor>* current = refitted_ ? &*refitted_ : &table.derived;
  const NewConstants constants = rederive(table, is_stripped_ ? nullptr : current, given, options);
  std::vector<Tensor> values = constants.values();
  device().replace(constants, stream, waits);
  refitted_ = std::move(values);
  is_stripped_ = false;
}

Bytes EngineWeights::serialize() const {
  const std::scoped_lock lock(mutex_);
  if (refitted_) return write_refitted(file_, *refitted_, FileContents::refittable);
  Bytes copy = Bytes::allocate(file_.bytes.size());
  copy_and_release(file_.bytes, copy.mutable_data());
  return copy;
}

Bytes EngineWeights::serialize(FileContents contents) const {
  const RefitTable& table = refit_table(file_);
  const std::scoped_lock lock(mutex_);
  if (contents != FileContents::stripped) expect_weights();
  return write_refitted(file_, refitted_.value_or(table.derived), contents);
}

std::shared_ptr<const Graph> EngineWeights::refitted(std::shared_ptr<const Graph> graph) const {
  const std::scoped_lock lock(mutex_);
  if (!refitted_) return graph;
  return with_constants(*graph, {*refitted_, std::vector<bool>(refitted_->size(), true)});
}

void EngineWeights::place_added() {
  const std::scoped_lock lock(mutex_);
  if (streaming(0).streamable != 0) place(budget_);
}

StreamingSizes EngineWeights::streaming(size_t budget) const {
  const DeviceWeights* const weights = device_.weights();
  return weights ? weights->streaming(budget) : StreamingSizes();
}

size_t EngineWeights::budget() const {
  const std::scoped_lock lock(mutex_);
  return std::min(budget_, streaming(budget_).streamable);
}

void EngineWeights::expect_streaming() const {
  if (!file_.settings.weight_streaming) {
    fail(Fault::invalid_argument, "the engine was not built with kWEIGHT_STREAMING");
  }
}

void EngineWeights::set_budget(size_t bytes) {
  expect_streaming();
  const std::scoped_lock lock(mutex_);
  if (const int count = leases_; count > 0) {
    fail(Fault::invalid_argument,
         "the budget cannot change while the engine has an execution context; it has {}", count);
  }
  place(bytes);
  budget_ = bytes;
}

void EngineWeights::place(size_t budget) {
  is_placed_ = false;  // After a failure, the next context restores the budget that still holds.
  device().set_budget(budget);
  for (Stage& stage : schedule_.stages) {
    if (stage.arena_bound) stage.arena_bound = stage.module->arena_bound();
  }
  is_placed_ = true;
}

size_t EngineWeights::automatic_budget(size_t arena_size) const {
  expect_streaming();
  const std::scoped_lock lock(mutex_);
  const StreamingSizes least = streaming(0);
  if (least.streamable == 0) return 0;
  const size_t available = device().free_memory() + (is_placed_ ? streaming(budget_).resident : 0);
  // A tenth is left for inputs, outputs, kernels and whatever else the program allocates.
  const size_t reserved = available / 10 + arena_size;
  if (available >= reserved + least.streamable) return least.streamable;
  return available - std::min(available, reserved + least.scratch);
}

}  // namespace tk
