#include "emulator/host_compiler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"

namespace tk::emulator {
namespace {

namespace fs = std::filesystem;

// Without optimization a kernel compiles several times faster than it otherwise would, and each
// access keeps the width that the source gives it.
constexpr auto kOptions = std::to_array<const char*>({
    "-std=c++20",
    "-O0",
    "-pipe",
    "-w",
    "-fmax-errors=5",
    "-nostdinc",
    "-nostdlib",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector",
    "-fno-use-linker-plugin",
    "-fsigned-char",
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
});

constexpr std::string_view kEntry = R"(
KILN_EXPORT const char kiln_name[] = "{0}";
KILN_EXPORT const size_t kiln_parameter_size = kiln_emulator::parameter_size(&::{0});
KILN_EXPORT void kiln_entry(const void* parameter) {{ kiln_emulator::call(&::{0}, parameter); }}
)";

/// Returns whether the command succeeded. Its errors go to the file `log`.
bool run(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0666);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(Fault::device, "the emulator cannot run its compiler, {}", command[0]);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return status == 0;
}

/// Only what the kernel includes, so that a change to one header spares the other kernels.
std::vector<cuda::KernelHeader> headers_for(const cuda::KernelSource& source) {
  std::vector<cuda::KernelHeader> headers(device_headers().begin(), device_headers().end());
  for (const cuda::KernelHeader& header : cuda::included_headers(source.text)) {
    const auto replaces = [&](const auto& model) { return model.name == header.name; };
    if (std::none_of(headers.begin(), headers.end(), replaces)) headers.push_back(header);
  }
  return headers;
}

fs::path cache_folder() {
  const char* chosen = secure_getenv("KILN_EMULATOR_CACHE");
  return fs::absolute(chosen != nullptr ? chosen : KILN_EMULATOR_CACHE);
}

class HostCompiler final : public cuda::Compiler {
 public:
  std::string identity() const override { return identity_; }

  std::string compile(const cuda::KernelSource& source,
                      const std::string& architecture) const override {
    const std::vector<cuda::KernelHeader> headers = headers_for(source);
    std::string environment = identity_ + architecture;
    for (const auto& header : headers) environment.append(header.name).append(header.text);
    const fs::path folder = cache_folder() / to_string(digest(environment));
    const std::string text = source.text + str(kEntry, source.name);
    const std::string stem = folder / to_string(digest(text));
    std::string library = stem + ".so";
    if (fs::exists(library)) return library;

    fs::create_directories(folder);
    for (const auto& header : headers) {
      if (!fs::exists(folder / header.name)) write_file(folder / header.name, header.text);
    }
    write_file(stem + ".cpp", text);

    const std::string draft = str("{}.{}", stem, gettid());
    const std::string log = draft + ".log";
    std::vector<std::string> command = {
        KILN_HOST_COMPILER,
        str("-D__CUDA_ARCH__={}0", architecture.substr(architecture.find('_') + 1, 2)),
        "-include",
        folder / "prelude.cuh",
        stem + ".cpp",
        "-o",
        draft};
    command.insert(command.end(), kOptions.begin(), kOptions.end());
    const bool succeeded = run(std::move(command), log);
    const std::string errors(read_file(log).view());
    fs::remove(log);
    if (!succeeded) {
      fail(Fault::internal, "the emulator cannot compile the kernel {}:\n{}", source.name, errors);
    }
    fs::rename(draft, library);
    return library;
  }

 private:
  static std::string describe() {
    std::string text = str("emulator {} {}", KILN_HOST_COMPILER, join(kOptions, " "));
    for (const auto& header : device_headers()) text += str(" {}", digest(header.text));
    return text;
  }

  std::string identity_ = describe();
};

}  // namespace

const cuda::Compiler& host_compiler() {
  static const HostCompiler* const compiler = new HostCompiler;
  return *compiler;
}

}  // namespace tk::emulator
