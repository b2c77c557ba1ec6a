#include "cuda/tactics/attention_problem.h"

namespace tk::cuda {

Index AttentionProblem::pair_index(size_t operand, Coordinates& at) const {
  Index index = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
  if (operand != 0) index[1] = index[1] / (q_[1] / v_[1]);
  return index;
}

Index AttentionProblem::row_index(size_t operand, Coordinates& at) const {
  Index index = pair_index(operand, at);
  index.push_back(at.add("position", operand == 0 ? queries() : keys()));
  return index;
}

void AttentionProblem::add_mask_reader(KernelWriter& kernel, std::string_view name,
                                       const Coordinates& at, const Index& index) const {
  const Value mask = node_.inputs[3];
  kernel.reader(name, at, mask,
                {context_.indexer().broadcast(mask, {q_[0], q_[1], queries(), keys()}, index)});
}

KernelWriter AttentionProblem::describe(int mask_width, int result_width) const {
  KernelWriter kernel(context_);
  kernel.type("Element", node_.inputs[0].dtype());
  kernel.integer("kHeadSize", head_size());
  kernel.integer("kValueSize", value_size());
  kernel.real("kScale", node_.attributes.real("scale"));
  kernel.flag("kCausal", node_.attributes.flag("causal"));
  kernel.flag("kZeroMasked", node_.attributes.flag("zero_masked"));
  kernel.flag("kMasked", is_masked());
  kernel.size("queries", queries());
  kernel.size("keys", keys());
  kernel.flag("kLengths", bool{lengths()});
  if (lengths()) {
    Coordinates at;
    const Index row = row_index(0, at);
    kernel.reader("length", at, lengths(),
                  {context_.indexer().broadcast(lengths(), {q_[0], 1, queries(), 1},
                                                {row[0], 0, row[2], 0})});
  }
  if (is_masked()) {
    Coordinates at;
    Index index = row_index(0, at);
    index.push_back(at.add_vector("key", keys(), mask_width));
    kernel.integer("kMaskWidth", mask_width);
    add_mask_reader(kernel, "mask", at, index);
  }
  Coordinates at;
  Index index = row_index(0, at);
  index.push_back(at.add_vector("part", v_[3], result_width));
  kernel.epilogue(at, index);
  return kernel;
}

}  // namespace tk::cuda
