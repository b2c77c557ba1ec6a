#include "analysis/compare.h"

#include <algorithm>

#include "base/text.h"
#include "passes/optimize.h"

namespace tk::analysis {
namespace {

/// Whether the result has every value of its input, and no other.
bool only_rearranges(Op op) { return op == Op::reshape || op == Op::transpose || op == Op::expand; }

/// Whether values of this type, inside a model, are likely to be quantized.
bool is_code(DType type) { return type == DType::i8 || type == DType::u8; }

/// The inputs, and all that is computed from more than weights.
Values computed_values(const Graph& graph) {
  Values found;
  std::vector<bool> is_fixed(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    const auto fixed = [&](Value input) -> bool { return is_fixed[input.node().id]; };
    is_fixed[node->id] = node->op == Op::constant ||
                         (!node->inputs.empty() && std::ranges::all_of(node->inputs, fixed));
    if (is_fixed[node->id] || only_rearranges(node->op)) continue;
    for (const Value result : node->results()) {
      if (bit_width(result.dtype()) >= 8) found.push_back(result);
    }
  }
  return found;
}

/// What the samples showed of one value.
struct Record {
  Span span;
  Difference error;
  int64_t elements = 0;
  const Sample* worst = nullptr;
};

std::string text_of(const Span& span) { return str("{:.5g} to {:.5g}", span.low(), span.high()); }

std::string explain_overflow(const Twins& twins, const std::vector<Record>& records, size_t at,
                             DType type) {
  const Record& record = records[at];
  std::string text = str("Its values span {}", text_of(record.span));
  if (is_half(type)) {
    const double limit = largest_value(type);
    const std::vector<size_t> operands = twins.operands(at);
    const auto large =
        std::ranges::find_if(operands, [&](size_t i) { return records[i].span.peak() > limit; });
    if (large != operands.end())
      text += str(", and those that it reads {}", text_of(records[*large].span));
    text += str("; {} ends at {:.5g}", type, limit);
  }
  return str("{}. {} of {} elements became NaN or infinite.", text, record.error.overflows,
             record.elements);
}

std::string explain_divergence(const Twins& twins, const std::vector<Record>& records, size_t at) {
  double inherited = 0;
  for (const size_t operand : twins.operands(at)) {
    inherited = std::max(inherited, records[operand].error.relative);
  }
  return str("Its values span {}. Its relative error is {:.2g}, and that of what it reads {:.2g}.",
             text_of(records[at].span), records[at].error.relative, inherited);
}

}  // namespace

Reference::Reference(const Loader& load, const EngineFile& engine, const Samples& samples,
                     SampleUse use, const Log& log, const Progress& progress)
    : samples_(samples) {
  for (const Output& output : engine.graph->outputs()) names_.push_back(output.name);
  const Runner run = load(engine);
  const auto report = [&] {
    if (!progress) return;
    progress("Running the reference", static_cast<int>(outputs_.size()),
             static_cast<int>(samples.size()));
  };
  report();
  for (const Sample& sample : samples) {
    outputs_.push_back(run(sample));
    report();
  }
  check_samples(samples, outputs_, names_, use, log);
}

std::vector<Difference> Reference::errors(const Runner& run, size_t sample) const {
  const Tensors outputs = run(samples_[sample]);
  std::vector<Difference> found;
  for (size_t i = 0; i < names_.size(); ++i) {
    found.push_back(difference(outputs.at(i), outputs_[sample][i]));
  }
  return found;
}

std::vector<Difference> Reference::errors(const Runner& run) const {
  std::vector<Difference> worst(names_.size());
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    const std::vector<Difference> found = errors(run, sample);
    for (size_t i = 0; i < worst.size(); ++i) worst[i].include(found[i]);
  }
  return worst;
}

Twins::Twins(std::shared_ptr<const Graph> graph, DType precision)
    : graph_(std::move(graph)),
      values_(computed_values(*graph_)),
      lowered_graph_(graph_),
      lowered_values_(values_),
      positions_(graph_->value_count()) {
  for (size_t i = 0; i < size(); ++i) positions_[values_[i].id()] = i;
  for (const Node* node : graph_->nodes()) {
    if (only_rearranges(node->op)) positions_[node->first_value] = positions_[node->inputs[0].id()];
  }
  if (!is_half(precision)) return;

  // Lowering does not look at which values are outputs, so it chooses as it does for the engine.
  OptimizeOptions lowering;
  lowering.precision = precision;
  lowering.level = 0;
  lowered_graph_ = optimize(*with_outputs(*graph_, values_), lowering);
  for (size_t i = 0; i < size(); ++i) {
    // A device may skip a rounding on the way to a cast, but not on the way to memory.
    const Value twin = lowered_graph_->outputs()[i].value;
    const bool widens = twin.is(Op::cast) && !values_[i].is(Op::cast);
    lowered_values_[i] = widens ? twin.input(0) : twin;
  }
}

bool Twins::is_lowered(size_t position) const {
  return lowered_values_[position].dtype() != values_[position].dtype();
}

std::vector<size_t> Twins::operands(size_t position) const {
  Values inputs = values_[position].node().inputs;
  if (values_[position].is(Op::attention)) inputs.resize(3);
  std::vector<size_t> found;
  for (const Value input : inputs) {
    if (const std::optional<size_t> at = positions_[input.id()]) found.push_back(*at);
  }
  return found;
}

std::vector<Suspect> find_suspects(const Twins& twins, const Loader& reference,
                                   const Loader& tested, const Samples& samples, double tolerance,
                                   const Progress& progress) {
  std::vector<Record> records(twins.size());
  const Probes lowered = twins.lowered(tested);
  observe({twins.original(reference), lowered}, samples, progress,
          [&](size_t position, const Sample& sample, const Tensors& sides) {
            Record& record = records[position];
            // A code stands for a magnitude, so the next one is nearly right.
            const Difference error = is_code(sides[0].dtype())
                                         ? difference(as_floats(sides[1]), sides[0])
                                         : difference(sides[1], sides[0]);
            if (error.relative > record.error.relative) record.worst = &sample;
            record.span.include(sides[0]);
            record.error.include(error);
            record.elements += sides[0].size();
          });

  const auto suspect = [&](size_t at, bool overflows, std::string explanation) {
    const bool hides_nodes = holds_rank_cases(twins.value(at).node());
    if (hides_nodes) {
      explanation +=
          " The fault is in the nodes from this one on whose rank depends on the inputs, which run "
          "as one. Only a fixed rank lets them be told apart.";
    }
    return Suspect{overflows,         twins.value(at).node().origin,
                   records[at].span,  records[at].error.relative,
                   records[at].worst, std::move(explanation),
                   hides_nodes};
  };
  std::optional<Suspect> overflow;
  std::optional<Suspect> divergence;
  std::vector<bool> is_spoiled(twins.size());
  for (size_t i = 0; i < twins.size(); ++i) {
    const bool overflows = records[i].error.overflows > 0;
    is_spoiled[i] = overflows || std::ranges::any_of(
                                     twins.operands(i),
                                     [&](size_t operand) -> bool { return is_spoiled[operand]; });
    if (overflows && !overflow) {
      overflow = suspect(i, true, explain_overflow(twins, records, i, lowered.values[i].dtype()));
    }
    if (!is_spoiled[i] && !divergence && records[i].error.relative > tolerance) {
      divergence = suspect(i, false, explain_divergence(twins, records, i));
    }
  }
  std::vector<Suspect> suspects;
  if (overflow) suspects.push_back(*overflow);
  if (divergence) suspects.push_back(*divergence);
  return suspects;
}

}  // namespace tk::analysis
