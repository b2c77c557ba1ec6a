#include "runtime/executor.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/hash.h"

namespace tk {
namespace {

/// A layer's work is summed over the trips of a loop, as its time is.
void add_work(Layer& total, const Layer& trip) {
  total.flops += trip.flops;
  for (const auto accesses : {&Layer::reads, &Layer::writes}) {
    for (size_t i = 0; i < std::min((total.*accesses).size(), (trip.*accesses).size()); ++i) {
      (total.*accesses)[i].touched += (trip.*accesses)[i].touched;
    }
  }
}

}  // namespace

/// One scanned output of a loop, as it grows.
struct Executor::Stack {
  DType dtype;
  Ints item_shape;
  HeldBuffer buffer;
  size_t size = 0;
  size_t capacity = 0;
};

Executor::Executor(const Engine& engine, const ContextOptions& options)
    : engine_(engine),
      device_(engine.device()),
      options_(options.programs),
      cached_shapes_(options.cached_shapes),
      is_probe_(options.is_probe),
      memory_(engine, options.arena),
      debug_tensors_(engine.schedule(), device_),
      status_(engine, options.is_probe) {
  follow_engine();
  if (const size_t count = schedule_->generators.size()) {
    generator_states_ = device_.allocate(count * sizeof(uint64_t));
    seed_generators(device_.create_stream().get());
  }
  select_profile(0, nullptr);
}

void Executor::follow_engine() {
  const Schedule& latest = engine_.schedule();
  if (schedule_ == &latest) return;
  std::vector<ProgramCache> programs;
  size_t plugins = 0;
  for (const Stage& stage : latest.stages) {
    if (stage.plugin && plugins == attached_.size())
      attached_.push_back({stage.plugin->attach(), stage.symbols, stage.outputs});
    programs.emplace_back(stage.plugin ? attached_[plugins++] : stage, cached_shapes_);
  }
  while (std::ssize(aux_streams_) < engine_.aux_stream_count())
    aux_streams_.push_back(device_.create_stream());
  std::ranges::move(programs_, std::back_inserter(retired_));
  programs_ = std::move(programs);
  slots_.assign(latest.slot_count, {});
  schedule_ = &latest;
}

void Executor::seed_generators(Stream stream) {
  std::random_device entropy;
  std::vector<uint64_t> states;
  for (const Generator& generator : schedule_->generators) {
    const uint64_t fresh = is_probe_ ? 0 : uint64_t{entropy()} << 32 | entropy();
    // Each copy of a loop's body that was spelled out has the same seed.
    states.push_back(digest(str("{} {}", generator.seed.value_or(fresh), states.size())).low);
  }
  device_.copy(generator_states_.get(), states.data(), states.size() * sizeof(uint64_t),
               Direction::to_device, stream);
}

void Executor::select_profile(int index, Stream stream) {
  SymbolRanges ranges = engine_.ranges_of(index);
  memory_.select_profile(index, stream);
  options_.ranges = std::move(ranges);
}

void Executor::run(const Bindings& inputs, std::span<const Endpoint> endpoints, Stream stream,
                   std::vector<LayerTime>* times) {
  follow_engine();
  bindings_ = inputs;
  endpoints_ = endpoints;
  stream_ = stream;
  times_ = times;
  if (times != nullptr) time_positions_.assign(schedule_->stages.size(), {});

  std::vector<Stream>& aux_streams = launch_options_.aux_streams;
  while (aux_streams.size() < aux_streams_.size()) {
    aux_streams.push_back(aux_streams_[aux_streams.size()].get());
  }

  const Subgraph& main = schedule_->main;
  for (size_t i = 0; i < main.inputs.size(); ++i) {
    if (const auto slot = main.inputs[i]) slots_[*slot] = {endpoints[i].address};
  }
  auto* state = static_cast<uint64_t*>(generator_states_.get());
  if (state != nullptr && is_probe_) seed_generators(stream);
  for (const Generator& generator : schedule_->generators) slots_[generator.state] = {state++};
  try {
    run_steps(main);
  } catch (...) {
    std::ranges::fill(slots_, HeldBuffer());
    memory_.end_run(stream);
    throw;
  }
  memory_.end_run(stream);
}

void Executor::run_steps(const Subgraph& subgraph) {
  if (poll_) poll_();
  for (const Step& step : subgraph.steps) {
    std::visit([&](const auto& action) { perform(action, step); }, step.action);
    check_requirements(step.requirements, bindings_);
    for (const Slot slot : step.releases) slots_[slot] = {};
  }
}

Frame Executor::frame_for(int stage, const Program& program) {
  const bool is_promised = schedule_->stages[stage].arena_bound && !schedule_->is_widened;
  return {.inputs = frame_inputs_,
          .outputs = frame_outputs_,
          .arena = memory_.arena(program.arena_size(), is_promised, stream_),
          .stream = stream_,
          .launch = &launch_options_,
          .status = status_.address(),
          .poll = poll_ ? &poll_ : nullptr};
}

void Executor::perform(const Launch& launch, const Step& /*step*/) {
  CachedProgram& cached = programs_[launch.stage].get(bindings_, options_);
  Program& program = *cached.program;

  // Pinning the old memory first spares the wait that replacing it takes, which a capture forbids.
  const bool is_capturing = device_.is_capturing(stream_);
  if (is_capturing) memory_.pin_arena();
  frame_inputs_.clear();
  for (const Slot slot : launch.inputs) frame_inputs_.push_back(slots_[slot].address);
  frame_outputs_.clear();
  for (size_t i = 0; i < launch.results.size(); ++i) {
    const auto& [slot, output] = launch.results[i];
    const size_t size = cached.output_sizes[i];
    slots_[slot] =
        output ? HeldBuffer{output_address(*output, size)} : memory_.temporary(size, stream_);
    frame_outputs_.push_back(slots_[slot].address);
  }

  const Frame frame = frame_for(launch.stage, program);
  if (is_capturing) {
    memory_.pin_arena();
    cached.is_pinned = true;
  }

  if (times_ == nullptr) {
    program.run(frame);
  } else {
    const std::vector<float> milliseconds = program.profile(frame);
    record(launch.stage, programs_[launch.stage].layers(), milliseconds);
  }
}

void Executor::perform(const Read& read, const Step& step) {
  if (read.values.empty()) return;
  Ints values(read.values.size());
  this->read(values.data(), read.slot, values.size() * sizeof(int64_t));
  for (size_t i = 0; i < values.size(); ++i) accept(read.values[i], values[i], *step.node);
}

void Executor::perform(const Branch& branch, const Step& step) {
  const Subgraph& taken = read(branch.condition) != 0 ? branch.then_subgraph : branch.else_subgraph;
  take_results(branch, call(taken, arguments_of(branch), *step.node), *step.node);
}

void Executor::take_results(const Invocation& call, Bundle results, const Node& node) {
  for (size_t i = 0; i < call.result_sizes.size(); ++i) {
    accept(call.result_sizes[i], results.sizes.at(i), node);
  }
  for (size_t i = 0; i < call.results.size(); ++i) {
    slots_[call.results[i]] = std::move(results.buffers.at(i));
  }
}

void Executor::perform(const Loop& loop, const Step& step) {
  const Node& node = *step.node;
  const std::span types = node.types;
  size_t carried_sizes = 0;
  for (const Type& type : types.first(loop.carried)) carried_sizes += type.shape.size();
  std::vector<Stack> stacks;
  for (const Type& type : types.subspan(loop.carried)) stacks.push_back({type.dtype});

  // The carried values, which each trip replaces, and then the arguments.
  Bundle state = arguments_of(loop);
  const int64_t limit = read(loop.limit);
  bool proceed = read(loop.proceed) != 0;
  if (auto results = run_counted(loop, node, state, proceed ? limit : 0))
    return take_results(loop, std::move(*results), node);
  int64_t trip = 0;
  for (; proceed && trip < limit; ++trip) {
    HeldBuffer counter;
    if (loop.body.inputs[0]) {
      counter = memory_.temporary(sizeof trip, stream_);
      device_.copy(counter.address, &trip, sizeof trip, Direction::to_device, stream_);
    }
    Bundle arguments = state;
    arguments.buffers.insert(arguments.buffers.begin(), std::move(counter));
    const Bundle results = call(loop.body, std::move(arguments), node);
    proceed = read(loop.body.proceed) != 0;
    if (!loop.body.proceed.known) slots_[loop.body.proceed.slot] = {};

    std::copy_n(results.buffers.begin(), loop.carried, state.buffers.begin());
    std::copy_n(results.sizes.begin(), carried_sizes, state.sizes.begin());
    std::span sizes = std::span(results.sizes).subspan(carried_sizes);
    for (size_t i = loop.carried; i < types.size(); ++i) {
      const std::span shape = sizes.first(types[i].shape.size() - 1);
      Stack& stack = stacks[i - loop.carried];
      if (trip == 0) stack.item_shape.assign(shape.begin(), shape.end());
      push(stack, results.buffers[i], shape, node);
      sizes = sizes.subspan(shape.size());
    }
  }

  auto expected = loop.result_sizes.begin();
  for (size_t i = 0; i < carried_sizes; ++i) accept(*expected++, state.sizes[i], node);
  for (size_t i = 0; i < loop.carried; ++i) slots_[loop.results[i]] = state.buffers[i];
  for (size_t i = loop.carried; i < types.size(); ++i) {
    const Stack& stack = stacks[i - loop.carried];
    accept(*expected++, trip, node);
    for (size_t axis = 1; axis < types[i].shape.size(); ++axis, ++expected) {
      if (trip > 0) {
        accept(*expected, stack.item_shape[axis - 1], node);
      } else if (expected->binds) {  // No trip has told the size, and there are no elements.
        accept(*expected, std::max<int64_t>(expected->dim.range().low, 0), node);
      }
    }
    slots_[loop.results[i]] = stack.buffer;
  }
}

void Executor::perform(const Deliver& deliver, const Step& /*step*/) {
  const Type& type = schedule_->main.output_types[deliver.output];
  const size_t size = byte_size(type.dtype, element_count(bindings_.evaluate(type.shape)));
  void* to = output_address(deliver.output, size);
  if (size != 0) {
    device_.copy(to, slots_[deliver.slot].address, size, Direction::within_device, stream_);
  }
}

void Executor::perform(const Show& show, const Step& /*step*/) {
  debug_tensors_.offer(*show.node, slots_[show.slot].address, bindings_, stream_);
}

void Executor::perform(const Remember& remember, const Step& /*step*/) {
  device_.copy(slots_[remember.state].address, slots_[remember.drawn].address, sizeof(uint64_t),
               Direction::within_device, stream_);
}

Executor::Bundle Executor::arguments_of(const Invocation& call) const {
  Bundle arguments{.sizes = bindings_.evaluate(call.argument_sizes)};
  for (const auto& slot : call.arguments)
    arguments.buffers.push_back(slot ? slots_[*slot] : HeldBuffer());
  return arguments;
}

Executor::Bundle Executor::call(const Subgraph& subgraph, Bundle arguments, const Node& node) {
  for (size_t i = 0; i < subgraph.input_sizes.size(); ++i) {
    accept(subgraph.input_sizes[i], arguments.sizes.at(i), node);
  }
  check_requirements(subgraph.requirements, bindings_);
  for (size_t i = 0; i < subgraph.inputs.size(); ++i) {
    if (const auto slot = subgraph.inputs[i]) slots_[*slot] = std::move(arguments.buffers.at(i));
  }
  run_steps(subgraph);

  Bundle results;
  for (const Slot slot : subgraph.outputs) results.buffers.push_back(slots_[slot]);
  for (const Slot slot : subgraph.outputs) slots_[slot].lease = nullptr;
  for (const Type& type : subgraph.output_types) {
    for (const Dim& dim : type.shape) results.sizes.push_back(bindings_.evaluate(dim));
  }
  return results;
}

void Executor::push(Stack& stack, const HeldBuffer& item, std::span<const int64_t> shape,
                    const Node& node) {
  if (!std::ranges::equal(shape, stack.item_shape)) {
    fail(Fault::invalid_argument,
         "{}: a scanned output has the shape {} on one trip and {} on a later one, so they cannot "
         "be stacked",
         node.origin, stack.item_shape, shape);
  }
  const int64_t count = element_count(shape);
  if (count % 8 * bit_width(stack.dtype) % 8 != 0) {
    fail(
        Fault::unsupported,
        "{}: a scanned output of {} {} elements does not fill whole bytes; cast it to a wider type",
        node.origin, count, stack.dtype);
  }
  const size_t size = byte_size(stack.dtype, count);
  if (size == 0) return;

  if (stack.size + size > stack.capacity) {
    stack.capacity = std::max(2 * stack.capacity, size);
    HeldBuffer larger = memory_.temporary(stack.capacity, stream_);
    if (stack.size != 0) {
      device_.copy(larger.address, stack.buffer.address, stack.size, Direction::within_device,
                   stream_);
    }
    stack.buffer = std::move(larger);
  }
  device_.copy(static_cast<std::byte*>(stack.buffer.address) + stack.size, item.address, size,
               Direction::within_device, stream_);
  stack.size += size;
}

void Executor::accept(const Expected& expected, int64_t actual, const Node& node) {
  if (!expected.accept(actual, bindings_)) expected.refuse(actual, bindings_, node.origin);
}

int64_t Executor::read(const Scalar& scalar) {
  if (scalar.known) return bindings_.evaluate(*scalar.known);
  int64_t value = 0;  // A bool lands in its low byte.
  read(&value, scalar.slot, byte_size(scalar.dtype, 1));
  return value;
}

void Executor::read(void* to, Slot slot, size_t size) {
  device_.copy(to, slots_[slot].address, size, Direction::to_host, stream_);
  if (status_.collect()) fail(Fault::internal, "the run has a fault that nothing reported");
}

void* Executor::output_address(int output, size_t size) {
  const int port = engine_.input_count() + output;
  const std::string& name = engine_.ports()[port].name;
  const Endpoint& endpoint = endpoints_[port];
  if (engine_.ports()[port].values) return nullptr;  // The host writes a shape output.
  if (endpoint.allocator.allocate) {
    void* address = endpoint.allocator.allocate(std::max<size_t>(size, 1), stream_);
    if (address == nullptr) {
      fail(Fault::out_of_memory, "the allocator of output '{}' did not give {} bytes", name, size);
    }
    return address;
  }
  if (endpoint.address == nullptr && size != 0) {
    fail(Fault::invalid_argument, "output '{}' has neither an address nor an allocator", name);
  }
  return endpoint.address;
}

void Executor::record(int stage, const std::vector<Layer>& layers,
                      const std::vector<float>& milliseconds) {
  // At other sizes, on a later trip, the same stage may have other layers.
  std::vector<size_t>& positions = time_positions_[stage];
  for (size_t i = 0; i < layers.size(); ++i) {
    if (i == positions.size() || (*times_)[positions[i]].layer.name != layers[i].name) {
      positions.resize(i);
      positions.push_back(times_->size());
      times_->push_back({layers[i]});
      times_->back().layer.stage = stage;
    } else {
      add_work((*times_)[positions[i]].layer, layers[i]);
    }
    (*times_)[positions[i]].milliseconds += milliseconds.at(i);
  }
}

size_t Executor::arena_size(const Bindings& inputs) {
  follow_engine();
  size_t size = 0;
  for (size_t i = 0; i < programs_.size(); ++i) {
    const Stage& stage = schedule_->stages[i];
    size =
        std::max(size, stage.is_certain ? programs_[i].get(inputs, options_).program->arena_size()
                                        : stage.arena_bound.value_or(0));
  }
  return size;
}

void Executor::tune(const Bindings& inputs) {
  follow_engine();
  for (size_t i = 0; i < programs_.size(); ++i) {
    if (schedule_->stages[i].is_certain) programs_[i].get(inputs, options_);
    if (Program* program = programs_[i].latest()) program->tune();
  }
}

std::vector<Layer> Executor::layers() {
  follow_engine();
  return list_layers(schedule_->main, [&](int stage) { return programs_[stage].layers(); });
}

}  // namespace tk
