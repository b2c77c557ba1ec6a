#include "cuda/run/executable.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "cuda/driver/resources.h"
#include "cuda/vendor/vendor_tactic.h"
#include "plan/arena.h"

namespace tk::cuda {
namespace {

/// Kernels with this many results take turns going forwards and backwards.
constexpr int64_t kFewestToReverse = 1 << 20;

/// GCC would drop a call of it, as having no effect.
template <class T>
[[gnu::always_inline]] inline void prefetch(std::span<const T> items) {
  const auto bytes = std::as_bytes(items);
  for (size_t at = 0; at < bytes.size(); at += 64) __builtin_prefetch(&bytes[at]);
}

/// The driver takes over three times as long to patch a node of a graph if its grid changes, so one
/// that is a little too large stays.
unsigned grid_for(const Launch& launch, int64_t blocks, unsigned present) {
  constexpr int64_t kMostSpare = 256;
  const int64_t spare = present - blocks;
  return launch.takes_spare_blocks && spare >= 0 && spare <= kMostSpare ? present : blocks;
}

/// Not if they are of one group, which timing repeats as several steps.
bool are_neighbours_in_wave(const Launch& a, const Launch& b) {
  return a.in_wave && b.in_wave && a.in_wave->wave == b.in_wave->wave &&
         a.in_wave->root != b.in_wave->root;
}

/// Writes `value` to `to`, and tells whether that changed it.
template <class T>
bool update(T& to, T value) {
  return std::exchange(to, value) != value;
}

}  // namespace

Dims CompiledTactic::extents() const {
  Dims all;
  for (const Launch& launch : launches) {
    all.insert(all.end(), launch.positive.begin(), launch.positive.end());
    for (const TensorMap& map : launch.maps) {
      all.insert(all.end(), map.sizes.begin(), map.sizes.end());
      all.insert(all.end(), map.strides.begin(), map.strides.end());
    }
  }
  return all;
}

std::shared_ptr<const CompiledTactic> compile_tactic(const Environment& environment,
                                                     const Candidate& candidate,
                                                     const JitOptions& options) {
  CompiledTactic tactic{candidate.name, candidate.make()};
  for (Launch& launch : tactic.launches) {
    tactic.kernels.push_back(
        launch.vendor ? Kernel() : compile(environment.gpu, std::move(launch.source), options));
  }
  return std::make_shared<const CompiledTactic>(std::move(tactic));
}

void await_tactics(const CompiledTactics& tactics, const Progress& progress) {
  int done = 0;
  for (const auto& tactic : tactics) {
    if (tactic) {
      for (const Kernel& kernel : tactic->kernels) {
        if (kernel) kernel.get();
      }
    }
    if (progress) progress("compiling kernels", ++done, static_cast<int>(tactics.size()));
  }
}

Executable::Executable(const Environment& environment, const Plan& plan, CompiledTactics tactics,
                       std::span<const Dim> counts, bool in_one_stream)
    : plan_(plan), tactics_(std::move(tactics)), pdl_(environment.pdl && in_one_stream) {
  for (size_t step = 0; step < tactics_.size(); ++step) {
    const CompiledTactic* tactic = tactics_[step].get();
    for (size_t i = 0; tactic != nullptr && i < tactic->launches.size(); ++i)
      add_call(step, step < counts.size() ? counts[step] : 1, tactic->launches[i],
               tactic->kernels[i]);
  }
  values_.resize(sizes_.size());
  const Call* last_of_wave = nullptr;
  for (Call& call : calls_ | std::views::reverse) {
    const std::optional<Launch::InWave>& own = call.launch->in_wave;
    if (!own) continue;
    if (last_of_wave == nullptr || last_of_wave->launch->in_wave->wave != own->wave)
      last_of_wave = &call;
    call.leads_others = are_neighbours_in_wave(*call.launch, *last_of_wave->launch);
  }
}

void Executable::add_call(size_t step, const Dim& count, const Launch& launch,
                          const Kernel& kernel) {
  Call call{&launch, step, sizes_.add(count), sizes_.add(launch.vendor ? 1 : launch.blocks),
            sizes_.add(launch.vendor ? count : launch.results)};
  for (const Address& address : launch.pointers) call.pointers.push_back(pointer_to(address));
  for (const Dim& size : launch.sizes) call.sizes.push_back(sizes_.add(size));
  for (const TensorMap& map : launch.maps) {
    const int64_t element_size =
        byte_size(map.dtype.value_or(plan_.buffers[map.base.buffer].dtype()), 1);
    call.maps.push_back({pointer_to(map.base), BoundMap(map, element_size, sizes_)});
  }
  call.arguments.resize((call.argument_size() + sizeof(void*)) / sizeof(Line) + 1);
  if (!launch.vendor) call.function = kernel.get();
  call.shape = {.block = {static_cast<unsigned>(launch.threads), 1, 1},
                .shared_size = static_cast<unsigned>(launch.shared_size),
                .cluster = static_cast<unsigned>(launch.cluster)};
  calls_.push_back(std::move(call));
}

Executable::Pointer Executable::pointer_to(const Address& address) const {
  if (address.buffer < 0) return {address.buffer, 0};
  return {address.buffer, byte_size(plan_.buffers[address.buffer].dtype(), address.position)};
}

void* Executable::Pointer::resolve(const Placement& placement) const {
  if (buffer == Address::kStatus) return placement.status;
  return buffer < 0 ? nullptr : static_cast<std::byte*>(placement.buffers[buffer]) + offset;
}

Executable::Overlap Executable::overlap_of(const Call& call, const Call* previous) const {
  // In a larger grid, what each block does in place of waiting costs more than the overlap gains.
  constexpr int64_t kMostBlocks = 1024;
  if (!pdl_ || !call.launch->in_wave || values_[call.blocks] > kMostBlocks) return Overlap::usual;
  if (call.shape.pdl && are_neighbours_in_wave(*previous->launch, *call.launch))
    return Overlap::beside_prior;
  // Kernels with tiles last long enough, and their successors' blocks would take their room.
  const bool is_brief = call.launch->shared_size == 0;
  return is_brief && !call.leads_others ? Overlap::hastens_next : Overlap::usual;
}

bool Executable::write_arguments(Call& call, const Placement& placement) const {
  const Launch& launch = *call.launch;
  bool changed =
      update(call.shape.grid[0], grid_for(launch, values_[call.blocks], call.shape.grid[0]));
  auto* maps = reinterpret_cast<CUtensorMap*>(call.arguments.data());
  for (auto& [base, map] : call.maps)
    changed |= map.update(values_, base.resolve(placement), *maps++);
  auto* pointer = reinterpret_cast<void**>(maps);
  for (const Pointer& each : call.pointers) changed |= update(*pointer++, each.resolve(placement));
  if (launch.vendor) changed |= update(*pointer++, placement.workspace);
  auto* size = reinterpret_cast<int64_t*>(pointer);
  for (const Slot slot : call.sizes) changed |= update(*size++, values_[slot]);
  if (launch.is_reversible) changed |= update(*size++, int64_t{call.is_reversed});
  if (launch.in_wave) changed |= update(*size, static_cast<int64_t>(call.overlap));
  return changed;
}

void Executable::bind(const Bindings& sizes, const Placement& placement) {
  // Where sizes vary, requests go to many executables in turn, and find each cold.
  for (const Call& call : calls_) {
    prefetch<Launch>({call.launch, 1});
    prefetch<Pointer>(call.pointers);
    prefetch<Slot>(call.sizes);
    prefetch<Map>(call.maps);
    prefetch<Line>(call.arguments);
  }
  sizes_.evaluate(sizes, values_);
  const Call* previous = nullptr;
  bool went_forwards = false;
  for (Call& call : calls_) {
    const int64_t blocks = values_[call.count] == 0 ? 0 : values_[call.blocks];
    if (blocks > INT32_MAX)
      fail(Fault::unsupported, "a kernel needs {} blocks, which is past CUDA's limit", blocks);
    if (update(call.is_active, blocks > 0)) ++layout_;
    if (!call.is_active) continue;
    call.shape.pdl = pdl_ && previous != nullptr && !previous->launch->vendor;
    call.overlap = overlap_of(call, previous);
    const bool is_large = values_[call.results] >= kFewestToReverse;
    call.is_reversed = is_large && went_forwards && call.launch->is_reversible;
    if (is_large) went_forwards = !call.is_reversed;
    if (write_arguments(call, placement)) ++call.revision;
    previous = &call;
  }
}

void Executable::rehearse(const Bindings& sizes, const Bindings& largest) {
  alignas(kArenaAlignment) static std::byte stand_in;
  for (Call& call : calls_)
    call.shape.grid[0] = largest.try_evaluate(call.launch->blocks).value_or(0);
  bind(sizes, {std::vector<void*>(plan_.buffers.size(), &stand_in)});
}

size_t Executable::Call::argument_size() const {
  return maps.size() * sizeof(CUtensorMap) +
         8 * (pointers.size() + sizes.size() + (launch->is_reversible ? 1 : 0) +
              (launch->in_wave ? 1 : 0));
}

void Executable::Call::enqueue(const LaunchShape& as, CUstream stream) const {
  if (function != nullptr) return cuda::launch(function, as, arguments.data(), stream);
  const auto* at = reinterpret_cast<void* const*>(arguments.data());
  launch->vendor->run({at[0], at[1], at[2], at[3], at[4]}, stream);
}

void Executable::enqueue_step(size_t step, CUstream stream) const {
  for (const Call& call : std::ranges::equal_range(calls_, step, {}, &Call::step)) {
    if (call.is_active) call.enqueue(call.shape, stream);
  }
}

void Executable::visit(bool follows_itself, const Visitor& visitor) const {
  for (const Call& call : calls_) {
    LaunchShape shape = call.shape;
    if (follows_itself && &call == calls_.data())
      shape.pdl = pdl_ && calls_.back().is_active && calls_.back().function != nullptr;
    if (call.is_active) visitor(call, shape);
  }
}

}  // namespace tk::cuda
