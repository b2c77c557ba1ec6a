// The names and marks by which a network's weights are refitted.

#include <algorithm>

#include "api/tensorrt/network.h"
#include "boundary/arguments.h"

namespace tk::api {
namespace {

bool has_name(const NetworkTensor& tensor, std::string_view name) {
  return tensor.weights && !name.empty() &&
         name == (tensor.weights_name.empty() ? tensor.name : tensor.weights_name);
}

}  // namespace

bool NetworkAdapter::setWeightsName(nv::Weights weights, const char* name) noexcept {
  return succeeds([&] {
    const std::string text = name != nullptr ? name : "";
    NetworkTensors uses;
    for (NetworkTensor& tensor : model_.tensors()) {
      if (!tensor.weights) continue;
      const Tensor& held = *tensor.weights;
      if (held.bytes().data() != weights.values) {
        if (has_name(tensor, text))
          fail(Fault::invalid_argument, "other weights are named '{}'", text);
      } else if (held.size() == weights.count && held.dtype() == from_data_type(weights.type)) {
        uses.push_back(&tensor);
      } else {
        fail(Fault::invalid_argument, "the network uses that address for {} elements of {}",
             held.size(), held.dtype());
      }
    }
    if (uses.empty()) fail(Fault::invalid_argument, "no layer uses the weights for '{}'", text);
    for (NetworkTensor* tensor : uses) tensor->weights_name = text;
  });
}

bool NetworkAdapter::set_refittable(const char* name, bool is_refittable) {
  const std::string_view text = checked_text(name, "the name of the weights");
  bool is_found = false;
  for (NetworkTensor& tensor : model_.tensors()) {
    if (!has_name(tensor, text)) continue;
    tensor.is_refittable = is_refittable;
    is_found = true;
  }
  if (!is_found) fail(Fault::invalid_argument, "no weights are named '{}'", text);
  return true;
}

bool NetworkAdapter::markWeightsRefittable(const char* name) noexcept {
  return attempt(false, [&] { return set_refittable(name, true); });
}

bool NetworkAdapter::unmarkWeightsRefittable(const char* name) noexcept {
  return attempt(false, [&] { return set_refittable(name, false); });
}

bool NetworkAdapter::areWeightsMarkedRefittable(const char* name) const noexcept {
  return attempt(false, [&] {
    const std::string_view text = checked_text(name, "the name of the weights");
    return std::ranges::any_of(model_.tensors(), [&](const NetworkTensor& tensor) {
      return tensor.is_refittable && has_name(tensor, text);
    });
  });
}

}  // namespace tk::api
