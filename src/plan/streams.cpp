#include "plan/streams.h"

#include <algorithm>

namespace tk {
namespace {

/// More would only cost memory: a GPU has few hardware queues.
constexpr int kMaxStreams = 8;

/// For each stream, the last of its groups that is known to have ended, or -1.
using Clock = std::vector<int>;

void merge(Clock& into, const Clock& other) {
  std::ranges::transform(into, other, into.begin(), [](int a, int b) { return std::max(a, b); });
}

/// The first stream that has nothing left to do once the inputs are `ready`, which keeps a chain in
/// its stream and opens a new one only for a true branch. Failing that, the one that was used least
/// lately.
int choose_stream(const std::vector<int>& tails, const Clock& ready) {
  for (size_t stream = 0; stream < tails.size(); ++stream) {
    if (tails[stream] <= ready[stream]) return static_cast<int>(stream);
  }
  return static_cast<int>(std::ranges::min_element(tails) - tails.begin());
}

void lengthen_lifetimes(Plan& plan, const StreamAssignment& streams,
                        const std::vector<Clock>& clocks) {
  // [stream][g]: the last group that does not know g of that stream to have ended.
  const auto steps = static_cast<int>(clocks.size());
  std::vector horizons(streams.count, std::vector<int>(steps + 1));
  for (int stream = 0; stream < streams.count; ++stream) {
    std::vector<int>& horizon = horizons[stream];
    for (int step = 0; step < steps; ++step) horizon[clocks[step][stream] + 1] = step;
    for (int step = 1; step < steps; ++step) {
      horizon[step] = std::max(horizon[step], horizon[step - 1]);
    }
  }
  for (int step = 0; step < steps; ++step) {
    const int horizon = horizons[streams.steps[step].stream][step];
    const Group& group = plan.groups[step];
    if (group.scratch) plan.buffers[*group.scratch].last = horizon;
    for (const auto* ids : {&group.reads, &group.writes}) {
      for (const int id : *ids) {
        Buffer& buffer = plan.buffers[plan.memory_of(id)];
        if (buffer.home == Buffer::Home::arena) buffer.last = std::max(buffer.last, horizon);
      }
    }
  }
}

}  // namespace

StreamAssignment assign_streams(Plan& plan, int extra) {
  if (extra <= 0) return {};
  const Clock start(std::min(extra, kMaxStreams - 1) + 1, -1);
  StreamAssignment streams;
  std::vector<int> tails = start;
  std::vector<Clock> clocks;  // As each group ends.
  for (const Group& group : plan.groups) {
    const std::vector<int> producers = plan.producers_of(group);
    Clock ready = start;
    for (const int producer : producers) merge(ready, clocks[producer]);

    StreamAssignment::Entry step{choose_stream(tails, ready)};
    Clock clock = tails[step.stream] < 0 ? start : clocks[tails[step.stream]];
    for (const int producer : producers) {
      StreamAssignment::Entry& source = streams.steps[producer];
      if (producer <= clock[source.stream]) continue;
      step.awaits.push_back(producer);
      source.is_awaited = true;
      merge(clock, clocks[producer]);
    }
    clock[step.stream] = tails[step.stream] = static_cast<int>(clocks.size());
    clocks.push_back(std::move(clock));
    streams.count = std::max(streams.count, step.stream + 1);
    streams.steps.push_back(std::move(step));
  }
  if (streams.count == 1) return {};
  lengthen_lifetimes(plan, streams, clocks);
  return streams;
}

}  // namespace tk
