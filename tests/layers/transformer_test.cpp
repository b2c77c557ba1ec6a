// The layers of transformers, against plain loops.

#include <functional>

#include "layers/fixture.h"

namespace api_test {
namespace {

constexpr size_t kFeatures = 2;
using Sees = std::function<bool(size_t query, size_t key)>;

/// One head, with tokens as rows. `weigh` changes each normalized score.
Floats attend(
    const Floats& q, const Floats& k, const Floats& v, const Sees& sees,
    double (*weigh)(double) = [](double w) { return w; }) {
  Floats y(q.size());
  for (size_t i = 0; i < q.size() / kFeatures; ++i) {
    std::vector<double> odds;
    double total = 0;
    for (size_t j = 0; j < k.size() / kFeatures; ++j) {
      total += odds.emplace_back(
          sees(i, j) ? std::exp(q[2 * i] * k[2 * j] + q[2 * i + 1] * k[2 * j + 1]) : 0);
    }
    for (size_t j = 0; j < k.size() && total > 0; ++j) {
      y[2 * i + j % 2] += static_cast<float>(weigh(odds[j / 2] / total) * v[j]);
    }
  }
  return y;
}

class Attention : public Layers {
 protected:
  /// Of 4 queries and 6 keys, in one head.
  IAttention* add(const Ints& query, const Ints& key,
                  CausalMaskKind causal = CausalMaskKind::kNONE) {
    return network->addAttentionV2(given(query, q), given(key, k), given(key, v),
                                   AttentionNormalizationOp::kSOFTMAX, causal);
  }

  const Floats q = scattered(8, 0), k = scattered(12, 1), v = scattered(12, 2);
  const Ints one = {1, 1, 4, 2}, keys = {1, 1, 6, 2};
};

TEST_F(Attention, Masks) {
  const Sees all = [](size_t, size_t) { return true; };
  expect(out(add({1, 2, 2, 2}, keys)), {1, 2, 2, 2}, attend(q, k, v, all));
  expect(out(add(one, keys, CausalMaskKind::kUPPER_LEFT)), one,
         attend(q, k, v, [](size_t i, size_t j) { return j <= i; }));
  expect(out(add(one, keys, CausalMaskKind::kLOWER_RIGHT)), one,
         attend(q, k, v, [](size_t i, size_t j) { return j <= i + 2; }));
  const Floats odd_keys = attend(q, k, v, [](size_t, size_t j) { return j % 2 == 1; });
  IAttention* attention = add(one, keys);
  EXPECT_TRUE(attention->setMask(given({1, 1, 1, 6}, {0, 1, 0, 1, 0, 1}, DataType::kBOOL)));
  expect(out(attention), one, odd_keys);
  attention = add(one, keys);
  attention->setMask(given({1, 1, 1, 6}, {-99, 0, -99, 0, -99, 0}));
  expect(out(attention), one, odd_keys);

  attention = add(one, keys);
  attention->setNormalizationQuantizeScale(constant({}, {0.125}));
  attention->setNormalizationQuantizeToType(DataType::kINT8);
  expect(out(attention), one, attend(q, k, v, all, [](double w) { return std::round(8 * w) / 8; }));
  ITensor& x = counted({1, 1, 2, 1});
  expect(out(network->addAttention(x, x, x, AttentionNormalizationOp::kNONE, true)), {1, 1, 2, 1},
         {1, 10});
  check();
}

TEST_F(Attention, SequencesOfDifferentLengths) {
  // Two sequences of 2 queries each, with 3 places for keys, of which the first uses 2.
  IAttention* attention = add({2, 1, 2, 2}, {2, 1, 3, 2}, CausalMaskKind::kLOWER_RIGHT);
  EXPECT_TRUE(attention->setKeyValueLengths(&integers({2}, {2, 3})));
  expect(out(attention), {2, 1, 2, 2},
         attend(q, k, v, [](size_t i, size_t j) { return i < 2 ? j <= i : j >= 3 && j <= i + 2; }));

  // Sequences of 1 and 3 queries, and of 2 and 4 keys.
  attention = add({4, 1, 2}, {6, 1, 2}, CausalMaskKind::kUPPER_LEFT);
  EXPECT_TRUE(attention->setQueryForm(AttentionIOForm::kPACKED_NHD) &&
              attention->setKeyValueForm(AttentionIOForm::kPACKED_NHD));
  attention->setQueryLengths(&integers({3}, {0, 1, 4}));
  attention->setKeyValueLengths(&integers({3}, {0, 2, 6}));
  expect(out(attention), {4, 1, 2},
         attend(q, k, v, [](size_t i, size_t j) { return i < 1 ? j == 0 : j >= 2 && j <= i + 1; }));

  attention = add({4, 1, 2}, {2, 1, 3, 2});
  attention->setQueryForm(AttentionIOForm::kPACKED_NHD);
  attention->setQueryLengths(&integers({3}, {0, 3, 4}));
  expect(out(attention), {4, 1, 2},
         attend(q, k, v, [](size_t i, size_t j) { return (i < 3) == (j < 3); }));
  check();

  ILayer* const last = network->getLayer(network->getNbLayers() - 3);
  ASSERT_EQ(last->getType(), LayerType::kATTENTION_OUTPUT);
  EXPECT_EQ(static_cast<IAttentionOutputLayer*>(last)->getAttention(), attention);
}

TEST_F(Layers, RotaryEmbeddingAndCaches) {
  // Position 1 turns the first pair by a quarter, and the second by a half.
  ITensor& x = counted({1, 1, 1, 4});
  ITensor& cos = constant({2, 2}, {1, 1, 0, -1});
  ITensor& sin = constant({2, 2}, {0, 0, 1, 0});
  const std::tuple<bool, int32_t, Floats> cases[] = {
      {false, 0, {-3, -2, 1, -4}}, {true, 0, {-2, 1, -3, -4}}, {false, 2, {-2, 1, 3, 4}}};
  for (const auto& [is_interleaved, features, values] : cases) {
    IRotaryEmbeddingLayer* layer =
        network->addRotaryEmbedding(x, cos, sin, is_interleaved, features);
    layer->setInput(3, integers({1, 1}, {1}));
    expect(layer, {1, 1, 1, 4}, values);
  }
  const Ints shape = {2, 1, 3, 1};
  ITensor& cache = counted(shape);
  ITensor& starts = integers({2}, {1, 0});
  expect(network->addKVCacheUpdate(cache, given({2, 1, 2, 1}, {-1, -2, -3, -4}), starts,
                                   KVCacheMode::kLINEAR),
         shape, {1, -1, -2, -3, -4, 6});
  IKVCacheUpdateLayer* packed = network->addKVCacheUpdate(cache, given({3, 1, 1}, {-1, -2, -3}),
                                                          starts, KVCacheMode::kLINEAR);
  packed->setUpdateForm(AttentionIOForm::kPACKED_NHD);
  packed->setUpdateLengths(&integers({3}, {0, 1, 3}));
  expect(packed, shape, {1, -1, 3, -2, -3, 6});
  check();
}

TEST_F(Layers, ACacheIsUpdatedInPlace) {
  constexpr int64_t kLength = 5000;
  ITensor& cache = *network->addInput("cache", DataType::kFLOAT, dims({1, 1, kLength, 2}));
  ITensor& token = given({1, 1, 1, 2}, {-1, -2});
  ITensor& updated =
      out(network->addKVCacheUpdate(cache, token, integers({1}, {4000}), KVCacheMode::kLINEAR));
  network->markOutput(updated);
  load();
  Floats values = counting(2 * kLength);
  const Buffer memory(values), update(inputs.at("input 0")), start(inputs.at("input 1"));
  context->setTensorAddress("input 0", update.get());
  context->setTensorAddress("input 1", start.get());
  context->setTensorAddress("cache", memory.get());
  context->setTensorAddress(updated.getName(), memory.get());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  values[8000] = -1;
  values[8001] = -2;
  EXPECT_EQ(memory.read(values.size()), values);
}

TEST_F(Layers, MixtureOfExperts) {
  // 2 tokens of 2 features each choose 2 of 3 experts, which have 2 features inside.
  const Floats x = scattered(4, 0), chosen = {2, 0, 1, 2}, scores = {0.75, 0.25, 0.5, 2};
  const Floats w[] = {scattered(12, 1), scattered(12, 2), scattered(12, 3)};
  const Floats b[] = {scattered(6, 4), scattered(6, 5), scattered(6, 6)};
  const auto reference = [&](double (*combine)(double gate, double up)) {
    Floats y(4);
    for (size_t choice = 0; choice < 4; ++choice) {
      const size_t token = choice / 2, e = static_cast<size_t>(chosen[choice]);
      const auto layer = [&](int which, size_t j, double first, double second) {
        return first * w[which][4 * e + j] + second * w[which][4 * e + 2 + j] + b[which][2 * e + j];
      };
      const auto hidden = [&](size_t j) {
        return combine(layer(0, j, x[2 * token], x[2 * token + 1]),
                       layer(1, j, x[2 * token], x[2 * token + 1]));
      };
      for (const size_t j : {0, 1})
        y[2 * token + j] += static_cast<float>(scores[choice] * layer(2, j, hidden(0), hidden(1)));
    }
    return y;
  };
  const Ints shape = {1, 2, 2};
  const auto add = [&](MoEActType activation) {
    IMoELayer* layer =
        network->addMoE(given(shape, x), integers(shape, chosen), given(shape, scores));
    layer->setGatedWeights(constant({3, 2, 2}, w[0]), constant({3, 2, 2}, w[1]),
                           constant({3, 2, 2}, w[2]), activation);
    layer->setGatedBiases(constant({3, 2}, b[0]), constant({3, 2}, b[1]), constant({3, 2}, b[2]));
    return layer;
  };
  expect(add(MoEActType::kSILU), shape,
         reference([](double g, double u) { return g / (1 + std::exp(-g)) * u; }));
  IMoELayer* layer = add(MoEActType::kSILU);
  layer->setSwigluParams(0.5, 2, 1);
  expect(layer, shape, reference([](double g, double u) {
           g = std::min(g, 0.5);
           return g / (1 + std::exp(-2 * g)) * (std::clamp(u, -0.5, 0.5) + 1);
         }));
  // Up to 2, float4 has steps of a half.
  layer = add(MoEActType::kNONE);
  layer->setQuantizationStatic(constant({}, {2}), DataType::kFP4);
  expect(layer, shape, reference([](double g, double u) { return std::round(g * u); }));
  // A block of one element is rounded to 3, 4 or 6 times a power of two.
  layer = add(MoEActType::kNONE);
  layer->setQuantizationDynamicDblQ(constant({}, {1}), DataType::kFP4, dims({1, 1, 1, 1}),
                                    DataType::kE8M0);
  expect(layer, shape, reference([](double g, double u) {
           const double step = std::exp2(std::ceil(std::log2(std::abs(g * u) / 6))),
                        code = std::abs(g * u) / step;
           return std::copysign(step * (code < 3.5 ? 3 : code < 5 ? 4 : 6), g * u);
         }));
  check();
}

}  // namespace
}  // namespace api_test
