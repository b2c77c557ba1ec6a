#include "cuda/compile/module.h"

#include <algorithm>

#include "cuda/compile/legalize.h"
#include "cuda/run/program.h"

namespace tk::cuda {
namespace {

size_t exact_size(const Type& type, const Bindings& bindings) {
  return byte_size(type.dtype, element_count(bindings.evaluate(type.shape)));
}

}  // namespace

CudaModule::CudaModule(const Environment& environment, Weights& weights, const Graph& graph)
    : CudaModule(environment, weights,
                 std::make_shared<Abbreviated>(*legalize(graph, *environment.gpu)), Indexer()) {}

CudaModule::CudaModule(const CudaModule& general, const Bindings& fixed)
    : CudaModule(general.environment_, general.store_, general.legalized_, Indexer(fixed)) {}

CudaModule::CudaModule(const Environment& environment, Weights& weights,
                       std::shared_ptr<const Abbreviated> legalized, Indexer indexer)
    : environment_(environment),
      legalized_(std::move(legalized)),
      indexer_(std::move(indexer)),
      plan_(make_plan(graph(), cuda_demands(*environment.gpu, indexer_), indexer_)),
      size_classes_(graph()),
      streams_(assign_streams(plan_, environment.options.max_aux_streams)),
      store_(weights),
      weights_(weights.place(plan_)),
      largest_(plan_memory(max_byte_size)) {}

/// Every arena holds it, whichever tactics win, so it stays small beside the activations.
size_t CudaModule::workspace_size(size_t largest_buffer) const {
  constexpr size_t kMost = size_t{256} << 10;
  const DeviceOptions& options = environment_.options;
  // Libraries that ran side by side would share it.
  if (!(options.cublas || options.cudnn) || streams_.count > 1) return 0;
  return std::min({kMost, largest_buffer / 8, options.workspace_limit}) / kArenaAlignment *
         kArenaAlignment;
}

std::optional<ArenaPlan> CudaModule::plan_memory(
    const std::function<std::optional<size_t>(const Type&)>& size_of) const {
  std::vector<Lifetime> lifetimes;
  size_t largest = 0;
  for (const Buffer& buffer : plan_.buffers) {
    const auto size = buffer.home == Buffer::Home::arena ? size_of(buffer.type()) : 0;
    if (!size) return std::nullopt;
    lifetimes.push_back({*size, buffer.first, buffer.last});
    largest = std::max(largest, *size);
  }
  ArenaPlan arena = plan_arena(lifetimes);
  arena.offsets.push_back(arena.size);
  arena.size += workspace_size(largest);
  return arena;
}

std::optional<ArenaPlan> CudaModule::largest_within(const SymbolRanges& ranges) const {
  if (ranges.empty() || !largest_) return largest_;
  const auto within =
      plan_memory([&](const Type& type) { return max_byte_size(narrowed(type, ranges)); });
  return within && within->size < largest_->size ? within : largest_;
}

ArenaPlan CudaModule::plan_memory(const Bindings& bindings, const SymbolRanges& ranges) const {
  const auto exact = [&](const Type& type) { return exact_size(type, bindings); };
  ArenaPlan arena = plan_memory(exact).value_or(ArenaPlan());
  const std::optional<ArenaPlan> largest = largest_within(ranges);
  if (largest && largest->size < arena.size) arena = *largest;
  arena.size += streaming().scratch_size;
  return arena;
}

std::optional<size_t> CudaModule::arena_bound() const { return arena_bound_within({}); }

std::optional<size_t> CudaModule::arena_bound_within(const SymbolRanges& ranges) const {
  const std::optional<ArenaPlan> largest = largest_within(ranges);
  return largest ? std::optional(largest->size + streaming().scratch_size) : std::nullopt;
}

void CudaModule::place(const ArenaPlan& arena, const Frame& frame, Placement& placement) const {
  auto* base = static_cast<std::byte*>(frame.arena);
  store_.settle({});
  placement.buffers = weights_.addresses;
  placement.status = frame.status;
  placement.workspace = base + arena.offsets.back();
  for (const Transfer& transfer : streaming().transfers) {
    placement.buffers[transfer.buffer] =
        base + (arena.size - streaming().scratch_size) + transfer.offset;
  }
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    void*& address = placement.buffers[id];
    if (buffer.home == Buffer::Home::input) address = const_cast<void*>(frame.inputs[buffer.port]);
    if (buffer.home == Buffer::Home::output) address = frame.outputs[buffer.port];
    if (buffer.home == Buffer::Home::arena) address = base + arena.offsets[id];
  }
}

std::vector<Layer> CudaModule::layers() const {
  std::vector<Layer> layers;
  for (const Group& group : plan_.groups) {
    Layer& layer =
        layers.emplace_back(Layer{.name = name_of(group), .origin = origin_of(plan_, group)});
    for (const int buffer : group.writes)
      layer.outputs.push_back(plan_.buffers[buffer].value.type());
  }
  return layers;
}

TacticOptions CudaModule::setting(const Bindings& bindings) const {
  // Half of what 32 bits hold, since an index may run past its tensor by a tile or a padding.
  static constexpr int64_t kNarrowLimit = int64_t{1} << 30;
  const auto is_large = [&](const Node* node) {
    const Ints sizes = bindings.evaluate(node->types[0].shape);
    return element_count(sizes) >= kNarrowLimit ||
           std::any_of(sizes.begin(), sizes.end(),
                       [](int64_t size) { return size >= kNarrowLimit; });
  };
  size_t largest = 0;
  for (const Buffer& buffer : plan_.buffers) {
    if (buffer.home == Buffer::Home::arena)
      largest = std::max(largest, exact_size(buffer.value.type(), bindings));
  }
  return {.gpu = environment_.gpu,
          .indexer = Indexer(bindings),
          .specialized = true,
          .index64 = std::any_of(graph().nodes().begin(), graph().nodes().end(), is_large),
          .tf32 = environment_.options.tf32,
          .workspace_size = workspace_size(largest)};
}

JitOptions CudaModule::jit_options(const ProgramOptions& options, Urgency urgency) const {
  return {urgency, options.cache, environment_.options.threads};
}

CompiledTactics CudaModule::generic_tactics(const TacticOptions& setting,
                                            const ProgramOptions& options) const {
  const std::scoped_lock lock(mutex_);
  const std::pair key(setting.index64, setting.aligned);
  if (const auto found = generic_.find(key); found != generic_.end()) return found->second;

  const CompiledTactics tactics = write_generic(setting, jit_options(options, Urgency::urgent));
  await_tactics(tactics, options.progress);
  return generic_[key] = tactics;
}

const PendingTactics* CudaModule::class_tactics(const Bindings& bindings, TacticOptions setting,
                                                const ProgramOptions& options) const {
  constexpr size_t kMostClasses = 256;
  const std::scoped_lock lock(classes_mutex_);
  if (!first_sizes_) first_sizes_ = bindings;
  if (setting.index64 || (classes_.empty() && bindings == *first_sizes_)) return nullptr;

  const Bindings typical = size_classes_.typical(bindings);
  const auto found = std::ranges::find(classes_, typical, &SizeClass::typical);
  if (found != classes_.end()) return &found->tactics;
  if (classes_.size() >= kMostClasses) return nullptr;
  setting.typical = typical;
  const JitOptions jit = jit_options(options, Urgency::background);
  classes_.push_back({typical, PendingTactics([=, this] { return write_generic(setting, jit); })});
  return &classes_.back().tactics;
}

CompiledTactics CudaModule::write_generic(TacticOptions setting, const JitOptions& options) const {
  setting.indexer = indexer_;
  setting.specialized = false;
  CompiledTactics tactics;
  for (const Group& group : plan_.groups) {
    const GroupContext step{plan_, group, setting};
    tactics.push_back(step.is_empty()
                          ? nullptr
                          : compile_tactic(environment_, candidates(step).front(), options));
  }
  return tactics;
}

std::unique_ptr<Program> CudaModule::program(const Bindings& bindings,
                                             const ProgramOptions& options) const {
  store_.settle(jit_options(options, Urgency::urgent));
  return std::make_unique<CudaProgram>(*this, extend(bindings), options);
}

}  // namespace tk::cuda
