#include "ir/shape_rules.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/ops.h"

namespace tk {
namespace {

constexpr int64_t kMaxStep = int64_t{1} << 31;

class Rules {
 public:
  explicit Rules(const Node& node)
      : node_(node), inputs_(node.inputs), attributes_(node.attributes) {}

  std::vector<Type> types() const {
    switch (node_.op) {
      case Op::read_dims: return read_dims();
      case Op::plugin: return plugin();
      case Op::debug: return debug();
      case Op::branch: return branch();
      case Op::loop: return loop();
      default: return {single()};
    }
  }

 private:
  Type single() const {
    const Op op = node_.op;
    if (is_source(op)) return source();
    if (op == Op::check_index) return check_index();
    if (is_elementwise(op)) return elementwise();
    switch (op) {
      case Op::reshape: return reshape();
      case Op::transpose: return transpose();
      case Op::expand: return expand();
      case Op::slice: return slice();
      case Op::concat: return concat();
      case Op::pad: return pad();
      case Op::gather: return gather();
      case Op::update: return update();
      case Op::reduce: return reduce();
      case Op::scatter: return scatter();
      case Op::compact: return compact();
      case Op::suppress: return suppress();
      case Op::matmul: return matmul();
      case Op::conv:
      case Op::conv_transpose: return conv();
      case Op::pool: return pool();
      case Op::attention: return attention();
      case Op::draw: return draw();
      default: return along_last_axis();
    }
  }

  template <class... Args>
  void expect(bool holds, std::string_view pattern, const Args&... args) const {
    if (holds) return;
    std::vector<Type> types;
    for (const Value input : inputs_) types.push_back(input.type());
    fail(Fault::invalid_model, "{} of ({}): {}", node_.op, join(types), str(pattern, args...));
  }

  void require(const Dim& holds, const char* message, Dims values) const {
    node_.graph->require(holds, message, std::move(values));
  }

  /// The better known of two sizes that must be equal.
  Dim same(const Dim& a, const Dim& b, const char* message) const {
    require(equal(a, b), message, {a, b});
    return complexity(b) < complexity(a) ? b : a;
  }

  void broadcasts_to(const Dim& from, const Dim& to) const {
    if (from == to || from == 1) return;
    require(max(equal(from, to), equal(from, 1)), "a size of {} cannot be broadcast to {}",
            {from, to});
  }

  Shape broadcast_shapes(size_t rank) const {
    Shape shape(rank, 1);
    for (size_t axis = 0; axis < rank; ++axis) {
      for (const Value input : inputs_) shape[axis] = broadcast(shape[axis], input.shape()[axis]);
      for (const Value input : inputs_) broadcasts_to(input.shape()[axis], shape[axis]);
    }
    return shape;
  }

  /// The first input, after checking that there are `count`.
  Value take(size_t count) const {
    expect(inputs_.size() == count, "it takes {} inputs", count);
    return count == 0 ? Value() : inputs_[0];
  }

  void expect_dtype(Value input, DType dtype) const {
    expect(input.dtype() == dtype, "{} is given where {} is needed", input.dtype(), dtype);
  }

  void expect_rank(Value input, int rank) const {
    expect(input.rank() == rank, "rank {} is given where rank {} is needed", input.rank(), rank);
  }

  void expect_number(Value input) const {
    const DType dtype = input.dtype();
    expect(!is_storage_only(dtype) && dtype != DType::boolean, "it cannot compute in {}", dtype);
  }

  void expect_float(Value input) const {
    expect_number(input);
    expect(is_float(input.dtype()), "it needs a floating-point type");
  }

  template <class List>
  const List& sized(const List& list, size_t count) const {
    expect(list.size() == count, "{} must have {} entries", list, count);
    return list;
  }

  size_t axis(size_t rank) const {
    const auto axis = static_cast<size_t>(attributes_.integer("axis"));
    expect(axis < rank, "there is no axis {}", attributes_.integer("axis"));
    return axis;
  }

  Reduction kind(std::initializer_list<Reduction> allowed) const {
    const Reduction kind = attributes_.kind();
    expect(std::find(allowed.begin(), allowed.end(), kind) != allowed.end(), "'{}' is not allowed",
           kind);
    return kind;
  }

  Type source() const {
    take(0);
    if (node_.op == Op::constant) {
      const Tensor& tensor = attributes_.tensor("value");
      return {tensor.dtype(), to_shape(tensor.shape())};
    }
    const Shape& shape = attributes_.dims("shape");
    if (node_.op == Op::input) {
      attributes_.text("name");
      return {attributes_.dtype(), shape};
    }
    if (node_.op == Op::iota) {
      axis(shape.size());
    } else {
      expect(constant_shape(shape).has_value(), "its shape must be constant");
      sized(attributes_.dims("values"), product(shape).value());
    }
    return {DType::i64, shape};
  }

  Type elementwise() const {
    const Op op = node_.op;
    take(op == Op::select ? 3 : is_binary(op) ? 2 : 1);
    const Value x = inputs_.back();
    for (const Value input : inputs_) expect_rank(input, x.rank());
    if (inputs_.size() > 1) expect_dtype(inputs_[inputs_.size() - 2], x.dtype());

    DType dtype = x.dtype();
    if (op == Op::select) {
      expect_dtype(inputs_[0], DType::boolean);
    } else if (op == Op::cast) {
      dtype = attributes_.dtype();
      attributes_.flag("saturate");
    } else if (op == Op::bitcast) {
      dtype = attributes_.dtype();
      expect(bit_width(dtype) == bit_width(x.dtype()), "{} has another width", dtype);
    } else if (op == Op::bit_not || op >= Op::bit_and) {
      expect(!is_float(dtype) && !is_storage_only(dtype), "it needs an integer type");
      if (op >= Op::shift_left) expect_number(x);
    } else if (op >= Op::floor && op <= Op::is_nan) {
      expect_float(x);
    } else if (dtype != DType::boolean || op < Op::min) {
      expect_number(x);
    }
    if (op == Op::is_nan || is_comparison(op)) dtype = DType::boolean;
    return {dtype, broadcast_shapes(x.rank())};
  }

  Type check_index() const {
    const Value x = take(2);
    if (x.dtype() != DType::i32) expect_dtype(x, DType::i64);
    expect(inputs_[1].type() == Type{DType::i64, Shape(x.rank(), 1)}, "it takes one int64 size");
    attributes_.flag("from_end");
    attributes_.text("what");
    return x.type();
  }

  Type draw() const {
    take(0);
    if (attributes_.find("seed") != nullptr) attributes_.integer("seed");
    return {DType::u64, {}};
  }

  Type reshape() const {
    const Value x = take(1);
    const Shape& shape = attributes_.dims("shape");
    same(product(x.shape()), product(shape), "{} elements cannot be reshaped to {}");
    return {x.dtype(), shape};
  }

  Type transpose() const {
    const Value x = take(1);
    const Ints& order = sized(attributes_.ints("order"), x.rank());
    Ints axes(order.size());
    std::iota(axes.begin(), axes.end(), 0);
    expect(std::is_permutation(order.begin(), order.end(), axes.begin()), "{} is not a permutation",
           order);
    Shape shape;
    for (const int64_t axis : order) shape.push_back(x.dim(axis));
    return {x.dtype(), shape};
  }

  Type expand() const {
    const Value x = take(1);
    const Shape& shape = sized(attributes_.dims("shape"), x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) broadcasts_to(x.dim(axis), shape[axis]);
    return {x.dtype(), shape};
  }

  Type slice() const {
    const Value x = take(1);
    const Dims& starts = sized(attributes_.dims("starts"), x.rank());
    const Ints& steps = sized(attributes_.ints("steps"), x.rank());
    const Shape& shape = sized(attributes_.dims("shape"), x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& first = starts[axis];
      const Dim last = first + (shape[axis] - 1) * steps[axis];
      const Dim inside = steps[axis] >= 0 ? min(less_equal(0, first), less(last, x.dim(axis)))
                                          : min(less_equal(0, last), less(first, x.dim(axis)));
      require(max(inside, equal(shape[axis], 0)),
              "elements {} to {} lie outside an axis of size {}", {first, last, x.dim(axis)});
    }
    return {x.dtype(), shape};
  }

  Type concat() const {
    expect(!inputs_.empty(), "it needs an input");
    Type type = inputs_[0].type();
    const size_t along = axis(type.shape.size());
    for (size_t i = 1; i < inputs_.size(); ++i) {
      expect_dtype(inputs_[i], type.dtype);
      expect_rank(inputs_[i], inputs_[0].rank());
      for (size_t axis = 0; axis < type.shape.size(); ++axis) {
        Dim& size = type.shape[axis];
        const Dim& part = inputs_[i].shape()[axis];
        size = axis == along ? size + part
                             : same(size, part, "sizes {} and {} differ outside the joined axis");
      }
    }
    return type;
  }

  void not_negative(const Dim& padding) const {
    require(less_equal(0, padding), "a padding of {} is negative", {padding});
  }

  Type pad() const {
    Type type = take(2).type();
    expect_dtype(inputs_[1], type.dtype);
    expect_rank(inputs_[1], 0);
    for (const char* side : {"before", "after"}) {
      const Dims& amounts = sized(attributes_.dims(side), type.shape.size());
      for (size_t axis = 0; axis < amounts.size(); ++axis) {
        not_negative(amounts[axis]);
        type.shape[axis] = type.shape[axis] + amounts[axis];
      }
    }
    return type;
  }

  Type gather() const {
    Type type = take(2).type();
    const Value indices = inputs_[1];
    if (indices.dtype() != DType::i32) expect_dtype(indices, DType::i64);
    const auto place = type.shape.begin() + static_cast<int64_t>(axis(type.shape.size()));
    type.shape.insert(type.shape.erase(place), indices.shape().begin(), indices.shape().end());
    return type;
  }

  Type update() const {
    Type type = take(3).type();
    const Value values = inputs_[1];
    const Value starts = inputs_[2];
    const size_t along = axis(type.shape.size());
    expect(along > 0, "the first axis is the batch");
    expect(can_update(type.dtype), "it cannot update {}", type.dtype);
    expect_like(values, inputs_[0]);
    expect_dtype(starts, DType::i64);
    expect_rank(starts, 1);
    for (size_t other = 0; other < type.shape.size(); ++other) {
      if (other == along) continue;
      type.shape[other] = same(type.shape[other], values.shape()[other],
                               "a cache has size {} where its new entries have {}");
    }
    broadcasts_to(starts.dim(0), type.shape[0]);
    const Dim size = sized(attributes_.dims("size"), 1)[0];
    not_negative(size - type.shape[along]);
    type.shape[along] = size;
    return type;
  }

  Type reduce() const {
    const Value x = take(1);
    using enum Reduction;
    if (kind({sum, mean, prod, min, max}) < min || x.dtype() != DType::boolean) expect_number(x);
    Type type = x.type();
    int64_t previous = -1;
    for (const int64_t axis : attributes_.ints("axes")) {
      expect(axis > previous && axis < x.rank(), "axes {} are not valid", attributes_.ints("axes"));
      type.shape[axis] = 1;
      previous = axis;
    }
    return type;
  }

  Type along_last_axis() const {
    const Value x = take(1);
    expect(x.rank() > 0, "it needs an axis");
    expect_number(x);
    Type type = x.type();
    if (node_.op == Op::arg_reduce) {
      kind({Reduction::min, Reduction::max});
      attributes_.flag("last");
      type.dtype = DType::i64;
      type.shape.back() = 1;
    } else if (node_.op == Op::sort) {
      attributes_.flag("descending");
      const Dim& count = sized(attributes_.dims("count"), 1)[0];
      require(less_equal(count, x.dim(-1)), "the top {} of {} elements do not exist",
              {count, x.dim(-1)});
      type.dtype = DType::i64;
      type.shape.back() = count;
    } else if (node_.op == Op::scan) {
      kind({Reduction::sum, Reduction::prod});
    } else {
      expect_float(x);
      if (node_.op == Op::normalize) {
        attributes_.real("epsilon");
        attributes_.flag("center");
      }
    }
    return type;
  }

  Type scatter() const {
    const Value x = take(3);
    const Value updates = inputs_[2];
    using enum Reduction;
    const Reduction how = kind({none, sum, prod, min, max});
    if (how != none && (how < min || x.dtype() != DType::boolean)) expect_number(x);
    expect(x.rank() > 0, "it needs an axis");
    expect_dtype(inputs_[1], DType::i64);
    expect_rank(inputs_[1], 1);
    expect_dtype(updates, x.dtype());
    expect_rank(updates, x.rank());
    same(inputs_[1].dim(0), updates.dim(0), "there are {} indices but {} updates");
    for (int axis = 1; axis < x.rank(); ++axis) {
      same(x.dim(axis), updates.dim(axis), "the data has size {} where the updates have {}");
    }
    return x.type();
  }

  Type compact() const {
    expect_dtype(take(1), DType::boolean);
    expect_rank(inputs_[0], 1);
    return {DType::i64, sized(attributes_.dims("count"), 1)};
  }

  Type suppress() const {
    const Value boxes = take(3);
    const Value order = inputs_[1];
    expect_dtype(boxes, DType::f32);
    expect_rank(boxes, 3);
    expect_dtype(order, DType::i64);
    expect_rank(order, 3);
    expect_dtype(inputs_[2], DType::f32);
    expect_rank(inputs_[2], 0);
    same(boxes.dim(2), 4, "a box has {} coordinates instead of {}");
    same(boxes.dim(0), order.dim(0), "boxes have a batch of {} but scores one of {}");
    return {DType::boolean, order.shape()};
  }

  Type matmul() const {
    const Value a = take(2);
    const Value b = inputs_[1];
    expect_number(a);
    expect_dtype(b, a.dtype());
    expect(a.rank() >= 2, "it needs matrices");
    expect_rank(b, a.rank());
    same(a.dim(-1), b.dim(-2), "a matrix of {} columns cannot multiply one of {} rows");
    Shape shape = broadcast_shapes(a.rank() - 2);
    shape.insert(shape.end(), {a.dim(-2), b.dim(-1)});
    return {a.dtype(), shape};
  }

  /// The shape that sliding `kernel` over `x` gives, with `channels` channels.
  Type slide(Value x, const Dims& kernel, const Dim& channels) const {
    const size_t count = x.rank() - 2;
    const Window window = Window::of(attributes_);
    Shape shape = {x.dim(0), channels};
    for (size_t i = 0; i < count; ++i) {
      const int64_t stride = sized(window.strides, count)[i];
      const int64_t dilation = sized(window.dilations, count)[i];
      expect(stride > 0 && dilation > 0 && stride < kMaxStep && dilation < kMaxStep,
             "strides {} and dilations {} must be positive and below 2^31", window.strides,
             window.dilations);
      require(less(0, kernel[i]), "a window has size {}", {kernel[i]});
      const Dim padding = sized(window.before, count)[i] + sized(window.after, count)[i];
      const Dim reach = (kernel[i] - 1) * dilation + 1;
      const Dim& size = x.shape()[i + 2];
      if (node_.op == Op::conv_transpose) {
        shape.push_back((size - 1) * stride + reach - padding);
        continue;
      }
      not_negative(window.before[i]);
      not_negative(window.after[i]);
      shape.push_back((size + padding - reach) / stride + 1);
      require(less_equal(0, shape.back()), "a window of {} does not fit in a padded size of {}",
              {reach, size + padding});
    }
    return {x.dtype(), shape};
  }

  Type conv() const {
    const Value x = take(2);
    const Value weights = inputs_[1];
    expect_number(x);
    expect_dtype(weights, x.dtype());
    expect(x.rank() >= 3, "it needs a batch, channels and a spatial axis");
    expect_rank(weights, x.rank());
    const int64_t groups = attributes_.integer("groups");
    expect(groups > 0, "there cannot be {} groups", groups);
    require(equal(weights.dim(0) % groups, 0), "{} channels cannot form {} groups",
            {weights.dim(0), groups});
    const bool transposed = node_.op == Op::conv_transpose;
    const Dim all_groups = weights.dim(1) * groups;
    same(x.dim(1), transposed ? weights.dim(0) : all_groups,
         "the input has {} channels but the weights take {}");
    return slide(x, Dims(weights.shape().begin() + 2, weights.shape().end()),
                 transposed ? all_groups : weights.dim(0));
  }

  Type pool() const {
    const Value x = take(1);
    expect_number(x);
    expect(x.rank() >= 3, "it needs a batch, channels and a spatial axis");
    kind({Reduction::max, Reduction::mean});
    return slide(x, to_shape(sized(attributes_.ints("kernel"), x.rank() - 2)), x.dim(1));
  }

  Type attention() const {
    const Value q = take(std::clamp<size_t>(inputs_.size(), 3, 5));
    const Value k = inputs_[1];
    const Value v = inputs_[2];
    const Value lengths = lengths_among(inputs_);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!lengths || i + 1 < inputs_.size()) expect_float(inputs_[i]);
      expect_rank(inputs_[i], 4);
    }
    expect_dtype(k, q.dtype());
    expect_dtype(v, q.dtype());
    attributes_.real("scale");
    attributes_.flag("causal");
    attributes_.flag("zero_masked");
    same(q.dim(0), k.dim(0), "queries have a batch of {} but keys one of {}");
    same(q.dim(3), k.dim(3), "queries have {} features but keys have {}");
    for (int axis = 0; axis < 3; ++axis) {
      same(k.dim(axis), v.dim(axis), "keys have size {} where values have {}");
    }
    require(min(equal(q.dim(1) % k.dim(1), 0), less(0, k.dim(1))),
            "{} heads cannot share {} groups", {q.dim(1), k.dim(1)});
    const auto fits = [&](Value x, const Shape& shape) {
      for (int axis = 0; x && axis < 4; ++axis) broadcasts_to(x.dim(axis), shape[axis]);
    };
    fits(mask_among(inputs_), {q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
    fits(lengths, {q.dim(0), 1, q.dim(2), 1});
    return {q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}};
  }

  std::vector<Type> read_dims() const {
    const Value x = take(1);
    expect_dtype(x, DType::i64);
    expect(constant_shape(x.shape()).has_value(), "the number of sizes must be constant");
    for (const Dim& dim : sized(attributes_.dims("symbols"), product(x.shape()).value())) {
      expect(dim.symbol_id().has_value(), "{} is not a symbol", dim);
    }
    return {};
  }

  void expect_like(Value value, Value model) const {
    expect(value.dtype() == model.dtype() && value.rank() == model.rank(),
           "{} and {} must have one element type and rank", value.type(), model.type());
  }

  void expect_scalar(Value value, DType dtype) const {
    expect_dtype(value, dtype);
    expect_rank(value, 0);
  }

  /// Gives `types`, whose ranks are right, the sizes in the attribute "shapes".
  std::vector<Type> with_shapes(std::vector<Type> types) const {
    size_t count = 0;
    for (const Type& type : types) count += type.shape.size();
    auto next = sized(attributes_.dims("shapes"), count).begin();
    for (Type& type : types) {
      for (Dim& dim : type.shape) dim = *next++;
    }
    return types;
  }

  std::vector<Type> plugin() const {
    std::vector<Type> types;
    std::string_view names = attributes_.text("dtypes");
    for (const int64_t rank : attributes_.ints("ranks")) {
      const std::string_view name = names.substr(0, names.find(' '));
      names.remove_prefix(std::min(names.size(), name.size() + 1));
      const std::optional<DType> dtype = parse_dtype(name);
      expect(dtype && rank >= 0 && rank <= kMaxRank, "no result is '{}' of rank {}", name, rank);
      types.push_back({*dtype, Shape(rank)});
    }
    expect(!types.empty(), "it has no result");
    return with_shapes(std::move(types));
  }

  std::vector<Type> debug() const {
    take(1);
    attributes_.text("name");
    attributes_.flag("unfused");
    return {};
  }

  std::vector<Type> branch() const {
    const Graph& first = *attributes_.graph("then");
    const Graph& second = *attributes_.graph("else");
    for (const Graph* body : {&first, &second}) {
      expect_scalar(take(body->inputs().size() + 1), DType::boolean);
      for (size_t i = 1; i < inputs_.size(); ++i) expect_like(inputs_[i], body->inputs()[i - 1]);
    }
    expect(first.outputs().size() == second.outputs().size(), "the branches give {} and {} results",
           first.outputs().size(), second.outputs().size());
    std::vector<Type> types;
    for (size_t i = 0; i < first.outputs().size(); ++i) {
      expect_like(first.outputs()[i].value, second.outputs()[i].value);
      types.push_back(first.outputs()[i].value.type());
    }
    return with_shapes(std::move(types));
  }

  std::vector<Type> loop() const {
    const Graph& body = *attributes_.graph("body");
    const auto carried = static_cast<size_t>(attributes_.integer("carried"));
    expect(carried < body.inputs().size() && carried < body.outputs().size(),
           "the body does not have {} carried values", carried);
    expect_scalar(take(body.inputs().size() + 1), DType::i64);
    expect_scalar(inputs_[1], DType::boolean);
    expect_scalar(body.inputs()[0], DType::i64);
    expect_scalar(body.outputs()[0].value, DType::boolean);
    for (size_t i = 2; i < inputs_.size(); ++i) expect_like(inputs_[i], body.inputs()[i - 1]);
    std::vector<Type> types;
    for (size_t i = 1; i < body.outputs().size(); ++i) {
      const Value result = body.outputs()[i].value;
      types.push_back(result.type());
      if (i <= carried) {
        expect_like(result, body.inputs()[i]);
      } else {
        types.back().shape.emplace_back();
      }
    }
    return with_shapes(std::move(types));
  }

  const Node& node_;
  const Values& inputs_;
  const Attributes& attributes_;
};

}  // namespace

std::vector<Type> infer_types(const Node& node) {
  std::vector<Type> types = Rules(node).types();
  for (const Type& type : types) {
    if (type.shape.size() > kMaxRank) {
      fail(Fault::unsupported, "a tensor of rank {} is past the limit of {}", type.shape.size(),
           kMaxRank);
    }
    for (const Dim& dim : type.shape) {
      if (dim.range().low < 0)
        node.graph->require(less_equal(0, dim), "a size of {} is negative", {dim});
    }
    if (const auto sizes = constant_shape(type.shape)) byte_size(type.dtype, element_count(*sizes));
  }
  return types;
}

}  // namespace tk
