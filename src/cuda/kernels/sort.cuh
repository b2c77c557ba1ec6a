#pragma once

// Stable sorts of `rows()` rows of `length()` elements, of which the first `count()` are wanted.
// `K::Keys` turns an element into an unsigned key of `kKeyBytes` bytes.

#include "reduction.cuh"

namespace kiln {

constexpr int kRadix = 256;

/// Keys in the order of the values, with both zeros equal and NaN the greatest.
template <class K>
struct ValueKeys {
  using Key = typename K::Key;
  static KILN_INLINE Key at(const K& k, Index row, Index i) {
    using Element = typename K::Element;
    constexpr Key kSign = Key(1) << (8 * K::kKeyBytes - 1);
    constexpr Key kAll = kSign | (kSign - 1);
    const auto x = k.x(row, i)[0];
    Key key;
    if constexpr (is_float<Element>) {
      using Stored = Conditional<is_half<Element>, Element, Compute<Element>>;
      const Key bits = bitcast<Conditional<is_half<Element>, u16, Key>, Stored>(x == 0 ? 0 : x);
      key = x != x ? kAll : bits ^ (bits & kSign ? kAll : kSign);
    } else {
      key = Key(x) ^ (is_signed<Element> ? kSign : 0);
    }
    return (K::kDescending ? ~key : key) & kAll;
  }
};

/// No two entries of a row are equal, so any way to sort them is stable.
template <class K>
struct alignas(sizeof(typename K::Key) + sizeof(typename K::Position) > 8 ? 16 : 8) Entry {
  using Key = typename K::Key;
  using Position = typename K::Position;
  Key key;
  Position position;

  static KILN_INLINE Entry of(const K& k, Index row, Index i) {
    return {K::Keys::at(k, row, i), Position(i)};
  }
  static KILN_INLINE Entry last() {
    return {~Key() >> 8 * (sizeof(Key) - K::kKeyBytes), ~Position()};
  }
  KILN_INLINE bool precedes(Entry other) const {
    return (key < other.key) | ((key == other.key) & (position < other.position));
  }

  /// Bytes count from the least significant of the position to the most significant of the key.
  static constexpr int kPositionBytes = sizeof(Position);
  KILN_INLINE int byte(int i) const {
    return u8(i < kPositionBytes ? position >> 8 * i : key >> 8 * (i - kPositionBytes));
  }
  KILN_INLINE void flip_byte(int i, int bits) {
    if (i < kPositionBytes) {
      position ^= Position(bits) << 8 * i;
    } else {
      key ^= Key(bits) << 8 * (i - kPositionBytes);
    }
  }
};

KILN_INLINE int power_of_two_from(Index count) {
  return count <= 1 ? 1 : 2 << (31 - __clz(int(count) - 1));
}

/// A bitonic network over each `span` of `size` entries in shared memory, both powers of two, with
/// a barrier before and after.
template <class K>
KILN_INLINE void sort_spans(Entry<K>* entries, int size, int span) {
  __syncthreads();
#pragma unroll 1
  for (int run = 2; run <= span; run *= 2) {
#pragma unroll 1
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += K::kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const int high = 2 * gap == run ? low ^ (run - 1) : low + gap;
        const Entry<K> a = entries[low], b = entries[high];
        if (b.precedes(a)) entries[low] = b, entries[high] = a;
      }
      __syncthreads();
    }
  }
}

/// A block sorts as many rows as `2 * kThreads` entries hold, each padded to `span()`.
template <class K>
KILN_INLINE void sort_short_rows(const K& k) {
  constexpr int kSize = 2 * K::kThreads;
  __shared__ Entry<K> entries[kSize];
  const Index first = Index(blockIdx.x) * (kSize / k.span());
  await_inputs();
  for (int at = threadIdx.x; at < kSize; at += K::kThreads) {
    const Index row = first + at / k.span(), i = at % k.span();
    entries[at] = row < k.rows() && i < k.length() ? Entry<K>::of(k, row, i) : Entry<K>::last();
  }
  sort_spans(entries, kSize, k.span());
  for (int at = threadIdx.x; at < kSize; at += K::kThreads) {
    const Index row = first + at / k.span(), i = at % k.span();
    if (row < k.rows() && i < k.count())
      k.finish(row, i, {i64(entries[at].position)}, k.fetch(row, i));
  }
}

/// A block finds the first `count()` entries, at most `kHeld`, of one of `parts()` parts of a row.
/// It narrows down the last of them a byte at a time, by counting. If there are several parts,
/// round 1 does the same among the `winners()` of all.
template <class K>
KILN_INLINE void select_first(const K& k) {
  using Item = Entry<K>;
  constexpr int kBatch = 4;
  __shared__ Item held[K::kHeld];
  __shared__ u32 counts[kRadix];
  __shared__ u32 chosen_digit, chosen_after, taken;
  Index row = blockIdx.x;
  const Index part = take_digit(row, k.parts());
  const Index first = part * (k.length() / k.parts());
  const Index last = part + 1 < k.parts() ? first + k.length() / k.parts() : k.length();
  Item* winners = nullptr;
  if constexpr (K::kSplits) winners = reinterpret_cast<Item*>(k.winners());
  const auto for_each_entry = [&](auto visit) {
#pragma unroll 1
    for (Index start = first + threadIdx.x; start < last; start += kBatch * K::kThreads) {
      Item batch[kBatch];
      KILN_LANES(kBatch) {
        const Index i = least(start + lane * K::kThreads, last - 1);
        batch[lane] = k.round() == 0 ? Item::of(k, row, i) : winners[row * k.length() + i];
      }
      KILN_LANES(kBatch) {
        if (start + lane * K::kThreads < last) visit(batch[lane]);
      }
    }
  };
  if (threadIdx.x == 0) taken = 0;
  await_inputs();

  // All before `low` are wanted, and `needed` of the `undecided` from there to `high`.
  Item low = {}, high = Item::last();
  Index needed = k.count(), undecided = last - first;
#pragma unroll 1
  for (int byte = Item::kPositionBytes + K::kKeyBytes - 1; undecided > needed; --byte) {
    if (threadIdx.x < kRadix) counts[threadIdx.x] = 0;
    __syncthreads();
    for_each_entry([&](Item entry) {
      if (!entry.precedes(low) & !high.precedes(entry)) atomicAdd(&counts[entry.byte(byte)], 1u);
    });
    __syncthreads();
    const u32 own = threadIdx.x < kRadix ? counts[threadIdx.x] : 0;
    u32 total = 0;
    const u32 through = scan_block<Reduction::sum, K::kThreads>(own, total);
    if (through - own < needed && needed <= through)
      chosen_digit = threadIdx.x, chosen_after = through - own;
    __syncthreads();
    needed -= chosen_after;
    undecided = counts[chosen_digit];
    low.flip_byte(byte, chosen_digit);
    high.flip_byte(byte, chosen_digit ^ (kRadix - 1));
    __syncthreads();
  }

  // The order in which they arrive varies, and does not outlast the sort.
  __syncthreads();
  Item* into = k.parts() > 1 ? winners + Index(blockIdx.x) * k.count() : held;
  for_each_entry([&](Item entry) {
    if (!high.precedes(entry)) into[atomicAdd(&taken, 1u)] = entry;
  });
  if (k.parts() > 1) return;
  const int size = power_of_two_from(k.count());
  for (int i = k.count() + threadIdx.x; i < size; i += K::kThreads) held[i] = Item::last();
  sort_spans(held, size, size);
  for (Index i = threadIdx.x; i < k.count(); i += K::kThreads)
    k.finish(row, i, {i64(held[i].position)}, k.fetch(row, i));
}

/// A block's share of one round of a radix sort, which orders the entries by one byte of their
/// keys, from the lowest up. A row has `parts()` parts of `chunk()` entries, and a digit a thread.
/// With `kInHalves` an entry holds the low half of its key at first, and then the high one.
template <class K>
struct RadixPart {
  static_assert(K::kThreads == kRadix);
  static constexpr int kBatch = 8;
  struct Widths {
    using Key = Conditional<K::kInHalves, u32, typename K::Key>;
    using Position = typename K::Position;
  };
  using Item = Entry<Widths>;

  KILN_INLINE explicit RadixPart(const K& kernel) : k(kernel), row(blockIdx.x) {
    part = take_digit(row, k.parts());
    first = part * k.chunk();
    last = least(first + k.chunk(), k.length());
    counts = reinterpret_cast<typename K::Position*>(k.counts()) + i64(row) * k.parts() * kRadix;
  }

  /// A warp takes `32 * kBatch` entries in a row.
  KILN_INLINE Index place(Index start, int i) const {
    return start + (threadIdx.x / 32 * kBatch + i) * 32 + threadIdx.x % 32;
  }
  KILN_INLINE void load(Item (&batch)[kBatch], Index start) const {
    const auto* from = reinterpret_cast<const Item*>(k.from()) + row * k.length();
    if (k.round() == 0) {
      KILN_LANES(kBatch) {
        const auto whole = Entry<K>::of(k, row, least(place(start, lane), last - 1));
        batch[lane] = {typename Item::Key(whole.key), whole.position};
      }
    } else {
      KILN_LANES(kBatch) batch[lane] = from[least(place(start, lane), last - 1)];
    }
  }
  KILN_INLINE int digit(Item item) const {
    return u8(item.key >> 8 * (k.round() % sizeof(item.key)));
  }
  /// Readies a batch for the next round.
  KILN_INLINE void renew_keys(Item (&batch)[kBatch]) const {
    if constexpr (K::kInHalves) {
      if (k.round() != 3) return;
      KILN_LANES(kBatch) batch[lane].key = u32(K::Keys::at(k, row, batch[lane].position) >> 32);
    }
  }

  const K& k;
  Index row, part, first, last;
  typename K::Position* counts;  ///< [part][digit]
};

template <class K>
KILN_INLINE void count_digits(const K& k) {
  constexpr int kBatch = RadixPart<K>::kBatch;
  __shared__ u32 counts[kRadix];
  const RadixPart<K> me(k);
  counts[threadIdx.x] = 0;
  await_inputs();
  __syncthreads();
  for (Index start = me.first; start < me.last; start += kBatch * kRadix) {
    typename RadixPart<K>::Item batch[kBatch];
    me.load(batch, start);
    KILN_LANES(kBatch) {
      if (me.place(start, lane) < me.last) atomicAdd(&counts[me.digit(batch[lane])], 1u);
    }
  }
  __syncthreads();
  me.counts[me.part * kRadix + threadIdx.x] = counts[threadIdx.x];
}

/// The lanes of the warp that have this one's digit, among those that are `valid`.
KILN_INLINE u32 lanes_with(int digit, bool valid) {
  u32 peers = __ballot_sync(~0u, valid);
  KILN_UNROLL for (int bit = 1; bit < kRadix; bit *= 2) peers &=
      __ballot_sync(~0u, digit & bit) ^ (digit & bit ? 0 : ~0u);
  return peers;
}

/// Moves each entry to its place in `to()`. If the kernel `kConcludes`, the last round hands the
/// positions to the epilogue instead.
template <class K>
KILN_INLINE void place_digits(const K& k) {
  using Position = typename K::Position;
  constexpr int kBatch = RadixPart<K>::kBatch;
  constexpr int kWarps = kRadix / 32;
  __shared__ Position places[kWarps][kRadix];
  Position* warps_places = places[threadIdx.x / 32];
  const RadixPart<K> me(k);
  await_inputs();

  Position in_row = 0, in_earlier_parts = 0, all = 0;
#pragma unroll 16
  for (Index part = 0; part < k.parts(); ++part) {
    const Position count = me.counts[part * kRadix + threadIdx.x];
    in_row += count;
    if (part < me.part) in_earlier_parts += count;
  }
  Position next = scan_block<Reduction::sum, kRadix>(in_row, all) - in_row + in_earlier_parts;

  for (Index start = me.first; start < me.last; start += kBatch * kRadix) {
    typename RadixPart<K>::Item batch[kBatch];
    me.load(batch, start);
    KILN_LANES(kWarps) places[lane][threadIdx.x] = 0;
    __syncthreads();
    Position ranks[kBatch];  // Among the warp's entries of the same digit.
    int digits[kBatch];
    KILN_LANES(kBatch) digits[lane] = me.digit(batch[lane]);
    me.renew_keys(batch);
    KILN_LANES(kBatch) {
      const int digit = digits[lane];
      const u32 peers = lanes_with(digit, me.place(start, lane) < me.last);
      ranks[lane] = warps_places[digit] + __popc(peers & ((1u << threadIdx.x % 32) - 1));
      __syncwarp();
      if (peers >> threadIdx.x % 32 == 1) warps_places[digit] = ranks[lane] + 1;
      __syncwarp();
    }
    __syncthreads();
    KILN_LANES(kWarps) {
      const Position count = places[lane][threadIdx.x];
      places[lane][threadIdx.x] = next;
      next += count;
    }
    __syncthreads();
    KILN_LANES(kBatch) {
      if (me.place(start, lane) >= me.last) continue;
      const Index i = warps_places[digits[lane]] + ranks[lane];
      if constexpr (K::kConcludes) {
        if (k.round() + 1 == K::kKeyBytes) {
          if (i < k.count()) k.finish(me.row, i, {i64(batch[lane].position)}, k.fetch(me.row, i));
          continue;
        }
      }
      reinterpret_cast<typename RadixPart<K>::Item*>(k.to())[me.row * k.length() + i] = batch[lane];
    }
    __syncthreads();
  }
}

}  // namespace kiln
