#include "cuda/tactics/cache_operands.h"

#include <algorithm>
#include <cmath>

#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kMostFeatures = 128;  ///< Of a head in a tile.

bool narrows_float32(Value value) {
  return value.is(Op::cast) && value.input(0).dtype() == DType::f32;
}

/// Whether eight neighbouring features of `value` come from one row of each input, and one part of
/// a `concat`.
bool keeps_rows(Value value) {
  const int64_t last = value.rank() - 1;
  const auto has_eights = [](Value part) { return part.dim(-1) % 8 == 0; };
  switch (value.op()) {
    case Op::transpose: return value.attributes().ints("order").back() == last;
    case Op::reshape: return last >= 0 && value.dim(-1) == value.input(0).dim(-1);
    case Op::concat: return std::ranges::all_of(value.node().inputs, has_eights);
    case Op::update: return value.attributes().integer("axis") != last;
    case Op::slice:
      return value.attributes().dims("starts").back() % 8 == 0 &&
             value.attributes().ints("steps").back() == 1;
    case Op::expand: return true;
    default: return is_elementwise(value.op());
  }
}

/// Whether it is a norm of a few short rows, which each thread that reads one can take for itself.
bool normalizes_new_heads(Value operand, const Prologue& prologue, const Indexer& indexer) {
  const Values& members = prologue.group.members;
  const Value norm = members[0];
  const auto adds_to_cache = [&](Value x) {
    return (x.is(Op::update) || x.is(Op::concat)) && x.rank() == 4 &&
           x.attributes().integer("axis") == 2 && indexer.size(x.input(1).dim(2)) == 1 &&
           std::ranges::count(prologue.path, x.input(0)) == 0 && !prologue.group.has(x.input(0));
  };
  const int64_t length = known_or(norm.dim(-1), 0);
  return is_half(operand.dtype()) && norm.dtype() != DType::f64 && !prologue.is_output &&
         length >= 8 && length <= kMostFeatures &&
         std::isfinite(norm.attributes().real("epsilon")) &&
         std::all_of(members.begin() + 1, members.end(), keeps_rows) &&
         std::ranges::all_of(prologue.path, keeps_rows) &&
         (indexer.size(operand.dim(2)) == 1 || std::ranges::any_of(prologue.path, adds_to_cache));
}

}  // namespace

bool has_one_query(const Node& attention, const Indexer& indexer) {
  const Shape q = indexer.shape(attention.inputs[0]);
  return q[2] == 1 && known_or(q[1], 0) > 0;
}

bool attention_takes_prologue(const Node& attention, size_t position, const Prologue& prologue,
                              const Indexer& indexer) {
  if (position > 2 || !has_one_query(attention, indexer)) return false;
  const Values& members = prologue.group.members;
  if (members[0].is(Op::normalize))
    return normalizes_new_heads(attention.inputs[position], prologue, indexer);
  return position > 0 &&
         (members.size() == 1 || (members.size() == 2 && narrows_float32(members[1]))) &&
         (members[0] == updated_cache(attention.inputs[position]) ||
          (members[0].is(Op::concat) && prologue.path.empty() && !lengths_among(attention.inputs)));
}

Value updated_cache(Value operand) {
  const auto keeps_places = [](Value x) {
    return x.is(Op::slice) && x.attributes().dims("starts") == Dims(4, 0) &&
           x.attributes().ints("steps") == Ints(4, 1) && x.dim(0) == x.input(0).dim(0) &&
           x.dim(1) == x.input(0).dim(1) && x.dim(3) == x.input(0).dim(3);
  };
  while (narrows_float32(operand) || keeps_places(operand)) operand = operand.input(0);
  return operand.is(Op::update) && operand.attributes().integer("axis") == 2 ? operand : Value();
}

bool CacheOperands::suits_tensor_cores() const {
  if (!is_half(dtype()) || queries() != 1 || std::max(head_size(), value_size()) > kMostFeatures)
    return false;
  Coordinates at;
  if (!old_row(1, at) || !old_row(2, at) || old_cache(1).dtype() != old_cache(2).dtype())
    return false;
  const Value k = written_cache(1);
  const Value v = written_cache(2);
  if (!k || !v) return !k && !v;
  const auto slots = [&](Value x) { return context_.shape(x)[2]; };
  return k.op() == v.op() && k.node().inputs.size() == (k.is(Op::concat) ? 2 : 3) &&
         v.node().inputs.size() == k.node().inputs.size() && slots(k) == slots(v) &&
         slots(k.input(0)) == slots(v.input(0)) && slots(k.input(1)) == 1 &&
         slots(v.input(1)) == 1 && (k.is(Op::concat) || are_same(k.input(2), v.input(2)));
}

Value CacheOperands::written_cache(size_t operand) const {
  const Value updated = updated_cache(node_.inputs[operand]);
  const Value cache = updated ? updated : unrounded(operand);
  const bool is_ours =
      std::ranges::count(context_.group.prologue, cache) > 0 &&
      (updated || (cache.is(Op::concat) && cache.attributes().integer("axis") == 2));
  return is_ours ? cache : Value();
}

Value CacheOperands::old_cache(size_t operand) const {
  const Value cache = written_cache(operand);
  return cache ? cache.input(0) : unrounded(operand);
}

std::optional<CacheOperands::Row> CacheOperands::old_row(size_t operand, Coordinates& at) const {
  const Value old = old_cache(operand);
  const Shape shape = context_.shape(old);
  const Index pair = pair_index(operand, at);
  const auto place = [&](const Dim& slot, const Dim& feature) {
    return locate(context_.plan, context_.group, context_.indexer(), old,
                  {pair[0], pair[1], slot, feature});
  };
  const Index loops = {at.add("position", shape[2]), Dim::index("feature", shape[3])};
  const std::optional<Location> first = place(loops[0], 0);
  if (old.dtype() != unrounded(operand).dtype() || !first ||
      !context_.is_aligned(first->buffer, first->position, 8))
    return std::nullopt;
  const auto view =
      as_affine(place(loops[0], loops[1]).value().position - place(0, 0).value().position, loops);
  if (!view || view->offset != 0 || view->strides[1] != 1 || !view->strides[0].is_constant())
    return std::nullopt;
  return Row{*first, view->strides[0].value()};
}

std::optional<Location> CacheOperands::length_place(Coordinates& at) const {
  const Index index =
      context_.indexer().broadcast(lengths(), {q_[0], 1, 1, 1}, {pair_index(0, at)[0], 0, 0, 0});
  return locate(context_.plan, context_.group, context_.indexer(), lengths(), index);
}

bool CacheOperands::is_given(Value value) const {
  if (const auto buffer = context_.plan.buffer_read(context_.group, value)) {
    const Buffer::Home home = context_.plan.buffers[*buffer].home;
    return home == Buffer::Home::input || home == Buffer::Home::weight;
  }
  return std::ranges::all_of(value.node().inputs, [&](Value input) { return is_given(input); });
}

bool CacheOperands::are_same(Value a, Value b) const {
  const auto sizes = [&](Value x) {
    return context_.indexer().sizes(x.attributes().dims("values"));
  };
  return a == b || (a.is(Op::dims) && b.is(Op::dims) && sizes(a) == sizes(b));
}

Value CacheOperands::unrounded(size_t operand) const {
  const Value value = node_.inputs[operand];
  return narrows_float32(value) && !context_.plan.buffer_read(context_.group, value)
             ? value.input(0)
             : value;
}

Dim CacheOperands::length_in_input(size_t operand) const {
  Value value = unrounded(operand);
  if (value.is(Op::concat) && !context_.plan.buffer_read(context_.group, value) &&
      value.attributes().integer("axis") == 2) {
    value = value.input(0);
  }
  return value.is(Op::input) ? context_.shape(value)[2] : 0;
}

}  // namespace tk::cuda
