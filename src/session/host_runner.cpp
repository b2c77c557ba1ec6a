#include "session/host_runner.h"

#include <algorithm>

#include "base/error.h"
#include "boundary/tensor.h"
#include "ir/in_place.h"
#include "session/engine_summary.h"

namespace tk::api {
namespace {

Tensor checked_input(const Port& port, const kiln::Tensor& given) {
  if (given.type() != to_public(port.type.dtype)) {
    fail(Fault::invalid_argument, "input '{}' is {}, but the model takes {}; convert it first",
         port.name, given.type(), port.type.dtype);
  }
  try {
    return from_public(given).aligned();
  } catch (const Error& error) {
    fail(error.fault(), "input '{}': {}", port.name, error.what());
  }
}

/// In the engine's order.
std::vector<Tensor> checked_inputs(const Engine& engine, const kiln::Tensors& given) {
  std::vector<const kiln::Tensor*> by_port(engine.input_count());
  for (const auto& [name, tensor] : given) {
    const int port = input_named(engine, name);
    if (by_port[port]) fail(Fault::invalid_argument, "input '{}' is given twice", name);
    by_port[port] = &tensor;
  }

  std::vector<Tensor> inputs;
  std::vector<std::string> missing;
  for (size_t i = 0; i < by_port.size(); ++i) {
    const Port& port = engine.ports()[i];
    if (by_port[i]) {
      inputs.push_back(checked_input(port, *by_port[i]));
    } else {
      missing.push_back(str("'{}' ({})", port.name, port.type));
    }
  }
  if (missing.size() == 1) fail(Fault::invalid_argument, "input {} is missing", missing[0]);
  if (!missing.empty()) fail(Fault::invalid_argument, "inputs {} are missing", join(missing));
  return inputs;
}

bool within(const Bounds& bounds, const Ints& values) {
  if (values.size() != bounds.min.size()) return false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < bounds.min[i] || values[i] > bounds.max[i]) return false;
  }
  return true;
}

bool fits(const Profile& profile, const Engine& engine, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = engine.ports()[i].name;
    if (!within(profile.shapes.at(name), inputs[i].shape())) return false;
    if (const auto bounds = profile.values.find(name); bounds != profile.values.end()) {
      Ints values(inputs[i].size());
      for (int64_t k = 0; k < inputs[i].size(); ++k) values[k] = inputs[i].integer(k);
      if (!within(bounds->second, values)) return false;
    }
  }
  return true;
}

/// The first that fits. If none does, the first of all: its check then names what is wrong.
int choose_profile(const Engine& engine, const std::vector<Tensor>& inputs) {
  const std::vector<Profile>& profiles = engine.file().profiles;
  for (size_t i = 0; profiles.size() > 1 && i < profiles.size(); ++i) {
    if (fits(profiles[i], engine, inputs)) return static_cast<int>(i);
  }
  return 0;
}

}  // namespace

int input_named(const Engine& engine, const std::string& name) {
  const std::optional<int> port = engine.find_port(name);
  if (!port || !engine.ports()[*port].is_input) {
    fail(Fault::invalid_argument, "the model has no input '{}'; its inputs are: {}", name,
         list_ports(engine, true));
  }
  return *port;
}

HostRunner::HostRunner(const std::shared_ptr<const Engine>& engine, const ContextOptions& options,
                       std::optional<int> ordinal)
    : engine_(*engine),
      device_(engine->device()),
      context_(engine, options),
      own_stream_(device_.create_stream()),
      stream_(own_stream_.get()),
      order_(device_, ordinal),
      slots_(engine->ports().size()),
      updated_inputs_(updated_inputs(*engine->file().graph)) {
  for (int port = engine_.input_count(); port < std::ssize(slots_); ++port) {
    context_.set_output_allocator(
        port, {.allocate = [this, port](size_t size, Stream) { return reserve(port, size); },
               .notify_shape = [this, port](const Ints& shape) { slots_[port].shape = shape; }});
  }
}

void* HostRunner::reserve(int port, size_t size) {
  Slot& slot = slots_[port];
  if (slot.lent) return slot.lent;
  if (!slot.memory || size > slot.capacity) {
    // Half as much again, or a decoder's cache would be allocated anew for each token.
    const size_t capacity = std::max({size, slot.capacity + slot.capacity / 2, size_t{1}});
    slot = {.shape = slot.shape};
    slot.memory = device_.allocate(capacity);
    slot.capacity = capacity;
  }
  return slot.memory.get();
}

void HostRunner::protect_inputs() {
  struct Extent {
    uintptr_t begin, end;
  };
  const auto extent_of = [&](int port, const void* address) {
    const auto begin = reinterpret_cast<uintptr_t>(address);
    return Extent{begin, address == nullptr ? begin : begin + size_of(port)};
  };
  const int first = engine_.input_count();
  std::vector<Extent> outputs;
  for (int port = first; port < std::ssize(slots_); ++port)
    outputs.push_back(extent_of(port, slots_[port].lent));

  for (int input = 0; input < first; ++input) {
    const void* const address = context_.address(input);
    const Extent own = extent_of(input, address);
    for (size_t i = 0; i < outputs.size() && !engine_.ports()[input].is_shape_input; ++i) {
      if (std::max(own.begin, outputs[i].begin) >= std::min(own.end, outputs[i].end)) continue;
      const size_t output = first + i;
      if (updated_inputs_[i] == input && own.begin == outputs[i].begin &&
          slots_[input].shape == slots_[output].shape &&
          engine_.ports()[input].format.is_linear() && engine_.ports()[output].format.is_linear()) {
        continue;
      }
      slots_[input].lent = nullptr;
      void* const copy = reserve(input, size_of(input));
      device_.copy(copy, address, size_of(input), Direction::within_device, stream_);
      context_.set_address(input, copy);
      break;
    }
  }
}

void HostRunner::begin(Stream stream) {
  stream_ = stream;
  order_.enter(stream);
  for (Slot& slot : slots_) slot.lent = nullptr;
}

void HostRunner::set_inputs(const kiln::Tensors& inputs) {
  begin(own_stream_.get());
  place(checked_inputs(engine_, inputs));
}

void HostRunner::set_inputs(const std::vector<kiln::InputView>& inputs,
                            std::optional<Stream> stream) {
  begin(stream.value_or(own_stream_.get()));
  kiln::Tensors views;
  for (const auto& [name, type, shape, data, on_gpu] : inputs) {
    const int port = input_named(engine_, name);
    const size_t size = byte_size(from_public(type), element_count(shape));
    views.push_back({name, kiln::Tensor::view(type, shape, data, size)});
    if (!on_gpu) continue;
    if (device_.is_host()) {
      fail(Fault::invalid_argument, "input '{}' is on a GPU, but the session runs on the CPU",
           name);
    }
    // This refuses a misaligned address, which `checked_inputs` would mend by reading it.
    context_.set_address(port, data);
    if (engine_.ports()[port].is_shape_input && data) {
      const Tensor values(from_public(type), shape);
      device_.copy(values.bytes().mutable_data(), data, size, Direction::to_host, stream_);
      views.back().tensor = to_public(values);
    } else {
      slots_[port].lent = const_cast<void*>(data);
    }
  }
  place(checked_inputs(engine_, views));
  views_ = std::move(views);
}

void HostRunner::place(std::vector<Tensor> inputs) {
  inputs_ = std::move(inputs);
  const int profile = choose_profile(engine_, inputs_);
  if (profile != context_.selected_profile()) context_.select_profile(profile);

  for (int port = 0; port < engine_.input_count(); ++port) {
    const Bytes& bytes = inputs_[port].bytes();
    context_.set_input_shape(port, inputs_[port].shape());
    slots_[port].shape = inputs_[port].shape();
    const bool readable =
        device_.is_host() || engine_.ports()[port].is_shape_input || slots_[port].lent;
    if (bytes.size() > 0 && readable) {
      context_.set_address(port, bytes.data());
      continue;
    }
    void* const memory = reserve(port, bytes.size());
    if (bytes.size() > 0) {
      device_.copy(memory, bytes.data(), bytes.size(), Direction::to_device, stream());
    }
    context_.set_address(port, memory);
  }
}

size_t HostRunner::size_of(int port) const {
  return byte_size(engine_.ports()[port].type.dtype, element_count(slots_[port].shape));
}

/// The others pass through our buffers: their shapes come too late, or they are written in whole
/// words, which may pass the end of the caller's memory.
bool HostRunner::is_direct(int port) const {
  const Port& output = engine_.ports()[port];
  return !output.is_data_dependent && bit_width(output.type.dtype) >= 8;
}

void* HostRunner::ask(const kiln::OutputMemory& memory, int port) const {
  void* const given = memory(port - engine_.input_count(), slots_[port].shape);
  if (!given && size_of(port) > 0) {
    fail(Fault::out_of_memory, "output '{}' was given no memory", engine_.ports()[port].name);
  }
  return given;
}

void HostRunner::lend_direct_outputs(const kiln::OutputMemory& memory) {
  for (int port = engine_.input_count(); port < std::ssize(slots_); ++port) {
    if (!is_direct(port)) continue;
    slots_[port].shape = context_.shape(port);
    slots_[port].lent = ask(memory, port);
  }
  protect_inputs();
}

void HostRunner::copy_output(const kiln::OutputMemory& memory, int port, Direction direction) {
  void* const to = ask(memory, port);
  if (size_of(port) == 0) return;
  device_.copy(to, slots_[port].memory.get(), size_of(port), direction, stream_);
}

void HostRunner::run_in_order() {
  try {
    context_.run(stream_);
  } catch (...) {
    order_.leave(stream_);  // A run that is cancelled leaves work in flight.
    throw;
  }
}

kiln::Tensors HostRunner::run() {
  const int first = engine_.input_count();
  kiln::Tensors outputs(slots_.size() - first);
  // A later `enqueue` must not write to what the caller then owns.
  const auto take_back = [first](std::vector<Slot>* slots) {
    for (Slot& slot : std::span(*slots).subspan(first)) slot.lent = nullptr;
  };
  const std::unique_ptr<std::vector<Slot>, decltype(take_back)> until_the_end(&slots_, take_back);
  run_into([&](size_t output, const kiln::Shape& shape) {
    const Port& port = engine_.ports()[first + output];
    const Tensor tensor(port.type.dtype, shape);
    outputs[output] = {port.name, to_public(tensor)};
    return tensor.bytes().mutable_data();
  });
  return outputs;
}

void HostRunner::run_into(const kiln::OutputMemory& memory) {
  const bool in_place = device_.is_host();
  if (in_place) lend_direct_outputs(memory);
  run_in_order();
  for (int port = engine_.input_count(); port < std::ssize(slots_); ++port) {
    if (!in_place || !is_direct(port)) copy_output(memory, port, Direction::to_host);
  }
  device_.synchronize(stream_);
}

void HostRunner::synchronize() {
  begin(own_stream_.get());
  context_.synchronize(stream_);
}

void HostRunner::enqueue_into(const kiln::OutputMemory& memory) {
  lend_direct_outputs(memory);
  try {
    enqueue();
    for (int port = engine_.input_count(); port < std::ssize(slots_); ++port) {
      if (!is_direct(port)) copy_output(memory, port, Direction::within_device);
    }
  } catch (...) {
    order_.leave(stream_);
    throw;
  }
  order_.leave(stream_);
}

kiln::Tensors HostRunner::rerun_afresh() {
  const std::vector<std::byte> nans(size_t{1} << 20, std::byte{0xff});
  const auto spoil = [&](void* memory, size_t size) {
    for (size_t done = 0; done < size; done += nans.size()) {
      device_.copy(static_cast<std::byte*>(memory) + done, nans.data(),
                   std::min(nans.size(), size - done), Direction::to_device, stream_);
    }
  };
  for (const Slot& slot : std::span(slots_).subspan(engine_.input_count()))
    spoil(slot.memory.get(), slot.capacity);
  const size_t size = context_.arena_size();
  const DeviceMemory arena = device_.allocate(size);
  spoil(arena.get(), size);
  context_.set_arena(arena.get(), size);
  const auto take_back = [](Context* context) { context->set_arena(nullptr, 0); };
  const std::unique_ptr<Context, decltype(take_back)> until_the_end(&context_);
  run_in_order();
  return read_outputs();
}

kiln::Tensors HostRunner::read_outputs() {
  kiln::Tensors outputs;
  for (size_t i = engine_.input_count(); i < slots_.size(); ++i) {
    const Port& port = engine_.ports()[i];
    const Tensor tensor(port.type.dtype, slots_[i].shape);
    if (tensor.size() > 0) {
      device_.copy(tensor.bytes().mutable_data(), slots_[i].memory.get(), tensor.bytes().size(),
                   Direction::to_host, stream());
    }
    outputs.push_back({port.name, to_public(tensor)});
  }
  device_.synchronize(stream());
  return outputs;
}

void HostRunner::tune() {
  // Only a run tells the sizes that depend on data.
  if (!engine_.is_capturable()) context_.run(stream());
  device_.synchronize(stream());
  context_.tune();
}

size_t HostRunner::io_size() const {
  size_t total = 0;
  for (int port = 0; port < std::ssize(slots_); ++port) total += size_of(port);
  return total;
}

}  // namespace tk::api
