#include "runtime/context.h"

#include <algorithm>

#include "base/element.h"
#include "base/error.h"
#include "runtime/engine_weights.h"
#include "runtime/executor.h"
#include "runtime/input_shapes.h"
#include "runtime/widen.h"

namespace tk {
namespace {

/// Nothing if there is no bound, or none that memory could reach.
std::optional<size_t> size_bound(const Port& port, const Bindings& bindings) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  std::optional<int64_t> count = 1;
  for (const Dim& dim : stored_shape(port.format, port.type.shape)) {
    const int64_t high = bindings.substitute(dim).range().high;
    if (high <= 0) return 0;
    count = count && high <= kMaxElements / *count ? std::optional(*count * high) : std::nullopt;
  }
  if (!count) return std::nullopt;
  return byte_size(port.type.dtype, *count);
}

/// Takes off the axes that only pad an output to its highest rank, once its rank is known.
void drop_padding(const Port& port, const Bindings& bindings, Ints& shape) {
  const std::optional<int64_t> rank = port.rank ? bindings.try_evaluate(*port.rank) : std::nullopt;
  if (!rank) return;
  while (std::ssize(shape) > *rank && !shape.empty() && shape.front() == 1)
    shape.erase(shape.begin());
}

}  // namespace

struct Context::State {
  State(std::shared_ptr<const Engine> shared, const ContextOptions& options)
      : engine(std::move(shared)),
        weights_lease(engine->weights().lease()),
        endpoints(engine->ports().size()),
        inputs(*engine),
        executor(*engine, options),
        log(options.log) {}

  const Port& port(int position) const {
    if (position < 0 || position >= std::ssize(endpoints)) {
      fail(Fault::invalid_argument, "there is no tensor {}: the engine has {}", position,
           endpoints.size());
    }
    return engine->ports()[position];
  }

  const Bindings& bind() { return inputs.bind(endpoints); }

  void check_endpoints(const Bindings& bindings) const {
    for (int i = 0; i < std::ssize(endpoints); ++i) {
      const Port& port = engine->ports()[i];
      const Endpoint& endpoint = endpoints[i];
      if (port.is_input && endpoint.address == nullptr && element_count(*inputs.find(i)) != 0) {
        fail(Fault::invalid_argument, "input '{}' has no address", port.name);
      }
      if (port.is_data_dependent && !endpoint.allocator.allocate && !size_bound(port, bindings)) {
        fail(Fault::invalid_argument,
             "the size of output '{}' depends on the data and has no bound, so no buffer is sure "
             "to hold it; give it an output allocator",
             port.name);
      }
    }
  }

  void write_shape_outputs(const Bindings& bindings) const {
    for (const uint32_t position : engine->file().shape_outputs) {
      const Port& port = engine->ports()[position];
      auto* const to = static_cast<std::byte*>(endpoints[position].address);
      for (size_t i = 0; to != nullptr && i < port.values->size(); ++i) {
        write_bits(to, bit_width(port.type.dtype), i, bindings.evaluate((*port.values)[i]));
      }
    }
  }

  const Origin& first_overflow(const Faults& faults) const {
    return engine->fault_sites()[faults.overflows.front()].origin;
  }

  void widen(const Faults& faults, const Schedule& ran) const {
    const std::shared_ptr<const Graph> graph = engine->widen(ran, faults.overflows);
    if (!graph) return;
    log(Severity::warning,
        str("{} overflowed float16, so its result and what follows from it are float32 from now "
            "on; {:.0f}% of the products stay in float16. A build with samples settles this before "
            "the first run (kiln build --fp16 --samples DIR)",
            first_overflow(faults), 100 * f16_share(*graph, executor.bindings())));
  }

  /// Fails if the runs that nothing has waited for have faults. Without `waits`, only if one has
  /// shown by now.
  void report_earlier_runs(Stream stream, bool waits) {
    RunStatus& status = executor.status();
    if (!status.is_raised() && !(waits && unchecked)) return;
    if (engine->device().is_capturing(stream)) return;
    engine->device().synchronize(stream);
    const Schedule* ran = std::exchange(unchecked, nullptr);
    if (!status.collect()) return;
    const Faults faults = status.take();
    // An overflow comes first, since it can be what made an index wrong.
    if (faults.overflows.empty())
      fail(faults.error->fault(), "an earlier run failed: {}", faults.error->what());
    // A graph that the caller captured runs without a call.
    widen(faults, ran != nullptr ? *ran : executor.schedule());
    fail(Fault::invalid_argument,
         "an earlier run gave wrong results: {} overflowed float16. That part now runs in float32, "
         "so repeat the run, and capture again any CUDA graph that holds it",
         first_overflow(faults));
  }

  /// Says whether the results stand, which they do not if the engine had to be widened. If it
  /// `is_alone`, the status holds nothing from earlier runs.
  bool attempt(const Bindings& bindings, Stream stream, bool waits, bool is_alone,
               std::vector<LayerTime>* times) {
    RunStatus& status = executor.status();
    std::exception_ptr failure;
    bool is_ours = false;
    try {
      executor.run(bindings, endpoints, stream, times);
    } catch (const Error&) {
      failure = std::current_exception();
      is_ours = true;
    } catch (...) {
      failure = std::current_exception();
    }
    Faults faults;
    if (status.address() == nullptr) {
      if (waits && !failure) engine->device().synchronize(stream);
    } else if (waits || (failure && is_alone && !engine->device().is_capturing(stream))) {
      engine->device().synchronize(stream);
      status.collect();
      faults = status.take();
    } else {
      unchecked = &executor.schedule();
    }
    // A fault on the device explains an error that followed it, but not a cancellation.
    if (failure && (faults.empty() || !is_ours)) std::rethrow_exception(failure);
    if (faults.overflows.empty() && faults.error) throw Error(*faults.error);
    if (!faults.overflows.empty()) widen(faults, executor.schedule());
    return faults.empty();
  }

  void run(Stream stream, bool waits, std::vector<LayerTime>* times = nullptr) {
    finished_revision.reset();
    waits = waits || engine->device().is_host();
    // A run with host steps waits for the earlier ones anyway.
    const bool is_alone = waits || !engine->is_capturable();
    report_earlier_runs(stream, is_alone);
    engine->weights().expect_weights();
    const Bindings& bindings = bind();
    check_endpoints(bindings);
    write_shape_outputs(bindings);
    while (!attempt(bindings, stream, waits, is_alone, times)) {
      if (times != nullptr) times->clear();
    }
    finished_revision = inputs.revision();

    for (size_t i = engine->input_count(); i < endpoints.size(); ++i) {
      if (!endpoints[i].allocator.notify_shape) continue;
      notified_shape.clear();
      for (const Dim& dim : engine->ports()[i].type.shape) {
        notified_shape.push_back(executor.bindings().evaluate(dim));
      }
      drop_padding(engine->ports()[i], executor.bindings(), notified_shape);
      endpoints[i].allocator.notify_shape(notified_shape);
    }
  }

  std::shared_ptr<const Engine> engine;
  std::shared_ptr<void> weights_lease;
  std::vector<Endpoint> endpoints;
  InputShapes inputs;
  Executor executor;
  Log log;
  const Schedule* unchecked = nullptr;  ///< Of the latest run, if its status has not been read.
  std::optional<uint64_t> finished_revision;  ///< Of the inputs, if the latest run succeeded.
  Ints notified_shape;                        ///< Kept only so that a run allocates nothing.
};

Context::Context(std::shared_ptr<const Engine> engine, const ContextOptions& options)
    : state_(std::make_unique<State>(std::move(engine), options)) {}

Context::~Context() try {
  RunStatus& status = state_->executor.status();
  if (!status.collect()) return;
  const Faults faults = status.take();
  state_->log(Severity::error,
              faults.overflows.empty()
                  ? str("a run failed, and no later call reported it: {}", faults.error->what())
                  : str("a run gave wrong results, and no later call reported it: {} overflowed "
                        "float16",
                        state_->first_overflow(faults)));
} catch (const std::exception&) {
  return;  // There is no one left to tell.
}

const Engine& Context::engine() const { return *state_->engine; }

void Context::select_profile(int index, Stream stream) {
  if (index == selected_profile()) return;
  state_->inputs.check_profile(index);
  state_->executor.select_profile(index, stream);
  state_->inputs.select_profile(index);
}

int Context::selected_profile() const { return state_->inputs.selected_profile(); }

void Context::set_input_shape(int port, std::span<const int64_t> shape) {
  if (!state_->port(port).is_input) {
    fail(Fault::invalid_argument, "'{}' is an output, whose shape follows from the inputs",
         state_->port(port).name);
  }
  state_->inputs.set(port, shape);
}

void Context::set_address(int port, const void* address) {
  const Port& tensor = state_->port(port);
  const int64_t alignment = byte_size(tensor.type.dtype, 1);
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    fail(Fault::invalid_argument, "the address {} of '{}' is not aligned to its {}-byte elements",
         address, tensor.name, alignment);
  }
  state_->endpoints[port].address = const_cast<void*>(address);
}

const void* Context::address(int port) const {
  state_->port(port);
  return state_->endpoints[port].address;
}

void Context::set_output_allocator(int port, OutputAllocator allocator) {
  if (state_->port(port).is_input) {
    fail(Fault::invalid_argument, "'{}' is an input, and takes no allocator",
         state_->port(port).name);
  }
  if (state_->port(port).values && allocator.allocate) {
    fail(Fault::invalid_argument,
         "'{}' is a shape output, and takes a host address but no allocator",
         state_->port(port).name);
  }
  state_->endpoints[port].allocator = std::move(allocator);
}

std::vector<int> Context::unspecified_inputs() const {
  std::vector<int> unspecified;
  for (int input = 0; input < engine().input_count(); ++input) {
    if (!state_->inputs.is_specified(input, state_->endpoints)) unspecified.push_back(input);
  }
  return unspecified;
}

void Context::check_shapes() { state_->bind(); }

void Context::infer_shapes() { state_->write_shape_outputs(state_->bind()); }

Ints Context::shape(int port) {
  const Port& tensor = state_->port(port);
  const Bindings none;
  const Bindings* bindings = &none;
  if (tensor.is_input) {
    if (const Ints* given = state_->inputs.find(port)) return *given;
  } else if (unspecified_inputs().empty()) {
    bindings = &state_->bind();
    if (state_->finished_revision == state_->inputs.revision()) {
      bindings = &state_->executor.bindings();
    }
  }
  Ints sizes;
  for (const Dim& dim : tensor.type.shape)
    sizes.push_back(bindings->try_evaluate(dim).value_or(-1));
  drop_padding(tensor, *bindings, sizes);
  return sizes;
}

std::optional<size_t> Context::max_output_size(int port) {
  const Port& tensor = state_->port(port);
  return size_bound(tensor, unspecified_inputs().empty() ? state_->bind() : Bindings());
}

size_t Context::arena_size() { return state_->executor.arena_size(state_->bind()); }

void Context::set_arena(void* memory, size_t size) { state_->executor.memory().lend(memory, size); }

void Context::set_temporary_allocator(Allocator allocator) {
  state_->executor.memory().set_temporary_allocator(std::move(allocator));
}

DebugTensors& Context::debug_tensors() const { return state_->executor.debug_tensors(); }

LaunchOptions& Context::launch_options() { return state_->executor.launch_options(); }

void Context::set_poll(std::function<void()> poll) { state_->executor.set_poll(std::move(poll)); }

void Context::enqueue(Stream stream) { state_->run(stream, false); }

void Context::run(Stream stream) { state_->run(stream, true); }

void Context::synchronize(Stream stream) {
  engine().device().synchronize(stream);
  state_->report_earlier_runs(stream, true);
}

std::vector<LayerTime> Context::profile(Stream stream) {
  std::vector<LayerTime> times;
  state_->run(stream, true, &times);
  return times;
}

void Context::tune() {
  engine().weights().expect_weights();  // Over zeros, a wrong tactic would agree with a right one.
  state_->executor.tune(state_->bind());
}

std::vector<Layer> Context::layers() const { return state_->executor.layers(); }

}  // namespace tk
