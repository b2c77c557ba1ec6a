#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/pages.h"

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

/// Holds back the signals that end a process, so that a draft with a name is not left behind.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t held;
    sigemptyset(&held);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&held, signal);
    pthread_sigmask(SIG_BLOCK, &held, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Gives less than `size` only at the end of the file.
size_t fill(int file, void* start, size_t size, const std::string& path) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = read(file, static_cast<char*>(start) + done, size - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_io("read", path);
    if (count > 0) done += static_cast<size_t>(count);
  }
  return done;
}

Bytes read_stream(int file, const std::string& path) {
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t count = fill(file, block.data(), block.size(), path)) {
    contents.append(block.data(), count);
  }
  return Bytes::copy(contents.data(), contents.size());
}

/// 0 for what has none, such as a pipe.
size_t size_of(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_io("open", path);
  return S_ISREG(status.st_mode) ? static_cast<size_t>(status.st_size) : 0;
}

using Parts = std::span<const std::string_view>;

void write_all(int file, Parts parts, const std::string& path) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = write(file, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) fail_io("write", path);
      if (count > 0) rest.remove_prefix(static_cast<size_t>(count));
    }
  }
}

std::string resolve_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1) + "."; }

/// Gives a name to a file that was opened with O_TMPFILE. The name must be new.
bool give_name(const Descriptor& file, const std::string& name) {
  const std::string unnamed = str("/proc/self/fd/{}", file.get());
  return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

Bytes read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const size_t size = size_of(file, path);
  if (size == 0) return read_stream(file.get(), path);
  const Bytes bytes = allocate_spillable(size);
  return bytes.slice(0, fill(file.get(), bytes.mutable_data(), size, path));
}

Bytes map_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const size_t size = size_of(file, path);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) return read_stream(file.get(), path);
  return adopt_mapping(data, size);
}

void write_file(const std::string& path, Parts parts) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.get() < 0) fail_io("write", path);
    return write_all(file.get(), parts, path);
  }
  const auto fill_draft = [&](const Descriptor& file) {
    if (exists) fchmod(file.get(), old.st_mode & 0777);
    write_all(file.get(), parts, path);
  };

  // A file without a name goes with its process, however that ends.
  const std::string target = resolve_links(path);
  const Descriptor unnamed(open(folder_of(target).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  if (unnamed.get() >= 0) {
    fill_draft(unnamed);
    if (give_name(unnamed, target)) return;
  }

  static std::atomic<int> serial = 0;
  const std::string draft = str("{}.{}-{}.part", target, getpid(), serial++);
  const SignalsHeld held;
  try {
    if (unnamed.get() < 0 || !give_name(unnamed, draft)) {
      // As on NFS, which also tells of a full disk only when it is made to write.
      const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (file.get() < 0) fail_io("write", path);
      fill_draft(file);
      if (fdatasync(file.get()) != 0 && errno != EINVAL) fail_io("write", path);
    }
    if (rename(draft.c_str(), target.c_str()) != 0) fail_io("replace", path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void write_file(const std::string& path, std::string_view contents) {
  write_file(path, Parts(&contents, 1));
}

void check_writable(const std::string& path) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0 || S_ISREG(old.st_mode)) {
    if (access(folder_of(resolve_links(path)).c_str(), W_OK) != 0) fail_io("write", path);
  } else if (S_ISDIR(old.st_mode)) {
    errno = EISDIR;
    fail_io("write", path);
  }
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace tk
