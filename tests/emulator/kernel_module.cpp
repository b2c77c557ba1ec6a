#include "emulator/kernel_module.h"

#include <dlfcn.h>
#include <elf.h>

#include <span>

#include "base/file.h"
#include "emulator/failure.h"

namespace tk::emulator {
namespace {

template <class T>
std::span<const T> table_at(const Bytes& file, size_t offset, size_t size) {
  return {reinterpret_cast<const T*>(file.slice(offset, size).data()), size / sizeof(T)};
}

/// Reads from the symbol table where each variable starts and ends.
std::vector<Region> regions_of(const Bytes& file, const std::byte* base) {
  const Elf64_Ehdr& header = table_at<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr))[0];
  const auto sections =
      table_at<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));

  std::vector<Region> regions;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0) {
      regions.push_back({base + section.sh_addr, section.sh_size, Space::constant});
    }
    if (section.sh_type != SHT_SYMTAB) continue;
    const std::string_view names = file.view().substr(sections[section.sh_link].sh_offset);
    for (const auto& symbol : table_at<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx >= sections.size() ||
          sections[symbol.st_shndx].sh_type != SHT_NOBITS) {
        continue;
      }
      const bool in_a_function = names.substr(symbol.st_name).starts_with("_ZZ");
      regions.push_back(
          {base + symbol.st_value, symbol.st_size, in_a_function ? Space::shared : Space::global});
    }
  }
  return regions;
}

}  // namespace

KernelModule load_module(const std::string& path) {
  void* library = path.starts_with('/') ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr) {
    const char* cause = dlerror();
    refuse(CUDA_ERROR_INVALID_IMAGE, "{}", cause != nullptr ? cause : "not the emulator's image");
  }
  KernelModule module{
      .library = std::shared_ptr<void>(library, dlclose),
      .name = static_cast<const char*>(dlsym(library, "kiln_name")),
      .entry = reinterpret_cast<void (*)(const void*)>(dlsym(library, "kiln_entry")),
      .machine = static_cast<const kiln_emulator::Machine**>(dlsym(library, "kiln_machine")),
      .parameter_size = *static_cast<const size_t*>(dlsym(library, "kiln_parameter_size")),
  };

  Dl_info info{};
  dladdr(static_cast<void*>(module.machine), &info);
  module.regions = regions_of(read_file(path), static_cast<const std::byte*>(info.dli_fbase));
  for (const Region& region : module.regions) {
    if (region.space == Space::shared) module.static_shared_size += region.size;
  }
  if (module.static_shared_size > kDefaultSharedLimit) {
    refuse(CUDA_ERROR_INVALID_IMAGE, "{} has {} bytes of static shared memory, and a GPU allows {}",
           module.name, module.static_shared_size, kDefaultSharedLimit);
  }
  module.dynamic_shared_limit = kDefaultSharedLimit - module.static_shared_size;
  return module;
}

}  // namespace tk::emulator
