#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace tk {

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ");

namespace detail {
// Leaves only argument-dependent lookup. Otherwise an integer would print as a `Dim` in the files
// that include `ir/dim.h` first, and one instantiation would have two meanings.
void to_string() = delete;

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else if constexpr (requires { value.begin(); } && !std::is_convertible_v<T, std::string_view>) {
    return "[" + join(value) + "]";
  } else {
    return (value);
  }
}
}  // namespace detail

/// fmt's formatting, which also prints whatever has a `to_string`, and ranges as `[a, b]`.
template <class... Args>
std::string str(std::string_view pattern, const Args&... args) {
  return [pattern](const auto&... printed) {
    return fmt::vformat(pattern, fmt::make_format_args(printed...));
  }(detail::printable(args)...);
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text.append(gap).append(str("{}", item));
    gap = separator;
  }
  return text;
}

}  // namespace tk
