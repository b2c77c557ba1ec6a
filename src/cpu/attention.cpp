// Attention a block of queries at a time, so that their scores never leave the cache. Operands of a
// half type are widened a few rows at a time, and only as far as the queries see.

#include "cpu/kernels.h"
#include "cpu/panel.h"
#include "cpu/vector_math.h"
#include "eval/gemm.h"
#include "eval/wide.h"
#include "ir/attention_mask.h"

namespace tk::cpu {
namespace {

using host::blocks_of;
using host::Matrix;

constexpr int64_t kQueries = 32;
/// For fewer queries, as in a decoder's step, packing the keys costs more than it saves.
constexpr int64_t kLeastQueriesToPack = 4;
constexpr int64_t kKeysAtOnce = 128;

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
        is_masked_(mask_among(problem.node().inputs)),
        has_lengths_(lengths_among(problem.node().inputs)),
        scale_(static_cast<float>(problem.node().attributes.real("scale"))),
        causal_(problem.node().attributes.flag("causal")),
        zero_masked_(problem.node().attributes.flag("zero_masked")) {}

  int64_t tasks() const { return result_.shape[0] * heads_ * blocks_of(kQueries, queries_); }
  int64_t task_cost() const { return (keys_ + 1) * (key_size_ + value_size_ + height()); }
  size_t scratch_size() const {
    const int64_t packed = packs_ ? padded_keys_ * (key_size_ + padded_value_size_) : 0;
    const int64_t own = height() * (score_stride() + padded_value_size_ + key_size_);
    return byte_size(DType::f32, own + widened_size() + packed);
  }

  void operator()(const host::Call& call, int64_t begin, int64_t end) const {
    const Scratch scratch = carve(call.scratch);
    const int64_t blocks = blocks_of(kQueries, queries_);
    int64_t packed_group = -1;
    int64_t packed = 0;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kQueries;
      const Queries block{call, task / blocks / heads_, task / blocks % heads_, first,
                          std::min(kQueries, queries_ - first)};
      const int64_t group = task / blocks / heads_per_group_;
      if (packs_ && group != packed_group) packed = pack_group(block, scratch);
      packed_group = group;
      attend(block, packed, scratch);
    }
  }

 private:
  struct Scratch {
    Matrix<float> scores;
    Matrix<float> sums;
    float* key_panels;  ///< Transposed, with kPanelWidth keys in each.
    Matrix<float> values;
    float* queries;  ///< Widened.
    float* widened;  ///< Some keys or values, or a row of the mask.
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

  int64_t widened_size() const {
    return std::max(kKeysAtOnce * std::max(key_size_, value_size_), keys_);
  }

  Scratch carve(std::byte* memory) const {
    const Matrix<float> scores{floats(memory), score_stride()};
    const Matrix<float> sums{scores.row(height()), padded_value_size_};
    float* panels = sums.row(height());
    const int64_t packed_keys = packs_ ? padded_keys_ : 0;
    const Matrix<float> values{panels + packed_keys * key_size_, padded_value_size_};
    float* queries = values.row(packed_keys);
    return {scores, sums, panels, values, queries, queries + height() * key_size_};
  }

  int64_t position_of(size_t input, const Queries& block, int64_t row) const {
    const Ints& strides = inputs_[input].strides;
    const int64_t head = block.head / (input == kKey || input == kValue ? heads_per_group_ : 1);
    return block.batch * strides[0] + head * strides[1] + row * strides[2];
  }

  /// `count` rows of `width` elements, where they lie or else widened into `room`.
  Matrix<const float> rows_of(Input input, const Queries& block, int64_t first, int64_t count,
                              int64_t width, float* room) const {
    const Operand& operand = inputs_[input];
    const std::byte* data = block.call.inputs[input];
    const int64_t start = position_of(input, block, first);
    const int64_t stride = operand.strides[2];
    if (operand.dtype == DType::f32) return {floats(data) + start, stride};
    const int64_t at_once = stride == width ? count : 1;
    for (int64_t row = 0; row < count; row += at_once)
      host::load(operand.dtype, data, {start + row * stride, at_once * width}, room + row * width);
    return {room, width};
  }

  int64_t keys_seen(const Queries& block, int64_t query) const {
    int64_t seen = causal_ ? query + keys_ - queries_ + 1 : keys_;
    if (has_lengths_) {
      const int64_t at = position_of(inputs_.size() - 1, block, query);
      seen = std::min(seen, host::load_one<int64_t>(DType::i32, block.call.inputs.back(), at));
    }
    return std::max<int64_t>(seen, 0);
  }

  int64_t most_keys_seen(const Queries& block, int64_t first, int64_t count) const {
    int64_t most = 0;
    for (int64_t query = first; query < first + count; ++query)
      most = std::max(most, keys_seen(block, query));
    return most;
  }

  /// Gives the number of keys that it has packed.
  int64_t pack_group(const Queries& block, const Scratch& scratch) const {
    const int64_t used = most_keys_seen(block, 0, queries_);
    for (int64_t key = 0; key < used; key += kPanelWidth) {
      const int64_t count = std::min(kPanelWidth, used - key);
      const auto keys = rows_of(kKey, block, key, count, key_size_, scratch.widened);
      pack({keys.data, key_size_, count, 1, keys.stride}, scratch.key_panels + key * key_size_);
      const auto values = rows_of(kValue, block, key, count, value_size_, scratch.widened);
      pack({values.data, count, value_size_, values.stride, 1}, scratch.values.row(key));
    }
    return used;
  }

  void score(const Queries& block, int64_t seen, int64_t packed, const Scratch& scratch) const {
    const auto queries =
        rows_of(kQuery, block, block.first, block.count, key_size_, scratch.queries);
    for (int64_t key = 0; packs_ && key < seen; key += kPanelWidth) {
      const int64_t width = blocks_of(16, std::min(kPanelWidth, packed - key)) * 16;
      host::gemm({block.count,
                  width,
                  key_size_,
                  queries,
                  {scratch.key_panels + key * key_size_, width},
                  scratch.scores.at(0, key)});
    }
    for (int64_t first = 0; !packs_ && first < seen; first += kKeysAtOnce) {
      const int64_t count = std::min(kKeysAtOnce, seen - first);
      const auto keys = rows_of(kKey, block, first, count, key_size_, scratch.widened);
      for (int64_t key = 0; key < count; ++key) {
        for (int64_t row = 0; row < block.count; ++row)
          scratch.scores.row(row)[first + key] =
              dot_floats(queries.row(row), keys.row(key), key_size_);
      }
    }
  }

  /// Turns one query's scores into weights, and gives what their products must be multiplied by.
  float weigh(const Queries& block, int64_t row, int64_t seen_by_block,
              const Scratch& scratch) const {
    float* scores = scratch.scores.row(row);
    const int64_t seen = keys_seen(block, block.first + row);
    const bool uniform = is_masked_ && inputs_[kMask].strides[3] == 0;
    const float* mask = nullptr;
    if (is_masked_ && seen > 0)
      mask = rows_of(kMask, block, block.first + row, 1, uniform ? 1 : seen, scratch.widened).data;
    scale_floats(scores, scale_, uniform ? nullptr : mask, seen);
    for (int64_t key = 0; mask != nullptr && uniform && key < seen; ++key)
      scores[key] = *mask <= kHidingMask ? *mask : scores[key] + *mask;
    for (int64_t key = 0; mask != nullptr && !uniform && key < seen; ++key)
      scores[key] = mask[key] <= kHidingMask ? mask[key] : scores[key];
    const float total = softmax_terms(scores, scores, seen);
    std::fill(scores + seen, scores + seen_by_block, 0.0F);
    return total == 0 && (zero_masked_ || keys_ == 0) ? 0 : 1 / total;
  }

  void attend(const Queries& block, int64_t packed, const Scratch& scratch) const {
    const int64_t seen = most_keys_seen(block, block.first, block.count);
    score(block, seen, packed, scratch);
    float factors[kQueries];
    for (int64_t row = 0; row < block.count; ++row) factors[row] = weigh(block, row, seen, scratch);

    for (int64_t key = 0; key == 0 || key < seen; key += kKeysAtOnce) {
      const int64_t count = std::min(kKeysAtOnce, seen - key);
      host::gemm({block.count,
                  packs_ ? padded_value_size_ : value_size_,
                  count,
                  {scratch.scores.data + key, scratch.scores.stride},
                  packs_ ? Matrix<const float>{scratch.values.row(key), scratch.values.stride}
                         : rows_of(kValue, block, key, count, value_size_, scratch.widened),
                  scratch.sums,
                  key != 0});
    }

    const Ints& strides = result_.strides;
    const int64_t start = block.batch * strides[0] + block.head * strides[1];
    for (int64_t row = 0; row < block.count; ++row) {
      scale_floats(scratch.sums.row(row), factors[row], nullptr, value_size_);
      host::store<float>(result_.dtype, block.call.result,
                         {start + (block.first + row) * strides[2], value_size_},
                         scratch.sums.row(row));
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
  bool is_masked_;
  bool has_lengths_;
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
