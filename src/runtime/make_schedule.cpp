#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "format/ports.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "runtime/placement.h"
#include "runtime/schedule.h"

namespace tk {
namespace {

/// What the subgraphs of one schedule share while they are made.
struct Scheduling {
  Device& device;
  /// Called for each plugin, in the order of the stages.
  std::function<std::shared_ptr<PluginModule>(const Node&)> plugins;
  Schedule schedule;
  std::vector<bool> is_bound;  ///< For each symbol, at the step that is being added.
  std::vector<bool> is_given;  ///< Whether the engine's inputs bind it.
};

/// Copies one round's device work into a graph of its own.
class StageGraph {
 public:
  StageGraph(const Graph& whole, const Placement& placement, const KnownInputs& known)
      : graph_(whole.relative()), placement_(placement), known_(known) {}

  void add(const Node& node) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(copy_of(input));
    graph_->set_origin(node.origin);
    for (const Value copy : graph_->add(node.op, std::move(inputs), node.attributes).results()) {
      copies_[node.first_value + copy.port()] = copy;
    }
  }

  void add_output(std::string name, Value value) {
    graph_->add_output(std::move(name), copy_of(value));
  }

  const std::shared_ptr<Graph>& graph() const { return graph_; }
  /// The values of the whole graph that became inputs.
  const Values& imports() const { return imports_; }

 private:
  Value copy_of(Value value) {
    if (const auto found = copies_.find(value.id()); found != copies_.end()) return found->second;
    if (!placement_.is_repeated(value)) {
      imports_.push_back(value);
      graph_->set_origin({});
      const std::string name =
          value.is(Op::input) ? value.attributes().text("name") : str("%{}", value.id());
      copies_[value.id()] = graph_->add_input(name, value.type());
    } else if (value.is(Op::input)) {
      graph_->set_origin({});
      copies_[value.id()] = materialize(known_.at(value.id()), value.type());
    } else {
      add(value.node());
    }
    return copies_.at(value.id());
  }

  Value materialize(const KnownInput& input, const Type& type) const {
    if (const auto* tensor = std::get_if<Tensor>(&input)) return constant(*graph_, *tensor);
    const Dims& values = std::get<Dims>(input);
    return cast(reshape(dims_tensor(*graph_, values, {std::ssize(values)}), type.shape),
                type.dtype);
  }

  std::shared_ptr<Graph> graph_;
  const Placement& placement_;
  const KnownInputs& known_;
  std::unordered_map<int, Value> copies_;
  Values imports_;
};

/// Makes the subgraph of one graph.
///
/// It also proves what keeps a run inside its buffers, whatever an engine file holds: a symbol is
/// bound before it is used, and keeps its value for as long as a tensor of that size exists.
class RoutineMaker {
 public:
  enum class Role { main, branch, body };

  RoutineMaker(Scheduling& shared, const Graph& graph, Role role, KnownInputs known = {})
      : shared_(shared), graph_(graph), role_(role), known_(std::move(known)) {}

  /// `declared` has the shapes that the subgraph is called with.
  Subgraph make(const Values& declared) {
    for (const Value input : declared) expect(input.shape(), subgraph_.input_sizes);
    if (role_ == Role::main) {
      add_shape_reads();
      shared_.is_given = shared_.is_bound;
    }

    for (const Node* node : graph_.nodes()) {
      if (node->op == Op::draw) add_draw(*node);
    }
    const Placement placement(graph_, known_, shared_.is_bound);
    const std::vector<std::vector<Export>> exports = find_exports(placement);
    for (size_t round = 0; round < exports.size(); ++round) {
      add_launch(placement, placement.rounds()[round].device_nodes, exports[round]);
      for (const Node* node : placement.rounds()[round].host_steps) add_host_step(*node);
    }
    add_outputs();
    for (const Value input : graph_.inputs()) {
      const auto found = slots_.find(input.id());
      subgraph_.inputs.push_back(found == slots_.end() ? std::nullopt
                                                       : std::optional(found->second));
    }

    place_requirements();
    place_releases();
    for (const auto& [symbol, step] : binders_) shared_.is_bound[symbol] = false;
    return std::move(subgraph_);
  }

 private:
  /// A value that a stage must write to memory.
  struct Export {
    Value value;
    std::optional<int> output;
  };

  static constexpr int kOnEntry = -1;

  // Symbols.

  void use(const Dim& dim) const {
    for_each_variable(dim, [&](const Atom& symbol) {
      if (!shared_.is_bound[symbol.id]) {
        fail(Fault::invalid_model, "the engine is malformed: nothing gives the size '{}' a value",
             symbol.name);
      }
    });
  }

  void expect(const Dims& dims, Expectations& into, int step = kOnEntry) {
    for (const Dim& dim : dims) {
      const auto symbol = dim.symbol_id();
      const bool binds = symbol && !shared_.is_bound[*symbol];
      if (binds) {
        shared_.is_bound[*symbol] = true;
        binders_[*symbol] = step;
      }
      use(dim);
      into.push_back({dim, binds});
    }
  }

  void add_shape_reads() {
    for (const Node* node : graph_.nodes()) {
      const Value input = input_read_by(*node);
      if (!input) continue;
      const Dims& symbols = node->attributes.dims("symbols");
      const auto position = std::ranges::find(graph_.inputs(), input) - graph_.inputs().begin();
      ShapeRead read{.input = static_cast<int>(position), .node = node};
      expect(symbols, read.values);
      shared_.schedule.shape_reads.push_back(std::move(read));
      known_.try_emplace(input.id(), symbols);
    }
  }

  /// One whose symbols are never all bound concerns no node that runs.
  void place_requirements() {
    for (const Requirement& requirement : graph_.requirements()) {
      int step = kOnEntry;
      bool is_checkable = true;
      for_each_variable(requirement.holds, [&](const Atom& symbol) {
        is_checkable = is_checkable && shared_.is_bound[symbol.id];
        const auto found = binders_.find(symbol.id);
        if (found != binders_.end()) step = std::max(step, found->second);
      });
      if (!is_checkable) continue;
      auto& list = step == kOnEntry ? subgraph_.requirements : subgraph_.steps[step].requirements;
      list.push_back(&requirement);
    }
  }

  // Values.

  int next_step() const { return static_cast<int>(subgraph_.steps.size()); }

  Slot new_slot() {
    last_uses_[shared_.schedule.slot_count] = next_step();
    return shared_.schedule.slot_count++;
  }

  /// For the step that is being added.
  Slot slot_of(Value value) {
    const auto [found, is_new] = slots_.try_emplace(value.id());
    if (is_new) found->second = new_slot();
    last_uses_[found->second] = next_step();
    return found->second;
  }

  void place_releases() {
    for (const auto& [slot, step] : last_uses_) {
      if (step < next_step()) subgraph_.steps[step].releases.push_back(slot);
    }
  }

  const Tensor* constant_of(Value value) const {
    const auto found = known_.find(value.id());
    return found == known_.end() ? value.constant() : std::get_if<Tensor>(&found->second);
  }

  std::optional<Dim> known_scalar(Value value) const {
    const Tensor* tensor = constant_of(value);
    if (tensor != nullptr && !tensor->derivation()) return tensor->integer(0);
    if (value.is(Op::dims)) return value.attributes().dims("values").at(0);
    return std::nullopt;
  }

  Scalar scalar_of(Value value) {
    const std::optional<Dim> known = known_scalar(value);
    if (!known) return {.slot = slot_of(value), .dtype = value.dtype()};
    use(*known);
    return {.known = known};
  }

  // The inputs of host steps.

  static bool has_callees(const Node& step) { return step.op == Op::branch || step.op == Op::loop; }

  /// How many inputs come before the arguments.
  static size_t scalar_count(const Node& step) {
    if (!has_callees(step)) return 0;
    return step.op == Op::branch ? 1 : 2;
  }

  /// The input of `callee` that an input of the host step becomes. A body's first is the trip.
  static Value parameter(const Graph& callee, size_t position) {
    return callee.inputs().at(position - 1);
  }

  /// Whether the input of a host step is a constant that its subgraphs can hold themselves.
  bool is_inlined(const Node& step, size_t position) const {
    const Value value = step.inputs[position];
    if (!has_callees(step) || constant_of(value) == nullptr) return false;
    const auto takes_it = [&](std::string_view callee) {
      return parameter(*step.attributes.graph(callee), position).type() == value.type();
    };
    if (step.op == Op::branch) return takes_it("then") && takes_it("else");
    return position >= scalar_count(step) + step.attributes.integer("carried") && takes_it("body");
  }

  bool is_in_memory(const Node& step, size_t position) const {
    return position < scalar_count(step) ? !known_scalar(step.inputs[position])
                                         : !is_inlined(step, position);
  }

  // Stages.

  /// For each round.
  std::vector<std::vector<Export>> find_exports(const Placement& placement) const {
    std::vector<std::vector<Export>> exports(placement.rounds().size());
    std::vector<bool> is_exported(graph_.value_count());
    const auto need = [&](Value value) {
      const bool has_memory = is_host_step(value.op()) || value.is(Op::input);
      if ((has_memory && !placement.is_repeated(value)) || is_exported[value.id()]) return;
      is_exported[value.id()] = true;
      exports[placement.round_of(value)].push_back({value});
    };

    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const Value value = graph_.outputs()[i].value;
      if (role_ != Role::main) {
        if (role_ != Role::body || i > 0 || !known_scalar(value)) need(value);
      } else if (!is_host_step(value.op())) {
        is_exported[value.id()] = true;
        exports[placement.round_of(value)].push_back({value, i});
      }
    }
    for (int round = 0; round < std::ssize(exports); ++round) {
      for (const Node* node : placement.rounds()[round].device_nodes) {
        for (const Value input : node->inputs) {
          if (placement.round_of(input) < round && !placement.is_repeated(input)) need(input);
        }
      }
      for (const Node* step : placement.rounds()[round].host_steps) {
        for (size_t i = 0; i < step->inputs.size(); ++i) {
          if (is_in_memory(*step, i)) need(step->inputs[i]);
        }
      }
    }
    return exports;
  }

  /// Its module is still to be loaded.
  Stage stage_of(std::span<const Node* const> nodes, std::vector<Type> outputs) const {
    std::set<int> symbols;
    const auto note = [&](const Dim& dim) {
      use(dim);
      for_each_variable(dim, [&](const Atom& symbol) { symbols.insert(symbol.id); });
    };
    for (const Node* node : nodes) {
      for_each_dim(*node, note);
      if (node->op != Op::plugin) continue;
      for (const Value input : node->inputs) std::ranges::for_each(input.shape(), note);
    }
    return {.symbols = {symbols.begin(), symbols.end()}, .outputs = std::move(outputs)};
  }

  void add_stage(Stage stage, Launch launch) {
    if (std::ranges::all_of(stage.symbols, [&](int symbol) { return shared_.is_given[symbol]; })) {
      stage.is_certain = role_ == Role::main;
      stage.arena_bound = stage.module->arena_bound();
    }
    launch.stage = static_cast<int>(shared_.schedule.stages.size());
    shared_.schedule.stages.push_back(std::move(stage));
    subgraph_.steps.push_back({.action = std::move(launch)});
  }

  void add_launch(const Placement& placement, const std::vector<const Node*>& nodes,
                  const std::vector<Export>& exports) {
    if (exports.empty()) return;
    StageGraph stage(graph_, placement, known_);
    for (const Node* node : nodes) stage.add(*node);
    for (const auto& [value, output] : exports) {
      stage.add_output(output ? graph_.outputs()[*output].name : str("%{}", value.id()), value);
    }

    Launch launch{};
    for (const Value value : stage.imports()) launch.inputs.push_back(slot_of(value));
    for (const auto& [value, output] : exports) {
      const bool is_copy = slots_.contains(value.id());
      launch.results.push_back({is_copy ? new_slot() : slot_of(value), output});
    }
    std::vector<Type> types;
    for (const Output& output : stage.graph()->outputs()) types.push_back(output.value.type());
    Stage loaded = stage_of(stage.graph()->nodes(), std::move(types));
    loaded.module = shared_.device.load(stage.graph());
    add_stage(std::move(loaded), std::move(launch));
  }

  /// The first of the engine's outputs that is this result of a plugin, which writes it in place.
  std::optional<int> output_written_by_plugin(Value value) const {
    const auto found = std::ranges::find(graph_.outputs(), value, &Output::value);
    if (role_ != Role::main || !value.is(Op::plugin) || found == graph_.outputs().end()) return {};
    return static_cast<int>(found - graph_.outputs().begin());
  }

  void add_plugin(const Node& node) {
    if (!shared_.plugins) fail(Fault::unsupported, "{}: no plugins are loaded", node.origin);
    Stage stage = stage_of(std::array{&node}, node.types);
    std::shared_ptr<PluginModule> module = shared_.plugins(node);
    stage.plugin = module.get();
    stage.module = std::move(module);
    Launch launch{};
    for (const Value input : node.inputs) launch.inputs.push_back(slot_of(input));
    for (const Value result : node.results()) {
      launch.results.push_back({slot_of(result), output_written_by_plugin(result)});
    }
    add_stage(std::move(stage), std::move(launch));
  }

  void add_draw(const Node& node) {
    // Odd, so that the period is 2^64, and unrelated to the step between the elements of one draw.
    constexpr auto kStep = static_cast<int64_t>(0xd1342543de82ef95);
    const std::shared_ptr<Graph> next = graph_.relative();
    const Value last = next->add_input("state", node.types[0]);
    next->set_origin(node.origin);
    next->add_output("key", last + constant(*next, Tensor::of_integers(DType::u64, {}, {kStep})));

    Generator generator{.state = shared_.schedule.slot_count++};
    if (node.attributes.find("seed") != nullptr) generator.seed = node.attributes.integer("seed");
    shared_.schedule.generators.push_back(generator);
    add_stage({.module = shared_.device.load(next), .outputs = node.types},
              {.inputs = {generator.state}, .results = {{slot_of(node.result())}}});
    subgraph_.steps.push_back({.action = Remember{slot_of(node.result()), generator.state}});
  }

  // Host steps.

  Subgraph make_callee(const Node& step, std::string_view name, Role role) {
    const Graph& callee = *step.attributes.graph(name);
    KnownInputs known;
    for (size_t i = scalar_count(step); i < step.inputs.size(); ++i) {
      if (is_inlined(step, i)) known[parameter(callee, i).id()] = *constant_of(step.inputs[i]);
    }
    return RoutineMaker(shared_, callee, role, std::move(known)).make(callee.inputs());
  }

  /// After the callees, which must not see the symbols that the results bind.
  void connect(const Node& step, Invocation& call) {
    for (size_t i = scalar_count(step); i < step.inputs.size(); ++i) {
      const Value argument = step.inputs[i];
      call.arguments.push_back(is_inlined(step, i) ? std::nullopt
                                                   : std::optional(slot_of(argument)));
      for (const Dim& dim : argument.shape()) call.argument_sizes.push_back(dim);
    }
    for (const Value result : step.results()) {
      call.results.push_back(slot_of(result));
      expect(result.shape(), call.result_sizes, next_step());
    }
  }

  void add_host_step(const Node& node) {
    if (node.op == Op::plugin) return add_plugin(node);
    Step step{.node = &node};
    if (node.op == Op::debug) {
      step = {.action = Show{slot_of(node.inputs[0]), &node}};
      shared_.schedule.debug_nodes.push_back(&node);
    } else if (node.op == Op::read_dims) {
      Read& read = step.action.emplace<Read>(Read{.slot = slot_of(node.inputs[0])});
      expect(node.attributes.dims("symbols"), read.values, next_step());
    } else if (node.op == Op::branch) {
      Branch& branch = step.action.emplace<Branch>();
      branch.condition = scalar_of(node.inputs[0]);
      branch.then_subgraph = make_callee(node, "then", Role::branch);
      branch.else_subgraph = make_callee(node, "else", Role::branch);
      connect(node, branch);
    } else {
      Loop& loop = step.action.emplace<Loop>();
      loop.limit = scalar_of(node.inputs[0]);
      loop.proceed = scalar_of(node.inputs[1]);
      loop.carried = node.attributes.integer("carried");
      loop.body = make_callee(node, "body", Role::body);
      connect(node, loop);
    }
    subgraph_.steps.push_back(std::move(step));
  }

  void add_outputs() {
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const Value value = graph_.outputs()[i].value;
      if (role_ == Role::body && i == 0) {
        subgraph_.proceed = scalar_of(value);
        continue;
      }
      subgraph_.output_types.push_back(value.type());
      if (role_ != Role::main) {
        subgraph_.outputs.push_back(slot_of(value));
      } else if (is_host_step(value.op()) && output_written_by_plugin(value) != i) {
        subgraph_.steps.push_back({.action = Deliver{slot_of(value), i}});
      }
    }
  }

  Scheduling& shared_;
  const Graph& graph_;
  Role role_;
  KnownInputs known_;
  Subgraph subgraph_;
  std::unordered_map<int, Slot> slots_;      ///< By `Value::id()`.
  std::unordered_map<Slot, int> last_uses_;  ///< The step; past the last one for an output.
  std::unordered_map<int, int> binders_;     ///< The step that binds each symbol of this subgraph.
};

Schedule schedule_of(const Graph& graph, const Values& inputs, Scheduling shared) {
  shared.is_bound.resize(graph.symbols().size());
  shared.schedule.main = RoutineMaker(shared, graph, RoutineMaker::Role::main).make(inputs);
  return std::move(shared.schedule);
}

}  // namespace

Schedule make_schedule(const Graph& graph, const Values& inputs, Device& device,
                       const PluginLoader& plugins) {
  Scheduling shared{.device = device};
  if (plugins) shared.plugins = std::cref(plugins);
  return schedule_of(graph, inputs, std::move(shared));
}

Schedule make_schedule(const Graph& graph, const Values& inputs, Device& device,
                       const Schedule& earlier) {
  auto stage = earlier.stages.begin();
  const auto next_plugin = [&](const Node&) {
    stage = std::ranges::find_if(stage, earlier.stages.end(), &Stage::plugin);
    KILN_ASSERT(stage != earlier.stages.end());
    return std::static_pointer_cast<PluginModule>((stage++)->module);
  };
  return schedule_of(graph, inputs, {device, next_plugin, {.is_widened = true}});
}

}  // namespace tk
