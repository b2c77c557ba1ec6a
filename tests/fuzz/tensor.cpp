// Reads an ONNX tensor file. What is read must survive being written and read again.

#include "fuzz/attempt.h"
#include "network/onnx/tensor_proto.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return tk::attempt([&] {
    const tk::NamedTensor first = tk::read_tensor_proto(tk::Bytes::borrow(data, size));
    const std::string written = tk::write_tensor_proto(first.name, first.tensor);
    const tk::Tensor second =
        tk::read_tensor_proto(tk::Bytes::borrow(written.data(), written.size())).tensor;
    KILN_ASSERT(second.shape() == first.tensor.shape() &&
                second.bytes().view() == first.tensor.bytes().view());
  });
}
