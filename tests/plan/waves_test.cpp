#include "plan/waves.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "ir/ops.h"
#include "plan/arena.h"

namespace tk {
namespace {

Plan plan_in_waves(const Graph& graph) {
  const auto need = [](const Node& node, size_t position) {
    return Need{Need::Kind::matrix, row_major(node.inputs[position].rank())};
  };
  Plan plan = make_plan(graph, {need, [](const Node&) { return true; }}, Indexer());
  form_waves(plan);
  return plan;
}

Value layer(Value x) {
  return matmul(x, constant(x.graph(), Tensor(DType::f32, {x.dim(1).value(), 8})));
}

/// Of two chains of three layers.
std::vector<int> waves_of_two_chains(int64_t rows) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::f32, {rows, 8}});
  for (const char* name : {"y", "z"}) graph.add_output(name, layer(layer(layer(x))));
  std::vector<int> waves;
  for (const Group& group : plan_in_waves(graph).groups) waves.push_back(group.wave.value_or(-1));
  return waves;
}

TEST(Waves, SmallChainsGoSideBySide) {
  EXPECT_EQ(waves_of_two_chains(100), (std::vector{0, 0, 2, 2, 4, 4}));
  EXPECT_EQ(waves_of_two_chains(1 << 20), (std::vector{0, 1, 2, 3, 4, 5}));
}

TEST(Waves, NoGroupWritesWhatItsWaveUsesOrALaterOneHasYetToRead) {
  std::mt19937 random(1);
  int neighbours = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Graph graph;
    Values values = {graph.add_input("x", {DType::f32, {4, 8}})};
    const auto recent = [&] {
      return values.rbegin()[random() % std::min<size_t>(values.size(), 7)];
    };
    for (int i = 0; i < 40; ++i)
      values.push_back(layer(random() % 3 == 0 ? concat({recent(), recent()}, 1) : recent()));
    graph.add_output("y", values.back());
    const Plan plan = plan_in_waves(graph);

    std::vector<Lifetime> blocks;
    for (const Buffer& buffer : plan.buffers)
      blocks.push_back({buffer.home == Buffer::Home::arena ? 256U : 0U, buffer.first, buffer.last});
    const std::vector<size_t> offsets = plan_arena(blocks).offsets;
    // Whether `writer` writes another buffer into the memory of `id`.
    const auto overwrites = [&](const Group& writer, int id) {
      return std::ranges::any_of(writer.writes, [&](int written) {
        const int a = plan.memory_of(written);
        const int b = plan.memory_of(id);
        return a != b && blocks[a].size > 0 && blocks[b].size > 0 && offsets[a] == offsets[b];
      });
    };
    for (const Group& reader : plan.groups) {
      for (const int producer : plan.producers_of(reader))
        ASSERT_LT(plan.groups[producer].wave, reader.wave) << trial;
      for (const Group& other : plan.groups) {
        if (other.wave > reader.wave) break;
        neighbours += other.wave == reader.wave && &other != &reader;
        for (const int id : reader.reads) {
          const int first = plan.buffers[id].first;
          if (first < 0 || other.wave < plan.groups[first].wave) continue;
          ASSERT_FALSE(overwrites(other, id)) << trial;
        }
      }
    }
  }
  EXPECT_GT(neighbours, 1000);
}

}  // namespace
}  // namespace tk
