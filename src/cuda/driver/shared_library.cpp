#include "cuda/driver/shared_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <vector>

#include "base/text.h"

namespace tk::cuda {
namespace {

constexpr int kLoadFlags = RTLD_LAZY | RTLD_LOCAL;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

/// The folder of the program or library that this code is part of.
std::string own_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0) return {};
  // `kiln exec` has it loaded through a link.
  std::array<char, PATH_MAX> path{};
  const bool found = info.dli_fname[0] == '/' && realpath(info.dli_fname, path.data()) != nullptr;
  return found ? folder_of(path.data()) : std::string();
}

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

/// Adds the folders that `pattern` matches under `root`, unless `root` is empty.
void add_folders(std::vector<std::string>& folders, const std::string& root, const char* pattern) {
  if (root.empty()) return;
  std::string escaped;
  for (const char letter : root) {
    if (letter == '*' || letter == '?' || letter == '[' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  glob_t matches{};
  if (glob((escaped + pattern).c_str(), GLOB_ONLYDIR, nullptr, &matches) == 0) {
    folders.insert(folders.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
}

/// In a wheel, NVIDIA's packages are our neighbours.
std::vector<std::string> neighbour_folders() {
  std::vector<std::string> folders;
  add_folders(folders, own_folder(), "/../../nvidia/*/lib");
  return folders;
}

void* open_in(const std::vector<std::string>& folders, const std::string& file) {
  for (const std::string& folder : folders) {
    if (void* handle = dlopen(str("{}/{}", folder, file).c_str(), kLoadFlags)) return handle;
  }
  return nullptr;
}

std::vector<std::string> search_folders() {
  std::vector<std::string> folders;
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"})
    add_folders(folders, environment(name), "/lib*");
  add_folders(folders, "/usr/local", "/cuda/lib*");
  add_folders(folders, "/usr/local", "/nvidia/lib*");
  add_folders(folders, "/opt/cuda", "/lib*");
  // A Python environment that is in use has its programs on the PATH.
  const std::string path = environment("PATH") + ":";
  for (size_t start = 0; start < path.size(); start = path.find(':', start) + 1) {
    if (path[start] != '/') continue;
    add_folders(folders, path.substr(start, path.find(':', start) - start),
                "/../lib/python3*/site-packages/nvidia/*/lib");
  }
  add_folders(folders, KILN_CUDA_ROOT, "/lib*");
  if (folder_of(KILN_CUDA_ROOT).ends_with("/nvidia")) {
    add_folders(folders, folder_of(KILN_CUDA_ROOT), "/*/lib");
  }
  return folders;
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::open(const std::string& file) {
  void* handle = dlopen(file.c_str(), kLoadFlags | RTLD_NOLOAD);
  // Before the system's copy, which a PyTorch that is imported later would get instead of its own.
  if (!handle) handle = open_in(neighbour_folders(), file);
  if (!handle) handle = dlopen(file.c_str(), kLoadFlags);
  if (!handle) handle = open_in(search_folders(), file);
  return handle ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

bool SharedLibrary::preload_sibling(const std::string& file) const {
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return false;
  return dlopen((folder_of(map->l_name) + "/" + file).c_str(), kLoadFlags) != nullptr;
}

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace tk::cuda
