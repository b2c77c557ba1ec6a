#include "plan/lanes.h"

#include <algorithm>

namespace tk {
namespace {

/// More would only cost memory: a GPU has few hardware queues.
constexpr int kMaxLanes = 8;

/// For each lane, the last of its groups that is known to have ended, or -1.
using Clock = std::vector<int>;

void merge(Clock& into, const Clock& other) {
  std::ranges::transform(into, other, into.begin(), [](int a, int b) { return std::max(a, b); });
}

/// The latest first.
std::vector<int> producers_of(const Plan& plan, const Group& group) {
  std::vector<int> producers;
  for (const int id : group.reads) {
    if (plan.buffers[id].first >= 0) producers.push_back(plan.buffers[id].first);
  }
  std::ranges::sort(producers, std::greater());
  return producers;
}

/// The first lane that has nothing left to do once the inputs are `ready`, which keeps a chain in
/// its lane and opens a new one only for a true branch. Failing that, the one that was used least
/// lately.
int choose_lane(const std::vector<int>& tails, const Clock& ready) {
  for (size_t lane = 0; lane < tails.size(); ++lane) {
    if (tails[lane] <= ready[lane]) return static_cast<int>(lane);
  }
  return static_cast<int>(std::ranges::min_element(tails) - tails.begin());
}

void lengthen_lifetimes(Plan& plan, const Lanes& lanes, const std::vector<Clock>& clocks) {
  // [lane][g]: the last group that does not know g of that lane to have ended.
  const auto steps = static_cast<int>(clocks.size());
  std::vector horizons(lanes.count, std::vector<int>(steps + 1));
  for (int lane = 0; lane < lanes.count; ++lane) {
    std::vector<int>& horizon = horizons[lane];
    for (int step = 0; step < steps; ++step) horizon[clocks[step][lane] + 1] = step;
    for (int step = 1; step < steps; ++step) {
      horizon[step] = std::max(horizon[step], horizon[step - 1]);
    }
  }
  for (int step = 0; step < steps; ++step) {
    const int horizon = horizons[lanes.steps[step].lane][step];
    for (const auto* ids : {&plan.groups[step].reads, &plan.groups[step].writes}) {
      for (const int id : *ids) {
        Buffer& buffer = plan.buffers[id];
        if (buffer.home == Buffer::Home::arena) buffer.last = std::max(buffer.last, horizon);
      }
    }
  }
}

}  // namespace

Lanes assign_lanes(Plan& plan, int extra) {
  if (extra <= 0) return {};
  const Clock start(std::min(extra, kMaxLanes - 1) + 1, -1);
  Lanes lanes;
  std::vector<int> tails = start;
  std::vector<Clock> clocks;  // As each group ends.
  for (const Group& group : plan.groups) {
    const std::vector<int> producers = producers_of(plan, group);
    Clock ready = start;
    for (const int producer : producers) merge(ready, clocks[producer]);

    Lanes::Step step{choose_lane(tails, ready)};
    Clock clock = tails[step.lane] < 0 ? start : clocks[tails[step.lane]];
    for (const int producer : producers) {
      Lanes::Step& source = lanes.steps[producer];
      if (producer <= clock[source.lane]) continue;
      step.awaits.push_back(producer);
      source.is_awaited = true;
      merge(clock, clocks[producer]);
    }
    clock[step.lane] = tails[step.lane] = static_cast<int>(clocks.size());
    clocks.push_back(std::move(clock));
    lanes.count = std::max(lanes.count, step.lane + 1);
    lanes.steps.push_back(std::move(step));
  }
  if (lanes.count == 1) return {};
  lengthen_lifetimes(plan, lanes, clocks);
  return lanes;
}

}  // namespace tk
