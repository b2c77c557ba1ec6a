#include "tensor_files.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "files.h"
#include "kiln/tensor_file.h"
#include "npy.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

/// What a file is that starts so, if it is one of those that get mistaken for a tensor.
const char* foreign_kind(std::string_view start) {
  if (start.empty()) return "empty";
  if (start.starts_with("PK\3\4")) return "a zip archive, such as a .npz or PyTorch file";
  if (start.starts_with("\x89PNG") || start.starts_with("\xff\xd8\xff")) return "an image";
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer (run git lfs pull)";
  return nullptr;
}

/// From the type that stands in for `type` in a .npy file. Reals round, but integers must fit.
kiln::Tensor narrowed(const kiln::Tensor& tensor, kiln::DataType type, const std::string& path) {
  kiln::Tensor narrow = tensor.cast(type).value();
  if (!kiln::is_float(type) && narrow.values<int>().value() != tensor.values<int>().value()) {
    fail("'{}' has a value that is outside the range of {}", path, kiln::to_string(type));
  }
  return narrow;
}

kiln::NamedTensor read_tensor(const std::string& path, const kiln::TensorInfo* declared) {
  const std::string bytes =
      read_file(path, [](std::string_view start) { return start.starts_with(kNpyMagic); });
  if (bytes.starts_with(kNpyMagic)) {
    const kiln::Tensor tensor = parse_npy(bytes, path);
    const bool stands_in =
        declared && tensor.type() != declared->type && tensor.type() == npy_type(declared->type);
    return {"", stands_in ? narrowed(tensor, declared->type, path) : tensor};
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
    // The session knows whether it is an optional input.
    const std::string path = expand_home(argument.substr(equals + 1));
    if (access(path.c_str(), F_OK) == 0)
      return {argument.substr(0, equals), read_tensor(path, nullptr).tensor};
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

void write_npy(const std::string& path, const kiln::Tensor& tensor) {
  write_file(path, {npy_header(tensor), bytes_of(tensor)});
}

}  // namespace

kiln::Tensors read_inputs(const std::vector<std::string>& arguments,
                          const std::vector<kiln::TensorInfo>& declared) {
  kiln::Tensors inputs;
  for (const std::string& argument : arguments) inputs.push_back(read_input(argument, declared));
  return inputs;
}

std::string_view bytes_of(const kiln::Tensor& tensor) {
  return {static_cast<const char*>(tensor.bytes()), tensor.byte_size()};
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
