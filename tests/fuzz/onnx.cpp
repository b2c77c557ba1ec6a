// Builds an ONNX model. Whatever the builder writes, the reader must accept.

#include "builder/builder.h"
#include "fuzz/attempt.h"
#include "network/onnx/reader.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tk::Bytes engine;
  tk::attempt([&] {
    tk::Network network;
    tk::read_onnx(tk::Bytes::borrow(data, size), std::nullopt, network);
    engine = tk::build_engine(network, {});
  });
  if (engine.size() != 0) tk::read_engine(engine);
  return 0;
}
