// Replaces weights in a loaded engine, without building it again.

#include <kiln/kiln.h>

#include <cstdio>

#include "seven.h"

int read_digit(const kiln::Session& session) {
  const kiln::Tensors outputs = session.run({{"image", sevens(1)}}).value();
  return static_cast<int>(kiln::find(outputs, "digit")->data<int64_t>()[0]);
}

int main(int argc, char** argv) try {
  const char* const model = argc > 1 ? argv[1] : "examples/digits/model.onnx";
  kiln::Options options;
  options.refit = true;
  const kiln::Session session = kiln::Session::open(model, options).value();
  std::printf("as trained: %d\n", read_digit(session));

  std::vector<float> bias(10);
  bias[3] = 100;
  session.refit({{"layers.9.bias", kiln::Tensor({10}, bias)}}).value();
  std::printf("biased towards 3: %d\n", read_digit(session));

  session.refit_from(model).value();
  std::printf("with the model's weights again: %d\n", read_digit(session));
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
