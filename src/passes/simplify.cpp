#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/flat_map.h"
#include "eval/eval.h"
#include "ir/derivation.h"
#include "ir/index_check.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// Constants up to this many elements are computed at once and compared by their contents.
constexpr int64_t kSmallTensor = 1024;
/// Bounds the work for each node of the old graph, and so the depth of the recursion.
constexpr int kRewritesPerNode = 100;

uint64_t hash_of(int64_t value) { return value; }
uint64_t hash_of(double value) { return std::bit_cast<uint64_t>(value); }
uint64_t hash_of(const Dim& dim) { return dim.hash(); }
uint64_t hash_of(Value value) { return value.id(); }
uint64_t hash_of(const std::string& text) { return digest(text).low; }
uint64_t hash_of(const std::shared_ptr<const Graph>& graph) { return graph->nodes().size(); }
uint64_t hash_of(const Tensor& tensor) {
  if (is_refittable(tensor)) return std::bit_cast<uintptr_t>(tensor.derivation().get());
  return tensor.size() <= kSmallTensor ? digest(tensor.bytes().view()).low
                                       : std::bit_cast<uintptr_t>(tensor.bytes().data());
}
template <class T>
uint64_t hash_of(const std::vector<T>& items) {
  uint64_t hash = 0;
  for (const T& item : items) hash = hash_combine(hash, hash_of(item));
  return hash;
}

bool same(const auto& a, const auto& b) { return a == b; }
bool same(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (is_refittable(a) || is_refittable(b)) return a.derivation() == b.derivation();
  return a.size() <= kSmallTensor ? a.bytes().view() == b.bytes().view()
                                  : a.bytes().data() == b.bytes().data();
}

struct NodeHash {
  size_t operator()(Value x) const {
    uint64_t hash = hash_combine(static_cast<uint64_t>(x.op()), hash_of(x.node().inputs));
    hash = hash_combine(hash, hash_of(x.shape()));
    for (const Attribute& attribute : x.attributes()) {
      hash = hash_combine(
          hash, std::visit([](const auto& data) { return hash_of(data); }, attribute.data));
    }
    return hash;
  }
};

struct SameNode {
  static bool same_attribute(const Attribute& a, const Attribute& b) {
    const auto matches = [&]<class T>(const T& data) {
      const T* other = std::get_if<T>(&b.data);
      return other != nullptr && same(data, *other);
    };
    return a.name == b.name && std::visit(matches, a.data);
  }

  bool operator()(Value a, Value b) const {
    return a.op() == b.op() && a.node().inputs == b.node().inputs &&
           std::equal(a.attributes().begin(), a.attributes().end(), b.attributes().begin(),
                      b.attributes().end(), same_attribute);
  }
};

/// f(constants) = constant, where it is small: the other rules look for constants as they go.
Value fold_small(Value x) {
  if (is_source(x.op()) || x.is(Op::expand) || decodes_matrix(x) || !can_fold(x.node())) return {};
  std::vector<Tensor> inputs;
  for (const Value input : x.node().inputs) {
    if (input.constant() == nullptr) return {};
    inputs.push_back(*input.constant());
  }
  if (x.is(Op::pool) || has_symbols(x.node()) || product(x.shape()).value() > kSmallTensor)
    return {};
  return constant(x.graph(), evaluate(x.node(), inputs));
}

class Simplifier {
 public:
  Value add(const Node& old, const Rewriter& into) {
    if (is_host_step(old.op)) return {};
    rewrites_left_ = kRewritesPerNode;
    return settle(into.graph().add(old.op, into.inputs(old), old.attributes).result());
  }

 private:
  /// The simplest known value that equals `x`, whose shape is spelled as that of `x` is.
  Value settle(Value x) {
    if (x.is(Op::input) || is_host_step(x.op())) return x;
    if (x.id() < std::ssize(settled_) && settled_[x.id()]) return settled_[x.id()];
    Values inputs;
    for (const Value input : x.node().inputs) inputs.push_back(settle(input));
    Value result;
    if (inputs != x.node().inputs) {
      result = settle(with_inputs(x, std::move(inputs)));
    } else if (const Value* twin = seen_.find(x)) {
      result = *twin;
    } else {
      const Value simpler = rewrites_left_ > 0 ? apply_rules(x) : Value();
      if (simpler) --rewrites_left_;
      result = simpler ? settle(reshape(simpler, x.shape())) : x;
      seen_.insert(x, result);
    }
    settled_.resize(x.graph().value_count());
    return settled_[x.id()] = result;
  }

  Value apply_rules(Value x) try {
    for (const auto rule : {fold_small, simplify_views, simplify_broadcasts, simplify_batches,
                            simplify_arithmetic, simplify_windows, simplify_widenings}) {
      if (const Value simpler = rule(x)) return simpler;
    }
    return x.is(Op::attention) ? simplify_attention(x, positions_)
                               : simplify_positions(x, positions_);
  } catch (const Error& error) {
    // A rule whose sizes outgrow 64 bits does not apply. That is no reason to refuse the model.
    if (error.fault() != Fault::unsupported) throw;
    return {};
  }

  Values settled_;
  FlatMap<Value, Value, NodeHash, SameNode> seen_;
  Positions positions_;
  int rewrites_left_ = 0;
};

}  // namespace

std::shared_ptr<Graph> simplify(const Graph& graph) {
  Simplifier simplifier;
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return simplifier.add(old, into); });
}

}  // namespace tk
