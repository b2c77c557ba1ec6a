#include "cuda/tactics/quantized_weights.h"

#include <algorithm>
#include <cmath>

#include "ir/ops.h"

namespace tk::cuda {
namespace {

/// The one zero point of all the weights, if no refit can change it and float16 holds it exactly
/// beside 1024.
std::optional<double> common_zero(const BlockQuantized& weights) {
  if (!weights.zeros) return 0;
  const Tensor& zeros = *weights.zeros->constant().constant();
  if (zeros.size() != 1 || zeros.derivation()) return std::nullopt;
  const double zero = zeros.real(0);
  return std::abs(zero) <= 256 && zero == std::floor(zero) ? std::optional(zero) : std::nullopt;
}

}  // namespace

QuantizedWeights::QuantizedWeights(const GroupContext& context)
    : context_(&context), depth_(Dim::index("position", context.root().inputs[1].dim(-2))) {}

bool QuantizedWeights::are_alike(const BlockQuantized& a, const BlockQuantized& b) {
  const auto have_one_type = [](const Table& x, const Table& y) {
    return x.constant().dtype() == y.constant().dtype();
  };
  return a.depth == b.depth && a.block == b.block && have_one_type(a.codes, b.codes) &&
         have_one_type(a.scales, b.scales) && common_zero(a) == common_zero(b) &&
         (common_zero(a) || have_one_type(a.zeros.value(), b.zeros.value()));
}

std::optional<QuantizedWeights> QuantizedWeights::of(const GroupContext& context) {
  const Value matrix = context.root().inputs[1];
  if (matrix.dtype() != DType::f16 || !constant_shape(matrix.shape()) || !context.is_fixed(matrix))
    return std::nullopt;
  QuantizedWeights found(context);
  Index index(matrix.rank() - 2, 0);
  index.insert(index.end(), {found.depth_, found.at_.add("column", matrix.dim(-1))});
  if (!found.add_parts(matrix, index, 1)) return std::nullopt;

  const BlockQuantized& first = found.parts_[0].weights;
  const int run = 128 / found.bits();
  found.codes_ = found.lines_of(&BlockQuantized::codes, 1);
  found.scales_ = found.lines_of(&BlockQuantized::scales, first.block);
  if (!common_zero(first)) {
    found.zeros_ = found.lines_of([](const auto& part) { return part.zeros.value(); }, first.block);
    if (found.zeros_.empty()) return std::nullopt;
  }
  const auto has_runs = [&](const Line& line) {
    return line.stride == 1 && context.is_aligned(line.start.buffer, line.start.position, run);
  };
  const bool suits = first.scales.constant().dtype() == DType::f16 && first.depth % run == 0 &&
                     !found.scales_.empty() && !found.codes_.empty() &&
                     std::ranges::all_of(found.codes_, has_runs);
  return suits ? std::optional(found) : std::nullopt;
}

bool QuantizedWeights::add_parts(Value value, const Index& index, const Dim& holds) {
  if (value.rank() >= 2 && index.end()[-2] == depth_) {
    if (std::optional<BlockQuantized> weights = as_block_quantized(value)) {
      parts_.push_back({std::move(*weights), index.back(), holds});
      return are_alike(parts_.front().weights, parts_.back().weights);
    }
  }
  if (is_view(value.op()))
    return add_parts(value.input(0), Indexer().source(value.node(), 0, index), holds);
  if (!value.is(Op::concat) || value.attributes().integer("axis") != value.rank() - 1) return false;
  const bool is_by_column = substitute(index.back(), [&](const Atom& atom) {
                              return atom.name == "position" ? std::optional<Dim>(0) : std::nullopt;
                            }) == index.back();
  Index inside = index;
  for (const Value part : value.node().inputs) {
    // Parts are tested in order, so the earlier ones have ruled out the lower columns.
    if (!is_by_column || !add_parts(part, inside, holds * less(inside.back(), part.dim(-1))))
      return false;
    inside.back() = inside.back() - part.dim(-1);
  }
  return true;
}

QuantizedWeights::Lines QuantizedWeights::lines_of(
    const std::function<Table(const BlockQuantized&)>& table, int64_t step) const {
  Lines lines;
  for (const auto& [weights, column, holds] : parts_) {
    const Table own = table(weights);
    const Dim element = Dim::index("element", ceil_div(weights.depth, step));
    const auto place = [&, column = column](const Dim& depth) {
      return locate(context_->plan, context_->group, context_->indexer(), own.constant(),
                    own.index(depth, column));
    };
    const std::optional<Location> start = place(0);
    if (!start) return {};
    const auto along =
        as_affine(place(element * step).value().position - start->position, {element});
    if (!along || along->offset != 0 || !along->strides[0].is_constant()) return {};
    lines.push_back({*start, along->strides[0].value()});
    if (lines.back().stride != lines.front().stride) return {};
  }
  return lines;
}

void QuantizedWeights::add_table(KernelWriter& kernel, std::string_view name,
                                 const Lines& lines) const {
  std::string choice;
  for (size_t i = 0; i < lines.size(); ++i) {
    kernel.pointer(str("{}{}", name, i), at_, {lines[i].start.buffer, 0});
    kernel.function(str("{}{}_start", name, i), at_, lines[i].start.position);
    if (i + 1 < lines.size()) choice += str("is_in_part{}(column) ? ", i);
    choice += str("Line{{{0}{1}(column), {0}{1}_start(column)}}", name, i);
    if (i + 1 < lines.size()) choice += " : ";
  }
  const DType dtype = context_->plan.buffers[lines[0].start.buffer].dtype();
  kernel.member(
      str("KILN_INLINE auto {}(Index column) const {{ using Line = TableLine<{}>; return {}; }}",
          name, device_type(dtype), choice));
}

void QuantizedWeights::describe(KernelWriter& kernel) const {
  const BlockQuantized& first = parts_[0].weights;
  kernel.type("Code", first.codes.constant().dtype());
  kernel.integer("kBlock", first.block);
  kernel.integer("kScalePitch", scales_[0].stride);
  kernel.integer("kZeroPitch", zeros_.empty() ? 0 : zeros_[0].stride);
  kernel.flag("kHasZeros", !zeros_.empty());
  kernel.real("kZero", common_zero(first).value_or(0));
  for (size_t i = 0; i + 1 < parts_.size(); ++i)
    kernel.function(str("is_in_part{}", i), at_, parts_[i].holds);
  add_table(kernel, "codes", codes_);
  add_table(kernel, "scales", scales_);
  kernel.type("Zero", zeros_.empty() ? DType::u8 : first.zeros.value().constant().dtype());
  if (!zeros_.empty()) add_table(kernel, "zeros", zeros_);
}

}  // namespace tk::cuda
