#pragma once

// The tests run on the CPU device, or on a GPU if KILN_DEVICE is "cuda".

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace api_test {

inline const bool kOnGpu = [] {
  setenv("KILN_CACHE_DIR", "", 1);  // No test sees what another has compiled or chosen.
  const char* const device = std::getenv("KILN_DEVICE");
  if (device && std::string(device) == "cuda") return true;
  setenv("KILN_DEVICE", "cpu", 1);
  return false;
}();

inline testing::AssertionResult mentions(const std::string& text,
                                         std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    if (text.find(part) == std::string::npos) {
      return testing::AssertionFailure() << "no \"" << part << "\" in \"" << text << '"';
    }
  }
  return testing::AssertionSuccess();
}

/// Sets a variable of the environment until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// A file that goes at the end of the scope.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& contents = "")
      : path_(testing::TempDir() + "kiln api XXXXXX") {
    close(mkstemp(path_.data()));
    std::ofstream(path_, std::ios::binary) << contents;
  }
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  std::string name() const { return path_.substr(path_.rfind('/') + 1); }
  std::string contents() const {
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::string path_;
};

/// Calls the CUDA driver, with the first GPU's primary context current as cudart would have it.
template <class... Args>
void cuda(const char* function, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  const auto call = [](const char* name, auto... arguments) {
    const auto address =
        reinterpret_cast<int (*)(decltype(arguments)...)>(library ? dlsym(library, name) : nullptr);
    const int status = address ? address(arguments...) : -1;
    if (status != 0) throw std::runtime_error(name + (" gave " + std::to_string(status)));
  };
  void* context = nullptr;
  call("cuInit", 0U);
  call("cuCtxGetCurrent", &context);
  if (!context) {
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxPushCurrent_v2", context);
  }
  call(function, args...);
}

inline void* device_allocate(size_t size) {
  const size_t rounded = (size / 256 + 1) * 256;
  if (!kOnGpu) return std::aligned_alloc(256, rounded);
  void* address = nullptr;
  cuda("cuMemAlloc_v2", &address, rounded);
  return address;
}

inline void device_free(void* address) {
  kOnGpu ? cuda("cuMemFree_v2", address) : std::free(address);
}

/// Memory on the device under test. Copies go through the default stream.
class Buffer {
 public:
  explicit Buffer(size_t size) : memory_(device_allocate(size), device_free) {}
  template <class T>
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size() * sizeof(T)) {
    copy("cuMemcpyHtoDAsync_v2", get(), values.data(), values.size() * sizeof(T));
  }

  void* get() const { return memory_.get(); }

  template <class T = float>
  std::vector<T> read(size_t count) const {
    std::vector<T> values(count);
    copy("cuMemcpyDtoHAsync_v2", values.data(), get(), count * sizeof(T));
    return values;
  }

 private:
  static void copy(const char* function, void* to, const void* from, size_t size) {
    if (size == 0) return;
    if (!kOnGpu) return static_cast<void>(std::memcpy(to, from, size));
    void* const stream = nullptr;
    cuda(function, to, from, size, stream);
    cuda("cuStreamSynchronize", stream);
  }

  std::shared_ptr<void> memory_;
};

}  // namespace api_test
