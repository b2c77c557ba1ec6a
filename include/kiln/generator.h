#pragma once

// Continues prompts with a language model, on token ids. docs/language-models.md says which models.
//
// Later releases add fields only at the end of these structs, with defaults that change nothing.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

using Tokens = std::vector<int64_t>;

/// What a decoder's ONNX file does not say, and the configuration beside it does.
struct DecoderConfig {
  Tokens end_tokens;
  int64_t context_length = 0;  ///< The most tokens of a prompt and its continuation. 0 is no limit.
  int64_t head_size = 0;       ///< Needed only if the cache's last size is dynamic.
};

struct GenerationOptions {
  std::optional<int64_t> max_tokens;  ///< For each prompt, beside the end tokens and the context.
  double temperature = 0;             ///< 0 takes the likeliest token.
  int64_t top_k = 0;                  ///< Draw from this many of the likeliest. 0 is all.
  double top_p = 1;  ///< And of those, from the fewest whose probabilities add up to this.
  std::optional<uint64_t> seed;  ///< By default a new one each time.
};

struct NewToken {
  size_t prompt = 0;  ///< The position of the prompt that it continues.
  int64_t id = 0;
};

struct GeneratorState;

/// A decoder on a device, with its cache of keys and values. It works on one batch of prompts at a
/// time, for one thread at a time. Copies are the same generator.
class KILN_API Generator {
 public:
  /// The model is ONNX, not an engine.
  static Result<Generator> open(const Model& model, const DecoderConfig& config,
                                const Options& options = {});

  // Moving copies, so that no generator is ever empty.
  Generator(const Generator&) = default;
  Generator& operator=(const Generator&) = default;

  /// Each prompt's continuation, with the end token if it reached one. Lengths may differ.
  Result<std::vector<Tokens>> generate(const std::vector<Tokens>& prompts,
                                       const GenerationOptions& options = {});

  /// The same, a step at a time. It drops the prompts that were in progress.
  Status start(const std::vector<Tokens>& prompts, const GenerationOptions& options = {});
  /// Runs the model, and gives at most one token for each prompt. Empty once all have ended, and
  /// after a failure.
  Result<std::vector<NewToken>> next();

  /// How many tokens of the latest prompt were found in the cache. A single prompt is computed only
  /// from where it leaves the one before and its continuation, as in a conversation.
  int64_t reused_tokens() const;
  /// For people, as in "NVIDIA H100 80GB HBM3".
  const std::string& device_name() const;

 private:
  explicit Generator(std::shared_ptr<GeneratorState> state) : state_(std::move(state)) {}

  std::shared_ptr<GeneratorState> state_;
};

}  // namespace kiln
