#include "runtime/refit.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "eval/eval.h"
#include "ir/ops.h"

namespace tk {
namespace {

/// For each node of the recipes, a node that stands for all that are connected with it. Constants
/// connect nothing, and inputs that take the same weights are one.
std::vector<int> find_families(const RefitTable& table) {
  std::vector<int> parents(table.recipes->nodes().size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](int node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  std::unordered_map<int, int> first_inputs;
  std::vector<bool> varies(parents.size());
  for (const Node* node : table.recipes->nodes()) {
    if (node->op == Op::input) {
      varies[node->id] = true;
      parents[node->id] = first_inputs.try_emplace(source_of(table, *node), node->id).first->second;
    }
    for (const Value input : node->inputs) {
      if (!varies[input.node().id]) continue;
      varies[node->id] = true;
      parents[root(input.node().id)] = root(node->id);
    }
  }
  for (int node = 0; node < std::ssize(parents); ++node) parents[node] = root(node);
  return parents;
}

/// For each node of the recipes, whether it has to be computed again.
std::vector<bool> find_affected(const RefitTable& table, const std::set<int>& given,
                                bool is_stripped) {
  const std::vector<int> families = find_families(table);
  std::vector<bool> is_touched(families.size(), is_stripped);
  for (size_t i = 0; i < table.sources.size(); ++i) {
    const int family = families[table.recipes->inputs()[i].node().id];
    if (given.contains(table.sources[i])) is_touched[family] = true;
  }
  std::vector<bool> affected;
  for (const int family : families) affected.push_back(is_touched[family]);
  return affected;
}

void check_given(const RefitTable& table, const GivenWeights& given, const std::set<int>& positions,
                 bool is_stripped) {
  for (const auto& [position, bytes] : given) {
    const NamedWeights& weights = table.weights[position];
    if (!weights.required || digest(bytes.view()) == *weights.required) continue;
    fail(Fault::invalid_argument, "the weights '{}' differ from those of the build, and {}",
         weights.name,
         weights.is_listed
             ? "the engine was built for identical ones; build it with kREFIT (--refit)"
             : "the engine has their values built in, as sizes, as a mask or as the "
               "constants of a formula; build it again");
  }
  constexpr size_t kMaxNamed = 8;
  const std::vector<int> missing = missing_weights(table, positions, is_stripped);
  if (missing.empty()) return;
  std::vector<std::string> names;
  for (const int position : std::span(missing).first(std::min(missing.size(), kMaxNamed))) {
    names.push_back(str("'{}'", table.weights[position].name));
  }
  if (missing.size() > kMaxNamed) names.push_back(str("and {} more", missing.size() - kMaxNamed));
  fail(Fault::invalid_argument, "weights are missing, {}: {}",
       is_stripped ? "as the engine is stripped" : "which are folded together with those given",
       join(names));
}

Tensor given_tensor(const RefitTable& table, const Node& input, const GivenWeights& given) {
  const Type& type = input.types[0];
  return {type.dtype, *constant_shape(type.shape), given.at(source_of(table, input))};
}

Tensor follow_recipe(const RefitTable& table, size_t derived, const GivenWeights& given) {
  std::unordered_map<const Node*, Tensor> values;
  std::set<const std::byte*> borrowed;
  Tensor result;
  for (const Node* node : recipe_of(table, derived)) {
    if (node->op == Op::input) {
      result = given_tensor(table, *node, given);
      borrowed.insert(result.bytes().data());
    } else {
      std::vector<Tensor> inputs;
      for (const Value input : node->inputs) inputs.push_back(values.at(&input.node()));
      result = evaluate(*node, inputs);
    }
    values[node] = result;
  }
  if (const Bytes& bytes = result.bytes(); borrowed.contains(bytes.data())) {
    result = {result.dtype(), result.shape(), Bytes::copy(bytes.data(), bytes.size())};
  }
  return result.with_derivation(table.derived[derived].derivation());
}

/// Weights that hold an infinity themselves may mean it. Finite ones never do.
void check_range(const RefitTable& table, size_t derived, const Tensor& value,
                 const GivenWeights& given, const Log& log) {
  const std::optional<std::string> overflow = describe_overflow(table, derived, value);
  if (!overflow) return;
  const auto is_given_finite = [&](const Node* node) {
    return node->op != Op::input || is_finite(given_tensor(table, *node, given).aligned());
  };
  if (std::ranges::all_of(recipe_of(table, derived), is_given_finite)) {
    fail(Fault::invalid_argument, "{}", *overflow);
  }
  log(Severity::warning, *overflow);
}

void for_each_in_parallel(size_t count, int threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers(std::clamp<size_t>(count, 1, std::max(threads, 1)) - 1);
  for (auto& helper : helpers) helper = std::async(std::launch::async, take_turns);
  take_turns();
  for (auto& helper : helpers) helper.get();
}

}  // namespace

const RefitTable& refit_table(const EngineFile& file) {
  if (!file.refit) {
    fail(Fault::invalid_argument, "the engine is not refittable; build it with kREFIT (--refit)");
  }
  return *file.refit;
}

std::vector<int> missing_weights(const RefitTable& table, const std::set<int>& given,
                                 bool is_stripped) {
  const std::vector<bool> affected = find_affected(table, given, is_stripped);
  std::set<int> missing;
  for (size_t i = 0; i < table.sources.size(); ++i) {
    const bool is_needed = affected[table.recipes->inputs()[i].node().id];
    if (is_needed && !given.contains(table.sources[i])) missing.insert(table.sources[i]);
  }
  return {missing.begin(), missing.end()};
}

NewConstants rederive(const RefitTable& table, const std::vector<Tensor>* current,
                      const GivenWeights& given, const RefitOptions& options) {
  std::set<int> positions;
  for (const auto& [position, bytes] : given) positions.insert(position);
  check_given(table, given, positions, current == nullptr);

  const std::vector<bool> affected = find_affected(table, positions, current == nullptr);
  std::vector<bool> is_changed;
  for (const Output& output : table.recipes->outputs()) {
    is_changed.push_back(affected[output.value.node().id]);
  }
  std::vector<Tensor> values = current != nullptr ? *current : table.derived;
  for_each_in_parallel(values.size(), options.threads, [&](size_t i) {
    if (is_changed[i]) values[i] = follow_recipe(table, i, given);
  });
  for (size_t i = 0; options.validates && i < values.size(); ++i) {
    if (is_changed[i]) check_range(table, i, values[i], given, options.log);
  }
  return {std::move(values), std::move(is_changed)};
}

Bytes write_refitted(EngineFile file, std::vector<Tensor> derived, FileContents contents) {
  const auto table = std::make_shared<RefitTable>(refit_table(file));
  table->derived = std::move(derived);
  file.refit = table;
  file.settings.strip = contents == FileContents::stripped;
  if (contents == FileContents::final) file.settings.refit = RefitMode::none;
  return write_engine(std::move(file));
}

}  // namespace tk
