#pragma once

// Attributes and inputs of the operators whose schemas are loose, or go beyond what is lowered.

#include "network/call.h"

namespace tk {

/// Exporters write numbers as integers, as floats or as a tensor, and one alone or in a list.
/// Empty if the attribute is missing.
std::vector<double> numbers(const Call& c, std::string_view name);
double number(const Call& c, std::string_view name, std::optional<double> fallback = {});
/// A number from 1 up.
int64_t counting_number(const Call& c, std::string_view name, std::optional<double> fallback = {});
/// The option that a number from 0 stands for.
std::string numbered_choice(const Call& c, std::string_view name, int fallback,
                            std::initializer_list<std::string_view> options);
/// The numbers as a vector.
Value listed_vector(const Call& c, std::string_view name, DType dtype);

/// Refuses the node if it gives one of these attributes another value than `neutral`.
void refuse_attributes(const Call& c, std::initializer_list<std::string_view> names,
                       double neutral = 0);
/// The first `count` inputs, with none for those that are left out.
Values leading_inputs(const Call& c, size_t count);

}  // namespace tk
