#include "cuda/compile/device_plan.h"

#include <algorithm>

#include "cuda/compile/plan_handovers.h"
#include "plan/waves.h"

namespace tk::cuda {
namespace {

Plan plan_for(const Environment& environment, const Graph& graph, const Bindings& fixed) {
  const Indexer indexer(fixed);
  Plan plan = make_plan(graph, cuda_demands(*environment.gpu, indexer), indexer);
  if (environment.options.max_aux_streams > 0) return plan;
  if (environment.pdl) form_waves(plan);
  if (environment.gpu->arch().wgmma && !environment.options.streams_weights && fixed == Bindings())
    plan_handovers(plan, {.gpu = environment.gpu, .indexer = indexer});
  return plan;
}

}  // namespace

DevicePlan::DevicePlan(const Environment& environment, Weights& weights, const Graph& graph,
                       const Bindings& fixed)
    : environment_(environment),
      graph_(graph),
      fixed_(fixed),
      plan_(plan_for(environment, graph, fixed)),
      size_classes_(graph),
      streams_(assign_streams(plan_, environment.options.max_aux_streams)),
      store_(weights),
      weights_(weights.place(plan_)) {
  for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.home == Buffer::Home::input || buffer.home == Buffer::Home::output)
      ports_.push_back(id);
    if (buffer.home != Buffer::Home::arena) continue;
    activations_.push_back({id, buffer.first, buffer.last, buffer.dtype(),
                            extents_.add(product(buffer.type().shape))});
  }
  for (const Group& group : plan_.groups) result_counts_.push_back(product(group.root().shape()));
  for (const Node* node : graph.nodes()) {
    for (const Dim& size : node->types[0].shape) extents_.add(size);
    extents_.add(product(node->types[0].shape));
  }
}

bool DevicePlan::holds_for(const Bindings& sizes) const {
  for (int symbol = 0; symbol < std::ssize(graph_.symbols()); ++symbol) {
    if (fixed_.find(symbol) && fixed_.find(symbol) != sizes.find(symbol)) return false;
  }
  return true;
}

bool DevicePlan::needs_index64(const Bindings& sizes) const {
  // Half of what 32 bits hold, since an index may run past its tensor by a tile or a padding.
  constexpr int64_t kLimit = int64_t{1} << 30;
  Ints values;
  extents_.evaluate(sizes, values);
  return std::ranges::any_of(extents_.results(), [&](auto slot) { return values[slot] >= kLimit; });
}

TacticOptions DevicePlan::generic_options() const {
  return {.gpu = environment_.gpu, .indexer = Indexer(fixed_), .tf32 = environment_.options.tf32};
}

TacticOptions DevicePlan::specialized_options(const Bindings& sizes) const {
  TacticOptions options = generic_options();
  options.indexer = Indexer(sizes);
  options.specialized = true;
  options.index64 = needs_index64(sizes);
  options.workspace_size = workspace_size(lifetimes(sizes));
  return options;
}

std::vector<Lifetime> DevicePlan::lifetimes(const Bindings& sizes) const {
  Ints values;
  extents_.evaluate(sizes, values);
  std::vector<Lifetime> blocks(plan_.buffers.size());
  for (const auto& [buffer, first, last, dtype, count] : activations_)
    blocks[buffer] = {static_cast<size_t>(byte_size(dtype, values[count])), first, last};
  return blocks;
}

/// Every arena holds it, whichever tactics win, so it stays small beside the activations.
size_t DevicePlan::workspace_size(std::span<const Lifetime> blocks) const {
  constexpr size_t kMost = size_t{256} << 10;
  const DeviceOptions& options = environment_.options;
  // Libraries that ran side by side would share it.
  if (!(options.cublas || options.cudnn) || streams_.count > 1 || blocks.empty()) return 0;
  const size_t largest = std::ranges::max(blocks, {}, &Lifetime::size).size;
  return std::min({kMost, largest / 8, options.workspace_limit}) / kArenaAlignment *
         kArenaAlignment;
}

ArenaPlan DevicePlan::with_workspace(ArenaPlan arena, std::span<const Lifetime> blocks) const {
  arena.offsets.push_back(arena.size);
  arena.size += workspace_size(blocks);
  return arena;
}

const ArenaPlan* DevicePlan::largest_within(const SymbolRanges& ranges) const {
  const ArenaPlan* overall = ranges.empty() ? nullptr : largest_within({});
  if (!ranges.empty() && overall == nullptr) return nullptr;

  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find(largest_, ranges, [](const auto& entry) { return entry.first; });
  if (found == largest_.end()) {
    std::vector<Lifetime> blocks;
    for (const Buffer& buffer : plan_.buffers) {
      const bool is_in_arena = buffer.home == Buffer::Home::arena;
      const auto size = is_in_arena ? max_byte_size(narrowed(buffer.type(), ranges)) : 0;
      if (size) blocks.push_back({*size, buffer.first, buffer.last});
    }
    std::optional<ArenaPlan> arena;
    if (blocks.size() == plan_.buffers.size()) arena = with_workspace(plan_arena(blocks), blocks);
    found = largest_.emplace(largest_.end(), ranges, std::move(arena));
  }
  const std::optional<ArenaPlan>& within = found->second;
  return within && (overall == nullptr || within->size < overall->size) ? &*within : overall;
}

std::optional<size_t> DevicePlan::arena_bound(const SymbolRanges& ranges) const {
  const ArenaPlan* largest = largest_within(ranges);
  if (largest == nullptr) return std::nullopt;
  return largest->size + streaming().scratch_size;
}

ArenaPlan DevicePlan::arena(const Bindings& sizes, const SymbolRanges& ranges) const {
  constexpr size_t kMostOrders = 256;
  const std::vector<Lifetime> blocks = lifetimes(sizes);
  const Bindings size_class = size_classes_.typical(sizes);
  const ArenaPlan* largest = largest_within(ranges);

  const std::scoped_lock lock(mutex_);
  const auto is_ours = [&](const auto& entry) { return entry.first == size_class; };
  const auto found = std::ranges::find_if(stacking_orders_, is_ours);
  const bool is_first = found == stacking_orders_.end();
  ArenaPlan arena = is_first ? plan_arena(blocks) : stack_blocks(blocks, found->second);
  if (is_first && stacking_orders_.size() < kMostOrders)
    stacking_orders_.emplace_back(size_class, stacking_order(arena));

  arena = with_workspace(std::move(arena), blocks);
  if (largest != nullptr && largest->size < arena.size) arena = *largest;
  arena.size += streaming().scratch_size;
  return arena;
}

void DevicePlan::settle_weights(const ProgramOptions& options) const {
  store_.settle({Urgency::urgent, options.cache, environment_.options.threads});
}

void DevicePlan::place(const ArenaPlan& arena, const Frame& frame, Placement& placement) const {
  auto* base = static_cast<std::byte*>(frame.arena);
  placement.buffers = weights_.addresses;
  placement.workspace = base + arena.offsets.back();
  placement.status = frame.status;
  for (const Transfer& transfer : streaming().transfers) {
    placement.buffers[transfer.buffer] =
        base + (arena.size - streaming().scratch_size) + transfer.offset;
  }
  for (const int id : ports_) {
    const Buffer& buffer = plan_.buffers[id];
    placement.buffers[id] = buffer.home == Buffer::Home::input
                                ? const_cast<void*>(frame.inputs[buffer.port])
                                : frame.outputs[buffer.port];
  }
  for (const Activation& activation : activations_)
    placement.buffers[activation.buffer] = base + arena.offsets[activation.buffer];
}

std::vector<Layer> DevicePlan::layers() const {
  std::vector<Layer> layers;
  for (const Group& group : plan_.groups) {
    Layer& layer =
        layers.emplace_back(Layer{.name = name_of(group), .origin = origin_of(plan_, group)});
    for (const int buffer : group.writes) layer.outputs.push_back(plan_.buffers[buffer].type());
  }
  return layers;
}

}  // namespace tk::cuda
