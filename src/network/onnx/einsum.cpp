#include <algorithm>

#include "network/call.h"
#include "network/onnx/matrices.h"

namespace tk {
namespace {

/// One character for each axis. The axes of an ellipsis get the codes below this, from the right.
using Labels = std::string;
constexpr char kEllipsisEnd = kMaxRank + 1;

struct Labelled {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels those_in(Labels labels, const Labels& filter) {
  std::erase_if(labels, [&](char label) { return !has(filter, label); });
  return labels;
}

Labels those_not_in(Labels labels, const Labels& filter) {
  std::erase_if(labels, [&](char label) { return has(filter, label); });
  return labels;
}

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(kEllipsisEnd - count);
  return labels;
}

Labels parse_term(std::string term, int64_t ellipsis_rank) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  expect(std::all_of(term.begin(), term.end(), is_letter), "'{}' is not made of letters", term);
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_rank));
}

Value arranged(const Labelled& x, const Labels& order) {
  Ints axes;
  for (const char label : order) axes.push_back(static_cast<int64_t>(x.labels.find(label)));
  return transpose(x.value, axes);
}

Labelled take_diagonals(Labelled x) {
  for (int64_t first = 0; first < std::ssize(x.labels);) {
    const size_t second = x.labels.find(x.labels[first], first + 1);
    if (second == Labels::npos) {
      ++first;
      continue;
    }
    const Dim size = x.value.dim(first);
    const Value adjacent = move_axis(x.value, static_cast<int64_t>(second), first + 1);
    x.value.graph().require(equal(size, adjacent.dim(first + 1)),
                            "axes of sizes {} and {} have no diagonal",
                            {size, adjacent.dim(first + 1)});
    const Value diagonal = arange(x.value.graph(), size) * (size + 1);
    x.value = gather(merge_axes(adjacent, first, first + 2), diagonal, first);
    x.labels.erase(second, 1);
  }
  return x;
}

Labelled sum_all_but(const Labelled& x, const Labels& needed) {
  Ints axes;
  Shape shape;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    if (has(needed, x.labels[axis])) {
      shape.push_back(x.value.dim(axis));
    } else {
      axes.push_back(axis);
    }
  }
  return {reshape(reduce(Reduction::sum, x.value, axes), shape), those_in(x.labels, needed)};
}

Shape sizes_of(const Labelled& x, const Labels& labels) {
  Shape shape;
  for (const char label : labels) shape.push_back(x.value.shape()[x.labels.find(label)]);
  return shape;
}

/// Multiplies, and sums over the shared labels that are not `needed` later, as one matmul.
Labelled contract(Labelled a, Labelled b, const Labels& needed) {
  a = sum_all_but(a, needed + b.labels);
  b = sum_all_but(b, needed + a.labels);
  const Labels shared = those_in(a.labels, b.labels);
  const Labels batch = those_in(shared, needed);
  const Labels inner = those_not_in(shared, needed);
  const Labels rows = those_not_in(a.labels, shared);
  const Labels columns = those_not_in(b.labels, shared);
  Shape depth = sizes_of(a, inner);
  for (size_t i = 0; i < depth.size(); ++i) depth[i] = broadcast(depth[i], sizes_of(b, inner)[i]);

  const auto as_matrices = [&](const Labelled& x, const Labels& order, const Shape& down,
                               const Shape& across) {
    const Shape front = sizes_of(x, batch);
    const Value whole = expand(arranged(x, batch + order), joined(joined(front, down), across));
    return reshape(whole, joined(front, {product(down), product(across)}));
  };
  const Value left = as_matrices(a, rows + inner, sizes_of(a, rows), depth);
  const Value right = as_matrices(b, inner + columns, depth, sizes_of(b, columns));
  const Value y = inner.empty() ? left * right : matmul(left, right);
  const Shape shape = joined(sizes_between(y, 0, -2), sizes_of(a, rows));
  return {reshape(y, joined(shape, sizes_of(b, columns))), batch + rows + columns};
}

/// The ellipsis, then the letters that occur once, in order.
Labels implicit_output(const Labels& all, int64_t ellipsis_rank) {
  Labels once = all;
  std::erase_if(once, [&](char c) { return c < kEllipsisEnd || all.find(c) != all.rfind(c); });
  std::sort(once.begin(), once.end());
  return ellipsis_labels(ellipsis_rank) + once;
}

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ",";
  expect(std::count(left.begin(), left.end(), ',') == std::ssize(operands),
         "the equation '{}' is not for {} inputs", equation, operands.size());

  std::vector<Labelled> terms;
  Labels all;
  int64_t ellipsis_rank = 0;
  size_t start = 0;
  for (const Value operand : operands) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int64_t unnamed = operand.rank() - std::ssize(parse_term(term, 0));
    const Labels labels = parse_term(term, unnamed);
    expect(std::ssize(labels) == operand.rank(), "'{}' does not fit {}", term, operand.type());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all += labels;
    terms.push_back(take_diagonals({operand, labels}));
  }
  const Labels output = arrow == std::string::npos
                            ? implicit_output(all, ellipsis_rank)
                            : parse_term(text.substr(arrow + 2), ellipsis_rank);
  expect(those_not_in(output, all).empty(), "the result of '{}' has an unknown label", equation);

  Labelled result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed = output;
    for (size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[next], needed);
  }
  return arranged(sum_all_but(result, output), output);
}

}  // namespace tk
