#include "plugins/plugin.h"

#include "boundary/arguments.h"

namespace tk::api {

void Signature::add(const Type& type, nv::TensorFormat format) {
  Ints sizes, least, most;
  for (const Dim& dim : type.shape) {
    const Range range = dim.range();
    sizes.push_back(known_or(dim, -1));
    least.push_back(std::max<int64_t>(range.low, 0));
    most.push_back(range.high == Range::kUnbounded ? -1 : range.high);
    is_bounded_ = is_bounded_ && range.high != Range::kUnbounded;
  }
  plain_.push_back({to_dims(sizes), to_data_type(type.dtype), format, 1});
  dynamic_.push_back({plain_.back(), to_dims(least), to_dims(most), to_dims(most)});
}

void Signature::set(int position, DType dtype, nv::TensorFormat format) {
  plain_[position].type = to_data_type(dtype);
  plain_[position].format = format;
  dynamic_[position].desc = plain_[position];
}

void Plugin::check(int32_t status, std::string_view method, Fault fault) const {
  if (status != 0) fail(fault, "{} failed in {}, with status {}", id_, method, status);
}

}  // namespace tk::api
