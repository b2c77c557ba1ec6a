#pragma once

#include <cstdint>

namespace tk {

// Far above what real models need. Past one of these a model is refused at once.

/// Subgraphs and function calls inside one another.
constexpr int kMaxNesting = 48;
/// In a file, and again after function calls are expanded.
constexpr int64_t kMaxNodes = 2'000'000;
/// Of the dense form of a sparse constant.
constexpr int64_t kMaxDensifiedBytes = int64_t{1} << 31;
/// Tensors in a sequence whose length is a constant, and steps that one operator spells out.
constexpr int64_t kMaxUnrolled = 65'536;
/// Conditions that decide ranks and whose cases are lowered side by side.
constexpr int kMaxOpenSplits = 24;
/// A list of sizes or axes whose length is dynamic and has no smaller bound than the highest rank.
constexpr int64_t kMaxUnboundedList = 8;
constexpr int kNewestOpset = 29;

}  // namespace tk
