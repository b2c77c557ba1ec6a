#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// pool(a) = reduce(a), if one window covers the whole image.
Value pool_as_reduce(Value x) {
  const Value image = x.input(0);
  const Window window = Window::of(x.attributes());
  const Ints& kernel = x.attributes().ints("kernel");
  Ints axes;
  for (int64_t i = 0; i < std::ssize(kernel); ++i) {
    if (x.dim(i + 2) != 1 || window.dilations[i] != 1 ||
        !provably_at_most(window.before[i] + image.dim(i + 2), kernel[i])) {
      return {};
    }
    axes.push_back(i + 2);
  }
  return reduce(x.attributes().kind(), image, std::move(axes));
}

/// conv(pad(a, 0)) = conv(a) with that much more padding.
Value pad_into_conv(Value x) {
  const Value padded = x.input(0);
  if (!padded.is(Op::pad) || uniform(padded.input(1)) != 0) return {};
  const Dims& before = padded.attributes().dims("before");
  const Dims& after = padded.attributes().dims("after");
  if (before[0] != 0 || before[1] != 0 || after[0] != 0 || after[1] != 0) return {};
  Window window = Window::of(x.attributes());
  for (size_t i = 0; i < window.before.size(); ++i) {
    window.before[i] = window.before[i] + before[i + 2];
    window.after[i] = window.after[i] + after[i + 2];
  }
  return conv(padded.input(0), x.input(1), window, x.attributes().integer("groups"));
}

}  // namespace

Value simplify_windows(Value x) {
  if (x.is(Op::pool)) return pool_as_reduce(x);
  return x.is(Op::conv) ? pad_into_conv(x) : Value();
}

}  // namespace tk
