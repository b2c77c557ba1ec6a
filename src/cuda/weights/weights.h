#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "cuda/jit/background.h"
#include "cuda/weights/streaming_plan.h"
#include "cuda/weights/uploader.h"
#include "runtime/device_weights.h"

namespace tk::cuda {

/// The elements that the memory of a weight has room for. Where it costs little, a matrix has whole
/// blocks of 32 rows, which Hopper's kernels read without a test.
int64_t padded_count(const Buffer& weight);

/// Where one plan finds its weights. It changes only with the budget.
struct PlanWeights {
  std::vector<void*> addresses;  ///< By buffer. Null for what is streamed or is no weight.
  StreamingPlan streaming;
};

/// An engine's constants, each once for each layout: on the device, or in page-locked host memory
/// if it is streamed. Safe to share between threads.
class Weights {
 public:
  explicit Weights(const Environment& environment)
      : environment_(environment),
        background_(environment.options.threads),
        uploader_(environment) {}

  /// Allocates a plan's weights, but for those that wait for a budget.
  const PlanWeights& place(const Plan& plan);
  /// Writes the weights that have only been allocated. That is left until a program needs them:
  /// the kernel that repacks them can then come from a context's cache, and others compile
  /// meanwhile.
  void settle(const JitOptions& options);
  /// In bytes, wherever they are.
  size_t size() const;

  /// Counts the calls of `replace`.
  int revision() const { return revision_; }

  /// These are as in `DeviceWeights`.
  void replace(const NewConstants& constants, CUstream stream, bool waits);
  void load(const WeightReader& read, CUstream stream);
  StreamingSizes streaming(size_t budget) const;
  void set_budget(size_t budget);

 private:
  struct Entry {
    Tensor source;  ///< Keeps the address that is in the key from being used again.
    WeightLayout layout;
    bool is_streamable = false;
    bool is_reused = false;
    bool is_on_host = false;
    bool is_written = false;
    std::shared_ptr<void> memory;

    Upload upload_of(const Tensor& values) const {
      return {values, &layout, memory.get(), is_on_host};
    }
  };
  /// The address of the derivation or else of the data, the type, and the layout.
  using Key = std::tuple<const void*, DType, Ints, Ints, size_t>;

  struct Reader {
    PlanWeights weights;
    std::vector<std::pair<size_t, Transfer>> streamable;  ///< With the position of each entry.
  };

  size_t find_or_add(const Buffer& buffer);
  /// Takes the engine's file out of host memory, in the background. It is read again only to
  /// serialize, refit, widen, change the budget or make another layout.
  void spill_sources(const std::vector<Upload>& uploads);
  /// By entry.
  std::vector<bool> choose_streamed(size_t budget) const;
  StreamingPlan plan_for(const Reader& reader, const std::vector<bool>& streamed) const;

  const Environment& environment_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;  ///< In the order of their first use.
  std::map<Key, size_t> positions_;
  std::deque<Reader> readers_;
  std::atomic<bool> is_settled_ = true;
  std::atomic<int> revision_ = 0;
  Background background_;
  Uploader uploader_;  ///< Last, so that it has finished before the memory that it writes goes.
};

}  // namespace tk::cuda
