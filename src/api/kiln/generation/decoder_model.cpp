#include "api/kiln/generation/decoder_model.h"

#include <algorithm>

#include "api/kiln/generation/fixed_cache.h"
#include "api/kiln/generation/last_logits.h"
#include "boundary/failure.h"
#include "boundary/tensor.h"
#include "ir/in_place.h"
#include "session/options.h"
#include "session/session.h"

namespace tk::generation {
namespace {

constexpr std::string_view kPast = "past_key_values.";
constexpr std::string_view kPresent = "present.";

template <class... Args>
[[noreturn]] void refuse(std::string_view pattern, const Args&... args) {
  fail(Fault::unsupported, "this is not a decoder that can generate: {}", str(pattern, args...));
}

NetworkTensor* named(const NetworkTensors& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NetworkTensor::name);
  return found == tensors.end() ? nullptr : *found;
}

bool has_rank(const NetworkTensor& tensor, size_t rank) {
  return tensor.dtype && tensor.shape && tensor.shape->size() == rank;
}

void check_ports(const Network& network) {
  const NetworkTensor* ids = named(network.inputs(), kIds);
  if (!ids) refuse("it has no input '{}'", kIds);
  const NetworkTensor* logits = named(network.outputs(), "logits");
  if (!logits) refuse("it has no output 'logits'");
  if (logits->shape && logits->shape->size() != 3) {
    refuse("its output 'logits' is not [batch, sequence, vocabulary]");
  }
  const auto is_past = [](const NetworkTensor* input) { return input->name.starts_with(kPast); };
  if (std::ranges::none_of(network.inputs(), is_past)) {
    refuse("it has no inputs '{}*' for a cache; export a causal language model with its past",
           kPast);
  }
  for (const NetworkTensor* input : network.inputs()) {
    const std::string& name = input->name;
    if (is_past(input) || name == kUsesCache) continue;
    if (name != kIds && name != kMask && name != kPositions) {
      refuse("its input '{}' is none of {}, {}, {} and {}*", name, kIds, kMask, kPositions, kPast);
    }
    if (!has_rank(*input, 2)) refuse("its input '{}' is not [batch, sequence]", name);
    if (const int64_t length = (*input->shape)[1].size; length >= 0) {
      refuse("its input '{}' has the fixed length {}; export it with a dynamic one", name, length);
    }
  }
}

/// Also fixes a dynamic head size, since an empty cache has to be given one.
CacheTensor cache_tensor(Network& network, NetworkTensor& past, int64_t head_size) {
  const std::string present = std::string(kPresent) + past.name.substr(kPast.size());
  if (!named(network.outputs(), present)) {
    refuse("it has no output '{}' for the input '{}'", present, past.name);
  }
  if (!has_rank(past, 4) || (*past.shape)[1].size <= 0 || (*past.shape)[2].size >= 0) {
    refuse("its input '{}' is not [batch, heads, past, head size] with a dynamic past", past.name);
  }
  Extents shape = *past.shape;
  if (shape[3].size <= 0) {
    if (head_size <= 0) {
      fail(Fault::invalid_argument,
           "input '{}' leaves the size of a head open, and no configuration gives 'head_size'",
           past.name);
    }
    shape[3] = {.size = head_size};
    network.set_shape(past, shape);
  }
  return {past.name, present, api::to_public(*past.dtype), shape[1].size, shape[3].size};
}

bool counts_lengths(const Block& block) {
  return std::ranges::any_of(block.nodes, [](const NetworkNode* node) {
    return node->op_type == "GroupQueryAttention" ||
           std::ranges::any_of(node->attributes, [](const auto& attribute) {
             const auto* inner = std::get_if<const Block*>(&attribute.second);
             return inner && counts_lengths(**inner);
           });
  });
}

Padding padding_of(const Network& network) {
  const bool has_fixed_batch = (*named(network.inputs(), kIds)->shape)[0].size >= 0;
  if (has_fixed_batch || !named(network.inputs(), kMask)) return Padding::none;
  if (counts_lengths(network.main())) return Padding::right;
  return named(network.inputs(), kPositions) ? Padding::left : Padding::none;
}

void keep_outputs(Network& network, const std::vector<CacheTensor>& cache, kiln::DataType id_type) {
  NetworkTensors kept;
  for (const CacheTensor& tensor : cache) kept.push_back(named(network.outputs(), tensor.present));
  std::ranges::copy(last_logits(network, *named(network.outputs(), "logits"), id_type),
                    std::back_inserter(kept));
  while (!network.outputs().empty()) network.unmark_output(*network.outputs().back());
  for (NetworkTensor* output : kept) network.mark_output(*output);
}

bool updates_in_place(const kiln::Session& session, const std::vector<CacheTensor>& cache) {
  const Engine& engine = *kiln::SessionState::of(session).loaded.engine;
  const std::vector<std::optional<size_t>> updated = updated_inputs(*engine.file().graph);
  return std::equal(cache.begin(), cache.end(), updated.begin(),
                    [&](const CacheTensor& tensor, auto input) {
                      return input && engine.ports()[*input].name == tensor.past;
                    });
}

}  // namespace

DecoderModel open_decoder(const kiln::Model& model, const kiln::DecoderConfig& config,
                          const kiln::Options& options) {
  BuildConfig how = api::build_config_of(options);
  Network network;
  api::source_of(model).read_into(network);

  std::vector<CacheTensor> cache;
  api::naming(model.path, [&] {
    check_ports(network);
    for (NetworkTensor* input : network.inputs()) {
      if (!input->name.starts_with(kPast)) continue;
      cache.push_back(cache_tensor(network, *input, config.head_size));
    }
  });
  const Padding padding = padding_of(network);
  const bool is_merged = named(network.inputs(), kUsesCache) != nullptr;
  const kiln::DataType id_type = api::to_public(*named(network.inputs(), kIds)->dtype);
  keep_outputs(network, cache, id_type);
  const NetworkTensor* mask = named(network.inputs(), kMask);
  const bool counts_mask = padding == Padding::right && only_counts_mask(network, *mask);
  const bool takes_any_capacity =
      padding == Padding::right && std::ranges::all_of(cache, [&](const CacheTensor& tensor) {
        return ignores_capacity(network, *named(network.inputs(), tensor.past));
      });
  // Bounds that the caller gives are for the slots that are used.
  const bool may_have_room = options.shapes.empty();
  if (may_have_room)
    how.adapt = [&](const Graph& graph, const auto&) {
      return append_in_place(graph, cache.size());
    };
  const Bytes engine = build_engine(std::exchange(network, {}), how);

  kiln::Options loading = options;  // Less what the build has used up.
  loading.fp16 = loading.bf16 = loading.int4 = false;
  loading.shapes.clear();
  kiln::Session session = kiln::SessionState::open(api::ModelSource(engine), loading);
  const bool in_place = may_have_room &&
                        (takes_any_capacity || session.inputs().back().name == kUsedSlots) &&
                        updates_in_place(session, cache);
  how.log(Severity::verbose, !in_place     ? "the cache is copied for each token"
                             : counts_mask ? "the cache is updated in place, and shapes repeat"
                                           : "the cache is updated in place");
  return {std::move(session), std::move(cache),        padding, !is_merged,
          in_place,           in_place && counts_mask, id_type};
}

}  // namespace tk::generation
