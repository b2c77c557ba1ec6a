#pragma once

// Tensorkiln's short API: a model and named host tensors in, named host tensors out.
//
//   auto session = kiln::Session::open("model.onnx");
//   if (!session) return complain(session.error().message());
//   auto outputs = session->run({{"x", kiln::Tensor({1, 3}, std::vector<float>{1, 2, 3})}});

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/result.h"
#include "kiln/tensor.h"

namespace kiln {

/// As in "0.1.0".
KILN_API const char* version();

/// An ONNX model or an engine, told apart by content.
struct Model {
  Model(std::string file) : path(std::move(file)) {}   // NOLINT(google-explicit-constructor)
  Model(const char* file) : path(file ? file : "") {}  // NOLINT(google-explicit-constructor)
  /// The bytes are needed only during the call that is given this. If the model has external data,
  /// it is looked for beside `file`.
  Model(const void* bytes, size_t byte_size, std::string file = {})
      : path(std::move(file)), data(bytes), size(byte_size) {}

  std::string path;
  const void* data = nullptr;
  size_t size = 0;
};

/// The shapes that an input may have, and the one to expect.
struct ShapeRange {
  std::string name;
  Shape min;
  Shape opt;
  Shape max;  ///< -1 is no bound.
};

enum class Severity { error, warning, info, verbose };

/// Later releases add fields only at the end, with defaults that change nothing.
struct Options {
  /// "auto", "cpu", "cuda" or "cuda:N". If empty, the variable KILN_DEVICE, or else "auto", which
  /// warns once if it falls back to the CPU. "cuda" never falls back.
  std::string device;

  /// These three shape the engine, so asking for one with a built engine is an error.
  bool fp16 =
      false;  ///< Compute in float16 where that is safe. Inputs and outputs keep their types.
  bool bf16 = false;
  std::vector<ShapeRange> shapes;  ///< A dynamic input without a range takes any shape.

  bool tf32 = true;    ///< Let float32 products use the GPU's TF32 tensor cores.
  bool cublas = true;  ///< Let cuBLASLt, if it is installed, compete with our kernels.
  bool cudnn = true;   ///< The same for cuDNN.
  bool cuda_graphs = true;
  int threads = 0;  ///< For the CPU device and for compiling; 0 is one for each core.
  /// Where compiled kernels are kept: by default `$KILN_CACHE_DIR`, `$XDG_CACHE_HOME/tensorkiln`
  /// or `~/.cache/tensorkiln`. An empty name keeps them in memory only.
  std::optional<std::string> cache_folder;

  /// May be called from any thread. If empty, warnings go to standard error. An error that is
  /// returned is not logged as well.
  std::function<void(Severity severity, const std::string& message)> log;
  /// Told that `done` of `total` steps of a long phase are finished. False cancels the call.
  std::function<bool(const std::string& phase, int done, int total)> progress;

  /// Plugin libraries for a build to put in the engine. `kiln/plugins.h` loads them for the build.
  std::vector<std::string> embedded_plugins;
  /// Open an engine that carries such libraries, whose code then runs in this process.
  bool allow_host_code = false;

  /// These three shape the engine too.
  bool refit = false;  ///< Its weights can be replaced, at no cost in speed.
  bool strip = false;  ///< Leave them out until a refit. Without `refit`, they must be the same.
  bool weight_streaming = false;  ///< Let TensorRT's API set a weight budget.
  /// How much of the weights stays on a GPU, while the rest is copied there in each run: "auto", a
  /// share such as "25%", or bytes such as "512M" (K, M, G). If empty, all. It suits any engine.
  std::string weight_budget;

  /// Store the weights of matrix products and embeddings in 4 bits, and log the error as `info`. It
  /// shapes the engine, and cannot go with `refit` or `strip`.
  bool int4 = false;
};

/// An input or output of a model.
struct TensorInfo {
  std::string name;
  DataType type = DataType::float32;
  Shape shape;  ///< -1 where a size depends on the inputs.
  /// Each size as text: "3", "batch", "2*batch".
  std::vector<std::string> dimensions;
};

/// In bytes. All are 0 unless a budget can be set, and on the CPU.
struct WeightStreaming {
  size_t streamable_bytes = 0;  ///< The weights that can stay on the host.
  size_t budget_bytes = 0;      ///< The most of those that are on the GPU.
  size_t scratch_bytes = 0;     ///< What the others pass through.
};

/// What ends a call early, with `ErrorCode::cancelled`. A run is ended between two kernels on the
/// CPU, and on a GPU wherever the host waits, as it does on each trip of a loop.
struct RunLimits {
  /// In seconds from the call, the wait for its turn included.
  std::optional<double> timeout;
  /// Asked on the calling thread about 20 times a second. It must not run the session.
  std::function<bool()> is_cancelled;
};

struct SessionState;

/// A model that is loaded on a device, to be run many times. Calls may come from several threads,
/// and take turns. Copies are the same session.
class KILN_API Session {
 public:
  static Result<Session> open(const Model& model, const Options& options = {});

  // Moving copies, so that no session is ever empty.
  Session(const Session&) = default;
  Session& operator=(const Session&) = default;

  const std::vector<TensorInfo>& inputs() const;
  /// The initializers that a run may give too, each with the shape of its default.
  const std::vector<TensorInfo>& optional_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// For people, as in "NVIDIA H100 80GB HBM3".
  const std::string& device_name() const;
  bool on_gpu() const;

  /// Takes every input once, in any order, with the type that the model declares. Gives every
  /// output in the model's order. An engine with several profiles uses one that fits the inputs.
  Result<Tensors> run(const Tensors& inputs) const;
  Result<Tensors> run(const Tensors& inputs, const RunLimits& limits) const;
  /// The same, on the session's own thread and in the order of the calls. The last copy of a
  /// session waits for these runs as it goes.
  std::future<Result<Tensors>> run_async(Tensors inputs) const;
  /// Ends the run in progress, if there is one, with `ErrorCode::cancelled`. It returns at once,
  /// and any thread may call it. The calls that wait for their turn go on.
  void cancel() const;
  /// Compiles and times kernels for these inputs' shapes now, so that later runs are the fastest.
  Status tune(const Tensors& inputs) const;

  /// Empty unless the engine is refittable.
  std::vector<TensorInfo> refittable_weights() const;
  /// Replaces weights between two runs. Those that the engine has folded together must come
  /// together, and the error names the rest. After a failure the old weights still hold.
  Status refit(const Tensors& weights) const;
  /// The same with all the weights of an ONNX export of the same network.
  Status refit_from(const Model& model) const;
  WeightStreaming weight_streaming() const;

 private:
  friend SessionState;
  explicit Session(std::shared_ptr<SessionState> state) : state_(std::move(state)) {}

  std::shared_ptr<SessionState> state_;
};

/// Builds, loads and runs in one call.
KILN_API Result<Tensors> run_onnx(const Model& model, const Tensors& inputs,
                                  const Options& options = {});

struct NamedShape {
  std::string name;
  Shape shape;
};

/// The same with inputs that are all zero. Only inputs with a dynamic size need a shape.
KILN_API Result<Tensors> run_onnx_zeroed(const Model& model,
                                         const std::vector<NamedShape>& shapes = {},
                                         const Options& options = {});

}  // namespace kiln
