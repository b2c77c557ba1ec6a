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
  bool fixed = !has_symbols(value.node());
  for (const Value input : value.node().inputs) fixed = fixed && is_weight(input, nodes_left);
  return fixed;
}

using Constants = std::map<const Derivation*, Tensor>;

void find_refittable(Value value, Constants& found) {
  const Tensor* tensor = value.constant();
  if (tensor != nullptr && tensor->derivation()) found[tensor->derivation().get()] = *tensor;
  for (const Value input : value.node().inputs) find_refittable(input, found);
}

Tensor compute(Value value, const Constants& refittable) {
  const Tensor* tensor = value.constant();
  if (tensor != nullptr && tensor->derivation()) {
    return refittable.at(tensor->derivation().get()).with_derivation(nullptr);
  }
  std::vector<Tensor> inputs;
  for (const Value input : value.node().inputs) inputs.push_back(compute(input, refittable));
  return evaluate(value.node(), inputs);
}

/// Equal for equal expressions of the same memory, whatever their graphs.
std::string spell(Value value) {
  std::string text = str("{} {}", value.op(), value.type());
  for (const Attribute& attribute : value.attributes()) {
    std::visit(
        [&]<class T>(const T& data) {
          if constexpr (std::is_same_v<T, Tensor>) {
            text += str(" {} {}", static_cast<const void*>(data.bytes().data()),
                        static_cast<const void*>(data.derivation().get()));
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

Weights::Weights(std::shared_ptr<const Graph> graph, Value value)
    : graph_(std::move(graph)), value_(value) {
  find_refittable(value_, refittable_);
}

const Tensor& Weights::plain() {
  const std::lock_guard lock(mutex_);
  if (plain_) return *plain_;
  const Tensor values = compute(value_, refittable_);
  const Bytes& bytes = values.bytes();
  // What a refit writes over must not be the memory of the engine's file.
  return plain_.emplace(refittable_.empty() ? values.aligned()
                                            : Tensor(values.dtype(), values.shape(),
                                                     Bytes::copy(bytes.data(), bytes.size())));
}

Weights::Packing Weights::packed(const std::function<bool(const Packing&)>& suits, Packer pack) {
  const std::lock_guard lock(mutex_);
  for (const auto& [packing, packer] : packings_) {
    if (suits(packing)) return packing;
  }
  Packing packing = pack(plain_ ? *plain_ : compute(value_, refittable_).aligned());
  return packings_.emplace_back(std::move(packing), std::move(pack)).first;
}

std::optional<Weights::Update> Weights::prepare(const NewConstants& constants) const {
  const std::lock_guard lock(mutex_);
  const auto changes = [&](const auto& entry) { return constants.changes(entry.second); };
  if (std::ranges::none_of(refittable_, changes)) return std::nullopt;
  Update update{refittable_};
  for (auto& [derivation, tensor] : update.constants) tensor = constants.value_of(tensor);
  if (!plain_ && packings_.empty()) return update;

  const Tensor values = compute(value_, update.constants).aligned();
  if (plain_) update.copies.emplace_back(plain_->bytes(), values.bytes());
  for (const auto& [packing, pack] : packings_) {
    update.copies.emplace_back(packing.data, pack(values).data);
  }
  return update;
}

void Weights::commit(Update update) {
  const std::lock_guard lock(mutex_);
  refittable_ = std::move(update.constants);
  for (const auto& [to, from] : update.copies) {
    std::copy_n(from.data(), from.size(), to.mutable_data());
  }
}

bool Weights::is_refittable() const {
  const std::lock_guard lock(mutex_);
  return !refittable_.empty();
}

size_t Weights::size() const {
  const std::lock_guard lock(mutex_);
  size_t size = plain_ ? plain_->bytes().size() : 0;
  for (const auto& [packing, pack] : packings_) size += packing.data.size();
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

void WeightStore::replace(const NewConstants& constants, Stream /*stream*/, bool /*waits*/) {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<std::shared_ptr<Weights>, Weights::Update>> updates;
  for (const auto& [key, entry] : entries_) {
    const std::shared_ptr<Weights> weights = entry.lock();
    if (auto update = weights ? weights->prepare(constants) : std::nullopt) {
      updates.emplace_back(weights, *std::move(update));
    }
  }
  for (auto& [weights, update] : updates) weights->commit(std::move(update));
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
