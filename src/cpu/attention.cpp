// Attention a block of queries at a time, so that their scores never leave the cache.

#include "cpu/kernels.h"
#include "cpu/panel.h"
#include "cpu/vector_math.h"
#include "eval/gemm.h"
#include "ir/attention_mask.h"

namespace tk::cpu {
namespace {

using host::blocks_of;
using host::Matrix;

constexpr int64_t kQueries = 32;
/// For fewer queries, as in a decoder's step, packing the keys costs more than it saves.
constexpr int64_t kLeastQueriesToPack = 4;

enum Input : uint8_t { kQuery, kKey, kValue, kMask };

class Attention {
 public:
  explicit Attention(const Problem& problem)
      : inputs_(problem.inputs),
        result_(problem.result),
        heads_(result_.shape[1]),
        heads_per_group_(heads_ / inputs_[kKey].shape[1]),
        queries_(result_.shape[2]),
        keys_(inputs_[kKey].shape[2]),
        key_size_(inputs_[kKey].shape[3]),
        value_size_(result_.shape[3]),
        padded_keys_(blocks_of(kPanelWidth, keys_) * kPanelWidth),
        padded_value_size_(blocks_of(16, value_size_) * 16),
        packs_(queries_ >= kLeastQueriesToPack),
        scale_(static_cast<float>(problem.node().attributes.real("scale"))),
        causal_(problem.node().attributes.flag("causal")),
        zero_masked_(problem.node().attributes.flag("zero_masked")) {}

  int64_t tasks() const { return result_.shape[0] * heads_ * blocks_of(kQueries, queries_); }
  int64_t task_cost() const { return (keys_ + 1) * (key_size_ + value_size_ + height()); }
  size_t scratch_size() const {
    const int64_t packed = packs_ ? padded_keys_ * (key_size_ + padded_value_size_) : 0;
    return byte_size(DType::f32, height() * (score_stride() + padded_value_size_) + packed);
  }

  void operator()(const host::Call& call, int64_t begin, int64_t end) const {
    const Scratch scratch = carve(call.scratch);
    const int64_t blocks = blocks_of(kQueries, queries_);
    int64_t packed_group = -1;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kQueries;
      const Queries block{call, task / blocks / heads_, task / blocks % heads_, first,
                          std::min(kQueries, queries_ - first)};
      const int64_t group = task / blocks / heads_per_group_;
      if (packs_ && group != packed_group) pack_group(block, scratch);
      packed_group = group;
      attend(block, scratch);
    }
  }

 private:
  struct Scratch {
    Matrix<float> scores;
    Matrix<float> sums;
    float* key_panels;  ///< Transposed, with kPanelWidth keys in each.
    Matrix<float> values;
  };

  struct Queries {
    const host::Call& call;
    int64_t batch;
    int64_t head;
    int64_t first;
    int64_t count;
  };

  int64_t height() const { return std::min(kQueries, queries_); }
  /// One cache line more, so that rows of a power of two do not share cache sets.
  int64_t score_stride() const { return padded_keys_ + 16; }

  Scratch carve(std::byte* memory) const {
    const Matrix<float> scores{floats(memory), score_stride()};
    const Matrix<float> sums{scores.row(height()), padded_value_size_};
    float* panels = sums.row(height());
    return {scores, sums, panels, {panels + padded_keys_ * key_size_, padded_value_size_}};
  }

  Matrix<const float> rows_of(Input input, const Queries& block) const {
    const Ints& strides = inputs_[input].strides;
    const int64_t head = block.head / (input == kKey || input == kValue ? heads_per_group_ : 1);
    return {floats(block.call.inputs[input]) + block.batch * strides[0] + head * strides[1],
            strides[2]};
  }

  int64_t keys_seen(int64_t query) const {
    return causal_ ? std::max<int64_t>(query + keys_ - queries_ + 1, 0) : keys_;
  }

  Block<float> key_panel(const Queries& block, int64_t key) const {
    const Matrix<const float> keys = rows_of(kKey, block);
    return {keys.row(key), key_size_, std::min(kPanelWidth, keys_ - key), 1, keys.stride};
  }

  void pack_group(const Queries& block, const Scratch& scratch) const {
    for (int64_t key = 0; key < keys_; key += kPanelWidth) {
      pack(key_panel(block, key), scratch.key_panels + key * key_size_);
    }
    const Matrix<const float> values = rows_of(kValue, block);
    pack({values.data, keys_, value_size_, values.stride, 1}, scratch.values.data);
  }

  void score(const Queries& block, int64_t seen, const Scratch& scratch) const {
    const Matrix<const float> queries = rows_of(kQuery, block).at(block.first, 0);
    if (packs_) {
      for (int64_t key = 0; key < seen; key += kPanelWidth) {
        const int64_t width = key_panel(block, key).padded_columns();
        host::gemm({block.count,
                    width,
                    key_size_,
                    queries,
                    {scratch.key_panels + key * key_size_, width},
                    scratch.scores.at(0, key)});
      }
      return;
    }
    const Matrix<const float> keys = rows_of(kKey, block);
    for (int64_t key = 0; key < seen; ++key) {
      for (int64_t row = 0; row < block.count; ++row) {
        scratch.scores.row(row)[key] = dot_floats(queries.row(row), keys.row(key), key_size_);
      }
    }
  }

  /// Turns one query's scores into weights, and gives what their products must be multiplied by.
  float weigh(const Queries& block, int64_t row, int64_t seen_by_block, float* scores) const {
    const int64_t seen = keys_seen(block.first + row);
    const float* mask =
        inputs_.size() > kMask ? rows_of(kMask, block).row(block.first + row) : nullptr;
    const bool uniform = mask != nullptr && inputs_[kMask].strides[3] == 0;
    scale_floats(scores, scale_, uniform ? nullptr : mask, seen);
    for (int64_t key = 0; uniform && key < seen; ++key) scores[key] += *mask;
    for (int64_t key = 0; mask != nullptr && !uniform && key < seen; ++key)
      scores[key] = mask[key] <= kHidingMask ? mask[key] : scores[key];
    if (uniform && *mask <= kHidingMask) std::fill_n(scores, seen, *mask);
    const float total = softmax_terms(scores, scores, seen);
    std::fill(scores + seen, scores + seen_by_block, 0.0F);
    return total == 0 && (zero_masked_ || keys_ == 0) ? 0 : 1 / total;
  }

  void attend(const Queries& block, const Scratch& scratch) const {
    const int64_t seen = keys_seen(block.first + block.count - 1);
    score(block, seen, scratch);
    float factors[kQueries];
    for (int64_t row = 0; row < block.count; ++row) {
      factors[row] = weigh(block, row, seen, scratch.scores.row(row));
    }

    const Matrix<const float> values =
        packs_ ? Matrix<const float>{scratch.values.data, scratch.values.stride}
               : rows_of(kValue, block);
    constexpr int64_t kDepth = 128;
    for (int64_t key = 0; key == 0 || key < seen; key += kDepth) {
      host::gemm({block.count,
                  packs_ ? padded_value_size_ : value_size_,
                  std::min(kDepth, seen - key),
                  {scratch.scores.data + key, scratch.scores.stride},
                  values.at(key, 0),
                  scratch.sums,
                  key != 0});
    }

    const Ints& strides = result_.strides;
    const Matrix<float> result{
        floats(block.call.result) + block.batch * strides[0] + block.head * strides[1], strides[2]};
    for (int64_t row = 0; row < block.count; ++row) {
      scale_floats(scratch.sums.row(row), factors[row], nullptr, value_size_);
      std::copy_n(scratch.sums.row(row), value_size_, result.row(block.first + row));
    }
  }

  std::vector<Operand> inputs_;
  Operand result_;
  int64_t heads_;
  int64_t heads_per_group_;
  int64_t queries_;
  int64_t keys_;
  int64_t key_size_;
  int64_t value_size_;
  int64_t padded_keys_;
  int64_t padded_value_size_;
  bool packs_;
  float scale_;
  bool causal_;
  bool zero_masked_;
};

}  // namespace

host::Kernel attention_kernel(const Problem& problem) {
  const Attention attention(problem);
  return {attention.tasks(), attention.task_cost(), attention.scratch_size(), attention};
}

}  // namespace tk::cpu
