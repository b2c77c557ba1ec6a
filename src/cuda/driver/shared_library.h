#pragma once

#include <optional>
#include <string>

namespace tk::cuda {

/// One of NVIDIA's libraries. It stays loaded for as long as the process lives, since they start
/// threads and register exit handlers.
class SharedLibrary {
 public:
  /// Loads `file`, such as "libnvrtc.so.13": the copy that the process has already, or else from
  /// our own Python environment, the loader's path, CUDA_HOME, a toolkit's usual folders, or
  /// another Python environment.
  static std::optional<SharedLibrary> open(const std::string& file);

  /// Loads a file of the same folder, for a library that opens it by its bare name. Returns
  /// whether it did.
  bool preload_sibling(const std::string& file) const;

  /// Leaves `function` null and returns false if there is no such symbol.
  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* symbol(const char* name) const;

  void* handle_;
};

}  // namespace tk::cuda

/// The name of a function after the renaming that its header's macros do.
#define KILN_SYMBOL_NAME(name) #name
