#pragma once

// The passes that `optimize` runs, each in the file of its name. Each gives a copy of the graph
// without dead nodes, or null if it has nothing to change, in time linear in its size. It leaves
// subgraphs as they are, but for `sink_constants`.

#include "ir/graph.h"

namespace tk {

/// Computes what depends on constants alone, unless the result would be much larger than what it
/// is computed from. Quantized weights stay quantized where a device gains by it: in a quantized
/// contraction, and in a matmul of data that is not quantized. Those in blocks stay so in any
/// matmul, and their scales and zero points keep their type and their number.
std::shared_ptr<Graph> fold_constants(const Graph& graph);
/// The same, but the weights of every contraction stay quantized, for `move_scales` to find.
std::shared_ptr<Graph> fold_constants_but_codes(const Graph& graph);

/// Moves the constants that a branch or a loop is given into its subgraphs, where the other passes
/// then round and arrange them once, as weights.
std::shared_ptr<Graph> sink_constants(const Graph& graph);

/// Keeps one of each set of constants that have the same type and bytes.
std::shared_ptr<Graph> merge_constants(const Graph& graph);

/// Applies the local identities of `simplify/rules.h`, and computes equal nodes once.
std::shared_ptr<Graph> simplify(const Graph& graph);

/// These find a primitive in its spelled-out form, in a simplified graph.
std::shared_ptr<Graph> recognize_gelu(const Graph& graph);
std::shared_ptr<Graph> recognize_normalization(const Graph& graph, DType precision);
std::shared_ptr<Graph> recognize_attention(const Graph& graph);

/// Of weights that are quantized in blocks, stores a matmul's with the codes of each column side by
/// side, and decodes an embedding's after their rows are picked. Leaves transposes to be folded.
std::shared_ptr<Graph> arrange_blocks(const Graph& graph);

/// Makes the quantized contractions of `quantized.h` from those that read dequantized values.
std::shared_ptr<Graph> move_scales(const Graph& graph);

/// Quantizes before max pools, views and concatenations, and drops the steps that change no code.
/// If `relaxed`, a value near a tie may take the other code: the division becomes a product, which
/// goes into the constants before it, and nothing on the way is rounded to half precision.
std::shared_ptr<Graph> move_quantization(const Graph& graph, bool relaxed);

/// Moves constant per-channel arithmetic after a convolution or a matmul into its weights, or one
/// scale if they are quantized, and one bias. Leaves the new weights for `fold_constants` to
/// compute, as do the next two.
std::shared_ptr<Graph> fold_batch_norm(const Graph& graph);

/// Moves the scale and the shift of a norm into the weights and the bias of the matmul after it.
std::shared_ptr<Graph> fold_norm_scales(const Graph& graph);

/// Makes one matmul, one bias and slices of the matmuls that multiply one value by constants.
std::shared_ptr<Graph> merge_matmuls(const Graph& graph);

/// Orders each quantized contraction after the other branch that its result is combined with.
std::shared_ptr<Graph> defer_contractions(const Graph& graph);

/// Does in `half` the float32 work that is safe to do in it.
std::shared_ptr<Graph> lower_precision(const Graph& graph, DType half);

/// Computes only the part of a value that its readers slice out of it.
std::shared_ptr<Graph> narrow_to_slices(const Graph& graph);

}  // namespace tk
