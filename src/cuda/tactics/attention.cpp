#include "cuda/tactics/attention.h"

#include <algorithm>
#include <bit>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/cache_operands.h"
#include "cuda/tactics/query_attention.h"
#include "cuda/tactics/tiled_attention.h"
#include "ir/ops.h"

namespace tk::cuda {

int max_head_size(DType dtype, bool hides_keys, const Gpu& gpu) {
  constexpr unsigned kRowsOfSmallestTiles = 100;
  const auto fitting =
      static_cast<int>(std::bit_floor(gpu.shared_per_block / kRowsOfSmallestTiles));
  // In bytes. Wider heads leave room for only such small tiles that two products are faster.
  const int paying = 512 * (gpu.arch().wgmma ? 2 : 1) * (hides_keys ? 2 : 1);
  return std::min(std::min(fitting, paying) * 8 / bit_width(dtype), 512);
}

Dim are_spans_worthwhile(const Dim& queries, const Dim& keys) {
  // Float32 counts the keys exactly up to the second bound.
  return less_equal(64, queries) * less_equal(512, keys) * less(keys, 1 << 24);
}

Need attention_need(const Node& attention, size_t position, const Indexer& indexer) {
  const Value input = attention.inputs[position];
  if (position == 4 || input == lengths_among(attention.inputs)) return {};
  if (position == 3) {
    // A bias with an element for each score is as large as what fusion avoids storing.
    const Shape q = indexer.shape(attention.inputs[0]);
    const Shape scores = {q[0], q[1], q[2], indexer.size(attention.inputs[1].dim(2))};
    return {indexer.shape(input) == scores ? Need::Kind::once : Need::Kind::repeatedly};
  }
  const bool is_rounded_input = input.is(Op::cast) && input.input(0).is(Op::input);
  if (has_one_query(attention, indexer) &&
      (position == 0 || is_rounded_input || input.is(Op::select)))
    return {};
  return {Need::Kind::strided, row_major(4)};
}

Candidates attention_candidates(const GroupContext& context) {
  const AttentionProblem attention(context);
  const int64_t queries = context.estimate(attention.queries(), 64);
  Candidates list = queries <= 4 ? query_splittings(context, queries) : Candidates();
  const Candidates hopper = hopper_tilings(context);
  list.insert(list.end(), hopper.begin(), hopper.end());
  std::ranges::copy(flash_tilings(context), std::back_inserter(list));
  // In TF32, `wgmma` needs a pass over the values first, which short sequences do not repay.
  if (!is_half(attention.dtype()) && queries <= 128)
    std::rotate(list.begin(), list.begin() + std::ssize(hopper), list.end());
  if (list.empty() || queries <= 4) list.push_back(block_for_each_query(context));
  return list;
}

}  // namespace tk::cuda
