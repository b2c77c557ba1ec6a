#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "format/profile.h"
#include "format/tactic_choice.h"
#include "format/tensor_format.h"
#include "ir/graph.h"

namespace tk {

struct RefitTable;

/// Which weights can be replaced. Engine files store the numbers.
enum class RefitMode : uint8_t {
  none,
  all,
  identical,   ///< All, but only by the values that they had, which the passes may rely on.
  individual,  ///< Those that the network marks.
};

/// Every layer has a kernel that fits this limit on shared memory.
constexpr size_t kLeastSharedLimit = 48 << 10;

/// The choices of a build that an engine remembers.
struct EngineSettings {
  /// float16 or bfloat16 lowers the float32 work that is safe to lower.
  DType precision = DType::f32;
  int optimization_level = 3;
  bool tf32 = true;
  bool cublas = true;
  bool cudnn = true;
  size_t workspace_limit = SIZE_MAX;  ///< The most scratch memory that a tactic may take.
  size_t shared_limit = SIZE_MAX;     ///< On the shared memory of a block, the driver's included.
  int profiling_verbosity = 0;        ///< The value of `nvinfer1::ProfilingVerbosity`.
  int max_aux_streams = 0;
  int max_tactics = 0;    ///< The most that are timed for one layer. 0 leaves it to the level.
  TacticChoices tactics;  ///< From the build's timing cache.
  RefitMode refit = RefitMode::none;
  bool strip = false;  ///< The file lacks what a refit writes, which reads as zeros until then.
  bool weight_streaming = false;
  bool operator==(const EngineSettings&) const = default;
};

/// A shared library of plugins that an engine carries. It is host code, which nothing verifies.
struct PluginLibrary {
  std::string name;
  Bytes code;
};

/// What an engine file holds. It needs no device; `ports_of(*graph)` lists the tensors.
struct EngineFile {
  std::string name;
  EngineSettings settings;
  std::shared_ptr<const Graph> graph;
  /// At least one. Each has shapes for every input, and may have values for a shape input.
  std::vector<Profile> profiles;
  std::vector<PluginLibrary> libraries;
  /// Both by position among the inputs and then the outputs. The graph has every tensor row-major
  /// and on the device, and is adapted to these when it is loaded.
  std::map<uint32_t, TensorFormat> formats;
  std::set<uint32_t> shape_outputs;
  /// By the name of an output, the input that it updates in place.
  std::map<std::string, std::string> aliases;
  std::map<std::string, std::string> metadata;  ///< The model's own. Nothing here reads it.
  /// What it was read from. The graph's weights point into it.
  Bytes bytes;
  /// Null unless it is refittable. The writer takes the values of the derived constants from here.
  std::shared_ptr<const RefitTable> refit;
};

/// The same contents give the same bytes. Weights that only `file` holds are released one by one
/// as they are copied.
Bytes write_engine(EngineFile file);

/// Verifies everything and copies no weights, so borrowed bytes must outlive the result.
EngineFile read_engine(const Bytes& bytes);

}  // namespace tk
