#include "summary.h"

#include <algorithm>
#include <cmath>

#include "text.h"

namespace cli {
namespace {

using kiln::DataType;

/// `count` elements from `first` on, converted, so that a large tensor is never converted whole.
template <class T>
std::vector<T> read(const kiln::Tensor& tensor, size_t first, size_t count) {
  const size_t bits = kiln::bit_width(tensor.type());
  const size_t before = first % 8;  // Every eighth element starts a byte, whatever its type.
  const size_t length = before + count;
  const auto* start = static_cast<const char*>(tensor.bytes()) + (first - before) / 8 * bits;
  const auto part = kiln::Tensor::view(tensor.type(), {static_cast<int64_t>(length)}, start,
                                       (length * bits + 7) / 8);
  std::vector<T> values = part.values<T>().value();
  values.erase(values.begin(), values.begin() + before);
  return values;
}

std::string element_text(const kiln::Tensor& tensor, size_t position) {
  const DataType type = tensor.type();
  if (kiln::is_float(type)) return fmt::format("{:.5g}", read<double>(tensor, position, 1)[0]);
  if (type == DataType::uint64) return std::to_string(read<uint64_t>(tensor, position, 1)[0]);
  const int64_t value = read<int64_t>(tensor, position, 1)[0];
  return type == DataType::boolean ? fmt::format("{}", value != 0) : std::to_string(value);
}

std::string values_text(const kiln::Tensor& tensor) {
  constexpr size_t kMostShown = 12;
  constexpr size_t kShownAtEachEnd = 4;
  std::vector<std::string> values;
  for (size_t i = 0, count = tensor.size(); i < count; ++i) {
    if (count > kMostShown && i == kShownAtEachEnd) {
      values.emplace_back("...");
      i = count - kShownAtEachEnd;
    }
    values.push_back(element_text(tensor, i));
  }
  return join(values, " ");
}

std::string index_text(const kiln::Shape& shape, size_t position) {
  std::vector<std::string> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = std::to_string(position % shape[axis]);
  }
  return "[" + join(index) + "]";
}

struct Statistics {
  size_t finite = 0;
  size_t nans = 0;
  /// Of the finite values.
  double sum = 0;
  double min = INFINITY;
  double max = -INFINITY;
  size_t min_position = 0;
  size_t max_position = 0;

  void add(double value, size_t position) {
    nans += std::isnan(value);
    if (!std::isfinite(value)) return;
    ++finite;
    sum += value;
    if (value < min) min = value, min_position = position;
    if (value > max) max = value, max_position = position;
  }
};

std::string statistics_text(const kiln::Tensor& tensor) {
  constexpr size_t kBlock = 1 << 16;
  const size_t count = tensor.size();
  Statistics all;
  for (size_t i = 0; i < count;) {
    for (const double value : read<double>(tensor, i, std::min(kBlock, count - i))) {
      all.add(value, i++);
    }
  }
  if (tensor.type() == DataType::boolean) return fmt::format("{:.0f} of {} true", all.sum, count);

  std::vector<std::string> parts;
  if (all.finite > 0) {
    parts.push_back(fmt::format(
        "min {}, mean {:.5g}, max {} at {}", element_text(tensor, all.min_position),
        all.sum / static_cast<double>(all.finite), element_text(tensor, all.max_position),
        index_text(tensor.shape(), all.max_position)));
  }
  const size_t infinite = count - all.finite - all.nans;
  if (all.nans > 0) parts.push_back(fmt::format("{} NaN", all.nans));
  if (infinite > 0) parts.push_back(fmt::format("{} infinite", infinite));
  return join(parts);
}

}  // namespace

std::vector<std::string> summarize(const kiln::Tensor& tensor) {
  if (tensor.size() == 0) return {"no elements"};
  if (tensor.size() == 1) return {values_text(tensor)};
  return {values_text(tensor), statistics_text(tensor)};
}

}  // namespace cli
