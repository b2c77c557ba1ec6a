#pragma once

// Kernels compute on blocks of a few wide types, so that only loads and stores know every element
// type. T is double, float, int64_t or uint64_t, and an integer T loads only integers and bool.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tk::host {

/// The elements that a kernel keeps on its stack for each operand. Packed types fill whole bytes.
constexpr int64_t kBlock = 512;

/// Evenly spaced elements of an array.
struct Run {
  int64_t first = 0;
  int64_t count = 1;
  int64_t stride = 1;
};

/// Both convert as `Op::cast` does, and `data` needs no alignment.
template <class T>
void load(DType type, const std::byte* data, Run run, T* values);
template <class T>
void store(DType type, std::byte* data, Run run, const T* values, bool saturate = true);

template <class T>
T load_one(DType type, const std::byte* data, int64_t index) {
  T value{};
  load(type, data, {index}, &value);
  return value;
}

template <class T>
void store_one(DType type, std::byte* data, int64_t index, T value) {
  store(type, data, {index}, &value);
}

/// Calls `visit(values, done, count)` for each block of a run, after `done` elements of it.
template <class T, class Visit>
void for_each_block(DType type, const std::byte* data, Run run, const Visit& visit) {
  T values[kBlock];
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const int64_t count = std::min(kBlock, run.count - done);
    load(type, data, {run.first + done * run.stride, count, run.stride}, values);
    visit(values, done, count);
  }
}

/// Calls `function` with a zero of the type that `type` is computed in. Floats are computed in
/// double, which gives the same basic arithmetic as their own type and makes a better oracle.
template <class Function>
auto with_wide_type(DType type, const Function& function) {
  if (is_float(type)) return function(double{});
  if (type == DType::u64) return function(uint64_t{});
  return function(int64_t{});
}

}  // namespace tk::host
