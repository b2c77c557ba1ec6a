#include "cuda/attention_cases.h"

#include <cmath>

namespace tk::cuda {
namespace {

using enum DType;

struct Heads {
  int64_t queries, keys, depth, groups = 2;
  bool causal = false, masked = false;
  DType dtype = f16;
  bool large = false;
};

Case attend(const char* name, Heads h) {
  return {name,
          [=](Sample& s) {
            const Dim batch = s.size(2);
            const Dim keys = s.size(h.keys);
            const auto heads = [&](const Dim& length, int64_t count) {
              return transpose(s.input({batch, length, count, h.depth}, h.dtype), {0, 2, 1, 3});
            };
            const Value q = heads(s.size(h.queries), 2);
            const Value k = heads(keys, h.groups);
            const Value v = heads(keys, h.groups);
            AttentionOptions options{.scale = 0.5, .causal = h.causal, .zero_masked = true};
            if (h.masked) {
              const Value mask = s.input({batch, 1, 1, keys}, f32);
              options.mask = select(binary(Op::less, mask, scalar_like(mask, -0.3)),
                                    scalar_like(mask, -INFINITY), mask);
            }
            s.output(transpose(attention(q, k, v, options), {0, 2, 1, 3}));
          },
          h.large};
}

/// Each query sees the keys within `radius` of it, up to a length that differs between the two
/// sequences. The last queries of the shorter one see none.
Case banded(const char* name, int64_t depth, int64_t radius, double fill, bool adds = false,
            bool large = true, DType dtype = f16) {
  return {name,
          [=](Sample& s) {
            const Dim length = s.size(large ? 700 : 520);
            const Shape heads = {2, large ? 3 : 2, length, depth};
            const auto along = [&](int axis) {
              Shape shape(4, 1);
              shape[axis] = axis == 0 ? 2 : length;
              return cast(iota(*s.graph, shape, axis), f32);
            };
            const Value margin = binary(Op::min, radius - unary(Op::abs, along(2) - along(3)),
                                        along(0) * 400.0 + 300.0 - along(3));
            const Value inside = adds ? s.input({1, 1, 1, length}, f32) : scalar_like(margin, 0);
            const Value mask = select(binary(Op::less, margin, scalar_like(margin, 0)),
                                      scalar_like(margin, fill), inside);
            const Value q = s.input(heads, dtype), k = s.input(heads, dtype),
                        v = s.input(heads, dtype);
            s.output(attention(q, k, v, {.mask = mask, .scale = 0.5, .zero_masked = true}));
          },
          large};
}

/// Scores climb from tile to tile, for some queries by a little and for others beyond what float16
/// could hold as a weight. For the rest they fall.
Case rising(const char* name) {
  return {name, [](Sample& s) {
            const Shape heads = {1, 1, s.size(400), 16};
            const Value q = s.input(heads);
            const Value k = cast(cast(iota(*s.graph, heads, 2), f32) * 0.25, f16);
            s.output(attention(q, k, s.input(heads), {.scale = 0.25}));
          }};
}

/// Two layers share a bias by distance, which is looked up in a table, and a mask for padding.
Case biased(const char* name, bool is_fixed) {
  return {name, [=](Sample& s) {
            constexpr int64_t kLength = 24;
            const Dim length = is_fixed ? kLength : s.size(kLength);
            Tensor distances(i64, {kLength, kLength});
            for (int64_t i = 0; i < distances.size(); ++i)
              distances.set_integer(i, std::abs(i / kLength - i % kLength) / 3);
            const Value places =
                slice(constant(*s.graph, distances), {0, 0}, {1, 1}, {length, length});
            const Value bias = move_axis(gather(s.weight({8, 2}, f32), places, 0), 2, 0);
            const Value padding = s.input({3, 1, 1, length}, f32);
            const Value mask = select(binary(Op::less, padding, scalar_like(padding, -0.5)),
                                      scalar_like(bias, -3e38), with_rank(bias, 4));
            Value x = s.input({3, 2, length, 16});
            for (int layer = 0; layer < 2; ++layer)
              x = attention(x, x, x, {.mask = mask, .scale = 0.5});
            s.output(x);
          }};
}

/// The heads lie along the batch, and each has a bias of its own: a term for the key's row in an
/// image plus one for its column.
Case by_row_and_column(const char* name) {
  return {name,
          [](Sample& s) {
            const Shape heads = {3, 1, 576, 16};
            const Value bias = s.input({3, 576, 18, 1}) + s.input({3, 576, 1, 32});
            const Value q = s.input(heads), k = s.input(heads), v = s.input(heads);
            s.output(attention(q, k, v, {.mask = reshape(bias, {3, 1, 576, 576}), .scale = 0.5}));
          },
          true};
}

/// A bias for each head and score, which the sequences share. It hides some of the keys.
Case with_bias(const char* name, Heads h, DType bias_type = f16) {
  return {name,
          [=](Sample& s) {
            const Dim queries = s.size(h.queries), keys = s.size(h.keys);
            const auto heads = [&](const Dim& length, int64_t count) {
              return transpose(s.input({2, length, count, h.depth}), {0, 2, 1, 3});
            };
            const Value q = heads(queries, 2), k = heads(keys, h.groups), v = heads(keys, h.groups);
            const Value bias = s.input({1, 2, queries, keys}, bias_type) * 4.0;
            const Value mask =
                select(s.input({2, 1, 1, keys}, boolean), bias, scalar_like(bias, -INFINITY));
            s.output(attention(
                q, k, v, {.mask = mask, .scale = 0.5, .causal = h.causal, .zero_masked = true}));
          },
          h.large};
}

/// Each head has its own table of biases, in which the distance to a key picks one.
Case by_distance(const char* name, int64_t entries) {
  return {
      name, [=](Sample& s) {
        constexpr int64_t kLength = 32;
        Tensor places(i64, {1, 1, kLength, kLength});
        for (int64_t i = 0; i < places.size(); ++i)
          places.set_integer(i, entries - 1 - std::abs(i / kLength - i % kLength));
        const Value starts = iota(*s.graph, {1, 2, kLength, 1}, 1) * static_cast<double>(entries);
        const Value mask = gather(s.input({2 * entries}), starts + constant(*s.graph, places), 0);
        const Value x = s.input({1, 2, kLength, 16});
        s.output(attention(x, x, x, {.mask = mask, .scale = 0.5}));
      }};
}

struct Rotary {
  int64_t tokens, features;
  DType dtype = f16;
  bool in_halves = false;  ///< As ONNX's operator is lowered, and in float32.
  bool caches = false;
  bool normalizes = false;
  bool large = false;
};

/// One product gives four heads of queries, two of values, and two of keys.
Case rotary(const char* name, Rotary r) {
  return {name,
          [=](Sample& s) {
            const Dim tokens = s.size(r.tokens);
            const int64_t half = r.features / 2;
            const Value x = s.input({2, tokens, 32}, r.dtype);
            const Value sums = matmul(x, s.weight({32, 8 * r.features}, r.dtype)) +
                               s.weight({1, 1, 8 * r.features}, r.dtype);
            const auto heads = [&](int64_t first, int64_t count) {
              const Value columns = slice_axis(sums, 2, first * r.features, count * r.features);
              const Value apart = reshape(columns, {2, tokens, count, r.features});
              return transpose(r.normalizes ? normalize(apart, 1e-5, false) : apart, {0, 2, 1, 3});
            };
            const Shape table = {r.in_halves ? 2 : 1, 1, tokens, r.in_halves ? half : r.features};
            const DType wide = r.in_halves ? f32 : r.dtype;
            const Value cos = s.input(table, wide), sin = s.input(table, wide);
            const auto rotated = [&](Value y) {
              y = cast(y, wide);
              const Value a = slice_axis(y, 3, 0, half), b = slice_axis(y, 3, half, half);
              return cast(r.in_halves ? concat({a * cos - b * sin, a * sin + b * cos}, 3)
                                      : y * cos + concat({-b, a}, 3) * sin,
                          r.dtype);
            };
            const Value keys = rotated(heads(6, 2));
            s.output(attention(rotated(heads(0, 4)), keys, heads(4, 2), {.scale = 0.03}));
            if (r.caches) s.output(keys);
          },
          r.large};
}

/// The keys that the mask hides are NaN.
Case hidden_nan(const char* name, int64_t queries, int64_t depth) {
  return {name, [=](Sample& s) {
            const Value q = s.input({1, 2, queries, depth});
            const Value v = s.input({1, 2, 24, depth});
            const Value key = cast(iota(*s.graph, {1, 1, 24, 1}, 2), f32);
            const Value is_hidden = binary(Op::less, scalar_like(key, 18), key);
            const Value k = select(is_hidden, scalar_like(v, NAN), s.input(v.shape()));
            const Value mask = select(reshape(is_hidden, {1, 1, 1, 24}), scalar_like(key, -1e31),
                                      scalar_like(key, 0));
            s.output(unary(Op::is_nan, attention(q, k, v, {.mask = mask})));
          }};
}

struct Cache {
  int64_t past, depth = 64, heads = 8, groups = 8;
  DType dtype = f32;
  bool masked = false;
  bool normalized = false;
};

/// New heads as a decoder makes them: normalized, scaled, and with their halves rotated.
Value new_heads(Sample& s, const Ints& shape, bool center) {
  const int64_t half = shape[3] / 2;
  const Value rows = s.input({shape[0], shape[2], shape[1], shape[3]}) + 0.25;
  const Value x = transpose(normalize(rows, 1e-3, center) * s.weight({shape[3]}), {0, 2, 1, 3});
  const Value turned = concat({-slice_axis(x, 3, half, half), slice_axis(x, 3, 0, half)}, 3);
  return x * s.input({shape[3]}) + turned * s.input({shape[3]});
}

/// One token, whose key and value are appended to a cache.
Case decode(const char* name, Cache c) {
  return {name, [=](Sample& s) {
            const Dim past = s.size(c.past);
            const auto extended = [&] {
              const Value entry = c.normalized ? new_heads(s, {1, c.groups, 1, c.depth}, true)
                                               : -s.input({1, c.groups, 1, c.depth});
              const Value all =
                  concat({s.input({1, c.groups, past, c.depth}, c.dtype), cast(entry, c.dtype)}, 2);
              s.output(all);
              return cast(all, f16);
            };
            const Value q = s.input({1, c.heads, 1, c.depth}) * s.input({c.depth});
            const Value k = extended();
            const Value v = extended();
            AttentionOptions options{.scale = 0.5, .causal = true};
            if (c.masked) options.mask = s.input({1, 1, 1, past + 1}, f32);
            s.output(attention(q, k, v, options));
          }};
}

struct Slots {
  int64_t capacity, used, queries = 1, heads = 4, groups = 1, depth = 64;
  int64_t growth = 0;
  DType dtype = f16;
  bool masked = false;
  bool normalized = false;
};

/// Two sequences write into a cache and attend to what they use of it, the second 9 slots less than
/// the first. The rest of it is NaN.
Case update_and_attend(const char* name, Slots c) {
  return {name, [=](Sample& s) {
            const Dim capacity = s.size(c.capacity);
            const Value starts = s.input({2}, i64);
            const auto start_of = [&](int64_t entry) { return c.used - c.queries - 9 * entry; };
            for (const int entry : {0, 1}) s.inputs.back().set_integer(entry, start_of(entry));
            const auto heads = [&](int64_t count) {
              return c.normalized ? new_heads(s, {2, count, c.queries, c.depth}, false)
                                  : -s.input({2, count, c.queries, c.depth});
            };
            const auto updated = [&] {
              const Value cache = s.input({2, c.groups, capacity, c.depth}, c.dtype);
              Tensor& data = s.inputs.back();
              for (int64_t i = 0; i < data.size(); ++i) {
                if (i / c.depth % c.capacity >= start_of(2 * i / data.size()))
                  data.set_real(i, NAN);
              }
              const Value all =
                  update(cache, cast(heads(c.groups), c.dtype), starts, 2, capacity + c.growth);
              s.output(all);
              return cast(all, f16);
            };
            const Value q = heads(c.heads);
            const Value k = updated();
            const Value v = updated();
            AttentionOptions options{.scale = 0.5, .zero_masked = true};
            options.lengths =
                reshape(starts, {2, 1, 1, 1}) + iota(*s.graph, {1, 1, c.queries, 1}, 2) + 1.0;
            if (c.masked) options.mask = s.input({1, c.heads, 1, k.dim(2)}, f32);
            s.output(attention(q, k, v, options));
          }};
}

/// The last of some new tokens attends to the first slots of a cache, whose number is a size.
Case attend_to_first_slots(const char* name, int64_t entries, DType dtype) {
  return {name, [=](Sample& s) {
            const Dim capacity = s.size(120), past = s.size(70);
            s.input({0, past});
            const auto used = [&] {
              const Value cache = s.input({2, 2, capacity, 32}, dtype);
              const Value added = -s.input({2, 2, entries, 32}, dtype);
              const Value all = update(cache, added, dims_tensor(*s.graph, {past}, {1}), 2);
              s.output(all);
              return cast(slice_axis(all, 2, 0, past + entries), f16);
            };
            const Value q = s.input({2, 4, 1, 32});
            const Value k = used();
            s.output(attention(q, k, used(), {.scale = 0.5}));
          }};
}

/// Only a run tells how many heads share their keys.
void attend_in_open_groups(Sample& s) {
  const Shape cached = {1, s.size(1), s.size(900), 32};
  const Value q = s.input({1, 4, 1, 32});
  const Value k = s.input(cached);
  s.output(attention(q, k, s.input(cached), {.scale = 0.25}));
}

/// Windows that hang over either end, or lie outside.
void update_past_the_ends(Sample& s) {
  const Value starts = s.input({5}, i64);
  const Ints places = {-2, 7, 3, INT64_MIN, INT64_MAX};
  for (size_t i = 0; i < places.size(); ++i) s.inputs.back().set_integer(i, places[i]);
  const Dim slots = s.size(9);
  s.output(update(s.input({5, 2, slots, 8}), s.input({5, 2, 4, 8}), starts, 2));
  s.output(update(s.input({5, slots}, i8), s.input({5, 11}, i8), starts, 1, slots + 3));
  s.output(-update(s.input({5, slots, 3}, f32), s.input({5, 2, 3}, f32), starts, 1));
}

/// One token against a cache that is only read, as an encoder's is.
void attend_to_inputs(Sample& s) {
  const Shape cached = {1, 2, s.size(333), 128};
  const Value q = s.input({1, 2, 1, 128});
  const Value k = cast(s.input(cached, f32), f16);
  s.output(attention(q, k, cast(s.input(cached, f32), f16), {.scale = 0.25}));
}

}  // namespace

std::vector<Case> attention_cases() {
  return {
      update_and_attend("cache_one_token", {200, 150}),
      update_and_attend("cache_grows", {40, 41, 1, 6, 2, 24, 5, f32, true}),
      update_and_attend("cache_few_tokens", {50, 30, 3}),
      update_and_attend("cache_prompt", {150, 100, 70, 2, 1, 32}),
      update_and_attend("cache_of_wide_heads", {20, 15, 2, 2, 1, 264}),
      update_and_attend("cache_of_wide_heads_one_token", {90, 75, 1, 4, 1, 512}),
      update_and_attend("cache_prompt_of_wide_heads", {60, 50, 30, 1, 1, 328}),
      update_and_attend("cache_of_too_wide_heads", {20, 15, 2, 2, 1, 520}),
      update_and_attend("cache_of_eight_heads", {700, 690, 1, 16, 2, 128, 0, f16, true}),
      update_and_attend(
          "cache_of_normalized_heads",
          {.capacity = 90, .used = 70, .groups = 2, .depth = 128, .normalized = true}),
      update_and_attend("cache_of_many_turns", {4500, 4400}),
      update_and_attend("cache_grows_in_tiles", {40, 41, 1, 7, 1, 40, 5}),
      attend_to_first_slots("cache_sliced", 1, f32),
      attend_to_first_slots("cache_sliced_in_tiles", 1, f16),
      attend_to_first_slots("cache_last_token", 37, f16),
      {"attend_in_open_groups", attend_in_open_groups},
      {"update_past_the_ends", update_past_the_ends},
      attend("attention", {.queries = 70, .keys = 133, .depth = 64}),
      attend("attention_masked", {.queries = 33, .keys = 70, .depth = 40, .masked = true}),
      attend("attention_causal_grouped",
             {.queries = 140, .keys = 135, .depth = 32, .groups = 1, .causal = true}),
      attend(
          "attention_long",
          {.queries = 300, .keys = 530, .depth = 128, .groups = 1, .causal = true, .large = true}),
      attend("attention_long_masked",
             {.queries = 260, .keys = 197, .depth = 64, .masked = true, .large = true}),
      attend("attention_decode",
             {.queries = 1, .keys = 300, .depth = 64, .causal = true, .masked = true}),
      attend("attention_head_20", {.queries = 20, .keys = 30, .depth = 20}),
      attend("attention_head_72", {.queries = 200, .keys = 600, .depth = 72, .large = true}),
      attend("attention_head_160",
             {.queries = 300, .keys = 400, .depth = 160, .causal = true, .large = true}),
      attend("attention_head_256", {.queries = 300, .keys = 330, .depth = 256, .large = true}),
      attend("attention_head_512", {.queries = 20, .keys = 40, .depth = 512, .masked = true}),
      attend("attention_head_328",
             {.queries = 200, .keys = 210, .depth = 328, .causal = true, .large = true}),
      attend("attention_head_512_long",
             {.queries = 300, .keys = 330, .depth = 512, .causal = true, .large = true}),
      attend("attention_head_520", {.queries = 20, .keys = 40, .depth = 520, .masked = true}),
      attend("tf32_attention_head_160",
             {.queries = 40, .keys = 70, .depth = 160, .causal = true, .dtype = f32}),
      attend(
          "tf32_attention_head_456",
          {.queries = 140, .keys = 150, .depth = 456, .causal = true, .dtype = f32, .large = true}),
      rising("attention_rising_scores"),
      banded("attention_band_wide", 512, 64, -INFINITY),
      attend("tf32_attention",
             {.queries = 40, .keys = 70, .depth = 24, .masked = true, .dtype = f32}),
      attend(
          "tf32_attention_long",
          {.queries = 300, .keys = 330, .depth = 128, .causal = true, .dtype = f32, .large = true}),
      attend("tf32_attention_grouped",
             {.queries = 530, .keys = 601, .depth = 64, .groups = 1, .dtype = f32, .large = true}),
      attend("tf32_attention_head_80",
             {.queries = 197, .keys = 197, .depth = 80, .dtype = f32, .large = true}),
      banded("tf32_attention_padded", 40, 1000, -3e38, false, true, f32),
      banded("attention_band", 8, 40, -INFINITY, false, false),
      banded("attention_band_long", 64, 64, -INFINITY),
      banded("attention_band_finite", 64, 64, -3e38),
      banded("attention_band_biased", 64, 200, -INFINITY, true),
      banded("attention_padded", 128, 1000, -3e38),
      biased("attention_fixed_bias", true),
      biased("attention_computed_bias", false),
      with_bias("attention_bias", {.queries = 40, .keys = 96, .depth = 16}),
      with_bias("attention_bias_long",
                {.queries = 330, .keys = 544, .depth = 72, .groups = 1, .large = true}, f32),
      with_bias("attention_bias_causal",
                {.queries = 300, .keys = 352, .depth = 64, .causal = true, .large = true}),
      by_row_and_column("attention_bias_by_row_and_column"),
      by_distance("attention_short_indices", 1 << 15),
      by_distance("attention_long_indices", (1 << 15) + 1),
      rotary("rotary", {.tokens = 40, .features = 16}),
      rotary("rotary_few_rows", {.tokens = 2, .features = 8}),
      rotary("rotary_in_halves", {.tokens = 9, .features = 24, .in_halves = true}),
      rotary("rotary_float32", {.tokens = 20, .features = 24, .dtype = f32}),
      rotary("rotary_cached", {.tokens = 9, .features = 16, .caches = true}),
      rotary("rotary_normalized", {.tokens = 9, .features = 16, .normalizes = true}),
      rotary("rotary_large", {.tokens = 700, .features = 64, .large = true}),
      hidden_nan("attention_hides_nan", 24, 16),
      hidden_nan("attention_hides_nan_from_one_query", 1, 16),
      hidden_nan("attention_hides_nan_in_steps", 8, 520),
      decode("decode", {.past = 150}),
      decode("decode_first", {.past = 0, .masked = true}),
      decode("decode_grouped",
             {.past = 300, .depth = 40, .groups = 2, .dtype = f16, .masked = true}),
      decode("decode_few_heads", {.past = 700, .heads = 2, .groups = 1, .masked = true}),
      decode("decode_in_tiles", {.past = 600, .depth = 80, .groups = 2, .dtype = f16}),
      decode("decode_normalized", {.past = 40, .depth = 48, .groups = 2, .normalized = true}),
      decode("decode_first_in_tiles", {.past = 0, .dtype = f16}),
      decode("decode_few_keys", {.past = 1, .depth = 256, .heads = 1, .groups = 1}),
      {"decode_across", attend_to_inputs},
      attend("attention_float32", {.queries = 9,
                                   .keys = 7,
                                   .depth = 6,
                                   .groups = 1,
                                   .causal = true,
                                   .masked = true,
                                   .dtype = f32}),
  };
}

}  // namespace tk::cuda
