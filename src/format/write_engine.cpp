#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "base/content_keys.h"
#include "base/error.h"
#include "base/flat_map.h"
#include "base/pages.h"
#include "engine_generated.h"
#include "format/engine_file.h"
#include "format/engine_layout.h"
#include "format/lookup_tables.h"
#include "format/refit_table.h"

namespace tk {
namespace {

using flatbuffers::Offset;
using Positions = std::vector<uint32_t>;

/// The weights section before it is written: each distinct run of bytes, once.
class Weights {
 public:
  uint64_t place(const Bytes& bytes) {
    // Subgraphs share weights by address, and those need no second hash.
    const auto [seen, is_new_address] = by_address_.insert({bytes.data(), bytes.size()}, 0);
    if (!is_new_address) return *seen;
    const auto [placed, is_new] = by_contents_.insert(keys_.of(bytes.view()), size_);
    if (is_new) {
      blocks_.push_back(bytes);
      size_ += align_weight(bytes.size());
    }
    return *seen = *placed;
  }

  uint64_t size() const { return size_; }

  /// `tables` are spilled as they arrive.
  void move_to(std::byte* to, const std::set<const std::byte*>& tables) {
    for (Bytes& block : blocks_) {
      const size_t padded = align_weight(block.size());
      tables.contains(block.data()) ? copy_and_spill(block, to) : copy_and_release(block, to);
      std::fill(to + block.size(), to + padded, std::byte{0});
      to += padded;
      block = {};
    }
  }

 private:
  using Span = std::pair<const std::byte*, size_t>;
  struct Hash {
    size_t operator()(const Span& span) const {
      return hash_combine(reinterpret_cast<uintptr_t>(span.first), span.second);
    }
    size_t operator()(const Digest& contents) const { return contents.low; }
  };

  FlatMap<Span, uint64_t, Hash> by_address_;
  FlatMap<Digest, uint64_t, Hash> by_contents_;
  ContentKeys keys_;
  std::vector<Bytes> blocks_;
  uint64_t size_ = 0;
};

// The order of calls decides the bytes, and that of a function's arguments differs between
// compilers: no call here has two arguments that write.
class GraphWriter {
 public:
  explicit GraphWriter(Weights& weights) : weights_(weights) {
    out_.ForceDefaults(true);  // Or -0.0 would be left out as equal to the default.
  }

  flatbuffers::DetachedBuffer write(const EngineFile& file) {
    file_ = &file;
    for (uint32_t i = 0; file.refit && i < file.refit->derived.size(); ++i) {
      derived_positions_.insert(file.refit->derived[i].derivation().get(), i);
    }
    const auto graph = write_graph(*file.graph, 0);
    const auto refit = file.settings.refit == RefitMode::none ? 0 : write_refit(*file.refit);
    const auto symbols = list(file.graph->symbols(), [&](const Dim& symbol) {
      const Range range = symbol.range();
      const auto name = out_.CreateString(symbol.atom() != nullptr ? symbol.atom()->name : "");
      return stored::CreateSymbol(out_, name, range.low, range.high);
    });
    const auto profiles = list(file.profiles, [&](const Profile& profile) {
      const auto shapes = write_bounds(profile.shapes);
      const auto values = write_bounds(profile.values);
      return stored::CreateProfile(out_, shapes, values);
    });
    const EngineSettings& chosen = file.settings;
    const auto tactics = optional_list(chosen.tactics, [&](const auto& entry) {
      const auto& [key, choice] = entry;
      return stored::CreateChoice(out_, key.low, key.high, choice.fastest, choice.own,
                                  choice.milliseconds);
    });
    const auto settings = stored::CreateSettings(
        out_, word(to_string(chosen.precision)), chosen.optimization_level, chosen.tf32,
        chosen.cublas, chosen.cudnn, chosen.workspace_limit, chosen.profiling_verbosity,
        chosen.max_aux_streams, chosen.max_tactics, tactics, static_cast<uint8_t>(chosen.refit),
        chosen.strip, chosen.weight_streaming, chosen.shared_limit);
    const auto name = out_.CreateString(file.name);
    const auto expressions = out_.CreateVector(expressions_);
    const auto sources = out_.CreateVector(sources_);
    const auto libraries = write_libraries(file.libraries);
    const auto formats = optional_list(file.formats, [&](const auto& entry) {
      return stored::CreateFormat(out_, entry.first, word(entry.second.name));
    });
    const auto shape_outputs =
        optional_list(file.shape_outputs, [](uint32_t port) { return port; });
    const auto aliases = optional_list(file.aliases, [&](const auto& entry) {
      const auto output = out_.CreateString(entry.first);
      return stored::CreateAlias(out_, output, out_.CreateString(entry.second));
    });
    const auto metadata = optional_list(file.metadata, [&](const auto& entry) {
      const auto key = out_.CreateString(entry.first);
      return stored::CreateProperty(out_, key, out_.CreateString(entry.second));
    });
    out_.Finish(stored::CreateEngine(out_, name, settings, profiles, symbols, expressions, sources,
                                     graph, libraries, formats, shape_outputs, refit, aliases,
                                     metadata));
    return out_.Release();
  }

 private:
  template <class Table>
  using List = Offset<flatbuffers::Vector<Offset<Table>>>;

  template <class Items, class Write>
  auto list(const Items& items, const Write& write)
      -> Offset<flatbuffers::Vector<decltype(write(*items.begin()))>> {
    std::vector<decltype(write(*items.begin()))> written;
    for (const auto& item : items) {
      written.push_back(write(item));
      // FlatBuffers aborts at 2 GB.
      if (out_.GetSize() > (1U << 30)) {
        fail(Fault::unsupported, "the graph takes more than 1 GB without its weights");
      }
    }
    return out_.CreateVector(written);
  }

  template <class Items, class Write>
  auto optional_list(const Items& items, const Write& write) -> decltype(list(items, write)) {
    if (items.empty()) return {};
    return list(items, write);
  }

  /// A name from our own small vocabulary.
  Offset<flatbuffers::String> word(std::string_view text) {
    return out_.CreateSharedString(text.data(), text.size());
  }

  uint32_t expression(std::string_view kind, int64_t value, const Positions& operands = {}) {
    const auto [found, is_new] = expression_positions_.try_emplace(
        {kind, value, operands}, static_cast<uint32_t>(expressions_.size()));
    if (is_new) {
      const auto name = word(kind);
      expressions_.push_back(
          stored::CreateExpression(out_, name, value, out_.CreateVector(operands)));
    }
    return found->second;
  }

  uint32_t expression(const Atom& atom) {
    if (atom.kind == Atom::Kind::symbol) return expression("symbol", atom.id);
    const auto* operation = std::ranges::find(kStoredOperations, atom.kind, &StoredOperation::kind);
    KILN_ASSERT(operation != kStoredOperations.end());
    Positions operands;
    for (const Dim& operand : atom.operands) operands.push_back(expression(operand));
    return expression(operation->name, 0, operands);
  }

  uint32_t expression(const Dim& dim) {
    if (dim.is_constant()) return expression("constant", dim.value());
    if (const Atom* atom = dim.atom()) return expression(*atom);
    Positions terms;
    for (const Term& term : dim.terms()) {
      Positions factors;
      for (const auto& factor : term.factors) factors.push_back(expression(*factor));
      terms.push_back(expression("product", term.coefficient, factors));
    }
    return expression("sum", dim.offset(), terms);
  }

  Offset<flatbuffers::Vector<uint32_t>> write_dims(const Dims& dims) {
    return list(dims, [&](const Dim& dim) { return expression(dim); });
  }

  Offset<flatbuffers::Vector<uint32_t>> write_origin(const Origin& origin) {
    return list(origin, [&](const std::shared_ptr<const Source>& source) {
      const auto [found, is_new] =
          source_positions_.insert(source.get(), static_cast<uint32_t>(sources_.size()));
      if (is_new) {
        const auto name = out_.CreateString(source->name);
        const auto metadata = source->metadata.empty() ? 0 : out_.CreateString(source->metadata);
        sources_.push_back(stored::CreateSource(out_, name, word(source->op_type), metadata));
      }
      return *found;
    });
  }

  Offset<stored::Tensor> write_tensor(const Tensor& tensor) {
    const auto dtype = word(to_string(tensor.dtype()));
    const auto shape = out_.CreateVector(tensor.shape());
    const uint32_t* position =
        tensor.derivation() ? derived_positions_.find(tensor.derivation().get()) : nullptr;
    if (!position) return stored::CreateTensor(out_, dtype, shape, weights_.place(tensor.bytes()));
    const uint64_t offset =
        file_->settings.strip ? 0 : weights_.place(file_->refit->derived[*position].bytes());
    const bool is_refittable = file_->settings.refit != RefitMode::none;
    return stored::CreateTensor(out_, dtype, shape, offset, is_refittable ? *position + 1 : 0);
  }

  Offset<stored::NamedWeights> write_named(const NamedWeights& named) {
    const auto name = out_.CreateString(named.name);
    const auto dtype = word(to_string(named.dtype));
    const auto shape = out_.CreateVector(named.shape);
    const auto uses = list(named.uses, [&](const WeightsUse& use) {
      return stored::CreateWeightsUse(out_, out_.CreateString(use.layer), use.role);
    });
    Ints required;
    if (const auto& halves = named.required) {
      required = {static_cast<int64_t>(halves->low), static_cast<int64_t>(halves->high)};
    }
    return stored::CreateNamedWeights(out_, name, dtype, shape, uses, named.is_from_onnx,
                                      named.is_listed, out_.CreateVector(required));
  }

  Offset<stored::Refit> write_refit(const RefitTable& table) {
    const auto named = list(table.weights, [&](const auto& entry) { return write_named(entry); });
    const auto recipes = write_graph(*table.recipes, 0);
    const auto sources = list(table.sources, [](int source) { return uint32_t(source); });
    const auto derived = list(table.derived, [&](const auto& each) { return write_tensor(each); });
    const auto structure = table.structure.empty() ? 0 : out_.CreateVector(table.structure);
    return stored::CreateRefit(out_, named, recipes, sources, derived, structure);
  }

  std::pair<stored::Data, Offset<void>> write_data(const Attribute::Data& data, int depth) {
    using stored::Data;
    if (const auto* value = std::get_if<int64_t>(&data)) {
      return {Data::Integer, stored::CreateInteger(out_, *value).Union()};
    }
    if (const auto* value = std::get_if<double>(&data)) {
      return {Data::Real, stored::CreateReal(out_, *value).Union()};
    }
    if (const auto* text = std::get_if<std::string>(&data)) {
      return {Data::Text, stored::CreateText(out_, out_.CreateString(*text)).Union()};
    }
    if (const auto* values = std::get_if<Ints>(&data)) {
      return {Data::Integers, stored::CreateIntegers(out_, out_.CreateVector(*values)).Union()};
    }
    if (const auto* dims = std::get_if<Dims>(&data)) {
      return {Data::Expressions, stored::CreateExpressions(out_, write_dims(*dims)).Union()};
    }
    if (const auto* tensor = std::get_if<Tensor>(&data)) {
      return {Data::Tensor, write_tensor(*tensor).Union()};
    }
    const auto& graph = std::get<std::shared_ptr<const Graph>>(data);
    return {Data::Graph, write_graph(*graph, depth + 1).Union()};
  }

  Offset<stored::Node> write_node(const Node& node, int depth) {
    const auto op = word(to_string(node.op));
    const auto inputs =
        list(node.inputs, [](Value input) { return static_cast<uint32_t>(input.id()); });
    const auto attributes = list(node.attributes, [&](const Attribute& attribute) {
      const auto [type, data] = write_data(attribute.data, depth);
      return stored::CreateAttribute(out_, word(attribute.name), type, data);
    });
    return stored::CreateNode(out_, op, inputs, attributes, write_origin(node.origin));
  }

  Offset<stored::Graph> write_graph(const Graph& graph, int depth) {
    if (depth > kMaxStoredNesting) {
      fail(Fault::unsupported, "branches and loops are nested more than {} deep",
           kMaxStoredNesting);
    }
    const auto nodes =
        list(graph.nodes(), [&](const Node* node) { return write_node(*node, depth); });
    const auto outputs = list(graph.outputs(), [&](const Output& output) {
      flatbuffers::Optional<uint32_t> rank;
      if (output.rank) rank = expression(*output.rank);
      return stored::CreateOutput(out_, out_.CreateString(output.name), output.value.id(), rank);
    });
    const auto requirements = list(graph.requirements(), [&](const Requirement& requirement) {
      const uint32_t holds = expression(requirement.holds);
      const auto message = out_.CreateString(requirement.message);
      const auto values = write_dims(requirement.values);
      return stored::CreateRequirement(out_, holds, message, values,
                                       write_origin(requirement.origin));
    });
    return stored::CreateGraph(out_, nodes, outputs, requirements);
  }

  List<stored::Bounds> write_bounds(const std::map<std::string, Bounds>& by_input) {
    return list(by_input, [&](const auto& entry) {
      const auto input = out_.CreateString(entry.first);
      const auto least = out_.CreateVector(entry.second.min);
      const auto usual = out_.CreateVector(entry.second.opt);
      const auto most = out_.CreateVector(entry.second.max);
      return stored::CreateBounds(out_, input, least, usual, most);
    });
  }

  List<stored::Library> write_libraries(const std::vector<PluginLibrary>& libraries) {
    if (libraries.empty()) return {};
    return list(libraries, [&](const PluginLibrary& library) {
      const auto name = out_.CreateString(library.name);
      return stored::CreateLibrary(out_, name, weights_.place(library.code), library.code.size());
    });
  }

  flatbuffers::FlatBufferBuilder out_;
  Weights& weights_;
  std::vector<Offset<stored::Expression>> expressions_;
  std::map<std::tuple<std::string_view, int64_t, Positions>, uint32_t> expression_positions_;
  std::vector<Offset<stored::Source>> sources_;
  FlatMap<const Source*, uint32_t> source_positions_;
  const EngineFile* file_ = nullptr;
  FlatMap<const Derivation*, uint32_t> derived_positions_;
};

}  // namespace

Bytes write_engine(EngineFile file) {
  Weights weights;
  const flatbuffers::DetachedBuffer graph = GraphWriter(weights).write(file);
  const uint32_t needs = (file.formats.empty() && file.shape_outputs.empty() ? 0 : kNeedsFormats) |
                         (file.settings.strip ? kNeedsRefit : 0);
  uint64_t host_size = 0;
  for (const PluginLibrary& library : file.libraries) host_size += library.code.size();
  if (file.settings.weight_streaming) host_size = weights.size();
  std::set<const std::byte*> tables;
  for (const Bytes& table : lookup_tables(*file.graph)) tables.insert(table.data());
  file = {};

  const uint64_t start = weights_start(graph.size());
  Bytes bytes = allocate_spillable(start + weights.size());
  std::byte* to = bytes.mutable_data();
  std::memset(to, 0, start);
  std::memcpy(to + kEngineHeaderSize, graph.data(), graph.size());
  weights.move_to(to + start, tables);

  const std::string header =
      write_header({.needs = needs,
                    .graph_size = graph.size(),
                    .file_size = bytes.size(),
                    .checksum = digest(bytes.view().substr(kEngineHeaderSize)),
                    .host_size = host_size});
  std::memcpy(to, header.data(), header.size());
  return bytes;
}

}  // namespace tk
