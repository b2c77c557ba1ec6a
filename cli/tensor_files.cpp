#include "tensor_files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "kiln/tensor_file.h"
#include "npy.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Appends at most `limit` bytes. It does not seek, so the file may be a pipe.
void read_more(std::FILE* file, const std::string& path, size_t limit, std::string& bytes) {
  std::array<char, 1 << 16> block;
  while (const size_t count = std::fread(block.data(), 1, std::min(limit, block.size()), file)) {
    bytes.append(block.data(), count);
    limit -= count;
  }
  if (std::ferror(file)) fail("cannot read '{}': {}", path, std::strerror(errno));
}

/// What a file is that starts so, if it is one of those that get mistaken for a tensor.
const char* foreign_kind(std::string_view start) {
  if (start.empty()) return "empty";
  if (start.starts_with("PK\3\4")) return "a zip archive, such as a .npz or PyTorch file";
  if (start.starts_with("\x89PNG") || start.starts_with("\xff\xd8\xff")) return "an image";
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer (run git lfs pull)";
  return nullptr;
}

kiln::NamedTensor read_tensor(const std::string& path, const kiln::TensorInfo* declared) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("cannot open '{}': {}", path, std::strerror(errno));
  std::string bytes;
  read_more(file.get(), path, 32, bytes);

  if (bytes.starts_with(kNpyMagic)) {
    read_more(file.get(), path, SIZE_MAX, bytes);
    const kiln::Tensor tensor = parse_npy(bytes, path);
    const bool stands_in = declared && tensor.type() == npy_type(declared->type);
    return {"", stands_in ? tensor.cast(declared->type).value() : tensor};
  }
  constexpr const char* kRemedy = "an input is a file from numpy.save, or an ONNX .pb tensor";
  if (const char* kind = foreign_kind(bytes)) fail("'{}' is {}; {}", path, kind, kRemedy);
  if (path.ends_with(".npy")) fail("'{}' does not start as a .npy file does; {}", path, kRemedy);
  kiln::Result<kiln::NamedTensor> tensor = kiln::read_onnx_tensor(path);
  if (tensor || path.ends_with(".pb")) return std::move(tensor).value();
  fail("'{}' is not a tensor file; {}", path, kRemedy);
}

/// The shell leaves the tilde in NAME=~/FILE alone in some positions.
std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home && path.starts_with("~/") ? home + path.substr(1) : path;
}

kiln::NamedTensor read_input(const std::string& argument,
                             const std::vector<kiln::TensorInfo>& declared) {
  // A name and a path may both hold '=', so the model's own names say where the one ends.
  const kiln::TensorInfo* named = nullptr;
  for (const kiln::TensorInfo& input : declared) {
    const bool longer = !named || input.name.size() > named->name.size();
    if (longer && argument.starts_with(input.name + "=")) named = &input;
  }
  if (named) {
    const std::string path = expand_home(argument.substr(named->name.size() + 1));
    return {named->name, read_tensor(path, named).tensor};
  }

  std::vector<std::string> names;
  for (const kiln::TensorInfo& input : declared) names.push_back("'" + input.name + "'");
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && access(argument.c_str(), F_OK) != 0) {
    fail("the model has no input '{}'; it has {}", argument.substr(0, equals),
         names.empty() ? "none" : join(names));
  }
  if (declared.size() == 1) return {declared[0].name, read_tensor(argument, &declared[0]).tensor};
  kiln::NamedTensor input = read_tensor(argument, nullptr);
  if (input.name.empty()) {
    fail("which input is '{0}'? Write --input NAME={0}; the model has {1}", argument,
         names.empty() ? "none" : join(names));
  }
  return input;
}

/// Replaces the file by an atomic rename.
void write_npy(const std::string& path, const kiln::Tensor& tensor) {
  const std::string header = npy_header(tensor);
  const std::string partial = fmt::format("{}.{}.partial", path, getpid());
  File file(std::fopen(partial.c_str(), "wb"));
  const auto put = [&](const void* bytes, size_t size) {
    return size == 0 || std::fwrite(bytes, size, 1, file.get()) == 1;
  };
  if (file && put(header.data(), header.size()) && put(tensor.bytes(), tensor.byte_size()) &&
      std::fclose(file.release()) == 0 && std::rename(partial.c_str(), path.c_str()) == 0) {
    return;
  }
  const int error = errno;
  std::remove(partial.c_str());
  fail("cannot write '{}': {}", path, std::strerror(error));
}

}  // namespace

kiln::Tensors read_inputs(const std::vector<std::string>& arguments,
                          const std::vector<kiln::TensorInfo>& declared) {
  kiln::Tensors inputs;
  for (const std::string& argument : arguments) inputs.push_back(read_input(argument, declared));
  return inputs;
}

void create_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder '{}': {}", folder, error.message());
}

std::vector<std::string> write_outputs(const kiln::Tensors& outputs, const std::string& folder,
                                       const std::string& format) {
  std::vector<std::string> paths;
  for (const kiln::NamedTensor& output : outputs) {
    const std::string file = fmt::format("output_{}.{}", paths.size(), format);
    const std::string& path = paths.emplace_back(std::filesystem::path(folder) / file);
    if (format == "pb") {
      kiln::write_onnx_tensor(path, output).value();
      continue;
    }
    const kiln::DataType type = npy_type(output.tensor.type());
    if (type != output.tensor.type()) {
      say("note", fmt::format("NumPy has no {}, so '{}' holds the same values as {}",
                              kiln::to_string(output.tensor.type()), path, kiln::to_string(type)));
    }
    write_npy(path, output.tensor.cast(type).value());
  }
  return paths;
}

}  // namespace cli
