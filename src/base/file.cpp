#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace tk {
namespace {

[[noreturn]] void fail_io(std::string_view action, const std::string& path) {
  const int cause = errno;
  fail(Fault::io, "cannot {} '{}': {}", action, path, std::generic_category().message(cause));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

Bytes read_stream(int file, const std::string& path) {
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = read(file, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) fail_io("read", path);
    if (count > 0) contents.append(block.data(), static_cast<size_t>(count));
  }
  return Bytes::copy(contents.data(), contents.size());
}

void write_all(int file, std::string_view contents, const std::string& path) {
  while (!contents.empty()) {
    const ssize_t count = write(file, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) fail_io("write", path);
    if (count > 0) contents.remove_prefix(static_cast<size_t>(count));
  }
}

std::string resolve_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

}  // namespace

Bytes read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_io("open", path);
  const auto size = static_cast<size_t>(status.st_size);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) return read_stream(file.get(), path);
  return {std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); }), data, size};
}

void write_file(const std::string& path, std::string_view contents) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.get() < 0) fail_io("write", path);
    write_all(file.get(), contents, path);
    return;
  }

  static std::atomic<int> serial = 0;
  const std::string target = resolve_links(path);
  const std::string draft = str("{}.{}-{}.part", target, getpid(), serial++);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_io("write", path);
  try {
    if (exists) fchmod(file.get(), old.st_mode & 0777);
    write_all(file.get(), contents, path);
    if (rename(draft.c_str(), target.c_str()) != 0) fail_io("replace", path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace tk
