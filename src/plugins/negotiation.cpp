#include "plugins/negotiation.h"

#include <algorithm>

#include "boundary/arguments.h"

namespace tk::api {
namespace {

/// The types that a tensor may be cast to for a plugin, its own first.
std::vector<DType> stand_ins(DType dtype) {
  using enum DType;
  switch (dtype) {
    case f64: return {f64, f32};
    case f32: return {f32, f16, bf16};
    case f16: return {f16, f32};
    case bf16: return {bf16, f32};
    case i64: return {i64, i32};
    case i32: return {i32, i64};
    default: return {dtype};
  }
}

/// Depth first, since a plugin judges each tensor given those before it.
class Search {
 public:
  Search(Plugin& plugin, const PluginTensors& declared, int inputs)
      : plugin_(plugin),
        declared_(declared),
        chosen_(declared),
        signature_(signature_of(declared, inputs)) {}

  bool run(bool casts, bool reformats) {
    casts_ = casts;
    formats_ = reformats ? tensor_formats() : tensor_formats().first(1);
    questions_left_ = kMaxQuestions;
    return extend(0);
  }

  const PluginTensors& chosen() const { return chosen_; }
  /// The furthest tensor that was asked about.
  int obstacle() const { return obstacle_; }

 private:
  /// A plugin that takes anything but for its last tensor has exponentially many dead ends.
  static constexpr int kMaxQuestions = 20'000;

  std::vector<DType> candidates(int position) const {
    const int inputs = signature_.inputs();
    const DType own = position < inputs
                          ? declared_[position].type.dtype
                          : output_dtypes(plugin_, chosen_, inputs).at(position - inputs);
    return casts_ ? stand_ins(own) : std::vector{own};
  }

  bool extend(int position) {
    if (position == signature_.size()) return true;
    obstacle_ = std::max(obstacle_, position);
    PluginTensor& tensor = chosen_[position];
    for (const DType dtype : candidates(position)) {
      tensor.type.dtype = dtype;
      for (const TensorFormat& format : formats_) {
        if (!format.suits(tensor.type)) continue;
        if (--questions_left_ < 0) return false;
        tensor.format = &format;
        signature_.set(position, dtype, static_cast<nv::TensorFormat>(format.number));
        if (plugin_.supports(position, signature_) && extend(position + 1)) return true;
      }
    }
    return false;
  }

  Plugin& plugin_;
  const PluginTensors& declared_;
  PluginTensors chosen_;
  Signature signature_;
  bool casts_ = false;
  std::span<const TensorFormat> formats_;
  int questions_left_ = 0;
  int obstacle_ = 0;
};

}  // namespace

std::vector<DType> output_dtypes(const Plugin& plugin, const PluginTensors& tensors, int inputs) {
  std::vector<nv::DataType> given;
  for (int i = 0; i < inputs; ++i) given.push_back(to_data_type(tensors[i].type.dtype));
  std::vector<DType> dtypes;
  for (const nv::DataType type : plugin.output_types(given)) dtypes.push_back(from_data_type(type));
  return dtypes;
}

PluginTensors negotiate(Plugin& plugin, const PluginTensors& declared, int inputs) {
  Search search(plugin, declared, inputs);
  for (const bool casts : {false, true}) {
    if (search.run(casts, false) || search.run(casts, true)) return search.chosen();
  }
  const int at = search.obstacle();
  fail(Fault::invalid_model, "{} supports its {} {}, {}, in no format and as none of {}",
       plugin.id(), at < inputs ? "input" : "output", at < inputs ? at : at - inputs,
       declared[at].type, stand_ins(declared[at].type.dtype));
}

}  // namespace tk::api
