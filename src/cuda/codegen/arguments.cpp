#include "cuda/codegen/arguments.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"

namespace tk::cuda {
namespace {

bool has_index(const Dim& dim) { return mentions(dim, ""); }

template <class T>
size_t position_in(std::vector<T>& list, const T& item) {
  const size_t position = std::find(list.begin(), list.end(), item) - list.begin();
  if (position == list.size()) list.push_back(item);
  return position;
}

bool may_be_negation(const Dim& dim) {
  return dim.range().low < 0 && has_index(dim) &&
         std::ranges::any_of(dim.terms(), [](const Term& term) { return term.coefficient < 0; });
}

/// A term without its sizes. Those sway the order of a `Dim`'s terms, and must not sway the text's.
std::string outline(const Term& term) {
  std::vector<std::string> parts;
  for (const auto& factor : term.factors) {
    if (!has_index(to_dim({1, {factor}}))) continue;
    std::vector<std::string> inner;
    for (const Dim& operand : factor->operands) {
      if (factor->kind != Atom::Kind::index)
        std::ranges::transform(operand.terms(), std::back_inserter(inner), outline);
    }
    std::ranges::sort(inner);
    parts.push_back(str("{}{}({})", static_cast<int>(factor->kind), factor->name, join(inner)));
  }
  std::ranges::sort(parts);
  return join(parts);
}

}  // namespace

std::string_view device_type(DType dtype) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"f64",    "f32",    "f16", "bf16", "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz",
       "f8e8m0", "f4e2m1", "i64", "i32",  "i16",      "i8",         "i4",     "i2",
       "u64",    "u32",    "u16", "u8",   "u4",       "u2",         "bool"});
  static_assert(kNames.size() == static_cast<size_t>(DType::boolean) + 1);
  return kNames.at(static_cast<size_t>(dtype));
}

std::string compute_type(DType dtype) { return str("Compute<{}>", device_type(dtype)); }

bool mentions(const Dim& dim, std::string_view part) {
  bool found = false;
  for_each_variable(dim, [&](const Atom& atom) {
    found |= atom.kind == Atom::Kind::index && atom.name.find(part) != std::string::npos;
  });
  return found;
}

std::string Arguments::pointer(int buffer) { return str("p{}", position_in(buffers_, buffer)); }

std::string Arguments::word(const Dim& value, const std::string& role) {
  return str("s{}", position_in(words_, {value, role}));
}

std::string Arguments::size(const Dim& dim) {
  if (!dim.is_constant() || context_.options.shares_kernels) return word(dim);
  return dim == INT64_MIN ? "lowest<i64>()" : str("i64({})", dim);
}

std::string Arguments::scalar(const Tensor& tensor) {
  const double value = tensor.real(0);
  const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  std::string text = str("{:#}", value);
  if (!is_float(tensor.dtype())) {
    text = str("{:#x}ull", static_cast<uint64_t>(tensor.integer(0)));
  } else if (!std::isfinite(value)) {
    text = str("bitcast<f32, u32>({:#x}u)", bits);
  } else if (tensor.dtype() != DType::f64 && bits % (1 << 16) != 0) {
    text = str("bitcast<f32, u32>({})", word(bits));
  }
  return str("{}({})", compute_type(tensor.dtype()), text);
}

std::string Arguments::fixed_part(const Dim& part, const std::string& role) {
  // Widths of vectors and sizes of filters, on which unrolled loops depend.
  constexpr int64_t kLargestLiteral = 16;
  if (!part.is_constant()) return str("Index({})", word(part));
  const bool is_size =
      std::in_range<int32_t>(part.value()) && std::abs(part.value()) > kLargestLiteral;
  return is_size && context_.options.shares_kernels ? str("Index({})", word(part, role))
                                                    : to_string(part);
}

std::string Arguments::index(const Dim& dim, const std::string& role) {
  std::multimap<std::string, const Term*> varying;
  Dim rest = dim.offset();
  for (const Term& term : dim.terms()) {
    if (has_index(to_dim(term))) {
      varying.emplace(outline(term), &term);
    } else {
      rest = rest + to_dim(term);
    }
  }
  std::vector<std::string> terms;
  for (const auto& [form, term] : varying) {
    Term scale{term->coefficient, {}};
    std::vector<std::string> factors;
    for (const auto& factor : term->factors) {
      has_index(to_dim({1, {factor}})) ? factors.push_back(atom(*factor))
                                       : scale.factors.push_back(factor);
    }
    if (to_dim(scale) != 1) factors.push_back(fixed_part(to_dim(scale), form));
    terms.push_back(join(factors, " * "));
  }
  if (rest != 0 || terms.empty()) terms.push_back(fixed_part(rest, role + join(terms)));
  return join(terms, " + ");
}

std::string Arguments::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::index) return atom.name;
  const std::string a = index(atom.operands[0]);
  if (atom.kind == Atom::Kind::negative) return str("Index({} < 0)", a);
  if (atom.kind == Atom::Kind::zero) return str("Index({} == 0)", a);
  const Dim& b = atom.operands[1];
  if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) {
    const bool is_min = atom.kind == Atom::Kind::min;
    const auto is_truth = [](const Dim& x) { return x.range().low >= 0 && x.range().high <= 1; };
    if (is_min && std::ranges::all_of(atom.operands, is_truth))  // Which stays in predicates.
      return str("Index(bool({}) & bool({}))", a, index(b, a));
    // Only the dearer functions are safe with a negation; `scalar_math.cuh` says why.
    const char* function = is_min ? "least" : "greatest";
    if (std::ranges::any_of(atom.operands, may_be_negation))
      function = is_min ? "op::min<Index>" : "op::max<Index>";
    return str("{}({}, {})", function, a, index(b, a));
  }
  KILN_ASSERT(atom.kind == Atom::Kind::div || atom.kind == Atom::Kind::mod);
  // A divisor is a size. If it is 0, nothing is read at the index that it helps to compute.
  return str("{}{}({}, {})", atom.operands[0].range().low >= 0 ? "unsigned_" : "floor_",
             atom.kind == Atom::Kind::div ? "div" : "mod", a, index(max(b, 1), "/" + a));
}

std::string Arguments::fault_site(int64_t site) {
  return str("{}, {}", pointer(Address::kStatus), word(site));
}

std::string Arguments::declarations() const {
  std::string text;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const bool is_status = buffers_[i] == Address::kStatus;
    text +=
        str("  {}* p{};\n",
            is_status ? "FaultRecord" : device_type(context_.plan.buffers[buffers_[i]].dtype()), i);
  }
  for (size_t i = 0; i < words_.size(); ++i) text += str("  i64 s{};\n", i);
  return text;
}

void Arguments::describe(Launch& launch) const {
  for (const int buffer : buffers_) launch.pointers.push_back({buffer});
  for (const auto& [value, role] : words_) launch.sizes.push_back(value);
}

}  // namespace tk::cuda
