#include "cuda/tactics/hopper_schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/text.h"
#include "cuda/driver/gpu.h"

namespace tk::cuda {
namespace {

constexpr size_t kShortlist = 9;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t tile_count(const HopperProblem& problem, const HopperSchedule& s) {
  const int64_t rows = s.shifts > 1 ? problem.shifted_rows : problem.rows;
  return problem.batch * ceil_div(rows, int64_t{s.tile_m} * s.multicast) * s.multicast *
         ceil_div(problem.columns, s.tile_n);
}

/// Those that clusters of `size` blocks can use at once. None straddles two of the groups in which
/// multiprocessors come, and which are uneven on a chip with some switched off.
int64_t usable_multiprocessors(const Gpu& gpu, int size) {
  constexpr std::array kGroups = {18, 18, 16, 16, 16, 16, 16, 8};  // Of an H100's 132.
  if (size <= 2) return gpu.multiprocessors;
  int64_t usable = 0;
  for (const int group : kGroups) usable += group / size * size;
  return std::max<int64_t>(usable * gpu.multiprocessors / 132, size);
}

/// As many stages as are `needed` and fit in `room` bytes. Gives their size.
int fill_ring(HopperSchedule& s, const HopperProblem& problem, int64_t needed, int room) {
  const auto pitch_a =
      static_cast<int>(ceil_div(int64_t{s.rows_of_a(problem)} * problem.row_size, 1024)) * 1024;
  // A slot is free again by the time that the ring is. Fewer do only if none is ever used twice.
  const bool may_get_more = !problem.is_exact && s.split_k == 1;
  const int64_t most_slots = may_get_more ? INT64_MAX : needed / s.shifts;
  for (s.stages = static_cast<int>(std::min<int64_t>(needed, s.shifts > 1 ? 13 : 12));;
       --s.stages) {
    s.slots_a = static_cast<int>(std::min(ceil_div(s.stages - 1, s.shifts) + 1, most_slots));
    const int size = s.slots_a * pitch_a + s.stages * s.tile_n * problem.row_size;
    if (size <= room || s.stages == 1) return size;
  }
}

/// Fills in the stages. False if the schedule does not fit the problem or the GPU.
bool complete(HopperSchedule& s, const HopperProblem& problem, const Gpu& gpu) {
  const int64_t tiles = tile_count(problem, s);
  const int64_t slots = int64_t{gpu.multiprocessors} * s.blocks_per_sm;
  const int most_sums = s.blocks_per_sm == 1                    ? (s.groups == 3 ? 96 : 128)
                        : s.blocks_per_sm == 2 && s.groups == 1 ? 96
                        : s.groups * s.blocks_per_sm <= 4       ? 32
                                                                : 0;
  if (s.sums() > most_sums || s.tile_n >= problem.columns + problem.column_step ||
      (s.tile_m > 64 && s.tile_m >= problem.rows + 64))
    return false;
  if (s.ping_pong > 1 && (tiles <= slots || s.split_k > 1)) return false;
  if (s.multicast > 1 && (!problem.shuffled || s.split_k > 1 || s.tile_n % 64 != 0 ||
                          s.blocks_per_sm > 1 || tiles < slots / 2 || problem.steps < 4))
    return false;
  if (s.split_k > 1 && (tiles * s.split_k > slots || problem.steps < 2 * s.split_k * s.shifts ||
                        s.split_k > s.sums() / 8 || problem.ragged))
    return false;
  if (s.blocks_per_sm > 2 && tiles <= slots) return false;
  // Both need registers.
  if (problem.normalizes && s.blocks_per_sm > 1 && (s.blocks_per_sm > 2 || s.sums() > 64))
    return false;
  if (problem.rewrites && s.tile_m * s.ping_pong > 64 * s.groups) return false;

  const int64_t blocks = s.split_k > 1 ? tiles * s.split_k : std::min(tiles, s.most_blocks(gpu));
  const int barriers_and_tables =
      256 + (problem.normalizes ? s.ping_pong * (8 * s.tile_m + 4 * s.tile_n) : 0);
  int scratch = problem.ragged ? 4 * s.groups * 16 * 44 * 4 : 0;
  if (s.split_k > 1)
    scratch = static_cast<int>(ceil_div(s.sums() / 8, s.split_k)) * s.split_k * 128 * s.groups * 32;
  const int room = std::min(gpu.shared_per_multiprocessor / s.blocks_per_sm - kDriversSharedMemory,
                            gpu.shared_per_block) -
                   barriers_and_tables;
  const int64_t needed = ceil_div(problem.steps / s.shifts, s.split_k) * s.shifts *
                         ceil_div(tiles * s.split_k, blocks);
  int size = fill_ring(s, problem, needed, room - scratch) + scratch;
  // Sums that would cost a deep product its stages are worth one more barrier.
  s.sums_in_ring = s.split_k > 1 && s.stages < 6 && needed >= 8;
  if (s.sums_in_ring) size = fill_ring(s, problem, needed, room);
  if (size > room || size < scratch) return false;
  s.shared_size = size + barriers_and_tables;
  // If all of it fits in half a multiprocessor, the schedule with two residents is the same.
  if (s.blocks_per_sm == 1 && s.groups == 1 && s.sums() <= 96 && tiles * s.split_k <= slots &&
      s.shared_size + kDriversSharedMemory <= gpu.shared_per_multiprocessor / 2) {
    return false;
  }
  return s.stages >= std::min<int64_t>(needed, 3);
}

// The cost model counts clock cycles. Its constants are fitted to timings on an H100.

double rows_of_a_per_step(const HopperSchedule& s, const HopperProblem& problem) {
  return static_cast<double>(s.rows_of_a(problem)) / s.shifts;
}

/// For one stage to enter a multiprocessor.
double load_cycles(const HopperSchedule& s, const HopperProblem& problem) {
  constexpr double kBytesPerCycle = 107;
  const double rows_of_b = (s.multicast > 1 ? 1.5 : 1) * s.tile_n;
  return (rows_of_a_per_step(s, problem) + rows_of_b) * problem.row_size / kBytesPerCycle;
}

/// For one step along the depth, with `together` blocks on a multiprocessor.
double step_cycles(const HopperSchedule& s, const HopperProblem& problem, double together) {
  constexpr double kLatency = 700;
  // A narrow instruction is bound by reading its operands from shared memory.
  const double multiply =
      s.tile_m / 64.0 * problem.row_size / 32 * std::max(s.tile_n / 2.0, 16 + s.tile_n / 4.0);
  const double load = load_cycles(s, problem);
  // A warpgroup waits for its own loads, stores and barrier, so only more of them hide that.
  const double rewrite = problem.rewrites ? (150 + 2.5 * problem.row_size) / together : 0;
  // Loads that hide behind the products still slow them, and draw power.
  return std::max({multiply, load, rewrite, kLatency / s.stages / together}) +
         (problem.shifts > 1 ? 0.17 * load : 0);
}

double epilogue_cycles(const HopperSchedule& s, const HopperProblem& problem) {
  constexpr double kOpsPerCycle = 165;
  const double elements = s.tile_m * s.tile_n;
  const double exchange = s.split_k > 1 ? elements / 4 + (s.sums_in_ring ? 500 : 0) : 0;
  return (problem.epilogue_ops + (problem.ragged ? 11 : 6)) / kOpsPerCycle * elements / s.split_k +
         exchange;
}

/// The bytes that one block asks of the L2 cache for a tile, weighted by what they cost there.
double cache_traffic(const HopperSchedule& s, const HopperProblem& problem, double steps) {
  const double rows = rows_of_a_per_step(s, problem) + (s.multicast > 1 ? 0.7 : 1) * s.tile_n;
  // Neighbours that divide a depth read nothing in common.
  const double loads = steps * rows * problem.row_size * (s.split_k > 1 ? 1.5 : 1);
  return loads + 2.8 * s.tile_m * s.tile_n * problem.element_size / s.split_k;
}

double cost(const HopperSchedule& s, const HopperProblem& problem, const Gpu& gpu) {
  constexpr double kCacheBytesPerCycle = 63;  // For each multiprocessor, when all ask at once.
  constexpr double kLaunch = 2100;
  const int64_t units = tile_count(problem, s) * s.split_k;
  const int64_t usable = usable_multiprocessors(gpu, s.split_k);
  const auto rounds = static_cast<double>(ceil_div(units, usable));
  const auto steps = static_cast<double>(ceil_div(problem.steps / s.shifts, s.split_k) * s.shifts);
  const double together = std::min<double>(rounds, s.blocks_per_sm);

  const double loop = steps * step_cycles(s, problem, together);
  const double epilogue = epilogue_cycles(s, problem);
  const bool overlaps = s.ping_pong > 1 || together > 1;
  const double body = overlaps
                          ? rounds * std::max(loop, epilogue) + std::min(loop, epilogue) * together
                          : rounds * (loop + epilogue);
  const double cache = static_cast<double>(units) * cache_traffic(s, problem, steps) /
                       (kCacheBytesPerCycle * gpu.multiprocessors);

  double start = kLaunch + 2 * load_cycles(s, problem) + (s.multicast > 1 ? 450 : 0) +
                 (s.sums() > 64 ? 400 : 0);
  // A block that leaves no room for the next kernel's delays it, and most of all a cluster.
  if (s.blocks_per_sm == 1) start += s.split_k > 1 && 5 * units > 4 * usable ? 750 : 100;
  return start + std::hypot(body, cache);
}

/// The geometric mean over the problem's range of rows. Large tiles that fill their last wave at
/// one size leave most of it empty at another.
double mean_cost(const HopperSchedule& s, const HopperProblem& problem, const Gpu& gpu) {
  constexpr int kSamples = 8;
  if (problem.fewest_rows <= 0 || problem.fewest_rows >= problem.rows) return cost(s, problem, gpu);
  const double range = static_cast<double>(problem.fewest_rows) / static_cast<double>(problem.rows);
  double mean = 1;
  for (int i = 0; i < kSamples; ++i) {
    const double share = std::pow(range, static_cast<double>(i) / kSamples);
    HopperProblem fewer = problem;
    for (int64_t* rows : {&fewer.rows, &fewer.shifted_rows})
      *rows = std::llround(share * static_cast<double>(*rows));
    mean *= std::pow(cost(s, fewer, gpu), 1.0 / kSamples);
  }
  return mean;
}

}  // namespace

int64_t HopperSchedule::most_blocks(const Gpu& gpu) const {
  return int64_t{gpu.multiprocessors} * blocks_per_sm / multicast * multicast;
}

std::string to_string(const HopperSchedule& s) {
  return str("wgmma {}x{}{}{}{}{} {}x{} stages", s.tile_m, s.tile_n,
             s.ping_pong > 1 ? " alternating"
             : s.groups > 1  ? " joint"
                             : "",
             s.split_k > 1 ? str(" split {}", s.split_k) : "", s.multicast > 1 ? " multicast" : "",
             s.shifts > 1 ? " shifted" : "", s.blocks_per_sm, s.stages);
}

std::vector<HopperSchedule> hopper_schedules(const HopperProblem& problem, const Gpu& gpu) {
  struct Crew {
    int tile_m, groups, ping_pong;
  };
  std::vector<std::pair<double, HopperSchedule>> ranked;
  const auto consider = [&](HopperSchedule s) {
    if (complete(s, problem, gpu)) ranked.emplace_back(mean_cost(s, problem, gpu), s);
  };
  for (const auto [tile_m, groups, ping_pong] :
       {Crew{64, 1, 1}, {128, 2, 1}, {192, 3, 1}, {256, 2, 1}, {64, 2, 2}, {128, 2, 2}}) {
    for (int tile_n = problem.column_step; tile_n <= 256; tile_n += problem.column_step) {
      for (const auto& [split_k, multicast] :
           {std::pair(1, 1), {1, 2}, {2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}}) {
        for (const int blocks_per_sm : {1, 2, 4}) {
          HopperSchedule s{tile_m, tile_n, groups, ping_pong, split_k, multicast, blocks_per_sm};
          consider(s);
          s.shifts = problem.shifts;
          if (s.shifts > 1) consider(s);
        }
      }
    }
  }
  // The model is least sure between kinds of schedule, so no kind may crowd out the others.
  const auto by_cost = [](const auto& a, const auto& b) { return a.first < b.first; };
  std::stable_sort(ranked.begin(), ranked.end(), by_cost);
  std::map<std::array<int, 4>, int> seen;
  for (auto& [cycles, s] : ranked) {
    const auto kind = s.split_k > 1
                          ? std::array{0, 0, 0, 0}
                          : std::array{s.groups, s.ping_pong, s.multicast, s.blocks_per_sm};
    cycles *= 1 + 0.03 * seen[kind]++;
  }
  std::stable_sort(ranked.begin(), ranked.end(), by_cost);

  std::vector<HopperSchedule> best;
  for (size_t i = 0; i < std::min(ranked.size(), kShortlist); ++i) best.push_back(ranked[i].second);
  return best;
}

}  // namespace tk::cuda
