#include "cuda/compile/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "cuda/compile/tactic_timer.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

using SharedTactic = std::shared_ptr<const CompiledTactic>;

/// Stands for all that the best tactic depends on, so that layers of one form are timed once.
Digest signature(const Environment& environment, const Candidates& own) {
  std::string text = str("tactic {} {} {}", environment.gpu->name, environment.options.cublas,
                         environment.options.cudnn);
  // What a brief search found must not end a longer one.
  text += str(" {} {} ", environment.options.tuning_level, environment.options.max_tactics);
  for (const Candidate& candidate : own) text += candidate.name;
  for (const Launch& launch : own.back().make())
    text += str("{} {}", launch.source.text, launch.blocks);
  return digest(text);
}

const Candidate* find_tactic(const Candidates& list, uint64_t hash) {
  const auto found = std::find_if(list.begin(), list.end(), [&](const Candidate& other) {
    return tactic_hash(other.name) == hash;
  });
  return found == list.end() ? nullptr : &*found;
}

std::optional<TacticChoice> remembered(const Environment& environment,
                                       const ProgramOptions& options, const Digest& key) {
  const TacticChoices& built_in = environment.options.tactics;
  if (const auto found = built_in.find(key); found != built_in.end()) return found->second;
  return options.cache ? options.cache->find_choice(key) : std::nullopt;
}

class Tuner {
 public:
  Tuner(const CudaModule& module, const Bindings& bindings, const ProgramOptions& options)
      : module_(module),
        bindings_(bindings),
        options_(options),
        own_(module.setting(bindings)),
        all_(own_),
        chosen_(module.plan().groups.size()) {
    all_.cublas = module.environment().options.cublas;
    all_.cudnn = module.environment().options.cudnn;
  }

  CompiledTactics choose() {
    sort_into_families();
    if (!families_.empty()) {
      generic_ = module_.generic_tactics(own_, options_);
      enter_candidates();
      TacticTimer timer(module_, bindings_);
      time_alone(timer);
      time_together(timer);
      for (const Family& family : families_) remember(family);
    }
    await_tactics(chosen_, options_.progress);
    return chosen_;
  }

 private:
  struct Entry {
    SharedTactic tactic;
    float time = 0;
  };

  /// Steps of one signature that are yet to be timed. The first stands for all.
  struct Family {
    Digest key;
    size_t offered;  ///< Candidates of our own.
    std::vector<size_t> steps;
    std::vector<Entry> entries;
    std::string fastest_own;  ///< Of those found correct.
  };

  void log(const std::string& message) const {
    module_.environment().options.log(Severity::verbose, message);
  }

  SharedTactic make(const Candidate& candidate) const {
    return compile_tactic(module_.environment(), candidate,
                          module_.jit_options(options_, Urgency::urgent));
  }

  void remember(const Family& family) const {
    if (!options_.cache) return;
    const SharedTactic& fastest = chosen_[family.steps[0]];
    const std::string& own = fastest->launches[0].vendor ? family.fastest_own : fastest->name;
    const auto entry = std::ranges::find(family.entries, fastest, &Entry::tactic);
    options_.cache->insert(family.key, {tactic_hash(fastest->name), tactic_hash(own),
                                        entry == family.entries.end() ? 0 : entry->time});
  }

  /// Null if there is none of this hash. Only a library's tactic makes us load the libraries.
  SharedTactic make_tactic(size_t index, uint64_t hash) const {
    for (const TacticOptions* setting : {&own_, &all_}) {
      const GroupContext step{module_.plan(), module_.plan().groups[index], *setting};
      const Candidates list = candidates(step);
      if (const Candidate* candidate = find_tactic(list, hash)) return make(*candidate);
    }
    return nullptr;
  }

  void sort_into_families() {
    std::map<Digest, size_t> known;
    for (size_t index = 0; index < chosen_.size(); ++index) {
      const GroupContext step{module_.plan(), module_.plan().groups[index], own_};
      if (step.is_empty()) continue;
      const Candidates own = candidates(step);
      if (own.size() == 1 || module_.environment().options.tuning_level <= 0) {
        chosen_[index] = make(own[0]);
        continue;
      }
      const Digest key = signature(module_.environment(), own);
      if (const auto choice = remembered(module_.environment(), options_, key))
        chosen_[index] = make_tactic(index, choice->fastest);
      if (chosen_[index]) continue;
      const auto [place, is_new] = known.emplace(key, families_.size());
      if (is_new) families_.push_back({key, own.size()});
      families_[place->second].steps.push_back(index);
    }
  }

  /// NVRTC parses one kernel at a time however many threads call it, so tuning takes time by the
  /// kernel. Where there are many families they share an allowance, the larger ones getting more.
  void enter_candidates() {
    constexpr std::array<double, 6> kAllowanceAtLevel = {0, 0, 85, 170, 340, 1e9};
    const DeviceOptions& device = module_.environment().options;
    const double allowance = kAllowanceAtLevel[std::clamp(device.tuning_level, 0, 5)];
    const size_t most = device.max_tactics > 0 ? device.max_tactics : SIZE_MAX;
    const auto claim = [](const Family& family) {
      return static_cast<double>(family.offered) * std::sqrt(family.steps.size());
    };
    double claims = 0;
    for (const Family& family : families_) claims += claim(family);
    for (Family& family : families_) {
      const GroupContext step{module_.plan(), module_.plan().groups[family.steps[0]], own_};
      Candidates list = candidates(step);
      const size_t share = std::lround(allowance * claim(family) / claims);
      list.resize(std::min(most, std::clamp<size_t>(share, 2, list.size())));
      for (const Candidate& candidate : list) family.entries.push_back({make(candidate)});
    }
    // The libraries are slow to load and to ask, which now overlaps with our compiling.
    for (Family& family : families_) {
      const GroupContext step{module_.plan(), module_.plan().groups[family.steps[0]], all_};
      for (const Candidate& candidate : candidates(step)) {
        if (candidate.from_library && family.entries.size() < most) {
          family.entries.push_back({make(candidate)});
        }
      }
    }
  }

  void adopt(const Family& family, const SharedTactic& tactic, CompiledTactics& into) const {
    for (const size_t step : family.steps) {
      into[step] = step == family.steps[0] ? tactic : make_tactic(step, tactic_hash(tactic->name));
      if (!into[step]) into[step] = generic_[step];
    }
  }

  /// Goes through the steps in order, so that each is tried on the data that it would really see.
  void time_alone(TacticTimer& timer) {
    auto family = families_.begin();
    for (size_t step = 0; step < chosen_.size(); ++step) {
      if (family != families_.end() && family->steps[0] == step) {
        rank(timer, *family);
        adopt(*family, family->entries[0].tactic, chosen_);
        ++family;
        if (options_.progress)
          options_.progress("timing tactics", static_cast<int>(family - families_.begin()),
                            static_cast<int>(families_.size()));
      }
      timer.run({chosen_[step]});
    }
  }

  /// Leaves the correct entries that came close to the best, fastest first.
  void rank(TacticTimer& timer, Family& family) const {
    constexpr size_t kFinalists = 5;
    const size_t step = family.steps[0];
    const Group& group = module_.plan().groups[step];

    std::string report = str("{} x {} of {}:", family.steps.size(), name_of(group),
                             own_.indexer.shape(group.root()));
    for (const Value input : group.root().node().inputs)
      report += str(" {}", own_.indexer.shape(input));

    std::vector<Entry> timed;
    for (const Entry& entry : family.entries) {
      try {
        timer.run({entry.tactic});
        // Launches in a row overlap as they will in the program, and outweigh the graph's own cost.
        const int repeats = timer.time({{entry.tactic}}, 1)[0] > 0.1F ? 2 : 12;
        timed.push_back({entry.tactic, timer.time({CompiledTactics(repeats, entry.tactic)}, 3)[0] /
                                           static_cast<float>(repeats)});
      } catch (const Error& error) {
        report += str("\n  {} failed: {}", entry.tactic->name, error.what());
      }
    }
    std::stable_sort(timed.begin(), timed.end(),
                     [](const Entry& a, const Entry& b) { return a.time < b.time; });

    const std::vector<Tensor> expected = timer.results(step, generic_[step]);
    std::vector<Entry> finalists;
    for (const Entry& entry : timed) {
      report += str("\n  {:8.2f} us  {:#018x}  {}", 1000 * entry.time,
                    tactic_hash(entry.tactic->name), entry.tactic->name);
      const bool is_close = finalists.empty() || (finalists.size() < kFinalists &&
                                                  entry.time <= 1.1F * finalists[0].time + 0.001F);
      const bool is_first_own = family.fastest_own.empty() && !entry.tactic->launches[0].vendor;
      if (!is_close && !is_first_own) continue;
      if (agree(expected, timer.results(step, entry.tactic))) {
        if (is_close) finalists.push_back(entry);
        if (is_first_own) family.fastest_own = entry.tactic->name;
      } else {
        report += ", which gives a wrong result";
      }
    }
    log(report);
    if (finalists.empty()) finalists.push_back({generic_[step]});
    family.entries = std::move(finalists);
  }

  /// Alone, a kernel finds its weights in the cache and overlaps only with itself. So the finalists
  /// are tried again in the whole program, for as long as that is affordable.
  void time_together(TacticTimer& timer) {
    constexpr int kReplays = 9;
    constexpr float kNoise = 0.9985F;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    for (const Family& family : families_) {
      if (family.entries.size() < 2 || std::chrono::steady_clock::now() > deadline) continue;
      std::vector<CompiledTactics> rivals(family.entries.size(), chosen_);
      for (size_t i = 1; i < rivals.size(); ++i) adopt(family, family.entries[i].tactic, rivals[i]);
      const std::vector<float> times = timer.time(rivals, kReplays);
      const auto best = std::min_element(times.begin(), times.end()) - times.begin();
      if (times[best] >= kNoise * times[0]) continue;
      log(str("in the program, {} takes {:.1f} us off {:.1f}", family.entries[best].tactic->name,
              1000 * (times[0] - times[best]), 1000 * times[0]));
      chosen_ = std::move(rivals[best]);
    }
  }

  const CudaModule& module_;
  const Bindings& bindings_;
  const ProgramOptions& options_;
  TacticOptions own_;
  TacticOptions all_;        ///< With the libraries.
  CompiledTactics generic_;  ///< What the candidates' results are checked against.
  CompiledTactics chosen_;
  std::vector<Family> families_;
};

}  // namespace

CompiledTactics untimed_tactics(const CudaModule& module, const TacticOptions& setting,
                                const ProgramOptions& options, Urgency urgency) {
  CompiledTactics tactics;
  for (const Group& group : module.plan().groups) {
    const GroupContext step{module.plan(), group, setting};
    if (step.is_empty()) {
      tactics.emplace_back();
      continue;
    }
    const Candidates own = candidates(step);
    const Environment& environment = module.environment();
    const auto choice = own.size() > 1
                            ? remembered(environment, options, signature(environment, own))
                            : std::nullopt;
    const Candidate* best = choice ? find_tactic(own, choice->own) : nullptr;
    tactics.push_back(compile_tactic(environment, best != nullptr ? *best : own[0],
                                     module.jit_options(options, urgency)));
  }
  return tactics;
}

CompiledTactics timed_tactics(const CudaModule& module, const Bindings& bindings,
                              const ProgramOptions& options) {
  return Tuner(module, bindings, options).choose();
}

}  // namespace tk::cuda
