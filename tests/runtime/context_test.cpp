#include <cstdlib>
#include <thread>

#include "runtime/harness.h"

namespace {
thread_local int heap_allocations = 0;
}

void* operator new(size_t size) {
  ++heap_allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace tk {
namespace {

class Contexts : public RuntimeTest {
 protected:
  /// y = (x x') x, for x of [batch, 2]. The inner product needs an arena that grows with the batch.
  void define_product(Range batch) {
    const Value x = input("x", DType::f32, {graph->new_symbol("batch", batch), 2});
    graph->add_output("y", matmul(matmul(x, transpose(x, {1, 0})), x));
  }

  static void expect_product(Context& context, int64_t batch) {
    EXPECT_EQ(values_of(run(context, {ones({batch, 2})})[0]), Reals(2 * batch, 2.0 * batch));
  }
};

TEST_F(Contexts, RunAStraightGraphAsOneProgram) {
  define_product({1, 8});
  Context context(load());
  const Tensor x = floats({2, 2}, {1, 2, 3, 4});
  const Tensor y(DType::f32, {2, 2});
  EXPECT_EQ(context.unspecified_inputs(), std::vector{0});
  EXPECT_EQ(context.shape(1), (Ints{-1, 2}));
  EXPECT_EQ(context.max_output_size(1), 64U);
  context.set_input_shape(0, x.shape());
  EXPECT_EQ(context.shape(1), (Ints{2, 2}));
  EXPECT_EQ(context.max_output_size(1), 16U);

  context.set_address(0, x.bytes().data());
  context.set_address(1, y.bytes().data());
  context.enqueue(nullptr);
  EXPECT_EQ(values_of(y), (Reals{38, 54, 86, 122}));
  EXPECT_EQ(device->modules, 1);
  EXPECT_EQ(device->runs, 1);
  EXPECT_TRUE(context.engine().is_capturable());
  EXPECT_TRUE(context.engine().is_bounded());
}

TEST_F(Contexts, WriteOutputsThatAreInputsConstantsOrEachOther) {
  const Value x = input("x", DType::f32, {2});
  input("unused", DType::f32, {1});
  const Value sum = x + 1;
  graph->add_output("x", x);
  graph->add_output("weights", constant(*graph, floats({7, 8})));
  graph->add_output("sum", sum);
  graph->add_output("again", sum);
  Context context(load());
  const auto outputs = run(context, {floats({1, 2}), floats({0})});
  EXPECT_EQ(values_of(outputs[0]), (Reals{1, 2}));
  EXPECT_EQ(values_of(outputs[1]), (Reals{7, 8}));
  EXPECT_EQ(values_of(outputs[2]), (Reals{2, 3}));
  EXPECT_EQ(values_of(outputs[3]), (Reals{2, 3}));
  EXPECT_EQ(device->runs, 1);
}

TEST_F(Contexts, TakeTensorsWithoutElements) {
  const Value x = input("x", DType::f32, {graph->new_symbol("past"), 2});
  graph->add_output("total", reduce(Reduction::sum, x, {0}));
  graph->add_output("negated", -x);
  Context context(load());
  EXPECT_EQ(values_of(run(context, {ones({3, 2})})[0]), (Reals{3, 3}));
  const auto outputs = run(context, {ones({0, 2})});
  EXPECT_EQ(values_of(outputs[0]), (Reals{0, 0}));
  EXPECT_EQ(outputs[1].shape(), (Ints{0, 2}));
}

TEST_F(Contexts, ExplainShapesThatDoNotFit) {
  const Dim batch = graph->new_symbol("batch", {1, 8});
  const Value a = input("a", DType::f32, {batch, 3});
  const Value b = input("b", DType::f32, {batch, graph->new_symbol("width")});
  graph->set_origin({std::make_shared<Source>(Source{"residual", "Add"})});
  graph->add_output("sum", a + b);
  Context context(load());

  EXPECT_REFUSED(context.enqueue(nullptr), "'a' is float32[batch, 3], and its shape has not been");
  EXPECT_REFUSED(context.set_input_shape(0, Ints{3}), "of rank 2, but was given the shape [3]");
  EXPECT_REFUSED(context.set_input_shape(0, Ints{2, 4}), "dimension 1 must be 3");
  EXPECT_REFUSED(context.set_input_shape(0, Ints{9, 3}),
                 "outside profile 0, where dimension 0 must be from 1 to 8");
  EXPECT_REFUSED(context.set_input_shape(1, Ints{1, -1}), "dimension 1 must be at least 0");
  EXPECT_REFUSED(context.set_input_shape(2, Ints{1, 3}), "'sum' is an output");
  EXPECT_REFUSED(context.set_input_shape(3, Ints{1, 3}), "no tensor 3");
  EXPECT_REFUSED(run(context, {ones({2, 3}), ones({4, 3})}),
                 "'batch' is 2 in input 'a' [2, 3] but 4 in input 'b' [4, 3]");
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_REFUSED(run(context, {ones({2, 3}), ones({2, 5})}),
                   "'b' [2, 5]: node 'residual' (Add): a size of 5 cannot be broadcast to 3");
  }
  EXPECT_EQ(device->runs, 0);
  EXPECT_EQ(values_of(run(context, {ones({1, 3}), ones({1, 1})})[0]), (Reals{2, 2, 2}));
}

TEST_F(Contexts, ExplainMissingMemory) {
  graph->add_output("y", -input("x", DType::f32, {2}));
  Context context(load());
  const Tensor x = floats({1, 2});
  EXPECT_REFUSED(context.enqueue(nullptr), "input 'x' has no address");
  EXPECT_REFUSED(context.set_address(0, x.bytes().data() + 1), "not aligned");
  context.set_address(0, x.bytes().data());
  EXPECT_REFUSED(context.enqueue(nullptr), "output 'y' has neither an address nor an allocator");
  context.set_output_allocator(1, {[](size_t, Stream) { return nullptr; }});
  EXPECT_REFUSED(context.enqueue(nullptr), "the allocator of output 'y' did not give 8 bytes");
  EXPECT_EQ(values_of(run(context, {x})[0]), (Reals{-1, -2}));
}

TEST_F(Contexts, FollowTheSelectedProfile) {
  define_product({1, 16});
  Context context(load({{.shapes = {{"x", {{1, 2}, {2, 2}, {4, 2}}}}},
                        {.shapes = {{"x", {{16, 2}, {16, 2}, {16, 2}}}}}}));
  expect_product(context, 4);
  EXPECT_REFUSED(expect_product(context, 16), "outside profile 0");
  context.select_profile(1);
  EXPECT_EQ(context.shape(1), (Ints{16, 2}));
  expect_product(context, 16);
  EXPECT_REFUSED(context.select_profile(2), "no profile 2");
  context.select_profile(0);
  EXPECT_EQ(context.unspecified_inputs(), std::vector{0});
}

TEST_F(Contexts, ReadShapeInputsOnTheHost) {
  const Value sizes = input("sizes", DType::i32, {2});
  graph->add_output("grid", iota(*graph, read_dims(sizes, "size", {}), 1));
  graph->add_output("doubled", sizes * 2);
  Profile profile = widest_profile();
  profile.values["sizes"] = {{0, 0}, {1, 1}, {4, 4}};
  Context context(load({profile}));
  EXPECT_EQ(context.unspecified_inputs(), std::vector{0});
  EXPECT_REFUSED(context.check_shapes(), "shape input 'sizes' has no address");

  const Tensor given = Tensor::of_integers(DType::i32, {2}, {2, 3});
  const auto outputs = run(context, {given});
  EXPECT_EQ(values_of(outputs[0]), (Reals{0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(values_of(outputs[1]), (Reals{4, 6}));
  given.data<int32_t>()[0] = 4;
  EXPECT_EQ(context.shape(1), (Ints{4, 3}));
  given.data<int32_t>()[1] = 5;
  EXPECT_REFUSED(context.check_shapes(), "element 1 of shape input 'sizes' is 5");
  EXPECT_EQ(device->reads, 0);
  EXPECT_TRUE(context.engine().is_capturable());
}

TEST_F(Contexts, TakeTheExtremesOfInt64AsValues) {
  const Dim end = read_dims(input("end", DType::i64, {}), "end")[0];
  graph->add_output("y", iota(*graph, {min(max(end, 1), 3)}, 0));
  Context context(load());
  EXPECT_EQ(run(context, {integer(INT64_MIN)})[0].shape(), Ints{1});
  EXPECT_EQ(run(context, {integer(INT64_MAX)})[0].shape(), Ints{3});
}

TEST_F(Contexts, AllocateNothingForShapesTheyHaveSeen) {
  define_product({1, 8});
  Context context(load());
  const Tensor x = ones({8, 2});
  const Tensor y = ones({8, 2});
  context.set_address(0, x.bytes().data());
  context.set_output_allocator(1, {[&](size_t, Stream) { return y.data<void>(); }, [](auto&) {}});
  const auto run_all_batches = [&] {
    for (int64_t batch = 1; batch <= 8; ++batch) {
      context.set_input_shape(0, std::array<int64_t, 2>{batch, 2});
      context.enqueue(nullptr);
    }
  };
  device->is_idle = true;
  run_all_batches();
  const int before = heap_allocations;
  run_all_batches();
  EXPECT_EQ(heap_allocations, before);
  EXPECT_EQ(device->allocations, 1);
  EXPECT_EQ(device->runs, 16);
}

TEST_F(Contexts, EvictTheLeastRecentlyUsedProgram) {
  define_product({});
  Context context(load(), {.cached_shapes = 3});
  for (int64_t batch = 2; batch < 20; ++batch) {
    expect_product(context, 1);
    expect_product(context, batch);
  }
  EXPECT_EQ(device->programs_made, 19);
  EXPECT_EQ(device->programs_alive, 3);
}

TEST_F(Contexts, KeepWhatACapturedGraphRefersTo) {
  define_product({});
  Context context(load(), {.cached_shapes = 1});
  device->capturing = true;
  expect_product(context, 30);
  const size_t captured_arena = device->bytes_in_use;
  device->capturing = false;
  expect_product(context, 2);
  expect_product(context, 100);
  EXPECT_EQ(device->programs_alive, 2);
  EXPECT_EQ(device->bytes_in_use, captured_arena + context.arena_size());
}

TEST_F(Contexts, GrowTheArenaWhereThereIsNoBound) {
  define_product({});
  Context context(load());
  EXPECT_FALSE(context.engine().is_bounded());
  EXPECT_EQ(device->allocations, 0);
  for (const int64_t batch : {20, 200, 3, 200}) expect_product(context, batch);
  EXPECT_EQ(device->allocations, 2);
  EXPECT_EQ(device->bytes_in_use, context.arena_size());
}

TEST_F(Contexts, UseTheCallersArena) {
  define_product({1, 100});
  Context context(load(), {.arena = ArenaStrategy::caller});
  EXPECT_REFUSED(expect_product(context, 20), "but it was given 0");
  const size_t size = context.arena_size();
  EXPECT_LT(size, context.engine().arena_size());

  const DeviceMemory arena = device->allocate(context.engine().arena_size());
  EXPECT_REFUSED(context.set_arena(static_cast<char*>(arena.get()) + 8, size), "not aligned");
  context.set_arena(arena.get(), size);
  expect_product(context, 20);
  EXPECT_REFUSED(expect_product(context, 100), "bytes of device memory");
  context.set_arena(arena.get(), context.engine().arena_size());
  expect_product(context, 100);
  EXPECT_EQ(device->allocations, 1);
}

TEST_F(Contexts, TuneTheProgramThatRunsNext) {
  define_product({1, 8});
  Context context(load());
  context.set_input_shape(0, Ints{4, 2});
  context.tune();
  EXPECT_EQ(device->tunes, 1);
  expect_product(context, 4);
  EXPECT_EQ(device->programs_made, 1);
}

TEST_F(Contexts, ListLayersWithTheSizesOfTheLatestRun) {
  define_product({1, 8});
  Context context(load());
  EXPECT_EQ(to_string(context.layers().back().outputs[0]), "float32[batch, 2]");
  for (const int64_t batch : {3, 5, 3}) expect_product(context, batch);
  EXPECT_EQ(to_string(context.layers().back().outputs[0]), "float32[3, 2]");
}

TEST_F(Contexts, ShareAnEngineBetweenThreads) {
  define_product({1, 32});
  const auto engine = load();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      Context context(engine);
      for (int step = 0; step < 40; ++step) expect_product(context, 1 + (thread + step) % 32);
    });
  }
}

}  // namespace
}  // namespace tk
