// Opens a model and runs it once, on a GPU if there is one.

#include <kiln/kiln.h>

#include <cstdio>

#include "seven.h"

int main(int argc, char** argv) try {
  const char* const model = argc > 1 ? argv[1] : "examples/digits/model.onnx";
  const kiln::Session session = kiln::Session::open(model).value();
  const kiln::Tensors outputs = session.run({{"image", sevens(1)}}).value();

  const int64_t digit = kiln::find(outputs, "digit")->data<int64_t>()[0];
  const float probability = kiln::find(outputs, "probabilities")->data<float>()[digit];
  std::printf("a %d, with probability %.3f\n", static_cast<int>(digit), probability);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
