#include "runtime/harness.h"

namespace tk {
namespace {

/// Gives a subgraph's outputs from its inputs.
using Body = std::function<Values(Graph&, const Values&)>;

std::shared_ptr<const Graph> subgraph(const Graph& parent, const std::vector<Type>& inputs,
                                      const Body& body) {
  const auto graph = parent.relative();
  for (const Type& type : inputs) graph->add_input("", type);
  for (const Value output : body(*graph, Values(graph->inputs()))) graph->add_output("", output);
  return graph;
}

Values branch(Value condition, Values arguments, const Body& then_body, const Body& else_body,
              Dims shapes) {
  Graph& graph = condition.graph();
  std::vector<Type> types;
  for (const Value argument : arguments) types.push_back(argument.type());
  arguments.insert(arguments.begin(), condition);
  return graph
      .add(Op::branch, arguments,
           {{"then", subgraph(graph, types, then_body)},
            {"else", subgraph(graph, types, else_body)},
            {"shapes", std::move(shapes)}})
      .results();
}

/// `carried` has the types that the body sees; the rest of `inputs` after them are arguments.
Values loop(const Values& inputs, const std::vector<Type>& carried, const Body& body, Dims shapes) {
  Graph& graph = inputs[0].graph();
  std::vector<Type> types = {{DType::i64, {}}};
  types.insert(types.end(), carried.begin(), carried.end());
  for (size_t i = 2 + carried.size(); i < inputs.size(); ++i) types.push_back(inputs[i].type());
  return graph
      .add(Op::loop, inputs,
           {{"body", subgraph(graph, types, body)},
            {"carried", std::ssize(carried)},
            {"shapes", std::move(shapes)}})
      .results();
}

Value yes(Graph& graph) { return scalar(graph, DType::boolean, 1); }
Value total(Value x) { return reshape(reduce(Reduction::sum, x, {0}), {}); }

Value above(Value x, double threshold, Range count = {}) {
  const Value mask = binary(Op::less, scalar_like(x, threshold), x);
  return gather(x, compact(mask, read_dims(total(cast(mask, DType::i64)), "count", count)[0]), 0);
}

using DataDependentSizes = RuntimeTest;

TEST_F(DataDependentSizes, AreKnownAfterEachRun) {
  graph->add_output("kept", above(input("x", DType::f32, {4}), 0, {0, 4}) * 10);
  Context context(load());
  EXPECT_FALSE(context.engine().is_capturable());
  EXPECT_EQ(context.shape(1), Ints{-1});
  EXPECT_EQ(context.max_output_size(1), 16U);

  EXPECT_EQ(values_of(run(context, {floats({1, -2, 3, 4})})[0]), (Reals{10, 30, 40}));
  EXPECT_EQ(context.shape(1), Ints{3});
  EXPECT_EQ(run(context, {floats({0, -2, -3, 0})})[0].shape(), Ints{0});

  const Tensor x = floats({0, 5, 0, 0});
  const Tensor kept = ones({4});
  context.set_address(0, x.bytes().data());
  context.set_address(1, kept.bytes().data());
  context.enqueue(nullptr);
  EXPECT_EQ(context.shape(1), Ints{1});
  EXPECT_EQ(values_of(kept), (Reals{50, 1, 1, 1}));
}

TEST_F(DataDependentSizes, AreForgottenWhenTheInputShapesChange) {
  graph->add_output("kept", above(input("x", DType::f32, {graph->new_symbol("n")}), 0));
  Context context(load());
  run(context, {ones({2})});
  context.set_input_shape(0, Ints{3});
  EXPECT_EQ(context.shape(1), Ints{-1});
}

TEST_F(DataDependentSizes, NeedAnAllocatorIfTheyHaveNoBound) {
  graph->add_output("kept", above(input("x", DType::f32, {2}), 0));
  Context context(load());
  const Tensor x = ones({2});
  context.set_address(0, x.bytes().data());
  context.set_address(1, x.bytes().data());
  EXPECT_EQ(context.max_output_size(1), std::nullopt);
  EXPECT_REFUSED(context.enqueue(nullptr), "give it an output allocator");
}

TEST_F(DataDependentSizes, ShareAStageWhereTheyAreIndependent) {
  const Value x = input("x", DType::f32, {3});
  const Value doubled = x * 2;
  graph->add_output("doubled", doubled);
  for (const double threshold : {1, 3, 5}) graph->add_output("", above(doubled, threshold));
  Context context(load());
  const auto outputs = run(context, {floats({1, 2, 3})});
  EXPECT_EQ(values_of(outputs[0]), (Reals{2, 4, 6}));
  EXPECT_EQ(values_of(outputs[2]), (Reals{4, 6}));
  EXPECT_EQ(values_of(outputs[3]), Reals{6});
  EXPECT_EQ(device->modules, 2);
}

TEST_F(DataDependentSizes, AreCheckedBeforeAKernelReliesOnThem) {
  const Value x = input("x", DType::f32, {3});
  const Value k = input("k", DType::f32, {});
  graph->set_origin({std::make_shared<Source>(Source{"top", "TopK"})});
  graph->add_output("order", sort(x, true, read_dims(cast(k, DType::i64), "k", {0, 100})[0]));
  Context context(load());
  const auto top = [&](double count) {
    return run(context, {floats({5, 9, 7}), floats({}, {count})});
  };
  EXPECT_REFUSED(top(-1), "node 'top' (TopK): 'k' is -1, but must be from 0 to 100");
  EXPECT_REFUSED(top(4), "node 'top' (TopK): the top 4 of 3 elements do not exist");
  EXPECT_EQ(values_of(top(2)[0]), (Reals{1, 2}));
}

TEST_F(DataDependentSizes, MustBeBoundBeforeTheyAreUsed) {
  graph->add_output("y", iota(*graph, {graph->new_symbol("stray")}, 0));
  EXPECT_REFUSED(load(), "nothing gives the size 'stray' a value");
}

TEST_F(DataDependentSizes, CannotChangeTheSizeOfAnExistingTensor) {
  const Dim n = graph->new_symbol("n");
  const Value x = input("x", DType::f32, {n});
  graph->add(Op::read_dims, {cast(total(x), DType::i64)}, {{"symbols", Dims{n}}});
  graph->add_output("y", -x);
  Context context(load());
  EXPECT_REFUSED(run(context, {floats({500, 500})}), "a size is 1000 where 2 is needed");
}

using Branches = RuntimeTest;

TEST_F(Branches, MayGiveDifferentShapes) {
  const Value flag = input("flag", DType::boolean, {});
  const Value x = input("x", DType::f32, {graph->new_symbol("n")});
  const Value chosen = branch(
      flag, {x}, [](Graph&, const Values& in) { return Values{concat({in[0], -in[0]}, 0)}; },
      [](Graph&, const Values& in) { return in; }, {graph->new_symbol("length")})[0];
  graph->add_output("chosen", chosen);
  graph->add_output("again", chosen);
  graph->add_output("after", chosen + 1);
  Context context(load());
  for (const bool taken : {true, false, true}) {
    const auto outputs = run(context, {boolean(taken), floats({1, 2})});
    EXPECT_EQ(values_of(outputs[0]), taken ? (Reals{1, 2, -1, -2}) : (Reals{1, 2}));
    EXPECT_EQ(values_of(outputs[1]), values_of(outputs[0]));
    EXPECT_EQ(values_of(outputs[2]), taken ? (Reals{2, 3, 0, -1}) : (Reals{2, 3}));
  }
}

TEST_F(Branches, RequireNothingOfTheSideThatIsNotTaken) {
  const Value flag = input("flag", DType::boolean, {});
  const Value x = input("x", DType::f32, {graph->new_symbol("n")});
  graph->add_output(
      "y", branch(
               flag, {x}, [](Graph&, const Values& in) { return Values{reshape(in[0], {2})}; },
               [](Graph& inner, const Values&) { return Values{constant(inner, floats({8, 9}))}; },
               {2})[0]);
  Context context(load());
  EXPECT_EQ(values_of(run(context, {boolean(false), ones({3})})[0]), (Reals{8, 9}));
  EXPECT_REFUSED(run(context, {boolean(true), ones({3})}), "3 elements cannot be reshaped to 2");
  EXPECT_EQ(values_of(run(context, {boolean(true), ones({2})})[0]), (Reals{1, 1}));
}

TEST_F(Branches, UseWeightsFromOutsideWithoutCopyingThem) {
  const Value flag = input("flag", DType::boolean, {});
  const Value x = input("x", DType::f32, {1, 1000});
  const auto product = [](Graph&, const Values& in) { return Values{matmul(in[0], in[1])}; };
  graph->add_output(
      "y", branch(flag, {x, constant(*graph, ones({1000, 2}))}, product, product, {1, 2})[0]);
  Context context(load());
  EXPECT_EQ(values_of(run(context, {boolean(true), ones({1, 1000})})[0]), (Reals{1000, 1000}));
  EXPECT_EQ(device->runs, 1);
}

class Loops : public RuntimeTest {
 protected:
  /// Each trip appends the sum of the sequence so far, until that passes `stop`. It scans the trip.
  void define_growing() {
    const Value limit = input("limit", DType::i64, {});
    const Value proceed = input("proceed", DType::boolean, {});
    const Value start = input("start", DType::f32, {2});
    const Value stop = input("stop", DType::f32, {});
    const Values results =
        loop({limit, proceed, start, stop}, {{DType::f32, {graph->new_symbol("so far")}}},
             [](Graph&, const Values& in) {
               const Value sum = total(in[1]);
               return Values{binary(Op::less_equal, sum, in[2]),
                             concat({in[1], reshape(sum, {1})}, 0), in[0]};
             },
             {graph->new_symbol("length"), graph->new_symbol("trips")});
    graph->add_output("sequence", results[0]);
    graph->add_output("trips", results[1]);
  }

  static std::vector<Tensor> grow(Context& context, int64_t limit, bool proceed, double stop) {
    return run(context, {integer(limit), boolean(proceed), floats({1, 2}), floats({}, {stop})});
  }
};

TEST_F(Loops, CarryAValueThatGrows) {
  define_growing();
  Context context(load());
  auto outputs = grow(context, 5, true, 1000);
  EXPECT_EQ(values_of(outputs[0]), (Reals{1, 2, 3, 6, 12, 24, 48}));
  EXPECT_EQ(values_of(outputs[1]), (Reals{0, 1, 2, 3, 4}));

  outputs = grow(context, std::numeric_limits<int64_t>::max(), true, 5);
  EXPECT_EQ(values_of(outputs[0]), (Reals{1, 2, 3, 6}));
  EXPECT_EQ(values_of(outputs[1]), (Reals{0, 1}));
}

TEST_F(Loops, MayTakeNoTrip) {
  define_growing();
  Context context(load());
  grow(context, 3, true, 1000);
  for (const auto& [limit, proceed] : {std::pair{0, true}, {-4, true}, {3, false}}) {
    const auto outputs = grow(context, limit, proceed, 1000);
    EXPECT_EQ(values_of(outputs[0]), (Reals{1, 2}));
    EXPECT_EQ(outputs[1].shape(), Ints{0});
  }
}

TEST_F(Loops, ReuseTheirMemory) {
  define_growing();
  Context context(load());
  for (int warm_up = 0; warm_up < 3; ++warm_up) grow(context, 100, true, 1e38);
  const int allocations = device->allocations;
  EXPECT_EQ(grow(context, 100, true, 1e38)[1].shape(), Ints{100});
  EXPECT_EQ(device->allocations, allocations);
  EXPECT_LT(device->bytes_in_use, 16000U);
}

TEST_F(Loops, BorrowTemporaryMemoryForOneRun) {
  define_growing();
  Context context(load(), {.arena = ArenaStrategy::on_demand});
  const auto other = std::make_shared<CountingDevice>();
  context.set_temporary_allocator([&](size_t size) { return other->allocate(size); });
  EXPECT_EQ(values_of(grow(context, 2, true, 1000)[0]), (Reals{1, 2, 3, 6}));
  EXPECT_EQ(device->allocations, 0);
  EXPECT_GT(other->allocations, 0);
  EXPECT_EQ(other->bytes_in_use, 0U);
}

TEST_F(Loops, SurviveTheFailureOfEachAllocation) {
  define_growing();
  const auto engine = load();
  for (int failing = 0;; ++failing) {
    EXPECT_EQ(device->bytes_in_use, 0U);
    Context context(engine, {.arena = ArenaStrategy::on_demand});
    device->failing_allocation = device->allocations + failing;
    if (error_of([&] { grow(context, 70, true, 1e38); }) == "no error") {
      EXPECT_GT(failing, 3);
      break;
    }
    EXPECT_EQ(values_of(grow(context, 2, true, 1000)[0]), (Reals{1, 2, 3, 6}));
  }
}

TEST_F(Loops, SwapCarriedValuesAndNeverWaitWhenTheCountIsKnown) {
  const Value x = input("x", DType::f32, {graph->new_symbol("n")});
  const Type number{DType::f32, {}};
  const Values results = loop(
      {dims_tensor(*graph, {x.dim(0)}, {}), yes(*graph), scalar(*graph, DType::f32, 0),
       scalar(*graph, DType::f32, 1)},
      {number, number},
      [](Graph& body, const Values& in) { return Values{yes(body), in[2], in[1] + in[2], in[1]}; },
      {x.dim(0)});
  graph->add_output("fibonacci", results[2] * x);
  Context context(load());
  EXPECT_EQ(values_of(run(context, {ones({7})})[0]), (Reals{0, 1, 1, 2, 3, 5, 8}));
  EXPECT_EQ(device->reads, 0);
}

TEST_F(Loops, StackOnlyEqualShapes) {
  const Value limit = input("limit", DType::i64, {});
  const Value x = input("x", DType::f32, {3});
  graph->add_output("rows", loop({limit, yes(*graph), x}, {},
                                 [](Graph& body, const Values& in) {
                                   return Values{yes(body),
                                                 above(in[1] - cast(in[0], DType::f32), 0)};
                                 },
                                 {graph->new_symbol("trips"), graph->new_symbol("width")})[0]);
  Context context(load());
  const auto rows = [&](int trips) { return run(context, {integer(trips), floats({2, 0, 9})})[0]; };
  EXPECT_EQ(rows(2).shape(), (Ints{2, 2}));
  EXPECT_EQ(values_of(rows(2)), (Reals{2, 9, 1, 8}));
  EXPECT_REFUSED(rows(3), "has the shape [2] on one trip and [1] on a later one");
  EXPECT_EQ(rows(0).shape(), (Ints{0, 0}));
}

/// For each start, the number of steps that the Collatz rule takes to reach 1.
TEST_F(Loops, NestWithBranches) {
  const Value starts = input("starts", DType::i64, {graph->new_symbol("n")});
  const Body step = [](Graph&, const Values& in) {
    const Value x = in[1];
    const Value is_even =
        binary(Op::equal, binary(Op::rem, x, scalar_like(x, 2)), scalar_like(x, 0));
    const Value next = branch(
        is_even, {x}, [](Graph&, const Values& v) { return Values{v[0] / 2}; },
        [](Graph&, const Values& v) { return Values{v[0] * 3 + 1}; }, {})[0];
    return Values{binary(Op::less, scalar_like(x, 1), next), next, next};
  };
  const Body count_steps = [&](Graph& body, const Values& in) {
    const Value start = gather(in[1], in[0], 0);
    const Dim steps = body.new_symbol("steps");
    loop({scalar(body, DType::i64, 1000), binary(Op::less, scalar_like(start, 1), start), start},
         {start.type()}, step, {steps});
    return Values{yes(body), dims_tensor(body, {steps}, {})};
  };
  graph->add_output("steps", loop({dims_tensor(*graph, starts.shape(), {}), yes(*graph), starts},
                                  {}, count_steps, starts.shape())[0]);
  Context context(load());
  const Tensor given = Tensor::of_integers(DType::i64, {5}, {6, 1, 27, 2, 7});
  EXPECT_EQ(values_of(run(context, {given})[0]), (Reals{8, 0, 111, 1, 16}));
}

TEST_F(Loops, AddUpTheTimesOfTheirTrips) {
  const Value x = input("x", DType::f32, {2});
  graph->add_output(
      "y", loop({scalar(*graph, DType::i64, 5), yes(*graph), x}, {x.type()},
                [](Graph& body, const Values& in) { return Values{yes(body), -in[1]}; }, {2})[0]);
  Context context(load());
  const Tensor given = floats({1, 2});
  const Tensor y = ones({2});
  context.set_address(0, given.bytes().data());
  context.set_address(1, y.bytes().data());
  const std::vector<LayerTime> times = context.profile(nullptr);
  ASSERT_EQ(times.size(), 1U);
  EXPECT_EQ(times[0].milliseconds, 5);  // The counting device reports 1 for each launch.
  EXPECT_EQ(values_of(y), (Reals{-1, -2}));

  const std::vector<Layer> layers = context.layers();
  ASSERT_EQ(layers.size(), 2U);
  EXPECT_EQ(layers[0].name, "loop");
  EXPECT_EQ(layers[1].name, times[0].layer.name);
}

}  // namespace
}  // namespace tk
