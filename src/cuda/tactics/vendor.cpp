// cuBLASLt and cuDNN as candidates. They write the bare result, or that with a bias and a ReLU,
// into a buffer of the group's; any other epilogue then runs over it in place.

#include <algorithm>

#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"
#include "cuda/vendor/vendor_tactic.h"
#include "runtime/fault_sites.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// A buffer that the group writes, in which the root's elements would lie in its own dense order.
std::optional<int> find_destination(const GroupContext& context) {
  const Group& group = context.group;
  const Shape shape = context.shape(group.root());
  const Index index = variables(shape);
  const std::vector<MemberElement> elements = member_elements(group, context.indexer(), index);
  for (const int id : group.writes) {
    const Buffer& buffer = context.plan.buffers[id];
    const auto member =
        std::find(group.members.begin(), group.members.end(), buffer.value) - group.members.begin();
    if (buffer.value.dtype() == group.root().dtype() && context.is_aligned(id, 0, 8) &&
        buffer.home != Buffer::Home::part &&
        product(context.shape(buffer.value)) == product(shape) &&
        flatten(elements[member].index, context.shape(buffer.value), buffer.order) ==
            flatten(index, shape, group.order)) {
      return id;
    }
  }
  return std::nullopt;
}

struct BuiltInEpilogue {
  Address bias;
  bool relu = false;
};

/// The whole epilogue, if it is one that the libraries have.
std::optional<BuiltInEpilogue> match_epilogue(const Contraction& problem, int destination) {
  const GroupContext& context = problem.context();
  // A library reports no overflow, so where that is watched an epilogue of ours has to follow it.
  if (context.group.writes.size() != 1 || overflow_site(context.root()) != 0) return std::nullopt;
  Value value = context.plan.buffers[destination].value;
  while (value != context.group.root() && is_rearrangement(value.op())) value = value.input(0);
  BuiltInEpilogue epilogue;
  if (value.is(Op::max)) {
    const Tensor* floor = value.input(1).constant();
    if (floor == nullptr || floor->size() != 1 || floor->derivation() || floor->real(0) != 0)
      return std::nullopt;
    epilogue.relu = true;
    value = value.input(0);
  }
  if (value.is(Op::add) && value.input(0) == context.group.root()) {
    const Index loops = variables({problem.batch, problem.rows, problem.columns});
    const Index index =
        context.indexer().source(value.node(), 1, problem.result(loops[0], loops[1], loops[2]));
    const auto bias = locate(context.plan, context.group, context.indexer(), value.input(1), index);
    if (!bias || bias->position != loops[2] || !context.is_aligned(bias->buffer, 0, 8))
      return std::nullopt;
    epilogue.bias = {bias->buffer};
    value = value.input(0);
  }
  if (value != context.group.root()) return std::nullopt;
  return epilogue;
}

std::optional<MatrixLayout> matrix_layout(const Contraction::Strided& view, Operand operand) {
  const bool depth_innermost = view.k_stride == 1;
  const int64_t pitch = (depth_innermost ? view.line_stride : view.k_stride).value();
  if ((!depth_innermost && view.line_stride != 1) || pitch <= 0 || view.batch_stride.value() < 0)
    return std::nullopt;
  return MatrixLayout{pitch, view.batch_stride.value(), depth_innermost == (operand == Operand::b)};
}

/// The start of an operand that is dense and channels-last.
std::optional<Address> dense_image(const GroupContext& context, Value value) {
  const Shape shape = context.shape(value);
  const Index index = variables(shape);
  const auto location = locate(context.plan, context.group, context.indexer(), value, index);
  if (!location) return std::nullopt;
  const Dim start = location->position - flatten(index, shape, channels_last(4));
  if (!start.is_constant() || !context.is_aligned(location->buffer, start, 8)) return std::nullopt;
  return Address{location->buffer, start.value()};
}

struct Offer {
  VendorTactics tactics;
  Address a, b;
};

Offer cublas_offer(const Contraction& problem, const BuiltInEpilogue& epilogue,
                   const VendorLimits& limits) {
  const GroupContext& context = problem.context();
  const auto a = problem.strided(Operand::a);
  const auto b = problem.strided(Operand::b);
  if (!context.options.cublas || !a || !b ||
      (context.root().op != Op::matmul && problem.batch != 1))
    return {};
  const auto left = matrix_layout(*a, Operand::a);
  const auto right = matrix_layout(*b, Operand::b);
  if (!left || !right || !context.is_aligned(a->buffer, a->offset, 8) ||
      !context.is_aligned(b->buffer, b->offset, 8))
    return {};
  const int64_t m = problem.rows.value();
  const int64_t n = problem.columns.value();
  const MatmulProblem matmul{.dtype = problem.dtype(),
                             .batch = problem.batch.value(),
                             .m = m,
                             .n = n,
                             .k = problem.k.value(),
                             .a = *left,
                             .b = *right,
                             .result = {n, m * n},
                             .tf32 = problem.may_use_tf32(),
                             .bias = epilogue.bias.buffer >= 0,
                             .relu = epilogue.relu};
  return {cublas_tactics(context.options.gpu, matmul, limits),
          {a->buffer, a->offset.value()},
          {b->buffer, b->offset.value()}};
}

Offer cudnn_offer(const Contraction& problem, const BuiltInEpilogue& epilogue,
                  const VendorLimits& limits) {
  const GroupContext& context = problem.context();
  const Node& node = context.root();
  if (!context.options.cudnn || node.op != Op::conv || node.inputs[0].rank() != 4) return {};
  const auto image = dense_image(context, node.inputs[0]);
  const auto weights = dense_image(context, node.inputs[1]);
  if (!image || !weights) return {};
  const Shape x = context.shape(node.inputs[0]);
  const Shape w = context.shape(node.inputs[1]);
  const Window window = Window::of(node.attributes);
  const auto pair = [&](const Dim& first, const Dim& second) -> ConvProblem::Pair {
    return {context.indexer().size(first).value(), context.indexer().size(second).value()};
  };
  const ConvProblem conv{.dtype = problem.dtype(),
                         .batch = x[0].value(),
                         .channels = x[1].value(),
                         .filters = w[0].value(),
                         .groups = problem.batch.value(),
                         .image = pair(x[2], x[3]),
                         .kernel = pair(w[2], w[3]),
                         .strides = pair(window.strides[0], window.strides[1]),
                         .dilations = pair(window.dilations[0], window.dilations[1]),
                         .pad_before = pair(window.before[0], window.before[1]),
                         .pad_after = pair(window.after[0], window.after[1]),
                         .tf32 = problem.may_use_tf32(),
                         .bias = epilogue.bias.buffer >= 0,
                         .relu = epilogue.relu};
  return {cudnn_tactics(context.options.gpu, conv, limits), *image, *weights};
}

}  // namespace

Candidates vendor_candidates(const Contraction& problem) {
  const GroupContext& context = problem.context();
  const DType dtype = problem.dtype();
  if (!(context.options.cublas || context.options.cudnn) ||
      !(is_half(dtype) || dtype == DType::f32) || problem.k == 0 ||
      context.group.columns_combined() > 1)
    return {};
  const auto destination = find_destination(context);
  if (!destination) return {};
  const auto built_in = match_epilogue(problem, *destination);
  const BuiltInEpilogue epilogue = built_in.value_or(BuiltInEpilogue{});
  const VendorLimits limits{.count = 2, .workspace_size = context.options.workspace_size};
  Offer offer = cublas_offer(problem, epilogue, limits);
  if (offer.tactics.empty()) offer = cudnn_offer(problem, epilogue, limits);

  Candidates list;
  for (const auto& vendor : offer.tactics) {
    const Launch call{.pointers = {offer.a, offer.b, epilogue.bias, {*destination}},
                      .vendor = vendor};
    list.push_back({vendor->name(),
                    [&context, call, whole = built_in.has_value(), buffer = *destination] {
                      return whole ? Tactic{call} : Tactic{call, epilogue_launch(context, buffer)};
                    },
                    true});
  }
  return list;
}

}  // namespace tk::cuda
