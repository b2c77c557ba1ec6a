#include "api/binary/callers.h"

#include <dlfcn.h>
#include <link.h>

#include <map>
#include <mutex>
#include <string_view>

namespace tk::api {
namespace {

std::mutex noted_mutex;

std::map<const link_map*, Family>& noted() {
  static auto& all = *new std::map<const link_map*, Family>;  // Static destructors call too.
  return all;
}

const link_map* module_at(const void* address) {
  Dl_info info{};
  void* module = nullptr;
  dladdr1(address, &info, &module, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(module);
}

std::optional<Family> family_of_library(std::string_view name) {
  if (name.starts_with("libtensorkiln.so") || name.starts_with("libtensorrt_")) return Family::rtx;
  if (!name.starts_with("libnvinfer") && !name.starts_with("libnvonnxparser")) return std::nullopt;
  if (name.ends_with(".so.10")) return Family::trt_10;
  return name.ends_with(".so.11") ? std::optional(Family::trt_11) : std::nullopt;
}

std::optional<Family> linked_family(const link_map& module) {
  uintptr_t names = 0;
  for (const auto* entry = module.l_ld; entry && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
  }
  if (names < module.l_addr) names += module.l_addr;  // Not every loader relocates it.
  for (const auto* entry = module.l_ld; entry && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != DT_NEEDED) continue;
    const auto family = family_of_library(reinterpret_cast<const char*>(names + entry->d_un.d_val));
    if (family) return family;
  }
  return std::nullopt;
}

}  // namespace

void note_caller(const void* address, Family family) {
  const link_map* const module = module_at(address);
  const std::lock_guard lock(noted_mutex);
  if (family == Family::rtx) {
    noted().erase(module);
  } else {
    noted()[module] = family;
  }
}

Family family_of_caller(const void* address, Family called) noexcept {
  const link_map* const module = module_at(address);
  const Family family = module ? linked_family(*module).value_or(called) : called;
  if (family != Family::rtx) return family;
  const std::lock_guard lock(noted_mutex);
  const auto found = noted().find(module);
  return found == noted().end() ? family : found->second;
}

}  // namespace tk::api
