#include "cuda/codegen/kernel_writer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cuda/codegen/lanes.h"
#include "runtime/fault_sites.h"

namespace tk::cuda {
namespace {

std::string method(const std::string& signature, const std::string& body) {
  return str("\n  KILN_INLINE {} const {{\n{}  }}\n", signature, body);
}

std::string vector_type(DType dtype, int width) {
  return str("Vec<Compute<{}>, {}>", device_type(dtype), width);
}

size_t place_in(const Group& group, Value member) {
  return std::ranges::find(group.members, member) - group.members.begin();
}

}  // namespace

Dim Coordinates::add(std::string name, const Dim& extent) {
  return Dim::index(names_.emplace_back(std::move(name)), extent);
}

Dim Coordinates::add_vector(std::string name, const Dim& extent, int width) {
  KILN_ASSERT(extent % width == 0);
  width_ = width;
  return add(std::move(name), extent / width) * width + Dim::index("lane", width);
}

int vector_width(const Dim& extent, int limit) {
  while (limit > 1 && extent % limit != 0) limit /= 2;
  return limit;
}

int vector_limit(DType dtype) { return std::min(128 / bit_width(dtype), 8); }

void KernelWriter::integer(std::string_view name, int64_t value) {
  constants_ += str("  static constexpr int {} = {};\n", name, value);
}

void KernelWriter::flag(std::string_view name, bool value) {
  constants_ += str("  static constexpr bool {} = {};\n", name, value);
}

void KernelWriter::real(std::string_view name, double value) {
  if (!std::isfinite(value))
    fail(Fault::invalid_model, "{} has a parameter of {}", context_.root().origin, value);
  constants_ += str("  static constexpr f64 {} = {:.17e};\n", name, value);
}

void KernelWriter::type(std::string_view name, DType dtype) {
  constants_ += str("  using {} = {};\n", name, device_type(dtype));
}

void KernelWriter::reduction(std::string_view name, Reduction kind) {
  constants_ += str("  static constexpr Reduction {} = Reduction::{};\n", name, kind);
}

void KernelWriter::size(std::string_view name, const Dim& size) {
  constants_ += str("  KILN_INLINE Index {}() const {{ return {}; }}\n", name,
                    arguments_.index(size, std::string(name)));
}

void KernelWriter::function(std::string_view name, const Coordinates& coordinates,
                            const Dim& result) {
  functions_ += method(str("Index {}({})", name, coordinates.declaration()),
                       str("    return {};\n", arguments_.index(result)));
}

void KernelWriter::define_reader(std::string_view name, const Coordinates& coordinates, DType dtype,
                                 ExpressionWriter& body, const Variable& result) {
  body.line(str("return {};", body.spread(dtype, result).name));
  functions_ += method(str("{} {}({}, bool valid = true)", vector_type(dtype, coordinates.width()),
                           name, coordinates.declaration()),
                       body.code());
}

void KernelWriter::reader(std::string_view name, const Coordinates& coordinates, Value value,
                          const Element& element, const std::string& fill) {
  ExpressionWriter body(context_, arguments_, coordinates.width());
  Variable exists{"valid"};
  for (const Dim& condition : element.conditions) exists = body.restrict(exists, condition);
  Variable result = body.read(value, element.index, exists);
  // A load that is skipped gives zeros by itself.
  if (!fill.empty() ||
      !locate(context_.plan, context_.group, context_.indexer(), value, element.index)) {
    result = body.choose(value.dtype(), exists, result,
                         fill.empty() ? zero(value.dtype()) : Variable{fill});
  }
  define_reader(name, coordinates, value.dtype(), body, result);
}

void KernelWriter::reader(std::string_view name, const Coordinates& coordinates,
                          const Location& location) {
  ExpressionWriter body(context_, arguments_, coordinates.width());
  const DType dtype = context_.plan.buffers[location.buffer].value.dtype();
  const Variable lanes = body.spread(dtype, body.load(location, {"valid"}));
  // What the group reads from its own result is the root, which a library has rounded unchecked.
  const int site = overflow_site(context_.root());
  if (site != 0 && std::ranges::count(context_.group.writes, location.buffer) > 0)
    body.line(str("check_f16<true>({}, {});", lanes.name, arguments_.fault_site(site)));
  define_reader(name, coordinates, dtype, body, lanes);
}

void KernelWriter::unrounded_reader(std::string_view name, const Coordinates& coordinates,
                                    Value value, const Element& element) {
  const bool rounds = value.is(Op::cast) && value.input(0).dtype() == DType::f32 &&
                      !context_.plan.buffer_read(context_.group, value);
  reader(name, coordinates, rounds ? value.input(0) : value, element);
  ExpressionWriter body(context_, arguments_, coordinates.width());
  const Variable lanes{"lanes", true};
  body.line(str("return {};", rounds ? body.apply(value.node(), {lanes}).name : lanes.name));
  functions_ += method(
      str("auto round_{}(const {}& lanes)", name, vector_type(DType::f32, coordinates.width())),
      body.code());
}

void KernelWriter::writer(std::string_view name, const Coordinates& coordinates, Value value,
                          const Index& index) {
  ExpressionWriter body(context_, arguments_, coordinates.width());
  for (const int id : context_.group.writes) {
    if (context_.plan.buffers[id].value == value) body.store(id, index, {"lanes", true});
  }
  functions_ += method(str("void {}({}, const {}& lanes)", name, coordinates.declaration(),
                           vector_type(value.dtype(), coordinates.width())),
                       body.code());
}

void KernelWriter::checker(std::string_view name, int width, Value value) {
  ExpressionWriter body(context_, arguments_, width);
  const Variable lanes{"lanes", true};
  if (value.is(Op::cast) && !context_.plan.buffer_read(context_.group, value)) {
    body.apply(value.node(), {lanes});
  } else {
    body.check_store(value, lanes);
  }
  functions_ +=
      method(str("void {}(const {}& lanes)", name, vector_type(value.dtype(), width)), body.code());
}

void KernelWriter::pointer(std::string_view name, const Coordinates& coordinates,
                           const Location& location) {
  const DType dtype = context_.plan.buffers[location.buffer].dtype();
  const std::string base = arguments_.pointer(location.buffer);
  functions_ += method(str("{}* {}({})", device_type(dtype), name, coordinates.declaration()),
                       str("    return {} + ({});\n", base, arguments_.index(location.position)));
}

void KernelWriter::coincidence(std::string_view name, int buffer, int other) {
  const std::string first = arguments_.pointer(buffer);
  functions_ += method(str("bool {}()", name),
                       str("    return {} == {};\n", first, arguments_.pointer(other)));
}

void KernelWriter::scratch(std::string_view name, DType dtype, const Dim& byte_offset) {
  const std::string base = arguments_.pointer(context_.group.scratch.value());
  functions_ += method(str("{}* {}()", device_type(dtype), name),
                       str("    return reinterpret_cast<{}*>({} + {});\n", device_type(dtype), base,
                           arguments_.size(byte_offset)));
}

void KernelWriter::tensor_map(std::string_view name, TensorMap map) {
  map_members_ += str("  TensorMap {};\n", name);
  maps_.push_back(std::move(map));
}

/// Code for the members of a group, from the variables `root` and `side`. `fetch` only loads, so
/// that it need not wait for the data, which stays packed until `finish`.
struct KernelWriter::Halves {
  Halves(KernelWriter& kernel, const Group& group, int lanes, const Index& index)
      : context(kernel.context_),
        repeated(kernel.repeated_),
        width(lanes),
        elements(member_elements(group, context.indexer(), index)),
        fetch(context, kernel.arguments_, width),
        finish(context, kernel.arguments_, width, /*has_deferral=*/true) {
    for (size_t i = 1; i < group.members.size(); ++i) {
      const Node& node = group.members[i].node();
      const Index at = turn_to(i);
      if (group.is_swap(group.members[i])) {
        members.push_back(finish.swapped(node, members[place_in(group, node.inputs[0])]));
        continue;
      }
      std::vector<Variable> inputs;
      for (const Value input : node.inputs) {
        inputs.push_back(group.has(input)
                             ? members[place_in(group, input)]
                             : hand_over(input, context.indexer().source(node, inputs.size(), at)));
      }
      members.push_back(is_view(node.op) ? finish.view(node, inputs[0])
                                         : finish.apply(node, inputs, finish_guard));
    }
    fetch.line(str("return {{{}}};", join(fetched)));
  }

  /// Makes the code that follows that of a member, and gives the index of its lanes.
  Index turn_to(size_t member) {
    const MemberElement& element = elements[member];
    KILN_ASSERT(width % element.step == 0);
    const int lanes = width / element.step;
    fetch.set_width(lanes);
    finish.set_width(lanes);
    fetch_guard = finish_guard = {};
    for (const Dim& holds : element.conditions) {
      fetch_guard = fetch.restrict(fetch_guard, holds);
      finish_guard = finish.restrict(finish_guard, holds);
    }
    Index index = element.index;
    if (element.step == 1) return index;
    for (Dim& dim : index) dim = at_lane(dim, element.step * Dim::index("lane", lanes));
    return index;
  }

  Variable hand_over(Value value, const Index& where) {
    if (is_elementwise(value.op()) && !context.plan.buffer_read(context.group, value)) {
      std::vector<Variable> inputs;
      for (const Value input : value.node().inputs)
        inputs.push_back(
            hand_over(input, context.indexer().source(value.node(), inputs.size(), where)));
      return finish.apply(value.node(), inputs, finish_guard);
    }
    is_fixed &= context.is_fixed(value);
    if (repeated != nullptr) {
      const auto at = locate(context.plan, context.group, context.indexer(), value, where);
      if (at && at->buffer == repeated->result) return norm_at(at->position);
    }
    return pass_on(value.dtype(), fetch.read(value, where, fetch_guard));
  }

  Variable norm_at(const Dim& position) {
    const auto load = [&](int buffer, const Dim& at) {
      return pass_on(context.plan.buffers[buffer].dtype(), fetch.load({buffer, at}, fetch_guard));
    };
    const Dim row = position / context.plan.buffers[repeated->result].value.dim(-1);
    const Variable x = load(repeated->input, position);
    const Variable mean = load(repeated->statistics, 2 * row);
    return finish.rescale(x, mean, load(repeated->statistics, 2 * row + 1));
  }

  /// Makes a variable of `fetch` a field of `side`, and gives it to `finish`.
  Variable pass_on(DType dtype, const Variable& variable) {
    if (variable.literal) return variable;
    const std::string field = str("side{}", fetched.size());
    const std::string_view type = device_type(dtype);
    const bool packed = !variable.packed.empty();
    fields += str(" {} {};",
                  packed             ? str("Packed<{}, {}>", type, fetch.width())
                  : variable.varying ? vector_type(dtype, fetch.width())
                                     : str("Compute<{}>", type),
                  field);
    fetched.push_back(packed ? variable.packed : variable.name);
    finish.line(str("const auto {0} = {1}(side.{0});", field, packed ? "unpacked" : ""));
    return {.name = field, .varying = variable.varying, .packed = packed ? "side." + field : ""};
  }

  const GroupContext& context;
  const Handover* repeated;
  int width;
  std::vector<MemberElement> elements;
  ExpressionWriter fetch;
  ExpressionWriter finish;
  Variable fetch_guard, finish_guard;  ///< Whether the current member has these elements.
  std::vector<Variable> members = {{"root", true}};
  std::vector<std::string> fetched;
  std::string fields;  ///< Of `side`.
  bool is_fixed = true;
};

void KernelWriter::epilogue(const Coordinates& coordinates, const Index& index, Value returned) {
  const Group& group = context_.group;
  const int width = coordinates.width();
  Halves code(*this, group, width, index);
  for (const int id : group.writes) {
    const Buffer& buffer = context_.plan.buffers[id];
    if (!group.has(buffer.value)) continue;
    const size_t member = place_in(group, buffer.value);
    const Index at = code.turn_to(member);
    code.finish.store(id, at, code.members[member], code.finish_guard);
  }
  if (returned) code.finish.line(str("return {};", code.members[place_in(group, returned)].name));
  integer("kResultWidth", width);
  flag("kFixedSide", code.is_fixed);
  functions_ += str("\n  struct Side {{{} }};\n", code.fields);
  functions_ += method(str("Side fetch({})", coordinates.declaration()), code.fetch.code());
  functions_ +=
      method(str("{} finish({}, const {}& root, const Side& side, Deferral deferral = {{}})",
                 returned ? "auto" : "void", coordinates.declaration(),
                 vector_type(group.root().dtype(), width)),
             code.finish.code());
}

void KernelWriter::prologue(const Coordinates& coordinates, const Index& index) {
  const Group group{.members = context_.group.prologue};
  const int width = coordinates.width();
  Halves code(*this, group, width, index);
  code.finish.check_store(group.members.back(), code.members.back());
  code.finish.line(str("return {};", code.members.back().name));
  flag("kFixedPrologue", code.is_fixed);
  functions_ += str("\n  struct PrologueSide {{{} }};\n", code.fields);
  functions_ +=
      method(str("PrologueSide fetch_prologue({})", coordinates.declaration()), code.fetch.code());
  functions_ += method(
      str("auto prologue({}, const {}& root, const PrologueSide& side, Deferral deferral = {{}})",
          coordinates.declaration(), vector_type(group.root().dtype(), width)),
      code.finish.code());
}

Launch KernelWriter::launch(std::string_view header, std::string_view entry,
                            const Grid& grid) const {
  constexpr std::string_view kFrame = R"(namespace kiln {{
using Index = {index};
}}
#include "{header}"

namespace kiln {{

struct Kernel {{
{arguments}
  static constexpr int kThreads = {threads};
  KILN_INLINE u32 grid_size() const {{ return {grid_size}; }}
{members}}};

}}  // namespace kiln

extern "C" __global__ void __launch_bounds__({bound}, {blocks_per_sm})
    kiln_{entry}(const __grid_constant__ kiln::Kernel kernel) {{
{opening}  kiln::{entry}(kernel);
{ending}}}
)";
  Arguments arguments = arguments_;
  const bool is_open = !grid.blocks.is_constant();
  const std::string grid_size = is_open ? arguments.size(grid.blocks) : "gridDim.x";
  const std::string text = fmt::format(
      kFrame, fmt::arg("index", context_.options.index64 ? "long long" : "int"),
      fmt::arg("header", header),
      fmt::arg("arguments", map_members_ + arguments.declarations() +
                                (is_reversible_ ? "  i64 is_reversed;\n" : "") +
                                (joins_waves_ ? "  Overlap overlap;\n" : "")),
      fmt::arg("grid_size", grid_size),
      fmt::arg("opening", is_open ? "  if (blockIdx.x >= kernel.grid_size()) return;\n" : ""),
      fmt::arg("ending", joins_waves_ ? "  kiln::end_after_prior(kernel);\n" : ""),
      fmt::arg("threads", grid.threads), fmt::arg("members", constants_ + functions_),
      fmt::arg("bound", grid.most_registers > 0 ? (64 << 10) / grid.most_registers : grid.threads),
      fmt::arg("blocks_per_sm", grid.blocks_per_sm), fmt::arg("entry", entry));
  Launch launch{.source = {str("kiln_{}", entry), text},
                .maps = maps_,
                .blocks = grid.blocks,
                .takes_spare_blocks = is_open,
                .threads = grid.threads,
                .shared_size = grid.shared_size,
                .cluster = grid.cluster,
                .results = context_.indexer().count(context_.group.root()),
                .is_reversible = is_reversible_};
  arguments.describe(launch);
  if (joins_waves_ && context_.group.wave)
    launch.in_wave = {*context_.group.wave, context_.group.root()};
  return launch;
}

}  // namespace tk::cuda
