#include <cmath>

#include "eval/arithmetic.h"
#include "eval/loops.h"
#include "eval/primitives.h"
#include "eval/wide.h"
#include "ir/attention_mask.h"

namespace tk::host {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// A task is one query of one head.
class Attention {
 public:
  explicit Attention(const Problem& problem)
      : type_(problem.result.dtype),
        heads_per_group_(problem.result.shape[1] / problem.inputs[1].shape[1]),
        queries_(problem.result.shape[2]),
        keys_(problem.inputs[1].shape[2]),
        key_size_(problem.inputs[1].shape[3]),
        value_size_(problem.result.shape[3]),
        scale_(problem.attributes.real("scale")),
        causal_(problem.attributes.flag("causal")),
        zero_masked_(problem.attributes.flag("zero_masked")) {
    for (const auto& [type, shape] : std::span(problem.inputs).subspan(3)) {
      const Ints strides = dense_strides(shape);
      std::optional<PerQuery>& operand = is_float(type) ? mask_ : lengths_;
      operand = PerQuery{type, Loops(problem.result.shape, {strides}, {0, 1, 2}), strides[3]};
    }
  }

  int64_t cost() const { return (keys_ + 1) * (key_size_ + value_size_); }
  size_t scratch_size() const { return byte_size(DType::f64, keys_ + key_size_ + value_size_); }

  void operator()(const Call& call, int64_t row) const {
    const int64_t first_key = row / queries_ / heads_per_group_ * keys_;
    const int64_t seen = keys_seen(call, row);
    auto* scores = reinterpret_cast<double*>(call.scratch);
    double* query = scores + keys_;
    double* sums = query + key_size_;

    load(type_, call.inputs[0], {row * key_size_, key_size_}, query);
    std::fill_n(scores, seen, 0.0);
    if (mask_) {
      load(mask_->type, call.inputs[3], {mask_->rows.offset(0, row), seen, mask_->stride}, scores);
    }
    double peak = kMasked;
    for (int64_t key = 0; key < seen; ++key) {
      if (!(scores[key] <= kHidingMask)) scores[key] += scale_ * dot(call, query, first_key + key);
      peak = maximum(peak, scores[key]);
    }

    std::fill_n(sums, value_size_, 0.0);
    if (keys_ > 0 && !(zero_masked_ && peak == kMasked)) {
      double total = 0;
      for (int64_t key = 0; key < seen; ++key) {
        const double weight = std::exp(scores[key] - peak);
        add_value(call, first_key + key, weight, sums);
        total += weight;
      }
      for (int64_t i = 0; i < value_size_; ++i) sums[i] /= total;
    }
    store(type_, call.result, {row * value_size_, value_size_}, sums);
  }

 private:
  struct PerQuery {
    DType type;
    Loops rows;
    int64_t stride;
  };

  int64_t keys_seen(const Call& call, int64_t row) const {
    int64_t seen = causal_ ? row % queries_ + keys_ - queries_ + 1 : keys_;
    if (lengths_) {
      const int64_t at = lengths_->rows.offset(0, row);
      seen = std::min(seen, load_one<int64_t>(lengths_->type, call.inputs.back(), at));
    }
    return std::max<int64_t>(seen, 0);
  }

  double dot(const Call& call, const double* query, int64_t key) const {
    double sum = 0;
    for_each_block<double>(type_, call.inputs[1], {key * key_size_, key_size_},
                           [&](const double* values, int64_t done, int64_t count) {
                             for (int64_t i = 0; i < count; ++i) sum += query[done + i] * values[i];
                           });
    return sum;
  }

  void add_value(const Call& call, int64_t key, double weight, double* sums) const {
    for_each_block<double>(type_, call.inputs[2], {key * value_size_, value_size_},
                           [&](const double* values, int64_t done, int64_t count) {
                             for (int64_t i = 0; i < count; ++i)
                               sums[done + i] += weight * values[i];
                           });
  }

  DType type_;
  int64_t heads_per_group_;
  int64_t queries_;
  int64_t keys_;
  int64_t key_size_;
  int64_t value_size_;
  double scale_;
  bool causal_;
  bool zero_masked_;
  std::optional<PerQuery> mask_;
  std::optional<PerQuery> lengths_;
};

}  // namespace

Kernel attention_kernel(const Problem& problem) {
  const Attention attention(problem);
  return {.tasks = problem.result.size() / problem.result.shape[3],
          .task_cost = attention.cost(),
          .scratch_size = attention.scratch_size(),
          .run = each_task(attention)};
}

}  // namespace tk::host
