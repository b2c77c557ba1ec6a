#include "kiln/generator.h"

#include <algorithm>

#include "api/kiln/generation/decoder.h"
#include "boundary/failure.h"

namespace kiln {

using namespace tk::generation;
using tk::fail;
using tk::Fault;
using tk::api::capture;

struct GeneratorState {
  GeneratorState(const Model& model, const DecoderConfig& given, const Options& options)
      : config(given),
        context(given.context_length > 0 ? given.context_length : INT64_MAX),
        decoder(open_decoder(model, given, options)) {}

  void check_prompt(const Tokens& prompt, const std::string& name) const;
  void start(const std::vector<Tokens>& prompts, const GenerationOptions& options);
  std::vector<NewToken> next();
  /// Has the decoder choose the next tokens. False if no sequence is left.
  bool complete_step();
  /// Sees that the decoder has a step in flight. False if no sequence is left.
  bool run();
  /// Whether a step can follow the latest, for a row that has room for so many tokens.
  bool goes_on(int64_t tokens) const;
  void drop() {
    sequences.clear();
    batch.clear();
  }

  const DecoderConfig config;
  const int64_t context;
  Decoder decoder;
  std::vector<Sequence> sequences;
  Batch batch;  ///< The decoder's.
  GenerationOptions sampling;
  int64_t reused_tokens = 0;
};

void GeneratorState::check_prompt(const Tokens& prompt, const std::string& name) const {
  if (prompt.empty()) fail(Fault::invalid_argument, "{} has no tokens", name);
  if (std::ssize(prompt) >= context) {
    fail(Fault::invalid_argument,
         "{} has {} tokens, but the model's context holds {}, with those to come; shorten it", name,
         prompt.size(), context);
  }
  const Shape& logits = decoder.session().outputs().back().shape;
  const int64_t vocabulary = logits.back() > 0 ? logits.back() : INT64_MAX;
  for (const int64_t id : prompt) {
    if (id >= 0 && id < vocabulary) continue;
    fail(Fault::invalid_argument, "{} has the token {}, which is not in the model's vocabulary",
         name, id);
  }
}

void GeneratorState::start(const std::vector<Tokens>& prompts, const GenerationOptions& options) {
  drop();
  reused_tokens = 0;
  const int64_t most = options.max_tokens.value_or(INT64_MAX);
  if (most < 0) fail(Fault::invalid_argument, "max_tokens is {}, but must be 0 or more", most);
  check_sampling(options);
  sampling = options;
  std::vector<Sequence> checked;
  for (size_t i = 0; i < prompts.size(); ++i) {
    check_prompt(prompts[i], prompts.size() == 1 ? "the prompt" : tk::str("prompt {}", i));
    checked.push_back({prompts[i], std::min(most, context - std::ssize(prompts[i])), {options, i}});
  }
  sequences = std::move(checked);
}

bool GeneratorState::goes_on(int64_t tokens) const {
  return decoder.slots() < context &&
         std::ranges::any_of(batch, [=](const Sequence* row) { return row->room >= tokens; });
}

bool GeneratorState::run() {
  const auto is_open = [](const Sequence* row) { return row->room > 0; };
  if (decoder.has_step_in_flight() && std::ranges::any_of(batch, is_open)) return true;
  if (goes_on(1)) {
    decoder.step(batch);
    return true;
  }
  // Padding takes slots too. Where it has filled the context, the open rows start again without it.
  batch.clear();
  for (Sequence& each : sequences) {
    if (is_open(&each) && (batch.empty() || decoder.takes_batches())) batch.push_back(&each);
  }
  if (!batch.empty()) reused_tokens = decoder.begin(batch, sampling);
  return !batch.empty();
}

bool GeneratorState::complete_step() {
  while (true) {
    const void* precision = decoder.precision();
    try {
      if (!run()) return false;
      if (goes_on(2)) decoder.step_ahead(batch);
      decoder.collect();
      return true;
    } catch (const tk::Error&) {
      if (decoder.precision() == precision) throw;
      batch.clear();  // The step overflowed, so the open rows begin again.
    }
  }
}

std::vector<NewToken> GeneratorState::next() {
  std::vector<NewToken> chosen;
  if (!complete_step()) return chosen;
  for (size_t row = 0; row < batch.size(); ++row) {
    Sequence& sequence = *batch[row];
    if (sequence.room == 0) continue;
    const int64_t id = decoder.token(row);
    sequence.tokens.push_back(id);
    sequence.room = std::ranges::count(config.end_tokens, id) > 0 ? 0 : sequence.room - 1;
    chosen.push_back({static_cast<size_t>(&sequence - sequences.data()), id});
  }
  return chosen;
}

Result<Generator> Generator::open(const Model& model, const DecoderConfig& config,
                                  const Options& options) {
  return capture(
      [&] { return Generator(std::make_shared<GeneratorState>(model, config, options)); });
}

Result<std::vector<Tokens>> Generator::generate(const std::vector<Tokens>& prompts,
                                                const GenerationOptions& options) {
  return capture([&] {
    start(prompts, options).value();
    std::vector<Tokens> continuations(prompts.size());
    for (auto chosen = next().value(); !chosen.empty(); chosen = next().value()) {
      for (const auto& [prompt, id] : chosen) continuations[prompt].push_back(id);
    }
    return continuations;
  });
}

Status Generator::start(const std::vector<Tokens>& prompts, const GenerationOptions& options) {
  return capture([&] {
    state_->start(prompts, options);
    return std::monostate();
  });
}

Result<std::vector<NewToken>> Generator::next() {
  auto chosen = capture([&] { return state_->next(); });
  if (!chosen) state_->drop();
  return chosen;
}

int64_t Generator::reused_tokens() const { return state_->reused_tokens; }

const std::string& Generator::device_name() const {
  return state_->decoder.session().device_name();
}

}  // namespace kiln
