// The emulator runs work as it is enqueued, so it cannot notice a missing wait. These tests record
// what a run enqueues, and judge it by the order that streams and events alone guarantee.

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "cuda/weights/streamer.h"
#include "emulator/emulator.h"

namespace tk::cuda {
namespace {

/// For each stream, event and piece of work: the work that is sure to be done before it.
struct Order {
  using Done = std::set<int>;
  std::map<const void*, Done> queues;
  std::vector<Done> before;
  std::map<const void*, int> copies;  ///< The latest, by source.

  int add(CUstream stream) {
    before.push_back(queues[stream]);
    return *queues[stream].insert(static_cast<int>(before.size()) - 1).first;
  }
  bool holds(int first, int second) const { return before[second].contains(first); }
} order;

class Streaming : public testing::Test {
 protected:
  void SetUp() override {
    emulator::install();
    table_ = driver();
    table_.cuMemcpyHtoDAsync = [](CUdeviceptr, const void* from, size_t, CUstream stream) {
      order.copies[from] = order.add(stream);
      return CUDA_SUCCESS;
    };
    table_.cuEventRecord = [](CUevent event, CUstream stream) {
      order.queues[event] = order.queues[stream];
      return CUDA_SUCCESS;
    };
    table_.cuStreamWaitEvent = [](CUstream stream, CUevent event, unsigned) {
      order.queues[stream].merge(Order::Done(order.queues[event]));
      return CUDA_SUCCESS;
    };
    install_driver(&table_);
  }
  void TearDown() override { emulator::uninstall(); }

 private:
  Driver table_;
};

TEST_F(Streaming, CopiesOverlapTheStepsAndNeverRaceWithThem) {
  constexpr int kSteps = 12;
  const auto gpu = open_gpu();
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const std::array<char, 10> sources{};
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Transfer> transfers;
    for (int buffer = below(10); buffer >= 0; --buffer) {
      const int first = below(kSteps);
      const int last = below(4) == 0 ? first + below(kSteps - first) : first;
      transfers.push_back({buffer, {size_t{1} + below(2000), first, last}, &sources[buffer]});
    }
    const StreamingPlan plan = plan_transfers(transfers);
    Streamer streamer(gpu, plan);
    order = {};
    std::vector<int> steps = {order.add(nullptr)};  // What the caller enqueued before.
    for (int run = 0; run < 2; ++run) {
      const int earlier = steps.back();
      steps.clear();
      for (int step = 0; step < kSteps; ++step) {
        streamer.prepare(step, std::vector<void*>(sources.size()), nullptr);
        steps.push_back(order.add(nullptr));
      }
      for (const Transfer& a : plan.transfers) {
        const int copy = order.copies.at(a.from);
        EXPECT_LE(a.offset + a.use.size, plan.scratch_size);
        EXPECT_TRUE(order.holds(earlier, copy) && order.holds(copy, steps[a.use.first]));
        if (a.use.first > 0) {
          const int step = steps[a.use.first - 1];
          EXPECT_FALSE(order.holds(step, copy) || order.holds(copy, step)) << "no overlap";
        }
        for (const Transfer& b : plan.transfers) {
          const bool meet = a.offset < b.offset + b.use.size && b.offset < a.offset + a.use.size;
          if (!meet || &a <= &b) continue;
          EXPECT_TRUE(order.holds(steps[b.use.last], copy)) << "overwritten while in use";
        }
      }
    }
  }
}

TEST(StreamingPlan, HoldsBertLargeInUnderHalfItsSizeAtAQuarter) {
  constexpr size_t kRow = size_t{1024} * 2;
  std::vector<StreamableWeight> weights = {{30522 * kRow}, {512 * kRow}, {2 * kRow}};
  for (int layer = 0; layer < 24; ++layer) {
    for (const size_t rows : {3072, 1024, 4096, 4096}) weights.push_back({rows * kRow});
  }
  size_t all = 0;
  for (const StreamableWeight& weight : weights) all += weight.size;

  const std::vector<bool> resident = choose_resident(weights, all / 4);
  size_t held = 0;
  std::vector<Transfer> transfers;
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (resident[i]) held += weights[i].size;
    if (!resident[i]) transfers.push_back({i, {weights[i].size, i, i}});
  }
  EXPECT_TRUE(resident[0]);
  EXPECT_TRUE(held <= all / 4 && held > all / 4 - 1024 * kRow) << held;
  EXPECT_LE(plan_transfers(transfers).scratch_size, size_t{3} * 4096 * kRow);
  EXPECT_EQ(choose_resident(weights, all), std::vector<bool>(weights.size(), true));
  EXPECT_EQ(choose_resident(weights, 0), std::vector<bool>(weights.size(), false));
}

}  // namespace
}  // namespace tk::cuda
