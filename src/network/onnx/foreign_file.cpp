#include "network/onnx/foreign_file.h"

#include <array>

namespace tk {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::string_view kLfsMagic = "version https://git-lfs";
constexpr std::string_view kTensorRtEngine =
    "an NVIDIA TensorRT engine, which is a closed format; build again from the ONNX model";
constexpr std::string_view kWebPage = "a web page; download the raw model file instead";

constexpr std::array<Signature, 17> kSignatures = {{
    {0, kLfsMagic, "a Git LFS pointer; fetch the model itself with `git lfs pull`"},
    {0, "PK\3\4",
     "a zip archive, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
    {0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\4\x95", "a Python pickle; export the model to ONNX"},
    {0, "\x80\5\x95", "a Python pickle; export the model to ONNX"},
    {7, "\0{\""sv, "a safetensors file, which has weights but no graph; export the model to ONNX"},
    {0, "ptrt", kTensorRtEngine},
    {0, "ftrt", kTensorRtEngine},
    {0, "GGUF", "a GGUF model; export the original model to ONNX"},
    {4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
    {4, "ORTM", "a model in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {0, "<!DOCTYPE", kWebPage},
    {0, "<!doctype", kWebPage},
    {0, "{", "JSON text"},
}};

}  // namespace

std::optional<std::string_view> identify_foreign_file(std::string_view contents) {
  if (contents.empty()) return "empty";
  for (const Signature& signature : kSignatures) {
    if (contents.size() > signature.offset &&
        contents.substr(signature.offset).starts_with(signature.magic)) {
      return signature.description;
    }
  }
  return std::nullopt;
}

bool is_lfs_pointer(std::string_view contents) { return contents.starts_with(kLfsMagic); }

}  // namespace tk
