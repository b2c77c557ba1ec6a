#include "cuda/compile/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "cuda/compile/tactic_timer.h"
#include "cuda/jit/background.h"
#include "plan/cost.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

using SharedTactic = std::shared_ptr<const CompiledTactic>;

/// Stands for all that the best tactic depends on, so that layers of one form are timed once.
Digest signature(const Environment& environment, const GroupContext& context,
                 const Candidates& own) {
  std::string text =
      str("tactic {} {} {} {}", environment.gpu->name, architecture(*environment.gpu),
          environment.options.cublas, environment.options.cudnn);
  // What a brief search found must not end a longer one.
  text += str(" {} {} ", environment.options.tuning_level, environment.options.max_tactics);
  for (const Candidate& candidate : own) text += candidate.name;
  for (const Launch& launch : own.back().make()) {
    text += str("{} {}", launch.source.text, context.estimate(launch.blocks));
    for (const Dim& size : launch.sizes) {
      if (!size.is_constant()) text += str(" {}", context.estimate(size));
    }
  }
  return digest(text);
}

SharedTactic start_compiling(const Choosing& choosing, const Candidate& candidate) {
  return compile_tactic(choosing.plan.environment(), candidate, choosing.jit());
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

/// Only to weigh layers and programs by.
double rough_microseconds(const Group& group, const Bindings& sizes) {
  constexpr double kLaunch = 2;
  constexpr double kFlops = 5e8;
  constexpr double kResults = 5e5;
  const auto results = static_cast<double>(sizes.evaluate(product(group.root().shape())));
  return kLaunch + count_flops(group.root().node(), sizes) / kFlops + results / kResults;
}

class Tuner {
 public:
  Tuner(const Choosing& choosing, const Trial& trial)
      : choosing_(choosing),
        trial_(trial),
        plan_(choosing.plan.plan()),
        environment_(choosing.plan.environment()),
        options_(choosing.program),
        own_(choosing.tactics),
        all_(own_),
        chosen_(plan_.groups.size()) {
    // The libraries choose for one set of sizes.
    all_.cublas = own_.specialized && environment_.options.cublas;
    all_.cudnn = own_.specialized && environment_.options.cudnn;
  }

  std::pair<CompiledTactics, TacticChoices> choose() {
    const int revision = choosing_.plan.weight_store().revision();
    sort_into_families();
    const auto is_library = [](const SharedTactic& tactic) {
      return tactic && tactic->is_from_library();
    };
    if (families_.empty() && std::ranges::none_of(chosen_, is_library)) return {chosen_, choices_};

    if (!families_.empty()) generic_ = trial_.reference();
    enter_candidates();
    const std::unique_lock stopwatch = await_stopwatch();
    std::optional<TacticTimer> timer;
    try {
      timer.emplace(choosing_.plan, trial_.sizes, choosing_.urgency);
    } catch (const Error& error) {
      if (error.fault() != Fault::out_of_memory) throw;
      if (!is_urgent()) throw Abandoned();
      environment_.options.log(Severity::warning,
                               str("choosing kernels without timing them: {}", error.what()));
      return {modelled_tactics(choosing_), {}};
    }
    // This also lets the libraries load their kernels, which they cannot do during a caller's
    // capture.
    time_alone(*timer);
    time_together(*timer);
    // A refit between two runs makes right results differ.
    if (!is_urgent() && revision != choosing_.plan.weight_store().revision()) throw Abandoned();
    for (const Family& family : families_) remember(family);
    undo_broken_handovers();
    return {chosen_, choices_};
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

  bool is_urgent() const { return choosing_.urgency == Urgency::urgent; }

  void log(const std::string& message) const {
    if (is_urgent()) environment_.options.log(Severity::verbose, message);
  }

  SharedTactic make(const Candidate& candidate) const {
    trial_.checkpoint();
    return start_compiling(choosing_, candidate);
  }

  /// The reference stands in where no candidate agreed with it. Its name may be a candidate's too.
  bool is_reference(const Family& family, const SharedTactic& tactic) const {
    return tactic == generic_[family.steps[0]];
  }

  void remember(const Family& family) {
    const SharedTactic& fastest = chosen_[family.steps[0]];
    if (is_reference(family, fastest)) return;
    const std::string& own = fastest->is_from_library() ? family.fastest_own : fastest->name;
    const auto entry = std::ranges::find(family.entries, fastest, &Entry::tactic);
    const TacticChoice choice = {tactic_hash(fastest->name), tactic_hash(own),
                                 entry == family.entries.end() ? 0 : entry->time};
    choices_[family.key] = choice;
    if (options_.cache) options_.cache->insert(family.key, choice);
  }

  /// Null if there is none of this hash. Only a library's tactic makes us load the libraries.
  SharedTactic make_tactic(size_t index, uint64_t hash) const {
    for (const TacticOptions* tactics : {&own_, &all_}) {
      const GroupContext context{plan_, plan_.groups[index], *tactics};
      const Candidates list = candidates(context);
      if (const Candidate* candidate = find_tactic(list, hash)) return make(*candidate);
    }
    return nullptr;
  }

  void sort_into_families() {
    std::map<Digest, size_t> known;
    for (size_t index = 0; index < chosen_.size(); ++index) {
      const GroupContext context{plan_, plan_.groups[index], own_};
      if (context.is_empty()) continue;
      const Candidates own = candidates(context);
      if (own.size() == 1 || environment_.options.tuning_level <= 0) {
        chosen_[index] = make(own[0]);
        continue;
      }
      const Digest key = signature(environment_, context, own);
      if (const auto choice = remembered(environment_, options_, key)) {
        chosen_[index] = make_tactic(index, choice->fastest);
        choices_[key] = *choice;
      }
      if (chosen_[index]) continue;
      const auto [place, is_new] = known.emplace(key, families_.size());
      if (is_new) families_.push_back({key, own.size()});
      families_[place->second].steps.push_back(index);
    }
  }

  /// NVRTC parses one kernel at a time however many threads call it, so tuning takes time by the
  /// kernel. Where there are many families they share an allowance, those that take longer getting
  /// more.
  void enter_candidates() {
    constexpr std::array<double, 6> kAllowanceAtLevel = {0, 0, 85, 170, 340, 1e9};
    const DeviceOptions& device = environment_.options;
    const double allowance = kAllowanceAtLevel[std::clamp(device.tuning_level, 0, 5)];
    const size_t most = device.max_tactics > 0 ? device.max_tactics : SIZE_MAX;
    const auto claim = [&](const Family& family) {
      const double each = rough_microseconds(plan_.groups[family.steps[0]], trial_.sizes);
      return static_cast<double>(family.offered) *
             std::sqrt(each * static_cast<double>(family.steps.size()));
    };
    double claims = 0;
    for (const Family& family : families_) claims += claim(family);
    for (Family& family : families_) {
      const GroupContext context{plan_, plan_.groups[family.steps[0]], own_};
      Candidates list = candidates(context);
      // Classes come by the dozen, so each of their families gets only a few.
      const double ceiling = own_.specialized ? allowance : allowance / 32;
      const size_t share = std::lround(std::min(allowance * claim(family) / claims, ceiling));
      list.resize(std::min(most, std::clamp<size_t>(share, 2, list.size())));
      for (const Candidate& candidate : list) family.entries.push_back({make(candidate)});
    }
    // The libraries are slow to load and to ask, which now overlaps with our compiling.
    for (Family& family : families_) {
      const GroupContext context{plan_, plan_.groups[family.steps[0]], all_};
      for (const Candidate& candidate : candidates(context)) {
        if (candidate.from_library && family.entries.size() < most) {
          family.entries.push_back({make(candidate)});
        }
      }
    }
  }

  std::unique_lock<std::mutex> await_stopwatch() const {
    if (is_urgent()) return {};
    std::unique_lock stopwatch(trial_.stopwatch, std::defer_lock);
    for (const Family& family : families_) {
      for (const Entry& entry : family.entries) {
        if (stopwatch.try_lock()) return stopwatch;
        trial_.checkpoint();
        for (const Kernel& kernel : entry.tactic->kernels) kernel.help();
      }
    }
    stopwatch.lock();
    return stopwatch;
  }

  void adopt(const Family& family, const SharedTactic& tactic, CompiledTactics& into) const {
    for (const size_t step : family.steps) {
      into[step] = step == family.steps[0]        ? tactic
                   : is_reference(family, tactic) ? nullptr
                                                  : make_tactic(step, tactic_hash(tactic->name));
      if (!into[step]) into[step] = generic_[step];
    }
  }

  /// Goes through the steps in order, so that each is tried on the data that it would really see.
  void time_alone(TacticTimer& timer) {
    auto family = families_.begin();
    for (size_t step = 0; step < chosen_.size(); ++step) {
      if (family != families_.end() && family->steps[0] == step) {
        if (timer.has_results(step)) rank(timer, *family);
        adopt(*family, family->entries[0].tactic, chosen_);
        ++family;
        if (options_.progress)
          options_.progress("timing tactics", static_cast<int>(family - families_.begin()),
                            static_cast<int>(families_.size()));
      }
      // The reference of a product needs what the step before it has handed over.
      const auto& tactic = chosen_[step];
      if (timer.has_results(step))
        timer.run(
            {tactic && tactic->launches.empty() && !generic_.empty() ? generic_[step] : tactic});
    }
  }

  /// A reference takes no part in a handover, so where one stands in, the giver runs after all.
  void undo_broken_handovers() {
    std::vector<int> references;
    for (int step = 0; step < std::ssize(generic_); ++step) {
      if (chosen_[step] == generic_[step]) references.push_back(step);
    }
    while (!references.empty()) {
      const int step = references.back();
      references.pop_back();
      for (const Handover& handover : plan_.groups[step].handovers) {
        if (step == handover.giver) continue;
        for (const int other : {handover.giver, handover.taker, handover.repeater}) {
          if (other >= 0 && std::exchange(chosen_[other], generic_[other]) != generic_[other])
            references.push_back(other);
        }
      }
    }
  }

  /// Without those that fail, which are added to `report`.
  std::vector<Entry> time_each(TacticTimer& timer, std::vector<Entry> entries,
                               std::string& report) const {
    const auto measure = [&](const std::function<float(const Entry&)>& time_of) {
      for (const Entry& entry : std::exchange(entries, {})) {
        trial_.checkpoint();
        try {
          entries.push_back({entry.tactic, time_of(entry)});
        } catch (const Error& error) {
          report += str("\n  {} failed: {}", entry.tactic->name, error.what());
        }
      }
    };
    float least = INFINITY;
    measure([&](const Entry& entry) {
      timer.run({entry.tactic});
      const float once = timer.time({entry.tactic}, 2);
      least = std::min(least, once);
      return once;
    });
    // Launches in a row overlap as they will in the program, and outweigh the graph's own cost. All
    // but the slowest get as many, so that each bears the same share of that.
    measure([&](const Entry& entry) {
      constexpr float kMilliseconds = 0.25F;
      const float fitting = kMilliseconds / std::max(least, entry.time / 8);
      const auto repeats = static_cast<int>(std::clamp(fitting, 2.0F, 12.0F));
      return timer.time(CompiledTactics(repeats, entry.tactic), 3) / static_cast<float>(repeats);
    });
    return entries;
  }

  /// Leaves the correct entries that came close to the best, fastest first.
  void rank(TacticTimer& timer, Family& family) const {
    constexpr size_t kFinalists = 5;
    const size_t step = family.steps[0];
    const Group& group = plan_.groups[step];

    std::string report = str("{} x {} of {}:", family.steps.size(), name_of(group),
                             own_.indexer.shape(group.root()));
    for (const Value input : group.root().node().inputs)
      report += str(" {}", own_.indexer.shape(input));

    std::vector<Entry> timed = time_each(timer, family.entries, report);
    std::stable_sort(timed.begin(), timed.end(),
                     [](const Entry& a, const Entry& b) { return a.time < b.time; });

    const std::vector<Tensor> expected = timer.results(step, generic_[step]);
    std::vector<Entry> finalists;
    for (const Entry& entry : timed) {
      report += str("\n  {:8.2f} us  {:#018x}  {}", 1000 * entry.time,
                    tactic_hash(entry.tactic->name), entry.tactic->name);
      const bool is_close = finalists.empty() || (finalists.size() < kFinalists &&
                                                  entry.time <= 1.1F * finalists[0].time + 0.001F);
      const bool is_first_own = family.fastest_own.empty() && !entry.tactic->is_from_library();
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
    constexpr float kNoise = 0.9985F;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    double microseconds = 0;
    for (const Group& group : plan_.groups) microseconds += rough_microseconds(group, trial_.sizes);
    // Long layers gain little by it, and a class is timed at only one of its sizes anyway.
    if (!own_.specialized && microseconds > 500) return;
    const bool is_too_long_to_wait_for = microseconds > 3000;
    for (const Family& family : families_) {
      trial_.checkpoint();
      if (family.entries.size() < 2 || std::chrono::steady_clock::now() > deadline ||
          (is_too_long_to_wait_for && timer.is_in_the_way()))
        continue;
      std::vector<CompiledTactics> rivals(family.entries.size(), chosen_);
      for (size_t i = 1; i < rivals.size(); ++i) adopt(family, family.entries[i].tactic, rivals[i]);
      for (size_t step = 0; step < chosen_.size(); ++step) {
        if (timer.has_results(step)) continue;
        for (CompiledTactics& rival : rivals) rival[step] = nullptr;
      }
      const std::vector<float> times = timer.compare(rivals);
      const auto best = std::min_element(times.begin(), times.end()) - times.begin();
      if (times[best] >= kNoise * times[0]) continue;
      log(str("in the program, {} takes {:.1f} us off {:.1f}", family.entries[best].tactic->name,
              1000 * (times[0] - times[best]), 1000 * times[0]));
      adopt(family, family.entries[best].tactic, chosen_);
    }
  }

  const Choosing& choosing_;
  const Trial& trial_;
  const Plan& plan_;
  const Environment& environment_;
  const ProgramOptions& options_;
  TacticOptions own_;
  TacticOptions all_;        ///< With the libraries.
  CompiledTactics generic_;  ///< What the candidates' results are checked against.
  CompiledTactics chosen_;
  TacticChoices choices_;
  std::vector<Family> families_;
};

}  // namespace

CompiledTactics modelled_tactics(const Choosing& choosing) {
  const Plan& plan = choosing.plan.plan();
  const Environment& environment = choosing.plan.environment();
  const bool may_be_timed = !choosing.tactics.serves_all();
  CompiledTactics tactics;
  for (const Group& group : plan.groups) {
    const GroupContext context{plan, group, choosing.tactics};
    if (context.is_empty()) {
      tactics.emplace_back();
      continue;
    }
    const Candidates own = candidates(context);
    std::optional<TacticChoice> choice;
    if (may_be_timed && own.size() > 1)
      choice = remembered(environment, choosing.program, signature(environment, context, own));
    const Candidate* best = choice ? find_tactic(own, choice->own) : nullptr;
    tactics.push_back(start_compiling(choosing, best != nullptr ? *best : own[0]));
  }
  return tactics;
}

std::pair<CompiledTactics, TacticChoices> timed_tactics(const Choosing& choosing,
                                                        const Trial& trial) {
  return Tuner(choosing, trial).choose();
}

}  // namespace tk::cuda
