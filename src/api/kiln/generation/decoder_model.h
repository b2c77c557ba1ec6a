#pragma once

// Recognizes a decoder by its inputs and outputs, and builds it for generation.

#include <string>
#include <string_view>
#include <vector>

#include "kiln/generator.h"

namespace tk::generation {

constexpr std::string_view kIds = "input_ids";
constexpr std::string_view kMask = "attention_mask";
constexpr std::string_view kPositions = "position_ids";
constexpr std::string_view kUsesCache = "use_cache_branch";

/// How the model lets sequences of unequal length share a batch.
enum class Padding {
  none,   ///< It does not, or nothing proves that it does.
  left,   ///< The mask hides slots of the cache, and positions are given.
  right,  ///< `GroupQueryAttention` only counts the mask, and writes each row at its own length.
};

/// Keys or values of one layer, as [batch, heads, slots, head size].
struct CacheTensor {
  std::string past;
  std::string present;
  kiln::DataType type = kiln::DataType::float32;
  int64_t heads = 0;
  int64_t head_size = 0;
};

struct DecoderModel {
  /// Its outputs are `cache`'s presents, and then those of `last_logits`.
  kiln::Session session;
  std::vector<CacheTensor> cache;
  Padding padding = Padding::none;
  /// Whether several tokens may follow a past. The branch of a merged export was traced with one.
  bool extends_by_many = true;
  /// Whether a past may have unused slots, and be its present too.
  bool updates_in_place = false;
  /// Whether one column with the sums of the mask's rows does as well as the mask, so that each
  /// token has the same shapes.
  bool counts_mask = false;
  kiln::DataType id_type = kiln::DataType::int64;
};

DecoderModel open_decoder(const kiln::Model& model, const kiln::DecoderConfig& config,
                          const kiln::Options& options);

}  // namespace tk::generation
