#pragma once

#include "cuda/module.h"
#include "cuda/weights/streamer.h"

namespace tk::cuda {

/// A module at one set of sizes: an arena, and the best variant that was ready at its latest run.
class CudaProgram final : public Program {
 public:
  CudaProgram(const CudaModule& module, Request request, ProgramOptions options);

  size_t arena_size() const override { return arena_.size; }
  void run(const Frame& frame) override;
  void repeat(int64_t count, const std::function<const Frame&(int64_t)>& frame_of) override;
  void tune() override;
  std::vector<Layer> layers() const override;
  std::vector<float> profile(const Frame& frame) override;

 private:
  struct Choice {
    SharedVariant variant;
    std::shared_ptr<Launcher> launcher;
  };

  /// The trips of a loop, which become one graph once they come again at the same addresses.
  struct Trips {
    std::vector<const void*> addresses;
    uint64_t generation = 0;
    std::vector<SharedVariant> variants;
    bool calls_library = false;  ///< Which no graph of ours holds.
    std::optional<LaunchGraph> graph;
  };

  /// The launcher that is to run, bound to the frame.
  Launcher& ready_for(const Frame& frame, bool is_captured);
  /// Places the buffers anew if the frame has moved. True if that changes the request.
  bool follow(const Frame& frame);
  void take_best();
  void enqueue(Launcher& launcher, const Frame& frame, bool as_graph);
  void visit_trips(int64_t count, const std::function<const Frame&(int64_t)>& frame_of,
                   const Executable::Visitor& visitor);
  void enqueue_step(const Launcher& launcher, size_t step, CUstream stream);

  const CudaModule& module_;
  const DevicePlan& plan_;
  Request request_;
  ProgramOptions options_;
  ArenaPlan arena_;
  Scope narrowest_;
  int64_t runs_ = 0;

  uint64_t generation_ = 0;  ///< Of the variants, when the best was last taken.
  Choice current_;
  /// That for the previous alignment, so that addresses may alternate without recording anew.
  Choice realigned_;
  /// Those that the caller has captured in a graph of its own, which may still launch their
  /// kernels.
  std::vector<SharedVariant> captured_;
  Trips trips_;

  std::vector<const void*> addresses_;  ///< The frame's, when `placement_` was made.
  Placement placement_;
  uint64_t stamp_ = 0;                ///< Stands for `placement_` at these sizes.
  std::optional<Streamer> streamer_;  ///< If some of its weights are streamed.
};

}  // namespace tk::cuda
