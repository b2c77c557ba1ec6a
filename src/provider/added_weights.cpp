#include "provider/added_weights.h"

namespace provider {

AddedWeights::AddedWeights(const ort::SessionOptions* session)
    : options_(ort::CloneSessionOptions(session)) {
  ort::MemoryInfo* host = nullptr;
  ort::check(ort::CreateCpuMemoryInfo(/*allocator=*/0, /*memory=*/0, &host));
  const ort::OwnedMemoryInfo owned(host);
  ort::Value* scalar = nullptr;
  ort::check(ort::CreateTensorWithDataAsOrtValue(
      host, &zero_, sizeof zero_, nullptr, 0, static_cast<int>(kiln::DataType::float32), &scalar));
  scalar_.reset(scalar);
}

/// Nothing lists the names, but options refuse one that they have already.
bool AddedWeights::has(const std::string& name) {
  const auto [answer, is_new] = answers_.try_emplace(name);
  if (is_new) {
    const ort::OwnedStatus refusal(
        ort::AddInitializer(options_.get(), name.c_str(), scalar_.get()));
    answer->second = refusal != nullptr;
  }
  return answer->second;
}

Values AddedWeights::among(Values values) {
  std::erase_if(values, [&](const ort::ValueInfo* value) {
    return !ort::ValueInfo_IsConstantInitializer(value) || !has(ort::GetValueInfoName(value));
  });
  return values;
}

Values AddedWeights::inside(const ort::Node* node) {
  Values found;
  const auto add = [&](const Values& more) { found.insert(found.end(), more.begin(), more.end()); };
  for (const Subgraph& each : subgraphs_of(node)) {
    add(among(ort::Graph_GetInitializers(each.graph)));
    for (const ort::Node* inner : ort::Graph_GetNodes(each.graph)) add(inside(inner));
  }
  return found;
}

}  // namespace provider
