#include "cuda/tactics/fold.h"

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"

namespace tk::cuda {

void Fold::describe(KernelWriter& kernel) const {
  constants(kernel);
  kernel.member(str("using Fold = {}<Kernel>;", name));
}

Dim partial_fold_count(const Dim& count, const Dim& steps, const Gpu& gpu) {
  // Enough for four blocks on each multiprocessor, of 64 lines each.
  return less(1024, steps) * less(1 << 14, count) * min(count / 128, 256 * gpu.multiprocessors);
}

Launch fold_launch(const GroupContext& context, const Fold& fold, const Lines& lines,
                   const Teams& teams, bool concludes) {
  const bool leaves_folds = !concludes || teams.parts != 1;
  KernelWriter kernel(context);
  fold.describe(kernel);
  kernel.join_waves();
  teams.describe(kernel, lines);
  const bool interleaves = fold.is_read_again && likely(context, teams.parts) != 1;
  kernel.flag("kInterleave", interleaves);
  if (interleaves) kernel.allow_reversal();
  kernel.flag("kConcludes", concludes);
  kernel.integer("kFoldSize", leaves_folds ? fold.size : 0);
  if (leaves_folds) kernel.scratch("partial_folds", DType::u8, 0);
  Coordinates at;
  kernel.reader("x", at, context.root().inputs[0], {lines.add_element(at)});
  if (concludes) {
    kernel.size("length", lines.length());
    Coordinates line;
    kernel.epilogue(line, lines.add_line(line));
  }
  return kernel.launch(fold.header, "fold", teams.grid(lines));
}

Launch merge_launch(const GroupContext& context, const Fold& fold, const Lines& lines,
                    const Teams& teams, const std::optional<Dim>& results_offset) {
  const Lines folds{.outer = lines.count() / lines.span, .steps = teams.parts * lines.span};
  const Dim steps = likely(context, folds.steps);
  const Teams mergers{.size = steps.is_constant() ? power_of_two_from(steps / 2, 256) : 32};
  KernelWriter kernel(context);
  fold.describe(kernel);
  kernel.join_waves();
  mergers.describe(kernel, folds);
  kernel.size("length", lines.length());
  kernel.flag("kConcludes", !results_offset);
  kernel.scratch("partial_folds", DType::u8, 0);
  if (results_offset) {
    kernel.scratch("results", DType::u8, *results_offset);
  } else {
    Coordinates at;
    const Dim line = at.add("line", folds.outer);
    kernel.epilogue(at, lines.element(line / lines.columns, line % lines.columns, 0));
  }
  Launch launch = kernel.launch(fold.header, "merge_folds", mergers.grid(folds));
  launch.results = folds.outer;
  return launch;
}

}  // namespace tk::cuda
