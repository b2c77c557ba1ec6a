#include <algorithm>
#include <bit>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/attention.h"
#include "cuda/tactics/cache_operands.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/handover.h"
#include "cuda/tactics/patch_conv.h"
#include "cuda/tactics/scratch.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/update.h"

namespace tk::cuda {
namespace {

Candidates contraction_candidates(const GroupContext& context) {
  const Contraction problem(context);
  for (const auto part : {&Handover::source, &Handover::taker, &Handover::repeater}) {
    if (handover_as(part, context) != nullptr) return hopper_candidates(problem);
  }
  Candidates all;
  const auto add = [&](auto... families) {
    (std::ranges::move(families(problem), std::back_inserter(all)), ...);
  };
  add(thin_candidates, quantized_candidates, gemv_candidates);
  if (!context.group.prologue.empty()) return all;
  add(hopper_candidates, pipelined_candidates, tiled_candidates, vendor_candidates);
  // Timing tries only the first few, so those that are not favoured come second.
  const Candidates patches = patch_candidates(problem);
  all.insert(all.begin() + (favours_patches(problem) ? 0 : 1), patches.begin(), patches.end());
  return all;
}

AxisOrder swap_last_two(int rank) {
  AxisOrder order = row_major(rank);
  std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

bool is_weight(Value value) {
  while (is_view(value.op())) value = value.input(0);
  return value.is(Op::constant);
}

/// Whether a few steps of arithmetic give `value` from constants, as they do a dequantized weight.
bool is_from_weights(Value value, int depth = 12) {
  const Values& inputs = value.node().inputs;
  if (depth == 0 || !(is_elementwise(value.op()) || is_movement(value.op())))
    return value.is(Op::constant);
  return std::all_of(inputs.begin(), inputs.end(),
                     [&](Value input) { return is_from_weights(input, depth - 1); });
}

/// The fast kernels take the right operand of a product of two activations only from memory, and
/// before Hopper only along the depth. A large product repays storing it so.
Need need_of_activation(const Node& matmul, const Gpu& gpu) {
  const auto& [dtype, shape] = matmul.types[0];
  const int rank = matmul.inputs[1].rank();
  const Dim& depth = matmul.inputs[0].dim(-1);
  const int64_t rows = shape[shape.size() - 2].range().low;
  if (is_half(dtype) && gpu.arch().wgmma && depth % 8 == 0 && shape.back() % 8 == 0 && rows >= 256)
    return {.kind = Need::Kind::strided, .order = row_major(rank), .or_transposed = true};
  const bool has_tensor_cores = (is_half(dtype) || dtype == DType::f32) && gpu.has_mma(dtype);
  if (has_tensor_cores && depth % 8 == 0 && depth.range().low >= 512 && rows >= 1024)
    return {Need::Kind::strided, swap_last_two(rank)};
  return {Need::Kind::repeatedly};
}

/// Every contraction wants both operands contiguous along k.
Need need(const Node& node, size_t position, const Gpu& gpu) {
  using enum Need::Kind;
  const Value input = node.inputs[position];
  const int rank = input.rank();
  switch (node.op) {
    case Op::matmul:
      if (position == 0) return {is_one_matrix(node.inputs[1]) ? matrix : strided, row_major(rank)};
      if (is_weight(is_quantized(node) ? input.input(0) : input))
        return {dense, swap_last_two(rank)};
      // Narrow weights are unpacked as they are read, so that they stay narrow in memory.
      if (is_from_weights(input)) return {once, swap_last_two(rank)};
      return need_of_activation(node, gpu);
    case Op::conv:
      if (position == 0) return {strided, channels_last(rank)};
      if (!is_depthwise(node)) return {dense, channels_last(rank)};
      [[fallthrough]];
    case Op::conv_transpose: {
      if (position == 0) return {strided, channels_last(rank)};
      AxisOrder order = row_major(rank);
      std::rotate(order.begin(), order.begin() + 1, order.end());
      return {dense, order};
    }
    default: return general_need(node, position);
  }
}

}  // namespace

void add_once(Candidates& list, Candidate candidate) {
  const auto same = [&](const Candidate& other) { return other.name == candidate.name; };
  if (std::none_of(list.begin(), list.end(), same)) list.push_back(std::move(candidate));
}

int power_of_two(int64_t value, int low, int high) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, low, high))));
}

int64_t GroupContext::estimate(const Dim& size, int64_t otherwise) const {
  if (size.is_constant() || !options.typical) return known_or(size, otherwise);
  return std::max<int64_t>(options.typical->evaluate(size), 1);
}

bool GroupContext::is_aligned(int buffer, const Dim& position, int width) const {
  const Buffer& target = plan.buffers[buffer];
  const int bits = bit_width(target.value.dtype());
  return (bits >= 8 || width * bits >= 32) && std::ranges::count(options.unaligned, buffer) == 0 &&
         position % std::min(width, 128 / bits) == 0;
}

bool GroupContext::is_fixed(Value value) const {
  if (const auto buffer = plan.buffer_read(group, value))
    return plan.buffers[*buffer].home == Buffer::Home::weight;
  const Values& inputs = value.node().inputs;
  return std::all_of(inputs.begin(), inputs.end(), [&](Value input) { return is_fixed(input); });
}

Candidates candidates(const GroupContext& context) {
  if (handover_as(&Handover::giver, context) != nullptr)
    return {{"within the next product", [] { return Tactic(); }}};
  if (!context.group.heavy) {
    const Candidates updates = update_candidates(context);
    return updates.empty() ? pointwise_candidates(context) : updates;
  }
  switch (context.root().op) {
    case Op::reduce: return reduce_candidates(context);
    case Op::softmax:
    case Op::normalize: return row_candidates(context);
    case Op::pool: return pool_candidates(context);
    case Op::attention: return attention_candidates(context);
    case Op::conv:
      return is_depthwise(context.root()) ? depthwise_candidates(context)
                                          : contraction_candidates(context);
    case Op::conv_transpose:
    case Op::matmul: return contraction_candidates(context);
    default: return ordering_candidates(context);
  }
}

Demands cuda_demands(const Gpu& gpu, const Indexer& indexer) {
  const auto need_in_stored_type = [=](const Node& node, size_t position) {
    if (node.op == Op::attention) return attention_need(node, position, indexer);
    if (node.op == Op::conv && position == 0 && is_thin_conv(node, gpu))
      return Need{Need::Kind::repeatedly};
    if (node.op == Op::matmul && position == 0 && is_weight(node.inputs[1]) &&
        rounds_as_it_reads(node, indexer))
      return Need{Need::Kind::repeatedly};
    Need result = need(node, position, gpu);
    result.before_cast = (node.op == Op::matmul || node.op == Op::conv) && is_quantized(node);
    if (node.op == Op::matmul && position == 1 && result.kind == Need::Kind::once &&
        is_one_matrix(node.inputs[1]) && !result.before_cast) {
      result.is_staged = may_decode_first(node, indexer);
    }
    return result;
  };
  const auto takes_prologue = [=](const Node& node, size_t position, const Prologue& prologue) {
    if (node.op == Op::attention)
      return attention_takes_prologue(node, position, prologue, indexer);
    return node.op == Op::matmul && position == 0 && prologue.path.empty() && !prologue.is_output &&
           gemv_takes_prologue(node, prologue.group, indexer);
  };
  const auto scratch = [=](const Plan& plan, const Group& group) {
    return scratch_size(plan, group, gpu, indexer);
  };
  const auto takes_picks = [](const Node& matmul) {
    return is_from_weights(matmul.inputs[1]) && matmul.inputs[1].dim(-1) % 8 == 0;
  };
  return {need_in_stored_type, takes_epilogue,  takes_picks, depthwise_takes_totals,
          takes_prologue,      loop_takes_norm, scratch};
}

}  // namespace tk::cuda
