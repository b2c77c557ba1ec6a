#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/pages.h"
#include "engine_generated.h"
#include "format/engine_file.h"
#include "format/engine_layout.h"
#include "format/ports.h"
#include "format/refit_table.h"
#include "ir/derivation.h"

namespace tk {
namespace {

using Positions = flatbuffers::Vector<uint32_t>;

[[noreturn]] void fail_unknown(std::string_view what, std::string_view name) {
  fail(Fault::unsupported,
       "the engine uses the {} '{}', which only a newer Tensorkiln knows; upgrade, or build it "
       "again from the model",
       what, name);
}

template <class Item>
const Item& item_at(const std::vector<Item>& items, uint64_t position, std::string_view what) {
  if (position >= items.size()) {
    fail(Fault::invalid_model, "{} {} is used where only {} exist", what, position, items.size());
  }
  return items[position];
}

/// Builds a graph from a buffer that FlatBuffers has verified, trusting none of its values.
class GraphReader {
 public:
  GraphReader(Bytes weights, size_t graph_size)
      : weights_(std::move(weights)), allowance_(kMaxExpansion * graph_size) {}

  EngineFile read(const stored::Engine& engine) {
    const auto graph = std::make_shared<Graph>();
    for (const stored::Symbol* symbol : *engine.symbols()) {
      if (symbol->low() > symbol->high() || symbol->low() < -Range::kUnbounded) {
        fail(Fault::invalid_model, "a symbol has the range {} to {}", symbol->low(),
             symbol->high());
      }
      symbols_.push_back(graph->new_symbol(text(symbol->name()), {symbol->low(), symbol->high()}));
    }
    for (const stored::Expression* expression : *engine.expressions()) {
      expressions_.push_back(read_expression(*expression));
    }
    for (const stored::Source* source : *engine.sources()) {
      sources_.push_back(std::make_shared<Source>(
          Source{text(source->name()), text(source->op_type()),
                 source->metadata() != nullptr ? text(source->metadata()) : ""}));
    }
    if (engine.refit()) read_refit(*engine.refit(), engine.settings()->strip(), *graph);
    read_graph(*engine.graph(), *graph);

    const stored::Settings& settings = *engine.settings();
    EngineFile file{
        .name = text(engine.name()),
        .settings = {.precision = read_dtype(settings.precision()),
                     .optimization_level = settings.optimization_level(),
                     .tf32 = settings.tf32(),
                     .cublas = settings.cublas(),
                     .cudnn = settings.cudnn(),
                     .workspace_limit = settings.workspace_limit(),
                     .shared_limit = std::max<size_t>(settings.shared_limit(), kLeastSharedLimit),
                     .profiling_verbosity = settings.profiling_verbosity(),
                     .max_aux_streams = settings.max_aux_streams(),
                     .max_tactics = settings.max_tactics(),
                     .tactics = read_tactics(settings),
                     .refit = read_refit_mode(settings),
                     .strip = settings.strip(),
                     .weight_streaming = settings.weight_streaming()},
        .graph = graph,
        .refit = refit_};
    if (engine.aliases() != nullptr) {
      for (const stored::Alias* alias : *engine.aliases()) {
        file.aliases[text(alias->output())] = text(alias->input());
      }
    }
    if (engine.metadata() != nullptr) {
      for (const stored::Property* property : *engine.metadata()) {
        file.metadata[text(property->key())] = text(property->value());
      }
    }
    for (const stored::Profile* profile : *engine.profiles()) {
      file.profiles.push_back({read_bounds(*profile->shapes()), read_bounds(*profile->values())});
    }
    if (engine.libraries() != nullptr) {
      for (const stored::Library* library : *engine.libraries()) {
        file.libraries.push_back(
            {text(library->name()), weights_.slice(library->offset(), library->size())});
      }
    }
    read_boundary(engine, file);
    return file;
  }

 private:
  /// Any number of tables may point at one long list, so a small file could ask for any amount of
  /// work. Ours share only short names.
  static constexpr size_t kMaxExpansion = 16;

  void spend(size_t bytes) {
    if (bytes > allowance_) fail(Fault::invalid_model, "it repeats its own contents too often");
    allowance_ -= bytes;
  }

  std::string text(const flatbuffers::String* stored) {
    spend(stored->size());
    return stored->str();
  }

  Ints read_ints(const flatbuffers::Vector<int64_t>* stored) {
    const size_t size = stored->size() * sizeof(int64_t);
    spend(size);
    Ints values(stored->size());
    // The verifier checks the alignment of a list's length, but not that of its elements.
    if (size != 0) std::memcpy(values.data(), stored->Data(), size);
    return values;
  }

  template <class Item>
  std::vector<Item> pick(const std::vector<Item>& items, const Positions* positions,
                         std::string_view what) {
    spend(positions->size() * sizeof(uint32_t));
    std::vector<Item> picked;
    picked.reserve(positions->size());
    for (const uint32_t position : *positions) picked.push_back(item_at(items, position, what));
    return picked;
  }

  DType read_dtype(const flatbuffers::String* stored) {
    const std::string name = text(stored);
    if (const auto dtype = parse_dtype(name)) return *dtype;
    fail_unknown("element type", name);
  }

  Dim read_expression(const stored::Expression& stored) {
    const std::string kind = text(stored.kind());
    const Dims operands = pick(expressions_, stored.operands(), "expression");
    if (kind == "constant") return stored.value();
    if (kind == "symbol") return item_at(symbols_, stored.value(), "symbol");
    if (kind == "product") return product(operands) * stored.value();
    if (kind == "sum") {
      Dim sum = stored.value();
      for (const Dim& operand : operands) sum = sum + operand;
      return sum;
    }
    const auto* operation = std::ranges::find(kStoredOperations, kind, &StoredOperation::name);
    if (operation == kStoredOperations.end()) fail_unknown("expression", kind);
    if (operands.size() != operation->operands) {
      fail(Fault::invalid_model, "the expression '{}' has {} operands", kind, operands.size());
    }
    return combine(operation->kind, operands);
  }

  Tensor read_tensor(const stored::Tensor& stored, bool is_stripped = false) {
    const DType dtype = read_dtype(stored.dtype());
    Ints shape = read_ints(stored.shape());
    const size_t size = byte_size(dtype, element_count(shape));
    return {dtype, std::move(shape),
            is_stripped ? Bytes::zeros(size) : weights_.slice(stored.offset(), size)};
  }

  Tensor read_constant(const stored::Tensor& stored) {
    if (stored.derived() == 0) return read_tensor(stored);
    if (!refit_) fail(Fault::invalid_model, "a tensor is derived from weights that are not listed");
    return item_at(refit_->derived, stored.derived() - 1, "derived tensor");
  }

  NamedWeights read_named(const stored::NamedWeights& stored) {
    NamedWeights named{.name = text(stored.name()),
                       .dtype = read_dtype(stored.dtype()),
                       .shape = read_ints(stored.shape()),
                       .is_from_onnx = stored.is_from_onnx(),
                       .is_listed = stored.is_listed()};
    for (const stored::WeightsUse* use : *stored.uses()) {
      spend(sizeof(uint32_t));
      named.uses.push_back({text(use->layer()), use->role()});
    }
    if (const Ints halves = read_ints(stored.required()); halves.size() == 2) {
      named.required = {static_cast<uint64_t>(halves[0]), static_cast<uint64_t>(halves[1])};
    }
    return named;
  }

  void read_refit(const stored::Refit& stored, bool is_stripped, const Graph& graph) {
    const auto table = std::make_shared<RefitTable>();
    for (const auto* named : *stored.weights()) table->weights.push_back(read_named(*named));
    const std::shared_ptr<Graph> recipes = graph.relative();
    read_graph(*stored.recipes(), *recipes);
    table->recipes = recipes;
    table->sources.assign(stored.sources()->begin(), stored.sources()->end());
    for (const stored::Tensor* tensor : *stored.derived()) {
      const auto position = static_cast<int>(table->derived.size());
      table->derived.push_back(
          as_source(read_tensor(*tensor, is_stripped), position, Freedom::full));
    }
    if (const auto* structure = stored.structure()) {
      table->structure.assign(structure->begin(), structure->end());
      std::ranges::sort(table->structure);
    }
    check_refit_table(*table);
    refit_ = table;
  }

  RefitMode read_refit_mode(const stored::Settings& settings) const {
    const auto mode = static_cast<RefitMode>(settings.refit());
    if (mode > RefitMode::individual) fail_unknown("kind of refit", str("{}", settings.refit()));
    if (refit_ ? mode == RefitMode::none : mode != RefitMode::none || settings.strip()) {
      fail(Fault::invalid_model, "its settings and its contents disagree on refitting");
    }
    return mode;
  }

  Attribute::Data read_data(const stored::Attribute& stored, const Graph& parent) {
    using stored::Data;
    switch (stored.data_type()) {
      case Data::Integer: return stored.data_as_Integer()->value();
      case Data::Real: return stored.data_as_Real()->value();
      case Data::Text: return text(stored.data_as_Text()->value());
      case Data::Integers: return read_ints(stored.data_as_Integers()->values());
      case Data::Expressions:
        return pick(expressions_, stored.data_as_Expressions()->positions(), "expression");
      case Data::Tensor: return read_constant(*stored.data_as_Tensor());
      case Data::Graph: {
        std::shared_ptr<Graph> graph = parent.relative();
        read_graph(*stored.data_as_Graph(), *graph);
        return graph;
      }
      default: fail_unknown("kind of attribute", text(stored.name()));
    }
  }

  Values read_node(const stored::Node& stored, const Values& values, Graph& graph) {
    const std::string name = text(stored.op());
    const std::optional<Op> op = parse_op(name);
    if (!op) fail_unknown("primitive", name);
    Attributes attributes;
    for (const stored::Attribute* attribute : *stored.attributes()) {
      attributes.set(text(attribute->name()), read_data(*attribute, graph));
    }
    graph.set_origin(pick(sources_, stored.origin(), "source"));
    try {
      return graph.add(*op, pick(values, stored.inputs(), "value"), std::move(attributes))
          .results();
    } catch (const Error& error) {
      fail(Fault::invalid_model, "node {} ({}): {}", graph.nodes().size(), name, error.what());
    }
  }

  void read_graph(const stored::Graph& stored, Graph& graph) {
    // The stored requirements go first to keep their order, and so which one an error reports.
    // Any that a file leaves out come back with the nodes that need them.
    for (const stored::Requirement* requirement : *stored.requirements()) {
      graph.set_origin(pick(sources_, requirement->origin(), "source"));
      graph.require(item_at(expressions_, requirement->holds(), "expression"),
                    text(requirement->message()),
                    pick(expressions_, requirement->values(), "expression"));
    }
    Values values;
    for (const stored::Node* node : *stored.nodes()) {
      const Values results = read_node(*node, values, graph);
      values.insert(values.end(), results.begin(), results.end());
    }
    for (const stored::Output* output : *stored.outputs()) {
      std::optional<Dim> rank;
      if (const auto position = output->rank())
        rank = item_at(expressions_, *position, "expression");
      graph.add_output(text(output->name()), item_at(values, output->value(), "value"), rank);
    }
  }

  static TacticChoices read_tactics(const stored::Settings& settings) {
    TacticChoices choices;
    if (settings.tactics() == nullptr) return choices;
    for (const stored::Choice* choice : *settings.tactics()) {
      choices[{choice->key_low(), choice->key_high()}] = {choice->fastest(), choice->own(),
                                                          choice->milliseconds()};
    }
    return choices;
  }

  void read_boundary(const stored::Engine& engine, EngineFile& file) {
    if (const Positions* ports = engine.shape_outputs()) {
      file.shape_outputs.insert(ports->begin(), ports->end());
    }
    if (engine.formats() == nullptr) return;
    for (const stored::Format* format : *engine.formats()) {
      const std::string name = text(format->name());
      const auto found = std::ranges::find(tensor_formats(), name, &TensorFormat::name);
      if (found == tensor_formats().end()) fail_unknown("tensor format", name);
      file.formats[format->port()] = *found;
    }
  }

  std::map<std::string, Bounds> read_bounds(
      const flatbuffers::Vector<flatbuffers::Offset<stored::Bounds>>& stored) {
    std::map<std::string, Bounds> by_input;
    for (const stored::Bounds* bounds : stored) {
      by_input[text(bounds->input())] = {read_ints(bounds->min()), read_ints(bounds->opt()),
                                         read_ints(bounds->max())};
    }
    return by_input;
  }

  Bytes weights_;
  size_t allowance_;
  Dims symbols_;
  Dims expressions_;
  Origin sources_;
  std::shared_ptr<const RefitTable> refit_;
};

void check_input(const Port& input, const Profile& profile) {
  const auto shapes = profile.shapes.find(input.name);
  if (shapes == profile.shapes.end()) {
    fail(Fault::invalid_model, "a profile leaves out input '{}'", input.name);
  }
  const Bounds& bounds = shapes->second;
  const Shape& shape = input.type.shape;
  check_bounds(bounds, shape.size(), str("the shapes of input '{}'", input.name));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Range range = shape[axis].range();
    if ((!shape[axis].is_constant() && !shape[axis].symbol_id()) ||
        bounds.min[axis] < std::max<int64_t>(range.low, 0) || bounds.max[axis] > range.high) {
      fail(Fault::invalid_model, "input '{}' of type {} cannot take shapes from {} to {}",
           input.name, input.type, bounds.min, bounds.max);
    }
  }
  if (const auto values = profile.values.find(input.name); values != profile.values.end()) {
    check_bounds(values->second, element_count(bounds.min),
                 str("the values of input '{}'", input.name));
  }
}

void check_inputs(const EngineFile& file) {
  if (file.profiles.empty()) fail(Fault::invalid_model, "it has no profile");
  std::set<std::string> names;
  for (const Port& port : ports_of(file)) {
    if (!port.is_input) break;
    if (!names.insert(port.name).second) {
      fail(Fault::invalid_model, "two inputs are named '{}'", port.name);
    }
    for (const Profile& profile : file.profiles) check_input(port, profile);
  }
}

EngineFile read_contents(const Bytes& bytes, uint64_t graph_size) {
  Bytes graph = bytes.slice(kEngineHeaderSize, graph_size);
  if (reinterpret_cast<uintptr_t>(graph.data()) % alignof(int64_t) != 0) {
    graph = Bytes::copy(graph.data(), graph.size());
  }
  const auto* data = reinterpret_cast<const uint8_t*>(graph.data());
  // A level of nesting is a graph, a node and an attribute; a table takes at least four bytes.
  constexpr int kMaxDepth = 3 * (kMaxStoredNesting + 1) + 2;
  const auto verify = [&] {
    flatbuffers::Verifier verifier(data, graph_size, kMaxDepth, graph_size / 4);
    return stored::VerifyEngineBuffer(verifier);
  };
  if (graph_size >= FLATBUFFERS_MAX_BUFFER_SIZE || !verify()) {
    fail(Fault::invalid_model, "its graph does not follow the schema");
  }

  const uint64_t start = weights_start(graph_size);
  GraphReader reader(bytes.slice(start, bytes.size() - start), graph_size);
  EngineFile file = reader.read(*stored::GetEngine(data));
  check_inputs(file);
  file.bytes = bytes;
  return file;
}

}  // namespace

EngineFile read_engine(const Bytes& bytes) {
  // Weights are read where they lie, and metadata shifts them off their alignment.
  if (const std::string_view engine = past_metadata(bytes.view()); engine.size() < bytes.size()) {
    return read_engine(spillable_copy(engine));
  }
  const EngineHeader header = read_header(bytes.view());
  if (bytes.size() != header.file_size) {
    fail(Fault::invalid_model, "the engine is {}: it has {} bytes, not {}; copy or build it again",
         bytes.size() < header.file_size ? "truncated" : "damaged", bytes.size(), header.file_size);
  }
  if (digest(bytes.view().substr(kEngineHeaderSize)) != header.checksum) {
    fail(Fault::invalid_model,
         "the engine is damaged: its checksum does not match; copy or build it again");
  }
  try {
    return read_contents(bytes, header.graph_size);
  } catch (const Error& error) {
    if (error.fault() == Fault::unsupported || error.fault() == Fault::out_of_memory) throw;
    fail(Fault::invalid_model, "the engine is malformed: {}", error.what());
  }
}

}  // namespace tk
