#include "cuda/tactics/tma.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/driver/gpu.h"

namespace tk::cuda {

bool is_on_hopper(const GroupContext& context) {
  const TacticOptions& options = context.options;
  return context.gpu().arch().wgmma && !options.serves_all() && !options.index64;
}

bool is_reachable(const GroupContext& context, const TensorMap& map) {
  const int unit = 128 / bit_width(context.plan.buffers[map.base.buffer].value.dtype());
  return context.is_aligned(map.base.buffer, map.base.position, unit) &&
         std::all_of(map.strides.begin(), map.strides.end(), [=](const Dim& stride) {
           return stride.range().high > 0 && stride % unit == 0;
         });
}

Dim stride_or(const Dim& stride, const Dim& size, const Dim& inner) {
  return size == 1 ? (inner + 15) / 16 * 16 : stride;
}

std::string wgmma_types(DType a, DType b) {
  const auto name = [](DType dtype) {
    switch (dtype) {
      case DType::f32: return "tf32";
      case DType::f16: return "f16";
      case DType::bf16: return "bf16";
      case DType::f8e4m3fn: return "e4m3";
      case DType::f8e5m2: return "e5m2";
      case DType::i8: return "s8";
      default: return "u8";
    }
  };
  return str("\"{}.{}\"", name(a), name(b));
}

}  // namespace tk::cuda
