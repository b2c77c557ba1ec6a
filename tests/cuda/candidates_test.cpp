#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "cuda/cases.h"
#include "cuda/codegen/tactic.h"
#include "cuda/compile/legalize.h"
#include "cuda/compile/plan_handovers.h"
#include "cuda/driver/gpu.h"
#include "cuda/handover_cases.h"
#include "cuda/tactics/hopper_schedule.h"
#include "cuda_driver/gpu_fixture.h"
#include "plan/abbreviate.h"

namespace tk::cuda {
namespace {

/// Calls `visit` with the candidates of each step of a case, on a small GPU that need not exist.
void for_each_step(const Case& test, int capability,
                   const std::function<void(const Candidates&, const Gpu&)>& visit,
                   bool specialized = true) {
  Sample sample;
  test.build(sample);
  const Arch& arch = *find_arch(capability);
  const auto gpu =
      std::make_shared<const Gpu>(Gpu{.capability = capability,
                                      .multiprocessors = 8,
                                      .shared_per_block = arch.shared_per_block,
                                      .shared_per_multiprocessor = arch.shared_per_multiprocessor,
                                      .has_float8_mma = arch.mma_float8});
  const Abbreviated legalized(*legalize(*sample.graph, *gpu));
  Plan plan = make_plan(legalized.graph(), cuda_demands(*gpu, Indexer()), Indexer());
  plan_handovers(plan, {.gpu = gpu, .indexer = Indexer()});
  const Bindings sizes = legalized.extend(sample.bindings);
  const TacticOptions setting{.gpu = gpu,
                              .indexer = specialized ? Indexer(sizes) : Indexer(),
                              .specialized = specialized,
                              .typical = sizes,
                              .tf32 = true};
  for (const Group& group : plan.groups) {
    const GroupContext step{plan, group, setting};
    visit(candidates(step), *gpu);
  }
}

TEST(Candidates, ReachEachKindOfTactic) {
  std::string offered;
  for (const Case& test : cases()) {
    for_each_step(test, 90, [&](const Candidates& list, const Gpu&) {
      for (const Candidate& candidate : list) offered += candidate.name;
    });
  }
  for (const char* kind : {"gemv",
                           "pipelined 32x32 in 4 warps",
                           "pipelined 128x128 in 4 warps",
                           "pipelined 128x128 in 8 warps",
                           "depthwise 2x4",
                           "depthwise 4x4x2",
                           "patch 128x32",
                           "patch 256x64",
                           "flash",
                           "query attention",
                           "wgmma attention",
                           "passes",
                           "overlapped",
                           "in 2 teams",
                           "in 4 teams",
                           "alternating",
                           "joint",
                           "wgmma 192x",
                           "split 2",
                           "split 3",
                           "multicast",
                           "shifted",
                           "in strips",
                           "in 4 blocks",
                           "gemv 32 of 256",
                           "thin 1x16",
                           ", split 4",
                           "strips",
                           "wgmma decoding 256x128",
                           "wgmma decoding 64x128 split 2",
                           "decode, then wgmma",
                           "update",
                           "query tiles for 8 heads, 2 x 256",
                           "for 4 heads in shares"}) {
    EXPECT_NE(offered.find(kind), std::string::npos) << kind;
  }
}

TEST(Candidates, FusedLayersTakeNoStepOfTheirOwn) {
  for (const auto& [name, count] : {std::pair("gated", 1),
                                    {"gated_few_rows", 1},
                                    {"gated_cell", 1},
                                    {"cropped", 1},
                                    {"attention_fixed_bias", 3},
                                    {"attention_bias_by_row_and_column", 1},
                                    {"rotary", 4},  // Two are the tables', which layers share.
                                    {"rotary_in_halves", 4},
                                    {"heads_in_halves", 3},
                                    {"heads_in_pairs", 3},
                                    {"heads_partly_rotated", 3},
                                    {"heads_of_two_streams", 4},  // One joins the values.
                                    {"heads_into_a_cache", 2},
                                    {"rows_that_scatter", 4},
                                    {"joined_frames", 4},  // One copies the earlier frames.
                                    {"joined_tokens", 3},
                                    {"strided_shortcut", 3},
                                    {"upsampled", 1},
                                    {"upsampled_1x1", 2},
                                    {"concatenated", 6},
                                    {"dense_block", 5},
                                    {"concatenated_in_short_vectors", 3},
                                    {"ragged_channels", 3},
                                    {"ragged_depth", 5},
                                    {"ragged_patches", 2},
                                    {"squeezed", 4},
                                    {"norm_gemv_float32", 1},
                                    {"cache_of_normalized_heads", 1},
                                    {"decode_normalized", 1}}) {
    int kernels = 0;
    for_each_step(*std::ranges::find(cases(), std::string_view(name), &Case::name), 90,
                  [&](const Candidates&, const Gpu&) { ++kernels; });
    EXPECT_EQ(kernels, count) << name;
  }
}

TEST(Candidates, OnlyHopperHandsOver) {
  for (const Case& test : handover_cases()) {
    for (const auto& [capability, specialized] : {std::pair(90, true), {90, false}, {89, true}}) {
      int idle = 0;
      const auto count = [&](const Candidates& list, const Gpu&) {
        idle += list[0].make().empty();
      };
      for_each_step(test, capability, count, specialized);
      EXPECT_EQ(idle, capability == 90 ? 1 : 0) << test.name << " " << specialized;
    }
  }
}

TEST(Candidates, HopperServesOpenSizes) {
  if (const std::string why = error_of([] { nvrtc(); }); !why.empty()) GTEST_SKIP() << why;
  for (const std::string_view name :
       {"attention", "tf32_attention_grouped", "conv_strided_and_dilated", "conv_open_3x3",
        "conv_open_1x1", "dense", "batched_along_columns", "batched_along_depth",
        "batched_of_many_tiles", "wide_groups"}) {
    bool has_wgmma = false;
    const auto compile = [&](const Candidates& list, const Gpu& gpu) {
      if (!list.front().name.starts_with("wgmma")) return;
      has_wgmma = true;
      EXPECT_EQ(
          error_of([&] { nvrtc().compile(list.front().make().back().source, architecture(gpu)); }),
          "");
    };
    for_each_step(*std::ranges::find(cases(), name, &Case::name), 90, compile, false);
    EXPECT_TRUE(has_wgmma) << name;
  }
}

/// Hopper takes all the cases, since the emulator cannot run its kernels. The others take turns,
/// and each takes those that reach the instructions in which they differ.
TEST(Candidates, CompileWithNvrtcForEachArchitecture) {
  if (const std::string why = error_of([] { nvrtc(); }); !why.empty()) GTEST_SKIP() << why;
  const std::set<std::string_view> for_all = {"dense", "int8_conv", "float8_dense", "attention",
                                              "decode_few_heads"};
  size_t turn = 0;
  std::set<std::string> compiled;
  for (const Case& test : cases()) {
    const Arch* next = &architectures()[turn++ % architectures().size()];
    for (const Arch& arch : architectures()) {
      if (nvrtc().newest_target(arch.capability) != arch.capability) continue;
      if (!arch.wgmma && &arch != next && !for_all.contains(test.name)) continue;
      for_each_step(test, arch.capability, [&](const Candidates& list, const Gpu& gpu) {
        for (const Launch& launch : list.front().make()) {
          if (!compiled.insert(architecture(gpu) + launch.source.text).second) continue;
          EXPECT_EQ(error_of([&] { nvrtc().compile(launch.source, architecture(gpu)); }), "")
              << test.name << " for " << arch.name;
        }
      });
    }
  }
}

TEST(Candidates, FitTheSharedMemoryOfEachArchitecture) {
  for (const Arch& arch : architectures()) {
    for (const Case& test : cases()) {
      for_each_step(test, arch.capability, [&](const Candidates& list, const Gpu&) {
        for (const Launch& launch : arch.wgmma ? Tactic() : list.front().make())
          EXPECT_LE(launch.shared_size, arch.shared_per_block) << test.name << " on " << arch.name;
      });
    }
  }
}

/// Where sizes vary, a block may get any number of tiles. The feed then overwrites a slot of `a` as
/// soon as the step that is `stages` back has been multiplied.
TEST(Candidates, NoTileOfAnImageIsOverwrittenInUse) {
  const Gpu gpu{.capability = 90,
                .multiprocessors = 132,
                .shared_per_block = find_arch(90)->shared_per_block,
                .shared_per_multiprocessor = find_arch(90)->shared_per_multiprocessor};
  int checked = 0;
  for (const int taps : {2, 3, 7, 16}) {
    for (const int64_t lines : {1, 3, 12}) {
      for (const int64_t rows : {100, 5000, 400000}) {
        const HopperProblem problem{.batch = 1,
                                    .rows = rows,
                                    .columns = 64,
                                    .element_size = 2,
                                    .row_size = 128,
                                    .steps = lines * taps,
                                    .im2col = true,
                                    .shifts = taps,
                                    .reach = taps - 1,
                                    .shifted_rows = rows,
                                    .column_step = 32};
        for (const HopperSchedule& s : hopper_schedules(problem, gpu)) {
          if (s.shifts == 1 || s.split_k > 1) continue;
          const int last_reader = s.shifts - 1;
          const int next_writer = s.slots_a * s.shifts;
          EXPECT_GE(next_writer - s.stages, last_reader) << to_string(s) << " for " << rows;
          ++checked;
        }
      }
    }
  }
  EXPECT_GT(checked, 50);
}

TEST(Candidates, TuringHasTensorCoresAndFusedAttention) {
  for (const auto& [name, tactic] :
       {std::pair("dense", "pipelined"), {"int8_conv", "pipelined"}, {"attention", "flash"}}) {
    std::string first;
    for_each_step(*std::ranges::find(cases(), std::string_view(name), &Case::name), 75,
                  [&](const Candidates& list, const Gpu&) { first += list.front().name; });
    EXPECT_TRUE(contains(first, tactic)) << name;
  }
}

}  // namespace
}  // namespace tk::cuda
