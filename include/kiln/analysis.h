#pragma once

// Finding and mending the loss of precision. docs/precision.md gives the methods.
//
// Later releases add fields only at the end of these structs, with defaults that change nothing.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

/// The inputs of one run. A tensor without a name is for the input at its position.
struct Sample {
  Tensors inputs;
  std::string name;  ///< For messages, such as the file that it came from.
};

/// An output against the reference. Each figure is the worst of any sample. A NaN or an infinity
/// that only one side has makes both errors infinite, as does another shape.
struct OutputError {
  std::string name;
  double relative = 0;  ///< As docs/precision.md defines it: for floats, the relative L2 error.
  double absolute = 0;  ///< The largest difference of an element.
  double cosine = 1;
  int64_t overflows = 0;  ///< In all samples: NaNs and infinities where the reference has none.
};

/// A node of the model.
struct NodeName {
  std::string name;
  std::string op_type;
};

/// Where a computation leaves the reference.
struct Suspect {
  enum class Kind { overflow, divergence };
  Kind kind = Kind::overflow;
  std::vector<NodeName> nodes;  ///< Several, if they are computed as one.
  /// The range of its finite values in the reference.
  double min = 0;
  double max = 0;
  double relative_error = 0;
  std::string sample;       ///< The one with the largest error.
  std::string explanation;  ///< For people.
};

struct CompareOptions {
  /// The relative error that an output may have. By default 0.01; for bfloat16 0.05, and for
  /// `engine`, if it is quantized, 0.1.
  std::optional<double> tolerance;
  std::string reference_device = "cpu";
  /// An engine that was built from the model, to test as it is. Only its outputs are compared.
  std::optional<Model> engine;
  /// Test the kernels that `Session::tune` would choose, not those of a first run.
  bool tune = false;
};

struct Comparison {
  /// For people, as in "float16 on NVIDIA H100 80GB HBM3".
  std::string tested;
  std::string reference;
  double tolerance = 0;
  bool passed = false;  ///< No output's relative error is past the tolerance.
  std::vector<OutputError> outputs;
  /// The first node that overflows, if one does. Then, unless it passed, the first whose error is
  /// past the tolerance although nothing that it depends on overflows.
  std::vector<Suspect> suspects;
};

/// Runs the model as `options` say, beside a reference: float32 without TF32, by default on the
/// CPU. If the model is an engine, the reference is the same engine on the reference device.
KILN_API Result<Comparison> compare(const Model& model, const std::vector<Sample>& samples,
                                    const Options& options, const CompareOptions& how = {});

enum class Quantization { none, int8, fp8 };

struct SampledBuildOptions {
  /// May be combined with `Options::fp16` or `bf16`, which then hold for the rest of the model.
  Quantization quantization = Quantization::none;
  /// The relative error that an output may have. By default 0.01; for bfloat16 0.05, and with
  /// quantization 0.1.
  std::optional<double> tolerance;
};

/// Nodes that were left in a wider type.
struct KeptRegion {
  std::vector<NodeName> nodes;
  std::string reason;  ///< For people.
};

struct BuildReport {
  std::vector<KeptRegion> float32_regions;      ///< Kept out of half precision.
  std::vector<KeptRegion> unquantized_regions;  ///< Kept out of quantization.
  /// Fractions of the multiply-adds in matrix products, convolutions and attention.
  double half_share = 0;
  double quantized_share = 0;
  double tolerance = 0;
  std::vector<OutputError> outputs;  ///< The engine against float32, on the samples.
  size_t engine_bytes = 0;
};

struct SampledEngine {
  std::vector<std::byte> engine;
  BuildReport report;
};

/// Builds with the reduced precision that is asked for, but for the regions that the samples show
/// to need more. Unlike `build`, it runs the model, on `Options::device`.
KILN_API Result<SampledEngine> build_from_samples(const Model& model,
                                                  const std::vector<Sample>& samples,
                                                  const Options& options,
                                                  const SampledBuildOptions& how = {});

/// The same into a file, which is replaced by an atomic rename.
KILN_API Result<BuildReport> build_from_samples_to_file(const Model& model, const std::string& path,
                                                        const std::vector<Sample>& samples,
                                                        const Options& options,
                                                        const SampledBuildOptions& how = {});

}  // namespace kiln
