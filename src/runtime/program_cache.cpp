#include "runtime/program_cache.h"

#include <algorithm>

namespace tk {

CachedProgram& ProgramCache::get(const Bindings& bindings, const ProgramOptions& options) {
  key_.clear();
  for (const int symbol : stage_->symbols) key_.push_back(bindings.find(symbol).value());

  const auto found = std::ranges::find_if(entries_, [&](const auto& entry) {
    return entry->key == key_ && entry->ranges == options.ranges;
  });
  if (found != entries_.end()) {
    std::rotate(entries_.begin(), found, found + 1);
    return *entries_.front();
  }

  auto made = std::make_unique<CachedProgram>(CachedProgram{.key = key_, .ranges = options.ranges});
  for (const Type& type : stage_->outputs) {
    made->output_sizes.push_back(
        byte_size(type.dtype, element_count(bindings.evaluate(type.shape))));
  }
  made->program = stage_->module->program(bindings, options);

  size_t kept = 0;
  std::erase_if(entries_,
                [&](const auto& entry) { return !entry->is_pinned && ++kept >= capacity_; });
  return **entries_.insert(entries_.begin(), std::move(made));
}

std::vector<Layer> ProgramCache::layers() const {
  if (entries_.empty()) return stage_->module->layers();
  const CachedProgram& cached = *entries_.front();
  Bindings bindings;
  for (size_t i = 0; i < cached.key.size(); ++i) bindings.bind(stage_->symbols[i], cached.key[i]);
  std::vector<Layer> layers = cached.program->layers();
  for (Layer& layer : layers) {
    for (Type& type : layer.outputs) {
      for (Dim& dim : type.shape) dim = bindings.substitute(dim);
    }
  }
  return layers;
}

}  // namespace tk
