// Reads an engine whose checksums have been made right, loads it onto the CPU and runs it.

#include <algorithm>
#include <cstring>

#include "cpu/cpu_device.h"
#include "format/seal.h"
#include "fuzz/attempt.h"
#include "runtime/context.h"

namespace tk {
namespace {

constexpr int64_t kMaxElements = 1 << 10;

/// A valid engine may ask for any amount of time and memory, which is no finding.
bool is_small(const Graph& graph, const Bindings& bindings) {
  for (const Node* node : graph.nodes()) {
    if (node->op == Op::loop) return false;
    for (const Type& type : node->types) {
      int64_t count = 1;
      for (const Dim& dim : type.shape) {
        count *= std::clamp<int64_t>(bindings.substitute(dim).range().high, 1, kMaxElements);
        if (count >= kMaxElements) return false;
      }
    }
    for (const auto& [name, data] : node->attributes) {
      const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&data);
      if (inner != nullptr && !is_small(**inner, bindings)) return false;
      const auto* ints = std::get_if<Ints>(&data);
      if (name == "kernel" && ints != nullptr && element_count(*ints) > kMaxElements) return false;
    }
  }
  return true;
}

void run(const std::shared_ptr<const Engine>& engine) {
  Context context(engine, {.arena = ArenaStrategy::on_demand});
  Bindings bindings;
  for (int i = 0; i < engine->input_count(); ++i) {
    const Port& port = engine->ports()[i];
    const Ints& shape = engine->file().profiles[0].shapes.at(port.name).opt;
    context.set_input_shape(i, shape);
    // Inputs that share a symbol may disagree, which only `enqueue` refuses.
    if (element_count(shape) >= kMaxElements) return;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (const auto symbol = port.type.shape[axis].symbol_id())
        bindings.bind(*symbol, shape[axis]);
    }
  }
  if (!is_small(*engine->file().graph, bindings)) return;

  std::vector<Bytes> memory;
  const auto allocate = [&](size_t size, Stream /*stream*/) {
    return std::memset(memory.emplace_back(Bytes::allocate(size)).mutable_data(), 1, size);
  };
  for (int i = 0; i < std::ssize(engine->ports()); ++i) {
    const Port& port = engine->ports()[i];
    if (port.is_input) {
      const size_t size = byte_size(port.type.dtype, element_count(context.shape(i)));
      context.set_address(i, allocate(size, nullptr));
    } else {
      context.set_output_allocator(i, {allocate});
    }
  }
  context.enqueue(nullptr);
}

void exercise(std::string_view file) {
  if (file.size() < kEngineHeaderSize) return;
  uint64_t graph_size = 0;
  std::memcpy(&graph_size, file.data() + 16, sizeof graph_size);
  const EngineFile contents = read_engine(seal(file.substr(kEngineHeaderSize), graph_size));
  const auto engine = std::make_shared<Engine>(contents, open_cpu_device({.threads = 1}));
  engine->layers();
  run(engine);
}

}  // namespace
}  // namespace tk

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return tk::attempt([&] { tk::exercise({data, size}); });
}
