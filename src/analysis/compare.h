#pragma once

// One way to compute a model against another: at the outputs, and node by node.

#include "analysis/difference.h"
#include "analysis/sample_checks.h"

namespace tk::analysis {

/// The outputs that the others are measured against.
class Reference {
 public:
  /// Runs every sample, and checks that they serve their use. The samples must outlive this.
  Reference(const Loader& load, const EngineFile& engine, const Samples& samples, SampleUse use,
            const Log& log, const Progress& progress);

  const Samples& samples() const { return samples_; }
  const std::vector<std::string>& output_names() const { return names_; }

  /// For each output, in one sample.
  std::vector<Difference> errors(const Runner& run, size_t sample) const;
  /// For each output, the worst in any sample.
  std::vector<Difference> errors(const Runner& run) const;

 private:
  const Samples& samples_;
  std::vector<std::string> names_;
  std::vector<Tensors> outputs_;
};

/// The values that an optimized graph computes at its top level, in order, beside the same values
/// once the precision is lowered.
class Twins {
 public:
  /// With float32, nothing is lowered.
  Twins(std::shared_ptr<const Graph> graph, DType precision);

  size_t size() const { return values_.size(); }
  Value value(size_t position) const { return values_[position]; }
  bool is_lowered(size_t position) const;
  /// The positions of what a value is computed from. An attention mask is left out, as it is never
  /// rounded on the way in.
  std::vector<size_t> operands(size_t position) const;

  Probes original(const Loader& load) const { return {load, graph_, values_}; }
  Probes lowered(const Loader& load) const { return {load, lowered_graph_, lowered_values_}; }

 private:
  std::shared_ptr<const Graph> graph_;
  Values values_;
  std::shared_ptr<const Graph> lowered_graph_;
  Values lowered_values_;
  std::vector<std::optional<size_t>> positions_;  ///< By `Value::id()`.
};

/// The largest finite value of float16 or bfloat16.
constexpr double largest_value(DType half) { return half == DType::f16 ? 65504 : 0x1.fep127; }

/// A node at which two computations part.
struct Suspect {
  bool overflows = false;  ///< Otherwise it diverges.
  Origin origin;
  Span span;  ///< Of its values in the reference.
  double error = 0;
  const Sample* sample = nullptr;  ///< In which the error is largest.
  std::string explanation;
  bool hides_nodes = false;  ///< See `holds_rank_cases`.
};

/// The first node that gives a NaN or an infinity where the reference does not; then the first
/// whose error is past `tolerance` although nothing that it depends on overflows. Either may be
/// absent.
std::vector<Suspect> find_suspects(const Twins& twins, const Loader& reference,
                                   const Loader& tested, const Samples& samples, double tolerance,
                                   const Progress& progress);

}  // namespace tk::analysis
