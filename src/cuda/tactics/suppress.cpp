#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/lines.h"
#include "cuda/tactics/ordering.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kMostRounds = 32;
/// The boxes that a block settles at a time. A round has a multiple of them.
constexpr int kTile = 512;
constexpr int kStrikers = 128;

/// The kernels work in place in `buffer`.
void add_rounds(Tactic& tactic, const GroupContext& context, int buffer) {
  const Node& node = context.root();
  const Shape shape = context.shape(node.inputs[1]);
  const Lines order = plain_rows(shape, DType::i64);
  const Dim& rows = order.outer;
  const Dim& length = order.steps;
  const Dim boxes = context.shape(node.inputs[0])[1];
  const Dim each = ceil_div(length, kTile * kMostRounds) * kTile;
  const Dim round = provably_at_most(length, kTile) ? 0 : round_number();
  const Dim last = min((round + 1) * each, length);

  KernelWriter kernel(context);
  kernel.size("length", length);
  kernel.size("boxes", boxes);
  kernel.size("first", round * each);
  kernel.size("last", last);
  Coordinates at;
  const Dim row = at.add("row", rows);
  kernel.pointer("kept", at, {buffer, row * length});
  kernel.reader("threshold", at, node.inputs[2], {});
  Coordinates entry = at;
  kernel.reader("order", entry, node.inputs[1], {order.element(row, 0, entry.add("i", length))});
  const Index corners = {row / shape[1], at.add("number", boxes), at.add_vector("corners", 4, 4)};
  kernel.reader("box", at, node.inputs[0], {corners});
  const int threads = power_of_two(length.range().high, 32, kTile);
  const Launch settle = kernel.launch("suppress.cuh", "settle_boxes", {rows, threads});

  const Dim for_all = 16 * context.gpu().multiprocessors / max(rows * (length / kStrikers), 1);
  const Dim slices = max(min(for_all, each / 32), 1);
  kernel.size("slices", slices);
  const Launch strike =
      kernel.launch("suppress.cuh", "strike_boxes",
                    {rows * ceil_div(length - last, kStrikers) * slices, kStrikers});

  for (int i = 0; i < kMostRounds && !provably_at_most(length, i * kTile); ++i) {
    append_where(tactic, less(i * each, length), [&] {
      return i == 0 ? Tactic{in_round(settle, 0)}
                    : Tactic{in_round(strike, i - 1), in_round(settle, i)};
    });
  }
}

}  // namespace

Tactic suppress_tactic(const GroupContext& context) {
  Tactic tactic;
  for (const int buffer : context.group.writes) add_rounds(tactic, context, buffer);
  return tactic;
}

}  // namespace tk::cuda
