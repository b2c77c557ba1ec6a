#include "files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "text.h"

namespace cli {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

bool write_parts(const std::string& path, std::initializer_list<std::string_view> parts) {
  File file(std::fopen(path.c_str(), "wb"));
  if (!file) return false;
  for (const std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1) return false;
  }
  return std::fclose(file.release()) == 0;
}

std::string resolve_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

[[noreturn]] void fail_to_write(const std::string& path, int error) {
  fail("cannot write '{}': {}", path, std::strerror(error));
}

}  // namespace

std::string read_file(const std::string& path, bool (*is_wanted)(std::string_view)) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("cannot open '{}': {}", path, std::strerror(errno));
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
    if (is_wanted && !is_wanted(bytes)) break;
  }
  if (std::ferror(file.get())) fail("cannot read '{}': {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    if (!write_parts(path, parts)) fail_to_write(path, errno);
    return;
  }
  const std::string target = resolve_links(path);
  const std::string draft = fmt::format("{}.{}.partial", target, getpid());
  if (write_parts(draft, parts)) {
    if (exists) chmod(draft.c_str(), old.st_mode & 0777);
    if (std::rename(draft.c_str(), target.c_str()) == 0) return;
  }
  const int error = errno;
  std::remove(draft.c_str());
  fail_to_write(path, error);
}

void check_writable(const std::string& path) {
  struct stat old{};
  if (stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
    if (S_ISDIR(old.st_mode)) fail_to_write(path, EISDIR);
    return;
  }
  const std::string target = resolve_links(path);
  const std::string folder = target.substr(0, target.rfind('/') + 1) + ".";
  if (access(folder.c_str(), W_OK) != 0) fail_to_write(path, errno);
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace cli
