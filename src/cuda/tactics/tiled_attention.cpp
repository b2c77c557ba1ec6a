#include "cuda/tactics/tiled_attention.h"

#include "cuda/driver/gpu.h"
#include "cuda/tactics/attention.h"
#include "cuda/tactics/launches.h"

namespace tk::cuda {

bool TiledAttention::has_spans() const {
  return node_.inputs.size() == 5 && !lengths() && !context_.options.index64 &&
         !context_.options.serves_all() &&
         context_.estimate(2 * are_spans_worthwhile(queries(), keys())) == 2;
}

int TiledAttention::slice_size() const {
  return slices() == 1 ? value_size() : ((value_size() - 1) / (64 * slices()) + 1) * 64;
}

Dim TiledAttention::blocks(int queries_each) const {
  return pairs() * slices() * ceil_div(queries(), queries_each);
}

bool TiledAttention::has_few_queries() const {
  return context_.estimate(pairs() * slices() * context_.estimate(queries(), 64), INT64_MAX) <
         int64_t{128} * context_.gpu().multiprocessors;
}

KernelWriter TiledAttention::describe_tiled(int tile_keys, bool has_runs) const {
  const int mask_width = vector_width(keys(), has_runs ? 8 : 2);
  KernelWriter kernel = describe(mask_width, is_half(dtype()) ? 8 : 2);
  kernel.flag("kHasRuns", has_runs);
  kernel.integer("kTileKeys", tile_keys);
  kernel.integer("kSlices", slices());
  kernel.integer("kSliceSize", slice_size());
  if (is_masked()) {
    Coordinates at;
    Index index = row_index(0, at);
    const Dim tile = at.add("tile", ceil_div(keys(), tile_keys));
    const Dim eight = at.add("eight", tile_keys / 8);
    index.push_back(tile * tile_keys + eight * 8 + at.add_vector("key", 8, mask_width));
    add_mask_reader(kernel, "mask_in_tile", at, index);
  }
  kernel.flag("kSpans", has_spans());
  if (has_spans()) {
    const Value spans = node_.inputs[4];
    Coordinates at;
    Index index = row_index(0, at);
    index.push_back(at.add_vector("field", 4, 4));
    const Shape all = {q_[0], q_[1], queries(), 4};
    index = context_.indexer().broadcast(node_.inputs[3], all, {index[0], index[1], index[2]});
    index.push_back(Dim::index("lane", 4));
    kernel.size("has_spans", are_spans_worthwhile(queries(), keys()));
    kernel.reader("span", at, spans, {index});
  }
  return kernel;
}

}  // namespace tk::cuda
