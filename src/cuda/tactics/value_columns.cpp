#include "cuda/tactics/value_columns.h"

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

/// Fewer queries would not repay the pass.
Dim has_many_queries(const Node& attention, const Indexer& indexer) {
  return less(32, indexer.size(attention.inputs[0].dim(2)));
}

Dim pitch_of(const Shape& v) { return ceil_div(v[2], 8) * 8; }

}  // namespace

Dim value_columns_size(const Node& attention, const Gpu& gpu, const Indexer& indexer) {
  if (!gpu.arch().wgmma || attention.types[0].dtype != DType::f32 ||
      lengths_among(attention.inputs)) {
    return 0;
  }
  const Shape v = indexer.shape(attention.inputs[2]);
  return only_if(has_many_queries(attention, indexer), 4 * v[0] * v[1] * v[3] * pitch_of(v));
}

Launch store_value_columns(const GroupContext& context) {
  constexpr int kThreads = 128;
  const Value values = context.root().inputs[2];
  const Shape v = context.shape(values);
  KernelWriter kernel(context);
  kernel.integer("kValueSize", v[3].value());
  kernel.size("heads", v[0] * v[1]);
  kernel.size("keys", v[2]);
  kernel.size("eights", pitch_of(v) / 8);
  kernel.scratch("columns", DType::f32, 0);
  Coordinates at;
  Index index = unflatten(at.add("head", v[0] * v[1]), {v[0], v[1]});
  index.push_back(at.add("key", pitch_of(v)));
  index.push_back(at.add_vector("four", v[3], 4));
  kernel.reader("v", at, values, {index});
  const Dim threads = v[0] * v[1] * (pitch_of(v) / 8) * (v[3] / 4);
  Launch launch =
      kernel.launch("value_columns.cuh", "value_columns", {ceil_div(threads, kThreads), kThreads});
  launch.positive = {has_many_queries(context.root(), context.indexer())};
  return launch;
}

TensorMap map_value_columns(const GroupContext& context) {
  const Shape v = context.shape(context.root().inputs[2]);
  const Dim pitch = pitch_of(v);
  return {.base = {context.group.scratch.value()},
          .sizes = {pitch, v[3], v[1], v[0]},
          .strides = {pitch, pitch * v[3], pitch * v[3] * v[1]},
          .dtype = DType::f32};
}

}  // namespace tk::cuda
