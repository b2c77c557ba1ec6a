#include "cuda/run/program.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cuda/compile/tuner.h"
#include "cuda/run/layer_work.h"
#include "cuda/run/timing.h"

namespace tk::cuda {

CudaProgram::CudaProgram(const CudaModule& module, const Bindings& bindings, ProgramOptions options)
    : module_(module),
      bindings_(bindings),
      options_(std::move(options)),
      setting_(module.setting(bindings)),
      arena_(module.plan_memory(bindings, options_.ranges)),
      addresses_(module.graph().inputs().size() + module.graph().outputs().size() + 1) {
  if (!module.streaming().transfers.empty()) {
    streamer_.emplace(module.environment().gpu, module.streaming());
  }
}

CompiledTactics CudaProgram::fitted(CompiledTactics tactics, const TacticOptions& setting) const {
  const Plan& plan = module_.plan();
  for (size_t step = 0; step < tactics.size(); ++step) {
    if (GroupContext{plan, plan.groups[step], setting_}.is_empty()) {
      tactics[step] = nullptr;
    } else if (!tactics[step]->serves(bindings_)) {
      tactics[step] = module_.generic_tactics(setting, options_)[step];
    }
  }
  return tactics;
}

std::unique_ptr<Executable> CudaProgram::generic_executable(bool aligned) const {
  TacticOptions setting = setting_;
  setting.aligned = aligned;
  return std::make_unique<Executable>(module_.environment(), module_.plan(),
                                      fitted(module_.generic_tactics(setting, options_), setting),
                                      bindings_, module_.aux_stream_count() == 0);
}

void CudaProgram::install(CompiledTactics tactics, Stage stage) {
  auto next =
      std::make_unique<Executable>(module_.environment(), module_.plan(), std::move(tactics),
                                   bindings_, module_.aux_stream_count() == 0);
  if (std::exchange(is_captured_, false) && executable_) {
    captured_.insert(captured_.end(), executable_->tactics().begin(), executable_->tactics().end());
  }
  launcher_.reset();
  executable_ = std::move(next);
  bound_ = nullptr;
  stage_ = stage;
  if (stage >= Stage::specialized) specialized_.reset();
}

void CudaProgram::advance_in_background() {
  if (!of_class_) of_class_ = module_.class_tactics(bindings_, setting_, options_);
  if (has_run_ && !specialized_) {
    specialized_.emplace(
        [this] { return untimed_tactics(module_, setting_, options_, Urgency::background); });
  }
  try {
    if (const CompiledTactics* own = specialized_ ? specialized_->poll() : nullptr) {
      install(*own, Stage::specialized);
    } else if (const CompiledTactics* shared =
                   of_class_ && stage_ == Stage::generic ? of_class_->poll() : nullptr) {
      install(fitted(*shared, setting_), Stage::of_class);
    }
  } catch (const Error& error) {
    stage_ = Stage::specialized;
    module_.environment().options.log(Severity::warning,
                                      str("staying on generic kernels: {}", error.what()));
  }
}

Executable& CudaProgram::ready_for(const Frame& frame, bool capturing) {
  if (options_.specialization == Specialization::eager && stage_ != Stage::tuned) {
    if (!capturing) {
      tune();
    } else if (stage_ < Stage::specialized) {
      install(untimed_tactics(module_, setting_, options_, Urgency::urgent), Stage::specialized);
    }
  } else if (options_.specialization == Specialization::lazy && stage_ < Stage::specialized) {
    advance_in_background();
  }

  bool moved = false;
  uintptr_t low_bits = 0;
  auto known = addresses_.begin();
  const auto see = [&](const void* address) {
    moved |= std::exchange(*known++, address) != address;
    low_bits |= reinterpret_cast<uintptr_t>(address) % 16;
  };
  std::for_each(frame.inputs.begin(), frame.inputs.end(), see);
  std::for_each(frame.outputs.begin(), frame.outputs.end(), see);
  see(frame.arena);
  if (moved || frame.status != placement_.status) bound_ = nullptr;

  std::unique_ptr<Executable>& chosen = low_bits == 0 ? executable_ : unaligned_;
  if (!chosen) chosen = generic_executable(low_bits == 0);
  if (bound_ != chosen.get()) {
    module_.place(arena_, frame, placement_);
    chosen->bind(placement_);
    bound_ = chosen.get();
    launcher_.invalidate();
  }
  return *chosen;
}

void CudaProgram::run(const Frame& frame) {
  const ContextScope scope(*module_.environment().gpu);
  auto* stream = static_cast<CUstream>(frame.stream);
  const bool capturing = is_capturing(stream);
  Executable& executable = ready_for(frame, capturing);
  is_captured_ |= capturing;
  const bool as_graph = options_.cuda_graphs && has_run_ && !capturing;
  if (streamer_) {
    for (size_t step = 0; step < executable.tactics().size(); ++step) {
      enqueue_step(executable, step, stream);
    }
  } else if (launcher_.is_needed(frame, as_graph)) {
    as_graph ? launcher_.replay(executable, frame) : launcher_.enqueue(executable, frame);
  } else if (as_graph) {
    executable.replay(stream);
  } else {
    executable.enqueue(stream);
  }
  has_run_ = true;
}

void CudaProgram::enqueue_step(const Executable& executable, size_t step, CUstream stream) {
  if (streamer_) streamer_->prepare(step, placement_, stream);
  executable.enqueue_step(step, stream);
}

void CudaProgram::tune() {
  if (stage_ == Stage::tuned) return;
  const ContextScope scope(*module_.environment().gpu);
  const RelaxedCapture relaxed;
  // A timer has no streamed weights to run on, and their copies take longer than any kernel.
  install(streamer_ ? untimed_tactics(module_, setting_, options_, Urgency::urgent)
                    : timed_tactics(module_, bindings_, options_),
          Stage::tuned);
}

std::vector<Layer> CudaProgram::layers() const {
  std::vector<Layer> layers = module_.layers();
  for (size_t step = 0; step < layers.size(); ++step) {
    if (executable_ && executable_->tactics()[step])
      layers[step].tactic = executable_->tactics()[step]->name;
    for (Type& type : layers[step].outputs) type.shape = setting_.indexer.sizes(type.shape);
    describe_work(module_.plan(), step, bindings_, arena_, layers[step]);
  }
  return layers;
}

std::vector<float> CudaProgram::profile(const Frame& frame) {
  const ContextScope scope(*module_.environment().gpu);
  auto* stream = static_cast<CUstream>(frame.stream);
  const Executable& executable = ready_for(frame, false);
  size_t step = 0;
  const auto count = static_cast<int>(executable.tactics().size());
  return time_each(module_.environment().gpu, stream, count,
                   [&] { enqueue_step(executable, step++, stream); });
}

}  // namespace tk::cuda
