#include "cuda/compile/decoding.h"

#include <algorithm>
#include <atomic>

namespace tk::cuda {
namespace {

bool may_be_one(const Dim& size) {
  return size == 1 || (size.symbol_id() && size.range().low <= 1 && size.range().high >= 1);
}

void fix_at_one(const Dim& size, Bindings& fixed) {
  if (const auto symbol = size.symbol_id(); symbol && may_be_one(size)) fixed.bind(*symbol, 1);
}

class DecodingModule final : public Module {
 public:
  DecodingModule(std::unique_ptr<CudaModule> general, const std::vector<Bindings>& sizes)
      : general_(std::move(general)) {
    for (const Bindings& fixed : sizes)
      narrow_.push_back({fixed, std::make_unique<CudaModule>(*general_, fixed)});
  }

  std::optional<size_t> arena_bound() const override { return arena_bound_within({}); }

  std::optional<size_t> arena_bound_within(const SymbolRanges& ranges) const override {
    std::optional<size_t> most = general_->arena_bound_within(ranges);
    for (const Narrow& each : narrow_) {
      const std::optional<size_t> bound = each.module->arena_bound_within(ranges);
      if (!most || !bound) return std::nullopt;
      most = std::max(*most, *bound);
    }
    return most;
  }

  std::vector<Layer> layers() const override { return general_->layers(); }

  std::unique_ptr<Program> program(const Bindings& bindings,
                                   const ProgramOptions& options) const override {
    if (options.specialization == Specialization::lazy && !is_compiled_) compile_all(options);
    const Bindings given = general_->extend(bindings);
    for (const Narrow& each : narrow_) {
      if (agree(each.fixed, given)) return each.module->program(bindings, options);
    }
    return general_->program(bindings, options);
  }

 private:
  struct Narrow {
    Bindings fixed;
    std::unique_ptr<CudaModule> module;
  };

  /// So that the first token after a prompt does not wait for the compiler.
  void compile_all(const ProgramOptions& options) const {
    const Environment& environment = general_->environment();
    const TacticOptions usual{
        .gpu = environment.gpu, .indexer = Indexer(), .tf32 = environment.options.tf32};
    general_->generic_tactics(usual, options);
    for (const Narrow& each : narrow_) each.module->generic_tactics(usual, options);
    is_compiled_ = true;
  }

  bool agree(const Bindings& fixed, const Bindings& given) const {
    for (int symbol = 0; symbol < std::ssize(general_->graph().symbols()); ++symbol) {
      if (fixed.find(symbol) && fixed.find(symbol) != given.find(symbol)) return false;
    }
    return true;
  }

  std::unique_ptr<CudaModule> general_;
  std::vector<Narrow> narrow_;
  mutable std::atomic<bool> is_compiled_ = false;
};

}  // namespace

std::vector<Bindings> decoding_sizes(const Graph& graph) {
  Bindings one_query;
  Bindings one_row;
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::attention) continue;
    const Shape& q = node->inputs[0].shape();
    const Dim& keys = node->inputs[1].dim(2);
    if (keys.is_constant() || keys == q[2] || !may_be_one(q[2])) continue;
    fix_at_one(q[2], one_query);
    fix_at_one(q[2], one_row);
    fix_at_one(q[0], one_row);
  }
  std::vector<Bindings> sizes;
  if (one_row != one_query) sizes.push_back(one_row);
  if (one_query != Bindings()) sizes.push_back(one_query);
  return sizes;
}

std::unique_ptr<Module> with_decoding_plans(std::unique_ptr<CudaModule> general) {
  const DeviceOptions& options = general->environment().options;
  const std::vector<Bindings> sizes = decoding_sizes(general->graph());
  // The caller is told of streams and of scratch memory before any size is known.
  if (sizes.empty() || options.streams_weights || options.max_aux_streams > 0) return general;
  return std::make_unique<DecodingModule>(std::move(general), sizes);
}

}  // namespace tk::cuda
