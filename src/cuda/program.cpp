#include "cuda/program.h"

#include <algorithm>
#include <utility>

#include "cuda/run/layer_work.h"
#include "cuda/run/timing.h"

namespace tk::cuda {
namespace {

uint64_t new_stamp() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

CudaProgram::CudaProgram(const CudaModule& module, Request request, ProgramOptions options)
    : module_(module),
      plan_(*request.plan),
      request_(std::move(request)),
      options_(std::move(options)),
      arena_(plan_.arena(request_.sizes, options_.ranges)),
      narrowest_(options_.specialization == Specialization::none ? Scope::all : Scope::point),
      addresses_(plan_.graph().inputs().size() + plan_.graph().outputs().size() + 2) {
  if (!plan_.streaming().transfers.empty())
    streamer_.emplace(plan_.environment().gpu, plan_.streaming());
}

bool CudaProgram::follow(const Frame& frame) {
  auto known = addresses_.begin();
  const auto see = [&](const void* address) {
    if (std::exchange(*known++, address) != address) stamp_ = 0;
  };
  std::ranges::for_each(frame.inputs, see);
  std::ranges::for_each(frame.outputs, see);
  see(frame.arena);
  see(frame.status);
  if (stamp_ != 0) return false;

  plan_.place(arena_, frame, placement_);
  stamp_ = new_stamp();
  std::vector<int> unaligned;
  for (const int port : plan_.ports()) {
    if (reinterpret_cast<uintptr_t>(placement_.buffers[port]) % 16 != 0) unaligned.push_back(port);
  }
  if (unaligned == request_.unaligned) return false;
  request_.unaligned = std::move(unaligned);
  std::swap(current_, realigned_);
  generation_ = 0;
  return true;
}

void CudaProgram::take_best() {
  Variants& variants = module_.variants();
  const uint64_t generation = variants.generation();
  const SharedVariant best = variants.best(request_, narrowest_, current_.variant);
  if (best != current_.variant) {
    current_ = {best};
    if (best) best->share_with(options_.cache);
  }
  if (!best) return;
  generation_ = generation;
  for (const std::string& warning : variants.take_warnings())
    plan_.environment().options.log(Severity::warning, warning);
}

Launcher& CudaProgram::ready_for(const Frame& frame, bool is_captured) {
  const bool is_new = follow(frame) || runs_ == 0 || generation_ == 0;
  const Strategy::Use use{request_, current_.variant.get(), ++runs_, is_captured};
  if (is_new || Strategy::is_due(use, options_.specialization))
    module_.strategy().advance(use, options_);
  if (generation_ != module_.variants().generation()) take_best();
  while (!current_.variant) {  // Another context has pushed it out of a full table.
    module_.strategy().advance({request_, nullptr, runs_, is_captured}, options_);
    take_best();
  }

  plan_.settle_weights(options_);  // A new budget has moved them.
  if (is_captured && std::ranges::count(captured_, current_.variant) == 0)
    captured_.push_back(current_.variant);
  if (!current_.launcher) current_.launcher = current_.variant->launchers->lend(frame.launch);
  Launcher& launcher = *current_.launcher;
  if (launcher.stamp() != stamp_) launcher.bind(request_.sizes, placement_, arena_.size, stamp_);
  return launcher;
}

void CudaProgram::run(const Frame& frame) {
  const ContextScope scope(*plan_.environment().gpu);
  auto* stream = static_cast<CUstream>(frame.stream);
  const bool is_captured = is_capturing(stream);
  Launcher& launcher = ready_for(frame, is_captured);
  if (is_captured) return enqueue(launcher, frame, false);
  plan_.environment().turns->run(stream, [&] {
    enqueue(launcher, frame, options_.cuda_graphs && launcher.is_worth_replaying());
  });
}

void CudaProgram::enqueue(Launcher& launcher, const Frame& frame, bool as_graph) {
  if (streamer_) {
    for (size_t step = 0; step < plan_.plan().groups.size(); ++step)
      enqueue_step(launcher, step, static_cast<CUstream>(frame.stream));
  } else if (as_graph) {
    launcher.replay(frame);
  } else {
    std::vector<std::string> range_names;
    if (frame.launch != nullptr && frame.launch->range_name)
      std::ranges::transform(layers(), std::back_inserter(range_names), frame.launch->range_name);
    launcher.enqueue(frame, range_names);
  }
}

void CudaProgram::enqueue_step(const Launcher& launcher, size_t step, CUstream stream) {
  if (streamer_) streamer_->prepare(step, placement_.buffers, stream);
  launcher.executable().enqueue_step(step, stream);
}

void CudaProgram::visit_trips(int64_t count, const std::function<const Frame&(int64_t)>& frame_of,
                              const Executable::Visitor& visitor) {
  // Attention may read a program's inputs before the prior kernel has ended.
  const bool may_overlap = std::ranges::none_of(
      plan_.plan().groups, [](const Group& group) { return group.root().is(Op::attention); });
  for (int64_t trip = 0; trip < count; ++trip) {
    ready_for(frame_of(trip), false).executable().visit(may_overlap && trip > 0, visitor);
    if (std::ranges::count(trips_.variants, current_.variant) == 0)
      trips_.variants.push_back(current_.variant);
  }
}

void CudaProgram::repeat(int64_t count, const std::function<const Frame&(int64_t)>& frame_of) {
  constexpr size_t kMostRecordedSteps = 16384;
  const std::shared_ptr<const Gpu>& gpu = plan_.environment().gpu;
  const ContextScope scope(*gpu);
  auto* stream = static_cast<CUstream>(frame_of(0).stream);
  if (!options_.cuda_graphs || streamer_ || plan_.streams().count > 1 || is_capturing(stream))
    return Program::repeat(count, frame_of);
  ready_for(frame_of(0), false);  // Replays too count towards better kernels.

  std::vector<const void*> addresses = {frame_of(0).arena, frame_of(0).status};
  for (int64_t trip = 0; trip < count; ++trip) {
    const Frame& frame = frame_of(trip);
    addresses.insert(addresses.end(), frame.inputs.begin(), frame.inputs.end());
    addresses.insert(addresses.end(), frame.outputs.begin(), frame.outputs.end());
  }
  const uint64_t generation = module_.variants().generation();
  if (addresses != trips_.addresses || generation != trips_.generation) {
    trips_ = {std::move(addresses), generation};
  } else if (!trips_.graph && !trips_.calls_library &&
             count * plan_.plan().groups.size() <= kMostRecordedSteps) {
    LaunchGraph graph(gpu);
    visit_trips(count, frame_of, [&](const Executable::Call& call, const LaunchShape& shape) {
      trips_.calls_library |= call.function == nullptr;
      if (!trips_.calls_library) graph.append(call.function, shape, call.arguments.data());
    });
    if (!trips_.calls_library) trips_.graph = std::move(graph);
  }
  if (trips_.graph)
    return plan_.environment().turns->run(stream, [&] { trips_.graph->launch(stream); });
  visit_trips(count, frame_of, [&](const Executable::Call& call, const LaunchShape& shape) {
    plan_.environment().turns->run(stream, [&] { call.enqueue(shape, stream); });
  });
}

void CudaProgram::tune() {
  module_.variants().improve(request_, Scope::point, Effort::timed, Urgency::urgent, options_);
  narrowest_ = Scope::point;
  trips_.graph.reset();
  take_best();
}

std::vector<Layer> CudaProgram::layers() const {
  std::vector<Layer> layers = plan_.layers();
  const Indexer indexer(request_.sizes);
  for (size_t step = 0; step < layers.size(); ++step) {
    if (current_.variant && request_.sizes.evaluate(plan_.result_counts()[step]) != 0)
      layers[step].tactic = current_.variant->tactics[step]->name;
    for (Type& type : layers[step].outputs) type.shape = indexer.sizes(type.shape);
    describe_work(plan_.plan(), step, request_.sizes, arena_, layers[step]);
  }
  return layers;
}

std::vector<float> CudaProgram::profile(const Frame& frame) {
  const ContextScope scope(*plan_.environment().gpu);
  auto* stream = static_cast<CUstream>(frame.stream);
  const Launcher& launcher = ready_for(frame, false);
  size_t step = 0;
  return time_each(plan_.environment().gpu, stream, static_cast<int>(plan_.plan().groups.size()),
                   [&] { enqueue_step(launcher, step++, stream); });
}

}  // namespace tk::cuda
