// The only file that knows oneDNN, and the differences between its versions 2 and 3.

#include "cpu/kernels.h"

#ifndef KILN_ONEDNN

std::optional<tk::cpu::Tactic> tk::cpu::onednn_tactic(const Problem& /*problem*/) {
  return std::nullopt;
}

std::optional<tk::cpu::Tactic> tk::cpu::onednn_integer_tactic(const Problem& /*problem*/,
                                                              const Ints& /*padded*/,
                                                              int /*largest*/) {
  return std::nullopt;
}

#else

#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "cpu/panel.h"
#include "cpu/threads.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Element = dnnl::memory::data_type;
constexpr auto kFloat = Element::f32;

const dnnl::engine& engine() {
  // Never destroyed, because a program in a static object may outlive it.
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

/// Streams are not for sharing between threads.
dnnl::stream new_stream() { return dnnl::stream(engine()); }

Layout dense(const Ints& shape, const Ints& order, Element type = kFloat) {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++]) {
    strides[*axis] = stride;
  }
  return {shape, type, strides};
}

Layout row_major(const Ints& shape) { return dense(shape, host::all_axes(shape.size())); }

/// A weighted group in oneDNN's terms.
struct Operation {
  Op op;
  Layout source;
  Layout bias;
  Layout result;
  Ints weight_shape;
  Layout plain_weights;
  Ints strides;
  Ints gaps;  ///< Dilations less one.
  Ints before;
  Ints after;
};

Ints weight_shape_of(const Problem& problem) {
  return problem.bindings.evaluate(problem.node().inputs[1].shape());
}

Operation matmul_operation(const Problem& problem, const Ints& weight_shape) {
  const int64_t k = weight_shape[weight_shape.size() - 2];
  const int64_t n = weight_shape.back();
  const int64_t m = element_count(problem.result.shape) / n;
  return {.op = Op::matmul,
          .source = row_major({m, k}),
          .bias = problem.inputs.size() > 1 ? row_major({1, n}) : Layout(),
          .result = row_major({m, n}),
          .weight_shape = {k, n},
          .plain_weights = row_major({k, n})};
}

Operation conv_operation(const Problem& problem, Ints weight_shape) {
  const Node& node = problem.node();
  const Window window = Window::of(node.attributes);
  const Ints order = channels_last(weight_shape.size());

  // oneDNN wants [groups, filters, channels, kernel...], and no groups where there is one.
  const int64_t groups = node.attributes.integer("groups");
  const int first = groups == 1 ? 0 : 1;
  weight_shape[0] /= groups;
  if (groups != 1) weight_shape.insert(weight_shape.begin(), groups);
  Ints weight_order = host::all_axes(weight_shape.size());
  if (node.op == Op::conv_transpose) {
    std::swap(weight_shape[first], weight_shape[first + 1]);
    std::swap(weight_order[first], weight_order[first + 1]);
  }
  Ints gaps = window.dilations;
  for (int64_t& gap : gaps) --gap;
  // For a bias, oneDNN would keep a second copy of a transposed convolution's result.
  const bool adds_bias = problem.inputs.size() > 1 && node.op == Op::conv;
  return {.op = node.op,
          .source = dense(problem.inputs[0].shape, order),
          .bias = adds_bias ? row_major({problem.result.shape[1]}) : Layout(),
          .result = dense(problem.result.shape, order),
          .weight_shape = weight_shape,
          .plain_weights = dense(weight_shape, weight_order),
          .strides = window.strides,
          .gaps = gaps,
          .before = problem.bindings.evaluate(window.before),
          .after = problem.bindings.evaluate(window.after)};
}

Operation integer_operation(const Problem& problem, const Ints& padded) {
  Operation operation = conv_operation(problem, weight_shape_of(problem));
  const Ints order = channels_last(padded.size());
  operation.source = dense(padded, order, Element::u8);
  operation.bias = {};
  operation.result = dense(problem.result.shape, order, Element::s32);
  operation.before = operation.after = Ints(operation.strides.size());
  return operation;
}

template <class Primitive, class... Arguments>
std::optional<dnnl::primitive_desc> describe_as(const Arguments&... arguments) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  try {
#if DNNL_VERSION_MAJOR < 3
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                              engine());
#else
    return typename Primitive::primitive_desc(engine(), arguments..., attributes);
#endif
  } catch (const dnnl::error&) {
    return std::nullopt;
  }
}

/// Nothing if oneDNN cannot do it with weights in this layout.
std::optional<dnnl::primitive_desc> describe(const Operation& operation, const Layout& weights) {
  const auto& [op, source, bias, result, shape, plain, strides, gaps, before, after] = operation;
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  if (op == Op::matmul) return describe_as<dnnl::matmul>(source, weights, bias, result);
  if (op == Op::conv) {
    return describe_as<dnnl::convolution_forward>(kInference, dnnl::algorithm::convolution_direct,
                                                  source, weights, bias, result, strides, gaps,
                                                  before, after);
  }
  return describe_as<dnnl::deconvolution_forward>(kInference, dnnl::algorithm::deconvolution_direct,
                                                  source, weights, bias, result, strides, gaps,
                                                  before, after);
}

/// oneDNN's generated code keeps sizes and offsets in 32 bits, and expects every window to meet
/// the input.
bool is_ordinary(const Operation& operation) {
  for (const Layout* layout : {&operation.source, &operation.plain_weights, &operation.result}) {
    if (layout->get_size() == 0 || layout->get_size() >= size_t{1} << 31) return false;
  }
  const Ints& shape = operation.weight_shape;
  const size_t count = operation.strides.size();
  for (size_t i = 0; i < count; ++i) {
    const int64_t reach = (shape[shape.size() - count + i] - 1) * (operation.gaps[i] + 1) + 1;
    if (operation.before[i] < 0 || operation.before[i] >= reach) return false;
    if (operation.after[i] <= -operation.strides[i] || operation.after[i] >= reach) return false;
  }
  return true;
}

Weights::Packing pack(const Tensor& plain, const Layout& from, const Layout& to) {
  Weights::Packing packing{to, Bytes::allocate(to.get_size())};
  dnnl::memory source(from, engine(), plain.bytes().mutable_data());
  dnnl::memory target(to, engine(), packing.data.mutable_data());
  dnnl::stream stream = new_stream();
  dnnl::reorder(source, target).execute(stream, source, target);
  stream.wait();
  return packing;
}

[[noreturn]] void fail_with(const dnnl::error& error) {
  fail(error.status == dnnl_out_of_memory ? Fault::out_of_memory : Fault::device,
       "oneDNN failed: {}", error.what());
}

host::Kernel make_kernel(const Operation& operation, const dnnl::primitive_desc& description,
                         const Weights::Packing& weights) {
  const Layout scratch = description.scratchpad_desc();
  const auto unbound = [](const Layout& layout) { return dnnl::memory(layout, engine(), nullptr); };
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, unbound(operation.source)},
      {DNNL_ARG_WEIGHTS,
       dnnl::memory(std::any_cast<Layout>(weights.layout), engine(), weights.data.mutable_data())},
      {DNNL_ARG_DST, unbound(operation.result)},
      {DNNL_ARG_SCRATCHPAD, unbound(scratch)},
  };
  if (!operation.bias.is_zero()) arguments.emplace(DNNL_ARG_BIAS, unbound(operation.bias));
  // One task, because oneDNN starts its own threads.
  return {.scratch_size = scratch.get_size(),
          .run = [arguments, primitive = dnnl::primitive(description), stream = new_stream(),
                  owner = weights.data](const host::Call& call, int64_t, int64_t) mutable {
            const auto bind = [&](int argument, const std::byte* address) {
              arguments.at(argument).set_data_handle(const_cast<std::byte*>(address));
            };
            try {
              bind(DNNL_ARG_SRC, call.inputs[0]);
              if (arguments.contains(DNNL_ARG_BIAS)) bind(DNNL_ARG_BIAS, call.inputs[1]);
              bind(DNNL_ARG_DST, call.result);
              bind(DNNL_ARG_SCRATCHPAD, call.scratch);
              primitive.execute(stream, arguments);
              stream.wait();
            } catch (const dnnl::error& error) {
              fail_with(error);
            }
          }};
}

/// Nothing unless `accepts` the name of the code that oneDNN would run.
template <class Accepts>
std::optional<Tactic> choose(const Problem& problem, const Operation& operation,
                             Element weight_type, const Accepts& accepts) {
  if (!is_ordinary(operation)) return std::nullopt;
  std::optional<dnnl::primitive_desc> description =
      describe(operation, {operation.weight_shape, weight_type, Tag::any});
  if (!description) return std::nullopt;
  const std::string name = description->impl_info_str();
  if (name.starts_with("ref") || !accepts(name)) return std::nullopt;

  // Other sizes may have chosen another layout. It serves if the same code can read it.
  const Layout preferred = description->weights_desc(0);
  const auto suits = [&](const Weights::Packing& packing) {
    if (packing.layout.type() != typeid(Layout)) return false;
    const auto& layout = std::any_cast<const Layout&>(packing.layout);
    if (layout == preferred) return true;
    const std::optional<dnnl::primitive_desc> other = describe(operation, layout);
    if (!other || other->impl_info_str() != name || other->weights_desc(0) != layout) return false;
    description = other;
    return true;
  };
  const auto packer = [from = operation.plain_weights, preferred](const Tensor& plain) {
    return pack(plain, from, preferred);
  };
  Weights& forms = *problem.step.weights;
  const Weights::Packing weights = preferred == operation.plain_weights
                                       ? Weights::Packing{preferred, forms.plain().bytes()}
                                       : forms.packed(suits, packer);
  return Tactic{"oneDNN " + name, {make_kernel(operation, *description, weights)}};
}

/// Whether our own kernel beats oneDNN's general one. That makes a poor use of memory for a few
/// rows. And up to a few hundred it reads the weights in place, at half its speed if their rows
/// fall in the same sets of the cache.
bool suits_panels(const Problem& problem) {
  if (problem.node().op != Op::matmul) return false;
  const int64_t columns = problem.result.shape.back();
  const int64_t rows = element_count(problem.result.shape) / columns;
  const bool feeds_all_threads = columns >= panel_columns(rows) * thread_count(0);
  return feeds_all_threads && columns % 16 == 0 && rows > 1 &&
         rows < (columns % 512 == 0 ? 512 : 7);
}

bool mentions(const std::string& name, const char* word) {
  return name.find(word) != std::string::npos;
}

template <class Choose>
std::optional<Tactic> unless_refused(const Choose& choice) {
  try {
    return choice();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail_with(error);
    return std::nullopt;
  }
}

}  // namespace

std::optional<Tactic> onednn_tactic(const Problem& problem) {
  return unless_refused([&] {
    const Ints shape = weight_shape_of(problem);
    const Operation operation = problem.node().op == Op::matmul ? matmul_operation(problem, shape)
                                                                : conv_operation(problem, shape);
    // The general kernels would make a tiny product of each channel of a depthwise convolution.
    std::optional<Tactic> tactic = choose(problem, operation, kFloat, [&](const std::string& name) {
      if (is_depthwise(problem)) return mentions(name, "_dw:");
      return !mentions(name, "gemm:") || !suits_panels(problem);
    });
    if (tactic && problem.inputs.size() > 1 && operation.bias.is_zero())
      tactic->kernels.push_back(bias_kernel(problem));
    return tactic;
  });
}

std::optional<Tactic> onednn_integer_tactic(const Problem& problem, const Ints& padded,
                                            int largest) {
  return unless_refused([&] {
    // Without VNNI, the sum of two products saturates at 16 bits.
    return choose(
        problem, integer_operation(problem, padded), Element::s8, [&](const std::string& name) {
          const bool is_exact =
              2 * 255 * largest <= INT16_MAX || mentions(name, "vnni") || mentions(name, "amx");
          return is_exact && !mentions(name, "gemm:");
        });
  });
}

}  // namespace tk::cpu

#endif
