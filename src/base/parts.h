#pragma once

#include <cstdint>
#include <functional>

namespace tk {

/// Those that this thread may run on.
int usable_cores();

/// Calls `work(begin, end)` for ranges that make up [0, count), and returns when all have ended.
/// Where several ranges can have `least` items each, they go to a few threads of their own.
///
/// A build spends most of its time on passes over weights, which such threads make as fast as
/// memory allows.
void in_parts(int64_t count, int64_t least, const std::function<void(int64_t, int64_t)>& work);

}  // namespace tk
