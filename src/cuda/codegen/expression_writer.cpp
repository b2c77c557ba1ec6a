#include "cuda/codegen/expression_writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "cuda/codegen/lanes.h"
#include "runtime/fault_sites.h"

namespace tk::cuda {
namespace {

std::optional<GuardedLanes> lanes_of(const Variable& guard) {
  return guard.varying ? guard.guarded : GuardedLanes{guard.name};
}

/// The fast GELU and SiLU lose the smallest results, and so are for the sums of a product, whose
/// own error is greater.
bool is_product(const Group& group) {
  const Value root = group.root();
  return root.is(Op::matmul) || root.is(Op::conv) || root.is(Op::conv_transpose);
}

bool is_silu(const Node& node) {
  return node.op == Op::mul && is_half(node.types[0].dtype) && node.inputs[1].is(Op::sigmoid) &&
         node.inputs[1].input(0) == node.inputs[0];
}

/// Whether the result is rounded to 16 bits anyway, and `fast::` has a function that good.
bool may_approximate(const Node& node, const Group& group) {
  if ((node.op == Op::gelu || node.op == Op::gelu_tanh) && !is_product(group)) return false;
  constexpr std::array kFast = {Op::exp,       Op::tanh, Op::sigmoid, Op::gelu,
                                Op::gelu_tanh, Op::erf,  Op::div};
  return is_half(node.types[0].dtype) &&
         std::find(kFast.begin(), kFast.end(), node.op) != kFast.end();
}

}  // namespace

Variable zero(DType dtype) { return {.name = compute_type(dtype) + "()", .literal = true}; }

Variable ExpressionWriter::define(DType dtype, bool varying, const std::string& expression) {
  Variable variable{str("v{}", count_++), varying};
  if (varying) {
    line(str("Vec<{}, {}> {};", compute_type(dtype), width_, variable.name));
    line(str("KILN_LANES({}) {} = {};", width_, variable.at_lane(), expression));
  } else {
    line(str("const {} {} = {};", compute_type(dtype), variable.name, expression));
  }
  return variable;
}

Variable ExpressionWriter::define_packed(const std::string& expression) {
  Variable variable{.name = str("v{}", count_++), .varying = true};
  variable.packed = variable.name + "_packed";
  line(str("const auto {} = {};", variable.packed, expression));
  line(str("const auto {} = unpacked({});", variable.name, variable.packed));
  return variable;
}

Variable ExpressionWriter::restrict(const Variable& guard, const Dim& holds) {
  if (holds == 1) return guard;
  const std::string prefix = guard.name.empty() ? "" : guard.at_lane() + " & ";
  const std::string condition = str("{}bool({})", prefix, arguments_.index(holds));
  Variable& known = known_[condition];
  if (!known.name.empty()) return known;
  known = define(DType::boolean, guard.varying || varies(holds), condition);
  if (known.varying) known.guarded = narrowed(guard, holds);
  return known;
}

std::optional<GuardedLanes> ExpressionWriter::narrowed(const Variable& guard, const Dim& holds) {
  std::optional<GuardedLanes> result = lanes_of(guard);
  if (!result) return result;
  if (!varies(holds)) return GuardedLanes{restrict({result->condition}, holds).name, result->lanes};
  for (int lane = 0; lane < width_; ++lane) {
    const Dim truth = at_lane(holds, lane);
    if (!truth.is_constant()) return std::nullopt;
    if (truth == 0) result->lanes.reset(lane);
  }
  return result;
}

Variable ExpressionWriter::choose(DType dtype, const Variable& condition, const Variable& a,
                                  const Variable& b) {
  if (condition.name.empty()) return a;
  return define(dtype, condition.varying || a.varying || b.varying,
                str("{} ? {} : {}", condition.at_lane(), a.at_lane(), b.at_lane()));
}

Variable ExpressionWriter::rescale(const Variable& x, const Variable& shift,
                                   const Variable& scale) {
  return define(DType::f32, x.varying,
                str("({} - {}) * {}", x.at_lane(), shift.at_lane(), scale.at_lane()));
}

Variable ExpressionWriter::spread(DType dtype, const Variable& value) {
  return value.varying ? value : define(dtype, true, value.name);
}

std::optional<Dim> ExpressionWriter::contiguous(const Location& location) const {
  const Dim first = location.position - Dim::index("lane", width_);
  if (width_ == 1 || varies(first) || !context_.is_aligned(location.buffer, first, width_))
    return std::nullopt;
  return first;
}

Variable ExpressionWriter::load(const Location& location, const Variable& guard) {
  const DType dtype = context_.plan.buffers[location.buffer].dtype();
  const std::string pointer = arguments_.pointer(location.buffer);
  const std::string condition = guard.name.empty() ? "" : ", " + guard.at_lane();
  if (const auto first = contiguous(location); first && !guard.varying) {
    return define_packed(
        str("load_packed<{}>({}, {}{})", width_, pointer, arguments_.index(*first), condition));
  }
  if (const auto picked = load_scattered(location, guard)) return *picked;
  return define(dtype, guard.varying || varies(location.position),
                str("load_one({}, {}{})", pointer, arguments_.index(location.position), condition));
}

std::optional<Variable> ExpressionWriter::load_scattered(const Location& location,
                                                         const Variable& guard) {
  const std::optional<GuardedLanes> guarded = lanes_of(guard);
  if (!guarded) return std::nullopt;
  const std::optional<LaneLoads> loads =
      plan_lane_loads(context_, location, width_, guarded->lanes);
  if (!loads) return std::nullopt;
  const DType dtype = context_.plan.buffers[location.buffer].dtype();
  std::vector<std::string> vectors;
  for (const Dim& start : loads->starts) {
    vectors.push_back(
        define_packed(str("load_packed<{}>({}, {}, {})", loads->width,
                          arguments_.pointer(location.buffer), arguments_.index(start),
                          guarded->condition.empty() ? "true" : guarded->condition))
            .name);
  }
  std::vector<std::string> lanes;
  for (const std::optional<int>& place : loads->places) {
    lanes.push_back(place ? str("{}[{}]", vectors[*place / loads->width], *place % loads->width)
                          : zero(dtype).name);
  }
  const Variable result{str("v{}", count_++), true};
  line(
      str("const Vec<{}, {}> {} = {{{}}};", compute_type(dtype), width_, result.name, join(lanes)));
  return result;
}

std::string ExpressionWriter::exists(const Variable& guard) const {
  if (guard.name.empty()) return has_deferral_ ? "deferral.exists" : "true";
  return str("{}{}", guard.at_lane(), has_deferral_ ? " && deferral.exists" : "");
}

void ExpressionWriter::check_f16(int site, const Variable& value) {
  std::string lanes = value.varying ? value.name : str("Vec<f32, 1>{{{}}}", value.name);
  if (const auto pairs = rounded_.find(value.name); pairs != rounded_.end())
    lanes += ", " + pairs->second;
  line(str("check_f16({}, {}{});", lanes, arguments_.fault_site(site),
           has_deferral_ ? ", deferral" : ""));
}

void ExpressionWriter::check_store(Value value, const Variable& lanes) {
  const auto computes = [&](Value x) { return !context_.plan.buffer_read(context_.group, x); };
  if (const int site = lanes.packed.empty() ? store_site(value, computes) : 0)
    check_f16(site, lanes);
}

std::string ExpressionWriter::packed_form(DType dtype, const Variable& value) {
  if (!value.packed.empty() || dtype != DType::f16 || width_ == 1 || !value.varying)
    return value.packed;
  const auto [pairs, is_new] = rounded_.emplace(value.name, str("{}_pairs", value.name));
  if (is_new) line(str("const auto {} = packed<f16>({});", pairs->second, value.name));
  return pairs->second;
}

Variable ExpressionWriter::check_index(const Node& node, const std::vector<Variable>& inputs,
                                       const Variable& guard) {
  // A graph that no engine has loaded has no status either.
  if (node.attributes.find("site") == nullptr) return inputs[0];
  return define(node.types[0].dtype, inputs[0].varying || inputs[1].varying || guard.varying,
                str("check_index<{}>({}, {}, {}, {})", node.attributes.flag("from_end"),
                    inputs[0].at_lane(), inputs[1].at_lane(), exists(guard),
                    arguments_.fault_site(node.attributes.integer("site"))));
}

void ExpressionWriter::store(int buffer, const Index& index, const Variable& value,
                             const Variable& guard) {
  const Location location = context_.plan.element(buffer, context_.indexer(), index);
  const std::string pointer = arguments_.pointer(location.buffer);
  const Value stored = context_.plan.buffers[buffer].value;
  const DType dtype = stored.dtype();
  const std::string only = exists(guard) == "true" ? "" : str("if ({}) ", exists(guard));
  const auto first = bit_width(dtype) >= 8 && !guard.varying ? contiguous(location) : std::nullopt;
  if (const std::string packed = first ? packed_form(dtype, value) : ""; !packed.empty()) {
    line(str("{}store_packed({} + ({}), {});", only, pointer, arguments_.index(*first), packed));
  } else if (first) {
    const Variable lanes = spread(dtype, value);
    line(str("{}store<{}>({}, {}, {});", only, width_, pointer, arguments_.index(*first),
             lanes.name));
  } else {
    line(str("KILN_LANES({}) {}store<1>({}, {}, {{{}}});", width_, only, pointer,
             arguments_.index(location.position), value.at_lane()));
  }
  check_store(stored, choose(dtype, guard, value, zero(dtype)));

  const Buffer& memory = context_.plan.buffers[location.buffer];
  if (location.buffer == buffer || !memory.value.is(Op::pad)) return;
  const int64_t axis = memory.order.back();
  const Dim ends_row = equal(index[axis] + 1, stored.dim(axis));
  line(str("KILN_LANES({}) {}if ({}) store_zeros<{}>({} + ({}));", width_, only,
           arguments_.index(ends_row), memory.value.dim(axis) - stored.dim(axis), pointer,
           arguments_.index(location.position + 1)));
}

Variable ExpressionWriter::view(const Node& node, const Variable& input) {
  const int step = context_.group.columns_picked_from(node.result());
  if (step == 1) return input;
  return define(node.types[0].dtype, true,
                str("{}[{} * lane + {}]", input.name, step, node.attributes.dims("starts").back()));
}

Variable ExpressionWriter::swapped(const Node& node, const Variable& input) {
  KILN_ASSERT(width_ % 2 == 0 && input.varying);
  return define(node.types[0].dtype, true, str("{}[lane ^ 1]", input.name));
}

std::optional<Variable> ExpressionWriter::convert_packed(const Node& cast, const Variable& input) {
  const DType from = cast.inputs[0].dtype();
  const DType to = cast.types[0].dtype;
  const auto is_byte = [](DType dtype) { return dtype == DType::i8 || dtype == DType::u8; };
  if (width_ % 4 != 0 || !input.varying) return std::nullopt;
  if (is_byte(from) && !input.packed.empty() && (to == DType::f32 || is_half(to))) {
    const Variable result{str("v{}", count_++), true};
    line(str("const auto {} = dequantized({});", result.name, input.packed));
    return result;
  }
  const bool to_float8 =
      (to == DType::f8e4m3fn || to == DType::f8e5m2) && cast.attributes.flag("saturate");
  if ((from != DType::f32 && !is_half(from)) ||
      !(to_float8 || (is_byte(to) && !input.unrounded.empty())))
    return std::nullopt;
  return define_packed(
      str("quantized<{}>({})", device_type(to), to_float8 ? input.name : input.unrounded));
}

Variable ExpressionWriter::apply(const Node& node, const std::vector<Variable>& inputs,
                                 const Variable& guard) {
  const DType dtype = node.types[0].dtype;
  if (node.op == Op::select) return choose(dtype, inputs[0], inputs[1], inputs[2]);
  if (node.op == Op::check_index) return check_index(node, inputs, guard);
  if (is_silu(node) && is_product(context_.group))
    return define(dtype, inputs[0].varying, str("fast::silu({})", inputs[0].at_lane()));
  std::vector<std::string> operands;
  bool varying = false;
  for (const Variable& input : inputs) {
    operands.push_back(input.at_lane());
    varying |= input.varying;
  }
  std::string function =
      str("{}::{}", may_approximate(node, context_.group) ? "fast" : "op", node.op);
  if (node.op == Op::cast) {
    if (const auto converted = convert_packed(node, inputs[0])) return *converted;
    if (const int site = overflow_site(node))
      check_f16(site, choose(DType::f32, guard, inputs[0], zero(DType::f32)));
    function = str("convert<{}>", device_type(dtype));
    if (!node.attributes.flag("saturate")) operands.emplace_back("false");
  } else if (node.op == Op::bitcast) {
    function = str("bitcast<{}, {}>", device_type(dtype), device_type(node.inputs[0].dtype()));
  }
  Variable result = define(dtype, varying, str("{}({})", function, join(operands)));
  if (node.op == Op::round) result.unrounded = inputs[0].name;
  return result;
}

std::string ExpressionWriter::key_of(Value value, const Index& index,
                                     const std::string& guard) const {
  std::string key = str("{} {} {}", value.id(), guard, width_);
  for (const Dim& dim : index) key += str(" {}", dim.hash());
  return key;
}

Variable ExpressionWriter::read(Value value, const Index& index, const Variable& guard) {
  std::string key = key_of(value, index, guard.name);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const Variable variable = compute(value, index, guard);
  known_.emplace(std::move(key), variable);
  return variable;
}

Variable ExpressionWriter::compute(Value value, const Index& index, const Variable& guard) {
  const Indexer& indexer = context_.indexer();
  if (indexer.count(value) == 0) return zero(value.dtype());
  if (const auto location = locate(context_.plan, context_.group, indexer, value, index))
    return load(*location, guard);
  const Node& node = value.node();
  switch (node.op) {
    case Op::constant: return {.name = arguments_.scalar(*value.constant()), .literal = true};
    case Op::dims: return sizes(node, index);
    case Op::iota: {
      const Dim& position = index[node.attributes.integer("axis")];
      return define(DType::i64, varies(position), arguments_.index(position));
    }
    case Op::concat: return concat(node, index, guard);
    case Op::pad: return pad(node, index, guard);
    case Op::gather: return gather(node, index, guard);
    case Op::update: return update(node, index, guard);
    case Op::normalize: return normalize(node, index, guard);
    default: break;
  }
  KILN_ASSERT(is_view(node.op) || is_elementwise(node.op));
  std::vector<Variable> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    inputs.push_back(read(node.inputs[i], indexer.source(node, i, index), guard));
  return is_view(node.op) ? inputs[0] : apply(node, inputs, guard);
}

Variable ExpressionWriter::sizes(const Node& node, const Index& index) {
  const Dims values = context_.indexer().sizes(node.attributes.dims("values"));
  const Dim position = flatten(index, node.types[0].shape);
  std::string expression;
  for (size_t i = 0; i + 1 < values.size(); ++i) {
    expression +=
        str("{} == {} ? {} : ", arguments_.index(position), i, arguments_.size(values[i]));
  }
  return define(DType::i64, varies(position), expression + arguments_.size(values.back()));
}

std::optional<Variable> ExpressionWriter::roll(const Node& node, const Index& index,
                                               const Variable& guard) {
  const auto computes = [&](Value x, Op op) {
    return x.is(op) && !context_.plan.buffer_read(context_.group, x);
  };
  const auto is_plain_slice = [&](Value x) {
    return computes(x, Op::slice) && x.attributes().ints("steps") == Ints(x.rank(), 1);
  };
  const bool negates = computes(node.inputs[0], Op::neg);
  const Value first = negates ? node.inputs[0].input(0) : node.inputs[0];
  const Value second = node.inputs.back();
  if (node.inputs.size() != 2 || !is_plain_slice(first) || !is_plain_slice(second) ||
      first.input(0) != second.input(0))
    return std::nullopt;
  const Indexer& indexer = context_.indexer();
  const int64_t axis = node.attributes.integer("axis");
  const Dim size = indexer.size(first.dim(axis));
  Index source = indexer.sizes(first.attributes().dims("starts"));
  Dims others = indexer.sizes(second.attributes().dims("starts"));
  const Dim jump = std::exchange(others[axis], source[axis]) - size - source[axis];
  if (others != source) return std::nullopt;
  const Dim is_first = less(index[axis], size);
  for (size_t i = 0; i < source.size(); ++i) source[i] = source[i] + index[i];
  source[axis] = source[axis] + (1 - is_first) * jump;
  const Variable value = read(first.input(0), source, guard);
  if (!negates) return value;
  return choose(first.dtype(), restrict({}, is_first), apply(node.inputs[0].node(), {value}, guard),
                value);
}

Variable ExpressionWriter::concat(const Node& node, const Index& index, const Variable& guard) {
  if (const std::optional<Variable> rolled = roll(node, index, guard)) return *rolled;
  const int64_t axis = node.attributes.integer("axis");
  std::optional<Variable> result;
  Index inside = index;
  for (const Value part : node.inputs) {
    const Dim size = context_.indexer().size(part.shape()[axis]);
    const Dim after_start = less_equal(0, inside[axis]);
    const Dim before_end = less(inside[axis], size);
    if (size != 0 && after_start != 0 && before_end != 0) {
      Variable here = restrict(restrict(guard, after_start), before_end);
      if (axis + 1 == std::ssize(index)) here.for_row = guard.for_row.value_or(guard.name);
      const Variable value = read(part, inside, here);
      result = result ? choose(part.dtype(), here, value, *result) : value;
    }
    inside[axis] = inside[axis] - size;
  }
  return result.value_or(zero(node.types[0].dtype));
}

Variable ExpressionWriter::pad(const Node& node, const Index& index, const Variable& guard) {
  const Shape shape = context_.shape(node.inputs[0]);
  const Dims before = context_.indexer().sizes(node.attributes.dims("before"));
  const Dims after = context_.indexer().sizes(node.attributes.dims("after"));
  Index inside = index;
  Variable here = guard;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    inside[axis] = index[axis] - before[axis];
    if (before[axis] != 0) here = restrict(here, less_equal(0, inside[axis]));
    if (after[axis] != 0) here = restrict(here, less(inside[axis], shape[axis]));
  }
  const Variable value = read(node.inputs[0], inside, here);
  return choose(node.types[0].dtype, here, value, read(node.inputs[1], {}, guard));
}

Variable ExpressionWriter::gather(const Node& node, const Index& index, const Variable& guard) {
  const Value data = node.inputs[0];
  const Value indices = node.inputs[1];
  const int64_t axis = node.attributes.integer("axis");
  const auto first = index.begin() + axis;
  const Dim size = context_.shape(data)[axis];

  const Variable given = read(indices, Index(first, first + indices.rank()), guard);
  const Variable row =
      define(context_.options.index64 ? DType::i64 : DType::i32, given.varying,
             str("resolve_index({}, {})", given.at_lane(), arguments_.index(size)));
  const Variable here =
      define(DType::boolean, guard.varying || row.varying,
             str("{}({} >= 0)", guard.name.empty() ? "" : guard.at_lane() + " & ", row.at_lane()));
  Index source(index.begin(), first);
  source.push_back(Dim::index(row.at_lane(), size));
  source.insert(source.end(), first + indices.rank(), index.end());
  const Variable value = read(data, source, here);
  const bool has_no_zero = data.dtype() == DType::f8e8m0;
  return choose(data.dtype(), here, value,
                has_no_zero ? Variable{"widen(f8e8m0())"} : zero(data.dtype()));
}

Variable ExpressionWriter::update(const Node& node, const Index& index, const Variable& guard) {
  const DType dtype = node.types[0].dtype;
  const int64_t axis = node.attributes.integer("axis");
  const Value starts = node.inputs[2];
  const Dim count = context_.shape(node.inputs[1])[axis];
  const Variable start =
      read(starts, context_.indexer().broadcast(starts, node.types[0].shape, {index[0]}), guard);
  const Variable offset = define(context_.options.index64 ? DType::i64 : DType::i32,
                                 start.varying || varies(index[axis]),
                                 str("offset_in_window({}, {}, {})", arguments_.index(index[axis]),
                                     start.at_lane(), arguments_.index(count)));
  const auto where = [&](const char* test) {
    return define(DType::boolean, guard.varying || offset.varying,
                  str("{}({} {})", guard.name.empty() ? "" : guard.at_lane() + " & ",
                      offset.at_lane(), test));
  };
  const Variable is_new = where(">= 0");
  const Variable is_old =
      restrict(where("< 0"), less(index[axis], context_.shape(node.inputs[0])[axis]));
  Index source = index;
  source[axis] = Dim::index(offset.at_lane(), count);
  const Variable old = choose(dtype, is_old, read(node.inputs[0], index, is_old), zero(dtype));
  return choose(dtype, is_new, read(node.inputs[1], source, is_new), old);
}

/// Of a short row in a prologue, which all lanes share; see `kernels/short_rows.cuh`.
Variable ExpressionWriter::normalize(const Node& node, const Index& index, const Variable& guard) {
  const Value x = node.inputs[0];
  const Variable element = read(x, index, guard);
  Index row(index.begin(), index.end() - 1);
  std::string has_row = guard.for_row.value_or(guard.name);
  const bool in_teams = !context_.group.heavy;
  if (in_teams) {  // Each thread does its share, whether or not it needs the result.
    const Shape shape = context_.shape(x);
    for (size_t axis = 0; axis < row.size(); ++axis)
      row[axis] = min(max(row[axis], 0), shape[axis] - 1);
    has_row = restrict({}, less(0, product(shape))).name;
  }
  KILN_ASSERT((in_teams || !guard.varying) && std::ranges::none_of(row, varies));
  Variable& norm = known_[key_of(node.result(), row, has_row)];
  if (norm.name.empty()) {
    norm.name = str("v{}", count_++);
    const int64_t length = x.dim(-1).value();
    ExpressionWriter runs(context_, arguments_, std::gcd(static_cast<int>(length), kRunOfNorm));
    runs.count_ = count_;
    row.push_back(Dim::index("run", length / runs.width_) * runs.width_ +
                  Dim::index("lane", runs.width_));
    runs.line(str("return {};", runs.spread(x.dtype(), runs.read(x, row)).name));
    line(str("const auto {} = {}<{}, {}, {}>({}, {:.17e}, [&](Index run) {{\n{}    }});", norm.name,
             in_teams ? "norm_by_team" : "norm_by_thread", length / runs.width_, runs.width_,
             node.attributes.flag("center"), has_row.empty() ? "true" : has_row,
             node.attributes.real("epsilon"), runs.code_));
  }
  return define(x.dtype(), element.varying, str("{}({})", norm.name, element.at_lane()));
}

}  // namespace tk::cuda
