#pragma once

// Calls the library as a program does that was compiled against NVIDIA's headers.

#include <type_traits>

namespace api_test {

/// Calls the virtual method in that slot. A reference is passed as a pointer.
template <class R, class... Args>
R call_slot(void* object, int slot, Args... args) {
  void* const function = (*static_cast<void***>(object))[slot];
  return reinterpret_cast<R (*)(void*, Args...)>(function)(object, args...);
}

/// An object, known only by its address. Its inline methods read a pointer from it, and call that.
struct Foreign {
  void* object = nullptr;
  int level = 0;

  template <class R = Foreign, class... Args>
  R call(int slot, Args... args) const {
    void* const implementation = static_cast<void**>(object)[1 + level];
    if constexpr (std::is_same_v<R, Foreign>) {
      return {call_slot<void*>(implementation, slot, args...)};
    } else {
      return call_slot<R>(implementation, slot, args...);
    }
  }

  /// As the class that is so many steps below `ILayer`.
  Foreign derived(int steps) const { return {object, steps}; }
  void* output() const { return call(/*getOutput*/ 8, 0).object; }
};

}  // namespace api_test
