#include "cuda/tactics/lines.h"

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

/// How a value lies in memory. A reshape can merge axes that lie apart, which no order of its own
/// can express, so this also has the shape and the order on the memory's side of the reshapes.
struct Layout {
  AxisOrder order;
  Shape exact_shape;
  AxisOrder exact_order;
};

Layout exactly(Shape shape, const AxisOrder& order) { return {order, std::move(shape), order}; }

bool is_row_major(const AxisOrder& order) { return std::ranges::is_sorted(order); }

Layout loaded_layout(const Plan& plan, const Group& group, const Indexer& indexer, Value value) {
  const Shape shape = indexer.shape(value);
  if (const auto buffer = plan.buffer_read(group, value))
    return exactly(shape, plan.buffers[*buffer].order);
  const Node& node = value.node();
  auto source = std::ranges::find_if(node.inputs, [&](Value input) {
    return is_movement(node.op) || indexer.shape(input) == shape;
  });
  if (node.op == Op::concat) {
    const int64_t axis = node.attributes.integer("axis");
    source = std::ranges::max_element(node.inputs, {},
                                      [=](Value part) { return known_or(part.dim(axis), 0); });
  }
  if (source == node.inputs.end() || (node.op == Op::gather && node.inputs[1].rank() != 1))
    return exactly(shape, row_major(value.rank()));
  Layout layout = loaded_layout(plan, group, indexer, *source);
  if (node.op == Op::reshape) {
    layout.order = is_row_major(layout.order) ? row_major(value.rank())
                                              : indexer.order_after(node, layout.order);
  } else if (is_movement(node.op)) {
    layout = exactly(shape, indexer.order_after(node, layout.order));
  }
  return layout;
}

Lines rows_in(const Layout& layout, const Shape& shape, DType dtype, bool in_any_order) {
  Lines lines = plain_rows(shape, dtype);
  const Shape& exact = layout.exact_shape;
  const auto innermost = std::find_if(layout.exact_order.rbegin(), layout.exact_order.rend(),
                                      [&](int64_t axis) { return exact[axis] != 1; });
  if (innermost == layout.exact_order.rend()) return lines;
  const auto axis = exact.begin() + *innermost;
  const Dim steps = product({axis + 1, exact.end()});
  const Dim span = shape.back() / steps;
  if (steps == 1 || span == 0 || !span.is_constant() || span * steps != shape.back() ||
      *axis % span != 0 || (span != 1 && !in_any_order)) {
    return lines;
  }
  return {.outer = product({exact.begin(), axis}),
          .steps = steps,
          .columns = *axis,
          .span = span,
          .width = vector_width(*axis, vector_limit(dtype)),
          .element = [=, in_row = lines.element, rows = *axis / span](
                         const Dim& outer, const Dim& column, const Dim& step) {
            return in_row(outer * rows + column / span, 0, column % span * steps + step);
          }};
}

}  // namespace

Index Lines::add_line(Coordinates& at) const {
  const Dim line = at.add("outer", outer);
  return element(line, at.add_vector("column", columns, is_across() ? width : 1), 0);
}

Index Lines::add_element(Coordinates& at) const {
  const Dim line = at.add("outer", outer);
  const Dim column = at.add_vector("column", columns, is_across() ? width : 1);
  return element(line, column,
                 is_across() ? at.add("step", steps) : at.add_vector("step", steps, width));
}

Lines plain_rows(const Shape& shape, DType dtype) {
  const Shape outer(shape.begin(), shape.end() - 1);
  return {.outer = product(outer),
          .steps = shape.back(),
          .width = vector_width(shape.back(), vector_limit(dtype)),
          .element = [outer](const Dim& row, const Dim&, const Dim& step) {
            Index index = unflatten(row, outer);
            index.push_back(step);
            return index;
          }};
}

AxisOrder loaded_order(const GroupContext& context, Value value) {
  return loaded_layout(context.plan, context.group, context.indexer(), value).order;
}

Lines loaded_rows(const Plan& plan, const Group& group, const Indexer& indexer, bool in_any_order) {
  const Value x = group.root().input(0);
  return rows_in(loaded_layout(plan, group, indexer, x), indexer.shape(x), x.dtype(), in_any_order);
}

Lines stored_rows(const GroupContext& context) {
  const Group& group = context.group;
  const Value root = group.root();
  if (group.writes.empty()) return plain_rows(context.shape(root), root.dtype());
  const Buffer& buffer = context.plan.buffers[group.writes.front()];
  Layout layout = exactly(context.shape(buffer.value), buffer.order);
  for (Value value = buffer.value; value != root;) {
    const Node& node = value.node();
    value = *std::ranges::find_if(node.inputs, [&](Value input) { return group.has(input); });
    if (is_rearrangement(node.op))
      layout.order = context.indexer().order_before(node, layout.order);
    if (node.op == Op::transpose) layout = exactly(context.shape(value), layout.order);
  }
  return rows_in(layout, context.shape(root), root.dtype(), true);
}

std::string Teams::name() const {
  const auto known = [](const Dim& dim) { return dim.is_constant() ? to_string(dim) : "any"; };
  return str("{} of {}{}", known(size), threads,
             parts == 1 ? "" : str(" in {} parts", known(parts)));
}

Grid Teams::grid(const Lines& lines) const {
  return {ceil_div(lines.outer * lines.column_vectors(), threads / size) * parts, threads};
}

void Teams::describe(KernelWriter& kernel, const Lines& lines) const {
  const Dim steps = lines.step_vectors();
  kernel.flag("kAcross", lines.is_across());
  kernel.integer("kWidth", lines.width);
  kernel.size("team", size);
  kernel.size("lines", lines.outer * lines.column_vectors());
  kernel.size("columns", lines.column_vectors());
  kernel.size("steps", steps);
  kernel.size("parts", parts);
  // Parts start on whole cache lines.
  kernel.size("chunk", parts == 1 ? steps : ceil_div(ceil_div(steps, parts), 32) * 32);
}

std::vector<Teams> teams_for(const GroupContext& context, const Lines& lines, DType dtype,
                             const Dim& most_parts) {
  constexpr int kThreads = 256;
  const int64_t multiprocessors = context.gpu().multiprocessors;
  const bool across = lines.is_across();
  const Dim all_lines = max(lines.outer * lines.column_vectors(), 1);
  const Dim count = likely(context, all_lines);
  const Dim steps = likely(context, lines.step_vectors());
  // Across, a block takes enough lines to read `bytes` bytes in a row.
  const auto side_by_side = [&](int bytes) {
    const int wanted = power_of_two(8 * bytes / (bit_width(dtype) * lines.width), 1, 32);
    return across ? power_of_two(known_or(count, wanted), 1, wanted) : 1;
  };
  const auto team_of = [&](const Dim& size, int most) {
    return power_of_two_from(across ? size : max(size, min(steps / 4, 32)), most);
  };
  // Expressions have a limit, and what follows repeats these many times. Sizes with so many factors
  // are large: such lines are enough to fill the GPU, and such steps enough for any team.
  constexpr int kLongest = 40;
  if (complexity(all_lines) > kLongest)
    return {{kThreads, across ? 1 : team_of(known_or(steps, 128) / 4, 32)}};
  // Few lines get larger teams, to give each multiprocessor something to do.
  const Dim for_all = multiprocessors * 1024 / count;
  const Dim fitting = min(steps / 4, for_all);

  const int largest = kThreads / side_by_side(128);
  // Parts give each multiprocessor four blocks, and each thread at least four steps.
  const Dim for_all_blocks = 4 * multiprocessors / ceil_div(all_lines, kThreads / largest);
  const Dim parts = min(min(for_all_blocks, lines.step_vectors() / (4 * largest)), most_parts);
  // One more launch takes about as long as the largest block does over this many steps.
  const Dim is_long = less(16 * largest, steps);
  const Dim size = complexity(steps) > kLongest ? largest : team_of(fitting, largest);
  const Teams parted{kThreads, size, max(parts * is_long, 1)};
  if (!count.is_constant() || !steps.is_constant()) return {parted};

  std::vector<Teams> all;
  const int64_t likely_parts = likely(context, parted.parts).value();
  if (likely_parts > 1) all.push_back(parted);
  if (likely_parts > 32) return all;
  for (const Dim& wanted : {fitting, min(steps, 2 * for_all), steps / 16}) {
    const Dim team = team_of(wanted, across ? 512 / side_by_side(32) : 1024);
    const int64_t threads = team.value() * side_by_side(512);
    all.push_back({power_of_two(threads, team == 1 ? 256 : 128, across ? 512 : 1024), team});
  }
  // With only a sector of each row, a block has few warps to merge. That counts most where there is
  // little to read.
  const Dim team = team_of(fitting, 512 / side_by_side(32));
  if (across && team.value() >= 8) {
    const bool is_little = likely_parts == 1 && (count * steps).value() <= 256 * multiprocessors;
    all.insert(all.begin() + (is_little ? 0 : 1),
               {power_of_two(team.value() * side_by_side(32), 32, 512), team});
  }
  return all;
}

}  // namespace tk::cuda
