#pragma once

// The candidates of each family of kernels, best first. `candidates` puts them together.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

class Contraction;
class KernelWriter;

Candidates pointwise_candidates(const GroupContext& context);
/// A loop that runs the epilogue on `value` in place of the root.
Launch copy_launch(const GroupContext& context, Value value);
/// A loop that runs the epilogue on a root that already lies in `buffer`.
Launch epilogue_launch(const GroupContext& context, int buffer);
/// Whether a part of a warp can take each of its rows.
bool loop_takes_norm(const Node& norm);

Candidates reduce_candidates(const GroupContext& context);
/// normalize and softmax.
Candidates row_candidates(const GroupContext& context);
/// arg_reduce, scan, sort, compact, scatter and suppress.
Candidates ordering_candidates(const GroupContext& context);
Candidates pool_candidates(const GroupContext& context);

/// A 2-D convolution with one small filter for each channel.
bool is_depthwise(const Node& node);
/// Whether `node` is one, and `reduce` takes each channel of each of its images.
bool depthwise_takes_totals(const Node& node, const Node& reduce);
Candidates depthwise_candidates(const GroupContext& context);

// For matmul and both convolutions. Only the tiled kernel takes every case.
Candidates gemv_candidates(const Contraction& problem);
/// Whether `gemv` can take `producer`, which gives the left operand, as its prologue.
bool gemv_takes_prologue(const Node& matmul, const Group& producer, const Indexer& indexer);
/// Adds that prologue for `normalize_prologue`: the norm that gives the one row, and what follows
/// it.
void add_norm_prologue(KernelWriter& kernel, const Contraction& problem, int width);
/// Past this many rows the arithmetic outweighs reading the weights, even if they must be decoded.
constexpr int64_t kMostThinRows = 64;
/// Whether a product of weights and few rows should round those from float32 itself, as a recurrent
/// layer's step then takes one launch.
bool rounds_as_it_reads(const Node& matmul, const Indexer& indexer);
Candidates thin_candidates(const Contraction& problem);
Candidates quantized_candidates(const Contraction& problem);
Candidates hopper_quantized_candidates(const Contraction& problem);
/// 1 at the sizes at which a matmul may store its decoded weights before it multiplies.
Dim may_decode_first(const Node& matmul, const Indexer& indexer);
bool fits_hopper(const Contraction& problem);
Candidates hopper_candidates(const Contraction& problem);
Candidates pipelined_candidates(const Contraction& problem);
Candidates tiled_candidates(const Contraction& problem);
Candidates vendor_candidates(const Contraction& problem);

/// Unless the list has one of that name.
void add_once(Candidates& list, Candidate candidate);
/// The least power of two that is at least `value`, kept within `low` and `high`.
int power_of_two(int64_t value, int low, int high);
}  // namespace tk::cuda
