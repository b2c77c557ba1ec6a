#include "cpu/weights.h"

#include <algorithm>

#include "base/text.h"
#include "eval/eval.h"
#include "ir/rewrite.h"

namespace tk::cpu {
namespace {

/// Enough for dequantizing by blocks, and little enough that recursion needs no memory of its own.
constexpr int kMaxNodes = 48;

bool is_weight(Value value, int& nodes_left) {
  if (value.is(Op::constant)) return true;
  if (--nodes_left < 0 || !(is_elementwise(value.op()) || is_movement(value.op()))) return false;
  bool fixed = true;
  for_each_dim(value.node(), [&](const Dim& dim) { fixed = fixed && dim.is_constant(); });
  for (const Value input : value.node().inputs) fixed = fixed && is_weight(input, nodes_left);
  return fixed;
}

Tensor compute(Value value) {
  std::vector<Tensor> inputs;
  for (const Value input : value.node().inputs) inputs.push_back(compute(input));
  return evaluate(value.node(), inputs);
}

/// Equal for equal expressions of the same memory, whatever their graphs.
std::string spell(Value value) {
  std::string text = str("{} {}", value.op(), value.type());
  for (const Attribute& attribute : value.attributes()) {
    std::visit(
        [&]<class T>(const T& data) {
          if constexpr (std::is_same_v<T, Tensor>) {
            text += str(" {}", static_cast<const void*>(data.bytes().data()));
          } else if constexpr (!std::is_same_v<T, std::shared_ptr<const Graph>>) {
            text += str(" {}", data);
          }
        },
        attribute.data);
  }
  for (const Value input : value.node().inputs) text += str("({})", spell(input));
  return text;
}

}  // namespace

bool is_weight(Value value) {
  int nodes_left = kMaxNodes;
  return is_weight(value, nodes_left);
}

const Tensor& Weights::plain() {
  const std::lock_guard lock(mutex_);
  if (!plain_) plain_ = compute(value_).aligned();
  return *plain_;
}

Weights::Packing Weights::packed(const std::function<bool(const Packing&)>& suits,
                                 const std::function<Packing(const Tensor&)>& pack) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(packings_.begin(), packings_.end(), suits);
  if (found != packings_.end()) return *found;
  return packings_.emplace_back(pack(plain_ ? *plain_ : compute(value_).aligned()));
}

size_t Weights::size() const {
  const std::lock_guard lock(mutex_);
  size_t size = plain_ ? plain_->bytes().size() : 0;
  for (const Packing& packing : packings_) size += packing.data.size();
  return std::max<size_t>(size, byte_size(value_.dtype(), product(value_.shape()).value()));
}

std::shared_ptr<Weights> WeightStore::find_or_add(const std::shared_ptr<const Graph>& graph,
                                                  Value value, Op reader) {
  const std::string key = str("{}: {}", reader, spell(value));
  const std::lock_guard lock(mutex_);
  // A live entry keeps its constants alive, so no other tensor can have taken their addresses.
  std::weak_ptr<Weights>& entry = entries_[key];
  std::shared_ptr<Weights> weights = entry.lock();
  if (!weights) entry = weights = std::make_shared<Weights>(graph, value);
  return weights;
}

size_t WeightStore::size() const {
  const std::lock_guard lock(mutex_);
  size_t size = 0;
  for (const auto& [key, entry] : entries_) {
    if (const std::shared_ptr<Weights> weights = entry.lock()) size += weights->size();
  }
  return size;
}

}  // namespace tk::cpu
