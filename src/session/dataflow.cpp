#include "session/dataflow.h"

#include <map>

#include "boundary/tensor.h"
#include "eval/loops.h"
#include "runtime/schedule.h"
#include "session/engine_summary.h"

namespace tk::api {
namespace {

using kiln::TensorUse;
using Place = TensorUse::Place;

TensorUse dense(Place place, const Type& type, std::vector<size_t> producers = {}) {
  return {.place = place,
          .type = to_public(type.dtype),
          .shape = static_sizes(type.shape),
          .order = host::all_axes(type.shape.size()),
          .producers = std::move(producers)};
}

/// Walks the schedule in the order in which `list_layers` lists it.
class Tracer {
 public:
  Tracer(const Engine& engine, std::span<const Layer> layers, kiln::Inspection& inspection)
      : engine_(engine), layers_(layers), inspection_(inspection) {}

  void run() {
    const Subgraph& main = engine_.schedule().main;
    for (size_t i = 0; i < engine_.ports().size(); ++i) {
      const Port& port = engine_.ports()[i];
      TensorUse use = dense(port.is_input ? Place::input : Place::output, port.type);
      use.name = port.name;
      if (!port.is_input) {
        inspection_.outputs.push_back(use);
      } else if (const auto slot = main.inputs[i]) {
        slots_[*slot] = use;
      }
    }
    walk(main, std::nullopt);
  }

 private:
  /// What is known of one buffer of a stage.
  struct Contents {
    std::vector<size_t> writers;
    std::optional<size_t> block;
  };

  void walk(const Subgraph& subgraph, std::optional<size_t> parent) {
    for (const Step& step : subgraph.steps) {
      if (step.node) {
        inspection_.layers.at(next_).parent = parent;
        visit_host_step(step, next_++);
      }
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        visit_launch(*launch, parent);
      } else if (const auto* deliver = std::get_if<Deliver>(&step.action)) {
        inspection_.outputs[deliver->output].producers = slots_[deliver->slot].producers;
      }
    }
  }

  void visit_launch(const Launch& launch, std::optional<size_t> parent) {
    std::map<int, Contents> buffers;
    for (; next_ < layers_.size() && layers_[next_].stage == launch.stage; ++next_) {
      kiln::InspectedLayer& layer = inspection_.layers[next_];
      layer.parent = parent;
      for (const Access& read : layers_[next_].reads) {
        Contents& contents = buffers[read.buffer];
        TensorUse& use = layer.reads.emplace_back(use_of(read, launch, contents));
        if (read.home != Access::Home::input) use.producers = contents.writers;
      }
      for (const Access& write : layers_[next_].writes) {
        Contents& contents = buffers[write.buffer];
        // The parts of a concatenation add up, and a layer that works in place replaces all.
        if (write.touched == write.size) contents.writers.clear();
        contents.writers.push_back(next_);
        layer.writes.push_back(use_of(write, launch, contents));
        if (write.home == Access::Home::output) {
          publish(launch.results.at(write.port), layer.writes.back(), contents.writers);
        }
      }
    }
  }

  TensorUse use_of(const Access& access, const Launch& launch, Contents& contents) {
    TensorUse use{.place = Place::weights};
    if (access.home == Access::Home::input) {
      use = slots_[launch.inputs.at(access.port)];
    } else if (access.home == Access::Home::output) {
      const std::optional<int> output = launch.results.at(access.port).output;
      use.place = output ? Place::output : Place::temporary;
      if (output) use.name = inspection_.outputs[*output].name;
    } else if (access.home == Access::Home::arena) {
      if (!contents.block) {
        contents.block = inspection_.arena.size();
        inspection_.arena.push_back({access.offset, access.size, next_});
      }
      inspection_.arena[*contents.block].last = next_;
      use = {.place = Place::arena, .block = contents.block};
    }
    use.type = to_public(access.dtype);
    use.shape = access.shape;
    use.order = access.order;
    use.bytes = access.touched;
    return use;
  }

  void publish(const Launch::Result& result, TensorUse use, const std::vector<size_t>& writers) {
    use.producers = writers;
    slots_[result.slot] = use;
    if (result.output) inspection_.outputs[*result.output].producers = writers;
  }

  void visit_host_step(const Step& step, size_t index) {
    std::vector<TensorUse>& reads = inspection_.layers[index].reads;
    const auto read_scalar = [&](const Scalar& scalar) {
      if (!scalar.known) reads.push_back(slots_[scalar.slot]);
    };
    if (const auto* read = std::get_if<Read>(&step.action)) {
      reads.push_back(slots_[read->slot]);
    } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
      read_scalar(branch->condition);
      visit_call(*step.node, *branch, {&branch->then_subgraph, &branch->else_subgraph}, index);
    } else if (const auto* loop = std::get_if<Loop>(&step.action)) {
      read_scalar(loop->limit);
      read_scalar(loop->proceed);
      visit_call(*step.node, *loop, {&loop->body}, index);
    }
  }

  /// Arguments pass through the step, and results come from whatever gave them inside.
  void visit_call(const Node& node, const Invocation& call,
                  std::initializer_list<const Subgraph*> callees, size_t index) {
    for (const auto& slot : call.arguments) {
      if (slot) inspection_.layers[index].reads.push_back(slots_[*slot]);
    }
    for (size_t i = 0; i < call.results.size(); ++i) {
      slots_[call.results[i]] = dense(Place::temporary, layers_[index].outputs.at(i));
    }
    for (const Subgraph* callee : callees) {
      for (size_t i = 0; i < callee->inputs.size(); ++i) {
        // A body's first input is the trip, which has the type of the limit.
        const Type& type = node.inputs.at(node.op == Op::loop && i == 0 ? 0 : i + 1).type();
        if (const auto slot = callee->inputs[i])
          slots_[*slot] = dense(Place::temporary, type, {index});
      }
      walk(*callee, index);
      for (size_t i = 0; i < call.results.size(); ++i) {
        const std::vector<size_t>& inner = slots_[callee->outputs.at(i)].producers;
        std::vector<size_t>& producers = slots_[call.results[i]].producers;
        producers.insert(producers.end(), inner.begin(), inner.end());
      }
    }
    for (const Slot slot : call.results) {
      if (slots_[slot].producers.empty()) slots_[slot].producers = {index};
    }
  }

  const Engine& engine_;
  std::span<const Layer> layers_;
  kiln::Inspection& inspection_;
  std::map<Slot, TensorUse> slots_;
  size_t next_ = 0;
};

}  // namespace

void trace_dataflow(const Engine& engine, std::span<const Layer> layers,
                    kiln::Inspection& inspection) {
  Tracer(engine, layers, inspection).run();
}

}  // namespace tk::api
