#pragma once

// `KILN_VECTORIZED` compiles a function, which cannot be a template, for several instruction sets.

#include <cstdint>

// The loader picks a clone before ThreadSanitizer has started, which that does not survive.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define KILN_VECTORIZED \
  [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#elif defined(__x86_64__) && defined(__clang__)
#if __clang_major__ >= 19 && !__has_feature(thread_sanitizer)
#define KILN_VECTORIZED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#endif
#endif
#ifndef KILN_VECTORIZED
#define KILN_VECTORIZED
#endif

namespace tk {

/// Sets each `result[i]` to `element(i)`, which must not depend on another element of the result.
template <class T, class Function>
[[gnu::always_inline]] inline void fill(T* result, int64_t count, Function element) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = element(i);
}

}  // namespace tk
