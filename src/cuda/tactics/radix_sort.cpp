#include "cuda/tactics/radix_sort.h"

#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"

namespace tk::cuda {
namespace {

constexpr int kRadix = 256;
constexpr int kTile = 8 * kRadix;

/// Each block reads the counts of all the parts of its row, so there are only enough to fill the
/// GPU.
int most_blocks(const Gpu& gpu) { return 2 * gpu.multiprocessors; }

}  // namespace

void Entries::describe(KernelWriter& kernel) const {
  kernel.type("Key", key_bytes > 4 ? DType::u64 : DType::u32);
  kernel.type("Position", wide_positions ? DType::u64 : DType::u32);
  kernel.integer("kKeyBytes", key_bytes);
  keys(kernel);
}

Dim is_wide(const Dim& largest) { return less_equal(int64_t{UINT32_MAX}, largest); }

Tactic by_position_width(const GroupContext& context, const Dim& largest,
                         const std::function<Tactic(bool wide)>& make) {
  const Dim wide = context.options.index64 ? is_wide(largest) : 0;
  Tactic tactic;
  append_where(tactic, 1 - wide, [&] { return make(false); });
  append_where(tactic, wide, [&] { return make(true); });
  return tactic;
}

Dim radix_sort_size(const Dim& rows, const Dim& length, const Dim& entry_size, const Gpu& gpu) {
  const Dim blocks = min(rows * ceil_div(length, kTile), max(rows, most_blocks(gpu)));
  return (2 * rows * length + blocks * (kRadix / 2)) * entry_size;
}

Dim sorted_offset(const Entries& entries, const Dim& rounds) {
  return rounds % 2 * entries.rows * entries.length * entries.size();
}

Tactic radix_sort(const GroupContext& context, const Entries& entries, const Dim& rounds,
                  const std::function<void(KernelWriter&)>& conclude) {
  const Dim tiles = ceil_div(entries.length, kTile);
  const Dim tiles_each = max(ceil_div(tiles, max(most_blocks(context.gpu()) / entries.rows, 1)), 1);
  const Dim parts = ceil_div(tiles, tiles_each);
  const auto launch = [&](std::string_view entry, bool concludes) {
    KernelWriter kernel(context);
    entries.describe(kernel);
    kernel.flag("kInHalves", entries.is_in_halves());
    kernel.size("length", entries.length);
    kernel.size("parts", parts);
    kernel.size("chunk", tiles_each * kTile);
    kernel.size("round", round_number());
    kernel.scratch("from", DType::u8, sorted_offset(entries, round_number()));
    kernel.scratch("to", DType::u8, sorted_offset(entries, round_number() + 1));
    kernel.scratch("counts", DType::u8, 2 * entries.rows * entries.length * entries.size());
    kernel.flag("kConcludes", concludes);
    if (concludes) conclude(kernel);
    return kernel.launch(entries.header, entry, {entries.rows * parts, kRadix});
  };
  const Launch count = launch("count_digits", false);
  const Launch place = launch("place_digits", conclude != nullptr);
  Tactic tactic;
  for (int round = 0; round < entries.key_bytes; ++round) {
    append_where(tactic, less(round, rounds),
                 [&] { return Tactic{in_round(count, round), in_round(place, round)}; });
  }
  return tactic;
}

}  // namespace tk::cuda
