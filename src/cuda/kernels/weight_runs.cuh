#pragma once

// A *run* is 16 bytes of one column of a product's weights, in a thread's registers as they lie in
// memory. Loading one only starts its loads, so many can be in flight.

#include "kernel.cuh"

namespace kiln {

/// Where a column's elements start in a table.
template <class T>
struct TableLine {
  const T* base;
  Index start;
};

/// Of weights in the type that they are multiplied in.
template <class K>
struct PlainRun {
  static constexpr int kLength = 8;
  using Eight = Packed<typename K::Element, 8>;

  /// Where a column's runs lie.
  struct Source {
    const typename K::Element* weights;

    KILN_INLINE void find(const K& k, Index column) { weights = k.b(column); }
  };

  Eight weights;

  KILN_INLINE void load(const Source& from, Index run, bool valid) {
    weights = load_once<8>(from.weights + 8 * run, valid);
  }

  /// Eight elements of the other operand, in the order in which `eight` gives their weights.
  KILN_INLINE static Eight arranged(const Eight& x) { return x; }
  KILN_INLINE Eight eight(int /*which*/, bool /*is_scaled*/) const { return weights; }
};

/// What turns the codes of a block into float16 weights, two at a time.
template <class K>
struct BlockDecoder {
  static constexpr int kBits = bit_width<typename K::Code>;
  static constexpr u32 kOffset = is_signed<typename K::Code> ? 1 << (kBits - 1) : 0;
  /// Whether float16 holds the zero point exactly beside 1024.
  static constexpr bool kWholeZeros =
      !K::kHasZeros || (bit_width<typename K::Zero> <= 8 && !is_float<typename K::Zero>);

  u32 scales;  ///< The same twice.
  f32 zero;

  /// The codes that lie `Low` and `High` places up in the halves of `bits`, where each is 0 or 4. A
  /// code in the last places of 1024 counts in ones, and one that lies four places higher counts in
  /// ones once 1024 has become 64.
  template <int Low, int High>
  KILN_INLINE u32 pair(u32 bits, bool is_scaled = true) const {
    constexpr u32 kPlaces = 1 << Low | 0x10000 << High;
    const u32 biased =
        ptx::and_xor(bits, ((1 << kBits) - 1) * kPlaces, 0x64006400 | kOffset * kPlaces);
    const f32 shift = f32(kOffset) + (kWholeZeros ? zero : 0.f);
    u32 centered = ptx::fma_f16x2(biased, pack<f16>(1.f / (1 << Low), 1.f / (1 << High)),
                                  pack<f16>(-f32(1024 >> Low) - shift, -f32(1024 >> High) - shift));
    if (!kWholeZeros) centered = ptx::fma_f16x2(centered, pack<f16>(1, 1), pack<f16>(-zero, -zero));
    return is_scaled ? ptx::mul_f16x2(centered, scales) : centered;
  }
};

/// Of weights of 4 or 8 bits, which are quantized in blocks.
template <class K>
struct CodeRun {
  using Eight = Packed<f16, 8>;
  using Zero = typename K::Zero;
  static constexpr int kBits = bit_width<typename K::Code>;
  static constexpr int kLength = 128 / kBits;
  static constexpr int kBlocks = kLength > K::kBlock ? kLength / K::kBlock : 1;

  struct Source {
    const typename K::Code* codes;
    const f16* scales;
    TableLine<Zero> zeros;

    KILN_INLINE void find(const K& k, Index column) {
      codes = k.codes(column).base + unsigned_div(k.codes(column).start, 8 / kBits);
      scales = k.scales(column).base + k.scales(column).start;
      if constexpr (K::kHasZeros) zeros = k.zeros(column);
    }
  };

  Packed<typename K::Code, kLength> codes;
  Packed<f16, 1> scales[kBlocks];
  Packed<Zero, 1> zeros[kBlocks];
  int first_zero;  ///< Its position, which tells where in a byte it lies.

  KILN_INLINE void load(const Source& from, Index run, bool valid) {
    codes = load_once<kLength>(from.codes + 16 * run, valid);
    KILN_LANES(kBlocks)
      scales[lane] = load_packed<1>(from.scales, (first_block(run) + lane) * K::kScalePitch, valid);
    if constexpr (K::kHasZeros) {
      const Index first = from.zeros.start + first_block(run) * K::kZeroPitch;
      KILN_LANES(kBlocks)
        zeros[lane] = load_packed<1>(from.zeros.base, first + lane * K::kZeroPitch, valid);
      first_zero = first % 8;
    }
  }

  KILN_INLINE BlockDecoder<K> decoder(int block) const {
    f32 zero = K::kZero;
    if constexpr (K::kHasZeros) {
      auto stored = zeros[block].bits.v[0];
      if constexpr (bit_width<Zero> < 8) {
        const u32 shift = u32(first_zero + block * K::kZeroPitch) * bit_width<Zero> % 8;
        stored.bits = stored.bits >> shift & ((1 << bit_width<Zero>)-1);
      }
      zero = f32(widen(stored));
    }
    return {__byte_perm(scales[block].bits.v[0].bits, 0, 0x1010), zero};
  }

  /// The halves of a word are decoded together, so a pair is of weights that lie 16 bits apart.
  KILN_INLINE static Eight arranged(const Eight& x) {
    Eight pairs;
    KILN_LANES(4) {
      const int first = kBits == 4 ? lane / 2 : lane / 2 * 2;
      pairs.bits.v[lane] =
          __byte_perm(x.bits.v[first], x.bits.v[first + 8 / kBits], lane % 2 ? 0x7632 : 0x5410);
    }
    return pairs;
  }

  KILN_INLINE Eight eight(int which, bool is_scaled) const {
    const BlockDecoder<K> block = decoder(8 * which * kBlocks / kLength);
    Eight pairs;
    KILN_LANES(4) {
      if constexpr (kBits == 4) {
        const u32 bits = codes.bits.v[which] >> lane / 2 * 8;
        pairs.bits.v[lane] = lane % 2 ? block.template pair<4, 4>(bits, is_scaled)
                                      : block.template pair<0, 0>(bits, is_scaled);
      } else {
        pairs.bits.v[lane] = block.template pair<0, 0>(
            codes.bits.v[2 * which + lane / 2] >> lane % 2 * 8, is_scaled);
      }
    }
    return pairs;
  }

 private:
  KILN_INLINE static Index first_block(Index run) {
    return kLength >= K::kBlock ? run * kBlocks : unsigned_div(run, K::kBlock * kBlocks / kLength);
  }
};

}  // namespace kiln
