#include "cpu/module.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "plan/arena.h"
#include "plan/cost.h"

namespace tk::cpu {
namespace {

using Home = Buffer::Home;

Tactic choose_tactic(const Problem& problem) {
  if (element_count(problem.result.shape) == 0) return {"empty"};
  const std::vector<Operand>& inputs = problem.inputs;
  switch (problem.step.kind) {
    case Step::Kind::sort:
      if (std::optional<Tactic> tactic = sort_tactic(problem)) return *std::move(tactic);
      [[fallthrough]];
    case Step::Kind::plain: return {"plain", host::prepare(problem.node(), problem.bindings)};
    case Step::Kind::copy: return {"strided", {copy_kernel(inputs[0], problem.result)}};
    case Step::Kind::gather: return {"rows", {gather_kernel(problem)}};
    case Step::Kind::scatter: return {"rows", scatter_kernels(problem)};
    case Step::Kind::elements: return {"rows", {gather_elements_kernel(problem)}};
    case Step::Kind::cut: return {"rows", {cut_kernel(problem)}};
    case Step::Kind::iota: return {"vector", {iota_kernel(problem)}};
    case Step::Kind::check: return {"in place", {check_kernel(problem)}};
    case Step::Kind::scan: return {"lanes", {scan_kernel(problem)}};
    case Step::Kind::chain: return {"tiles", {chain_kernel(problem)}};
    case Step::Kind::matmul:
      return {"panels", {matmul_kernel(inputs[0], inputs[1], problem.result)}};
    case Step::Kind::pool:
      return {problem.step.order.back() == 1 ? "channels last" : "planes", {pool_kernel(problem)}};
    case Step::Kind::attention: return {"query blocks", {attention_kernel(problem)}};
    case Step::Kind::packed: return packed_tactic(problem);
    case Step::Kind::weighted: break;
  }
  if (std::optional<Tactic> tactic = integer_conv_tactic(problem)) return *std::move(tactic);
  if (std::optional<Tactic> tactic = onednn_tactic(problem)) return *std::move(tactic);
  if (is_depthwise(problem)) return {"depthwise", {depthwise_kernel(problem)}};
  return unpacked_tactic(problem);
}

Layer describe(const Step& step) {
  Layer layer{.outputs = {step.group.result().type()}};
  std::vector<Op> ops;
  for (const Node* node : step.group.nodes) {
    ops.push_back(node->op);
    for (const auto& source : node->origin) {
      if (std::count(layer.origin.begin(), layer.origin.end(), source) == 0) {
        layer.origin.push_back(source);
      }
    }
  }
  const bool joins = ops[0] == Op::concat || ops[0] == Op::pad;
  layer.name = step.kind == Step::Kind::copy && !joins ? "copy" : join(ops, "+");
  return layer;
}

Access::Home home_of(const Buffer& buffer) {
  switch (buffer.home) {
    case Home::input: return Access::Home::input;
    case Home::output: return Access::Home::output;
    case Home::weights: return Access::Home::weight;
    case Home::arena: break;
  }
  return Access::Home::arena;
}

size_t size_of(const Type& type, const Bindings& bindings) {
  return byte_size(type.dtype, element_count(bindings.evaluate(type.shape)));
}

/// An axis that a view repeats counts once.
int64_t distinct_elements(Operand operand) {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) operand.shape[axis] = std::min<int64_t>(operand.shape[axis], 1);
  }
  return element_count(operand.shape);
}

/// Fills in what the step reads, writes and multiplies at these sizes.
void describe_work(const Schedule& schedule, size_t index, const Bindings& bindings,
                   const ArenaPlan& arena, Layer& layer) {
  const auto access = [&](const View& view, int64_t at_most = INT64_MAX) {
    const Buffer& buffer = schedule.buffers[view.buffer];
    const Operand operand = view.at(bindings);
    const int64_t elements = std::min(distinct_elements(operand), at_most);
    return Access{.home = home_of(buffer),
                  .buffer = view.buffer,
                  .port = static_cast<int>(buffer.port),
                  .dtype = operand.dtype,
                  .shape = operand.shape,
                  .order = view.order(),
                  .offset = arena.offsets[view.buffer],
                  .size = size_of(buffer.type, bindings),
                  .touched = static_cast<size_t>(byte_size(operand.dtype, elements))};
  };
  const Step& step = schedule.steps[index];
  const Node& node = *step.group.nodes.front();
  layer.writes.push_back(access(step.result));
  // A copy only carries the name of the node whose value it moves.
  const bool computes = step.kind != Step::Kind::copy;
  for (const View& view : step.inputs) {
    const bool picks =
        computes && layer.reads.empty() && (node.op == Op::gather || node.op == Op::conv);
    const int64_t wanted = element_count(layer.writes[0].shape);
    layer.reads.push_back(
        access(view, picks ? elements_read(node, 0, wanted, bindings) : INT64_MAX));
  }
  if (step.kind == Step::Kind::weighted) {
    const Type& type = node.inputs[1].type();
    const size_t size = size_of(type, bindings);
    layer.reads.push_back({.home = Access::Home::weight,
                           .dtype = type.dtype,
                           .shape = bindings.evaluate(type.shape),
                           .size = size,
                           .touched = size});
  }

  if (computes) layer.flops = count_flops(node, bindings);
  if (layer.flops > 0) layer.factors = factor_type(node);
}

/// The offset of each buffer, if `size_of` has a size for each that lives in the arena.
template <class SizeOf>
std::optional<ArenaPlan> plan_buffers(const Schedule& schedule, const SizeOf& size_of) {
  std::vector<Lifetime> blocks(schedule.buffers.size(), Lifetime{0, 0, 0});
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Buffer& buffer = schedule.buffers[i];
    if (buffer.home != Home::arena || buffer.first < 0) continue;
    const std::optional<size_t> size = size_of(buffer.type);
    if (!size) return std::nullopt;
    blocks[i] = {*size, buffer.first, buffer.last};
  }
  return plan_arena(blocks);
}

class CpuModule final : public Module {
 public:
  CpuModule(Schedule schedule, int threads)
      : schedule_(std::move(schedule)),
        threads_(threads),
        largest_(plan_buffers(schedule_, max_byte_size)) {}

  std::optional<size_t> arena_bound() const override { return arena_bound_within({}); }

  std::optional<size_t> arena_bound_within(const SymbolRanges& ranges) const override {
    const std::optional<ArenaPlan> largest = largest_within(ranges);
    return largest ? std::optional(largest->size) : std::nullopt;
  }

  std::vector<Layer> layers() const override {
    std::vector<Layer> layers;
    layers.reserve(schedule_.steps.size());
    for (const Step& step : schedule_.steps) layers.push_back(describe(step));
    return layers;
  }

  std::unique_ptr<Program> program(const Bindings& bindings, const ProgramOptions&) const override;

  const Schedule& schedule() const { return schedule_; }
  int threads() const { return threads_; }

  ArenaPlan plan(const Bindings& bindings, const SymbolRanges& ranges) const {
    bool in_range = largest_.has_value();
    const ArenaPlan plan = *plan_buffers(schedule_, [&](const Type& type) {
      const size_t size = byte_size(type.dtype, element_count(bindings.evaluate(type.shape)));
      in_range = in_range && size <= max_byte_size(type);
      return size;
    });
    const std::optional<ArenaPlan> largest = largest_within(ranges);
    return in_range && plan.size > largest->size ? *largest : plan;
  }

 private:
  std::optional<ArenaPlan> largest_within(const SymbolRanges& ranges) const {
    if (ranges.empty() || !largest_) return largest_;
    const auto within = plan_buffers(
        schedule_, [&](const Type& type) { return max_byte_size(narrowed(type, ranges)); });
    return within && within->size < largest_->size ? within : largest_;
  }

  Schedule schedule_;
  int threads_;
  std::optional<ArenaPlan> largest_;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(const CpuModule& module, const Bindings& bindings, const ProgramOptions& options)
      : module_(module), bindings_(bindings), arena_(module.plan(bindings, options.ranges)) {
    const ThreadScope scope(module.threads());
    const std::vector<Step>& steps = module.schedule().steps;
    size_t scratch_size = 0;
    for (const Step& step : steps) {
      const Launch& launch = launches_.emplace_back(prepare(step));
      addresses_.resize(std::max(addresses_.size(), launch.inputs.size()));
      for (const host::Kernel& kernel : launch.tactic.kernels) {
        scratch_size = std::max(scratch_size, total_scratch(kernel, module.threads()));
      }
      if (options.progress) {
        options.progress("preparing kernels", static_cast<int>(launches_.size()),
                         static_cast<int>(steps.size()));
      }
    }
    scratch_ = Bytes::allocate(scratch_size);
  }

  size_t arena_size() const override { return arena_.size; }

  void run(const Frame& frame) override {
    const ThreadScope scope(module_.threads());
    for (const Launch& launch : launches_) execute(launch, frame);
  }

  /// Every choice follows from the sizes, so there is nothing to time.
  void tune() override {}

  std::vector<Layer> layers() const override {
    std::vector<Layer> layers = module_.layers();
    for (size_t i = 0; i < layers.size(); ++i) {
      layers[i].tactic = launches_[i].tactic.name;
      for (Dim& dim : layers[i].outputs[0].shape) dim = bindings_.substitute(dim);
      describe_work(module_.schedule(), i, bindings_, arena_, layers[i]);
    }
    return layers;
  }

  std::vector<float> profile(const Frame& frame) override {
    const ThreadScope scope(module_.threads());
    std::vector<float> times;
    times.reserve(launches_.size());
    for (const Launch& launch : launches_) {
      times.push_back(milliseconds([&] { execute(launch, frame); }));
    }
    return times;
  }

 private:
  /// An address, but for the base that a frame gives.
  struct Place {
    Home home;
    size_t port;
    const std::byte* weights;
    size_t offset;
  };

  struct Launch {
    Tactic tactic;
    std::vector<Place> inputs;
    Place result;
  };

  Place locate(const View& view, const Operand& operand) const {
    const Buffer& buffer = module_.schedule().buffers[view.buffer];
    // A slice of no elements may start anywhere.
    const int64_t first = element_count(operand.shape) == 0 ? 0 : bindings_.evaluate(view.offset);
    return {buffer.home, buffer.port,
            buffer.weights ? buffer.weights->plain().bytes().data() : nullptr,
            arena_.offsets[view.buffer] + byte_size(operand.dtype, first)};
  }

  Launch prepare(const Step& step) const {
    Problem problem{step, bindings_, {}, step.result.at(bindings_), &status_};
    Launch launch{.result = locate(step.result, problem.result)};
    for (const View& input : step.inputs) {
      launch.inputs.push_back(locate(input, problem.inputs.emplace_back(input.at(bindings_))));
    }
    launch.tactic = choose_tactic(problem);
    return launch;
  }

  static const std::byte* address(const Place& place, const Frame& frame) {
    const void* base = place.weights;
    if (place.home == Home::arena) base = frame.arena;
    if (place.home == Home::input) base = frame.inputs[place.port];
    if (place.home == Home::output) base = frame.outputs[place.port];
    return static_cast<const std::byte*>(base) + place.offset;
  }

  void execute(const Launch& launch, const Frame& frame) {
    if (frame.poll != nullptr) (*frame.poll)();
    status_ = frame.status;
    for (size_t i = 0; i < launch.inputs.size(); ++i)
      addresses_[i] = address(launch.inputs[i], frame);
    const host::Call call{std::span(addresses_).first(launch.inputs.size()),
                          const_cast<std::byte*>(address(launch.result, frame)),
                          scratch_.mutable_data()};
    for (const host::Kernel& kernel : launch.tactic.kernels) {
      run_kernel(kernel, call, module_.threads());
    }
  }

  const CpuModule& module_;
  Bindings bindings_;
  ArenaPlan arena_;
  std::vector<Launch> launches_;
  std::vector<const std::byte*> addresses_;
  Bytes scratch_;
  void* status_ = nullptr;
};

std::unique_ptr<Program> CpuModule::program(const Bindings& bindings,
                                            const ProgramOptions& options) const {
  return std::make_unique<CpuProgram>(*this, bindings, options);
}

}  // namespace

std::unique_ptr<Module> make_module(Schedule schedule, int threads) {
  return std::make_unique<CpuModule>(std::move(schedule), threads);
}

float milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<float, std::milli>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace tk::cpu
