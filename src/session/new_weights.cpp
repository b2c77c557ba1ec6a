#include "session/new_weights.h"

#include <algorithm>

#include "base/error.h"
#include "builder/network_structure.h"
#include "builder/network_weights.h"

namespace tk::api {
namespace {

constexpr std::string_view kAdvice = "refit from an export of the same network, or build again";

void check_structure(const Network& model, const std::vector<uint64_t>& structure) {
  if (structure.empty()) return;
  for (const NetworkPart& part : list_parts(model)) {
    if (std::ranges::binary_search(structure, part.digest)) continue;
    if (!part.node) {
      fail(Fault::invalid_argument, "the engine's model does not compute '{}' as this one does; {}",
           part.output, kAdvice);
    }
    fail(Fault::invalid_argument,
         "node '{}' ({}) is not in the engine's model, with these inputs and attributes and in "
         "opset {}; {}",
         part.node->name, part.node->op_type, part.node->opset, kAdvice);
  }
}

}  // namespace

WeightsIndex::WeightsIndex(const EngineFile& file)
    : table_(refit_table(file)), is_individual_(file.settings.refit == RefitMode::individual) {
  for (int i = 0; i < std::ssize(table_.weights); ++i) positions_[table_.weights[i].name] = i;
}

int WeightsIndex::find(std::string_view name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) {
    fail(Fault::invalid_argument, "the engine has no weights '{}'", name);
  }
  const NamedWeights& weights = table_.weights[found->second];
  if (is_individual_ && !weights.is_listed && !weights.required) {
    fail(Fault::invalid_argument, "the weights '{}' were not marked as refittable, or are not used",
         name);
  }
  return found->second;
}

void WeightsIndex::check(int position, DType dtype, int64_t count) const {
  const NamedWeights& weights = table_.weights[position];
  if (dtype != weights.dtype || count != element_count(weights.shape)) {
    fail(Fault::invalid_argument, "the weights '{}' are {} of {}, but {} of {} are given",
         weights.name, element_count(weights.shape), weights.dtype, count, dtype);
  }
}

GivenWeights WeightsIndex::take_from(const Network& model) const {
  GivenWeights given;
  for (const NetworkWeights& offered : list_weights(model)) {
    const NamedWeights& theirs = offered.description;
    const auto found = positions_.find(theirs.name);
    if (found == positions_.end()) {
      if (is_individual_) continue;
      fail(Fault::invalid_argument, "the model has weights '{}', which the engine has not; {}",
           theirs.name, kAdvice);
    }
    const NamedWeights& ours = table_.weights[found->second];
    if (!ours.is_listed && !ours.required) continue;
    if (theirs.dtype != ours.dtype || theirs.shape != ours.shape) {
      fail(Fault::invalid_argument,
           "the weights '{}' are {}{} in the model, but {}{} in the engine; {}", ours.name,
           theirs.dtype, theirs.shape, ours.dtype, ours.shape, kAdvice);
    }
    given[found->second] = offered.value.bytes();
  }
  for (int i = 0; i < std::ssize(table_.weights); ++i) {
    const NamedWeights& ours = table_.weights[i];
    if (ours.is_listed && ours.is_from_onnx && !given.contains(i)) {
      fail(Fault::invalid_argument, "the model lacks the weights '{}'; {}", ours.name, kAdvice);
    }
  }
  check_structure(model, table_.structure);
  return given;
}

}  // namespace tk::api
