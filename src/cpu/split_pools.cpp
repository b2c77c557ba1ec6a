#include "cpu/split_pools.h"

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cpu {

std::shared_ptr<const Graph> split_pools(std::shared_ptr<const Graph> graph) {
  constexpr int64_t kLeastOverlap = 5;
  const std::shared_ptr<const Graph> split =
      rewrite_if_needed(*graph, [](const Node& old, Rewriter& into) {
        if (old.op != Op::pool || old.types[0].dtype != DType::f32) return Value();
        const Ints& kernel = old.attributes.ints("kernel");
        const Window window = Window::of(old.attributes);
        const size_t rank = kernel.size();
        for (size_t axis = 0; axis < rank; ++axis) {
          if (rank == 1 || kernel[axis] / window.strides[axis] < kLeastOverlap) return Value();
        }
        Value x = into[old.inputs[0]];
        for (size_t axis = rank; axis-- > 0;) {
          const auto only = [&]<class List>(const List& all, int neutral) {
            List one(rank, neutral);
            one[axis] = all[axis];
            return one;
          };
          x = pool(old.attributes.kind(), x, only(kernel, 1),
                   {only(window.strides, 1), only(window.dilations, 1), only(window.before, 0),
                    only(window.after, 0)});
        }
        return x;
      });
  return split ? split : graph;
}

}  // namespace tk::cpu
