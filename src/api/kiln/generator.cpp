#include "kiln/generator.h"

#include <algorithm>

#include "api/kiln/generation/decoder.h"
#include "api/kiln/generation/sampler.h"
#include "boundary/failure.h"

namespace kiln {

using namespace tk::generation;
using tk::fail;
using tk::Fault;
using tk::api::capture;

struct GeneratorState {
  struct Sequence {
    Tokens tokens;     ///< The prompt and what has followed.
    int64_t room = 0;  ///< For more tokens. 0 once it has ended.
    Sampler sampler;
  };

  GeneratorState(const Model& model, const DecoderConfig& given, const Options& options)
      : config(given),
        context(given.context_length > 0 ? given.context_length : INT64_MAX),
        decoder(open_decoder(model, given, options)) {}

  void check_prompt(const Tokens& prompt, const std::string& name) const;
  void start(const std::vector<Tokens>& prompts, const GenerationOptions& options);
  std::vector<NewToken> next();
  /// Gives the decoder the logits of `rows`, and is false if no sequence is left.
  bool run();
  void drop() {
    sequences.clear();
    rows.clear();
  }

  const DecoderConfig config;
  const int64_t context;
  Decoder decoder;
  std::vector<Sequence> sequences;
  std::vector<size_t> rows;  ///< The sequences in the decoder's batch.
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
  std::vector<Sequence> checked;
  for (size_t i = 0; i < prompts.size(); ++i) {
    check_prompt(prompts[i], prompts.size() == 1 ? "the prompt" : tk::str("prompt {}", i));
    checked.push_back({prompts[i], std::min(most, context - std::ssize(prompts[i])), {options, i}});
  }
  sequences = std::move(checked);
}

bool GeneratorState::run() {
  const auto is_open = [&](size_t i) { return sequences[i].room > 0; };
  // Padding takes slots too. Where it has filled the context, the open rows start again without it.
  const bool goes_on = std::ranges::any_of(rows, is_open) && decoder.slots() < context;
  if (!goes_on) {
    rows.clear();
    for (size_t i = 0; i < sequences.size(); ++i) {
      if (is_open(i) && (rows.empty() || decoder.takes_batches())) rows.push_back(i);
    }
    if (rows.empty()) return false;
  }
  Batch batch;
  for (const size_t i : rows) batch.push_back(&sequences[i].tokens);
  if (goes_on) {
    decoder.step(batch);
  } else {
    reused_tokens = decoder.begin(batch);
  }
  return true;
}

std::vector<NewToken> GeneratorState::next() {
  std::vector<NewToken> chosen;
  if (!run()) return chosen;
  for (size_t row = 0; row < rows.size(); ++row) {
    auto& [tokens, room, sampler] = sequences[rows[row]];
    if (room == 0) continue;
    int64_t id = decoder.likeliest(row);
    if (!sampler.is_greedy()) id = sampler.choose(decoder.logits(row));
    tokens.push_back(id);
    room = std::ranges::count(config.end_tokens, id) > 0 ? 0 : room - 1;
    chosen.push_back({rows[row], id});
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
