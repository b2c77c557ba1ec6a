#pragma once

// Hopper's own instructions (sm_90a): asynchronous barriers, clusters, TMA and
// warpgroup matrix products. Shared memory is named by its 32-bit address.

#include "kernel.cuh"

namespace kiln {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// True in one thread of a whole warp. The compiler then keeps that thread's values in the uniform
/// registers that TMA reads, which a test of the thread's number does not let it do.
KILN_INLINE bool elect_one() {
  u32 is_elected;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.u32 %0, 1, 0, one;\n}"
               : "=r"(is_elected));
  return is_elected != 0;
}

/// The same place in block `rank` of this cluster.
KILN_INLINE u32 in_block(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// The two halves of a barrier for the threads of a cluster that have not exited. It orders no
/// memory access, which would take a fence as slow as a small kernel.
KILN_INLINE void arrive_in_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
KILN_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The whole barrier, after which a block can read what the others have written to their memory.
KILN_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

KILN_INLINE Vec<f32, 4> load_from_block(u32 rank, u32 address) {
  Vec<f32, 4> x;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
               : "r"(in_block(address, rank)));
  return x;
}

/// An `mbarrier`. A phase ends when its arrivals, and the bytes that they announced, are all in.
struct Barrier {
  u32 address;

  KILN_INLINE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  KILN_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  KILN_INLINE void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }
  KILN_INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Until the latest phase of this parity has ended. A fresh barrier has ended one of parity 1.
  KILN_INLINE void wait(u32 parity) const {
    asm volatile(
        "{\n.reg .pred ended;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Sends 16 bytes to an address in block `rank`, and reports them to that block's barrier.
KILN_INLINE void send(u32 rank, u32 address, Barrier done, f32 a, f32 b, f32 c, f32 d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(in_block(address, rank)),
      "r"(in_block(done.address, rank)), "f"(a), "f"(b), "f"(c), "f"(d)
      : "memory");
}

/// Between initializing barriers and the block's or the cluster's barrier that announces them.
KILN_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

/// Between a warpgroup's stores to shared memory and its `wgmma` of them.
KILN_INLINE void publish_to_warpgroup() {
  asm volatile("fence.proxy.async.shared::cta;\nbar.sync %0, 128;" ::"r"(1 + threadIdx.x / 128)
               : "memory");
}

/// One warpgroup lets the one numbered `group` go on.
KILN_INLINE void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(1 + group) : "memory");
}
KILN_INLINE void await_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}

KILN_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define KILN_COPY(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global"

KILN_INLINE void copy_tile(u32 to, Barrier done, const TensorMap& map, int x, int y) {
  asm volatile(
      KILN_COPY("2d") ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(x), "r"(y)
      : "memory");
}

KILN_INLINE void copy_tile(u32 to, Barrier done, const TensorMap& map, int x, int y, int z, int w) {
  asm volatile(
      KILN_COPY("4d") ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

KILN_INLINE void copy_tile(u32 to, Barrier done, const TensorMap& map, int x, int y, int z, int w,
                           int v) {
  asm volatile(
      KILN_COPY("5d") ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(
          to),
      "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
      : "memory");
}

/// Of a five-axis map whose three middle axes fit in the box whole. With `Blocks` above 1 the tile
/// goes to the same place, and is reported to the same barrier, in each block of the cluster.
template <int Blocks>
KILN_INLINE void copy_outer_tile(u32 to, Barrier done, const TensorMap& map, int x, int y) {
  if constexpr (Blocks == 1) {
    copy_tile(to, done, map, x, 0, 0, 0, y);
  } else {
    asm volatile(KILN_COPY("5d") ".mbarrier::complete_tx::bytes.multicast::cluster "
                 "[%0], [%1, {%3, %4, %4, %4, %5}], [%2], %6;" ::"r"(to),
                 "l"(&map), "r"(done.address), "r"(x), "r"(0), "r"(y), "h"(u16((1 << Blocks) - 1)) : "memory");
  }
}

KILN_INLINE void prefetch_outer_tile(const TensorMap& map, int x, int y) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %2, %2, %3}];" ::"l"(&map),
               "r"(x), "r"(0), "r"(y)
               : "memory");
}

/// Of an im2col map: what the tap at (`dx`, `dy`) meets, from the window whose corner is (x, y) on.
KILN_INLINE void copy_pixels(u32 to, Barrier done, const TensorMap& map, int channel, int x, int y,
                             int image, u16 dx, u16 dy) {
  asm volatile(KILN_COPY("4d") ".im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy) : "memory");
}

KILN_INLINE void copy_voxels(u32 to, Barrier done, const TensorMap& map, int channel, int x, int y,
                             int z, int image, u16 dx, u16 dy, u16 dz) {
  asm volatile(KILN_COPY("5d") ".im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(dx), "h"(dy), "h"(dz) : "memory");
}

#undef KILN_COPY

/// A warpgroup gives up registers, or waits until it can have more.
template <int Count>
KILN_INLINE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
KILN_INLINE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Describes to `wgmma` rows of `RowBytes` that TMA swizzled. Adding 2 moves it 32
/// bytes along the rows, which is one instruction's depth. The swizzle goes by the address, so it
/// may begin at any row.
template <int RowBytes>
KILN_INLINE u64 describe_rows(u32 address) {
  constexpr u64 kSwizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  constexpr u64 kEightRows = 8 * RowBytes / 16;
  return (address & 0x3ffff) >> 4 | u64{1} << 16 | kEightRows << 32 | kSwizzle << 62;
}

/// The same for a transposed operand in panels of `Depth` rows of 64 halves. Adding 128 moves it
/// down by one instruction's depth.
template <int Depth>
KILN_INLINE u64 describe_panels(u32 address) {
  constexpr u64 kPanel = Depth * 128 / 16;
  constexpr u64 kEightRows = 8 * 128 / 16;
  return (address & 0x3ffff) >> 4 | kPanel << 16 | kEightRows << 32 | u64{1} << 62;
}

KILN_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
KILN_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of these sums across the `wgmma_wait` before.
template <int Count, class Sum>
KILN_INLINE void pin(Sum* sums) {
  KILN_UNROLL for (int i = 0; i < Count; ++i) {
    if constexpr (is_same<Sum, f32>) {
      asm volatile("" : "+f"(sums[i])::"memory");
    } else {
      asm volatile("" : "+r"(sums[i])::"memory");
    }
  }
}

// `wgmma` spells out its types and lists each of its sums, so every form is a text of its own. The
// generated struct defines the forms that it needs with the macros below. In all of them a warp has
// 16 of the 64 rows, laid out as n / 8 results of `mma`, and the depth is 32 bytes.
// clang-format off
#define KILN_FOUR(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define KILN_EIGHT(c, i) KILN_FOUR(c, i), KILN_FOUR(c, i + 4)
#define KILN_OPERANDS_16 "%3, %4, %5, %6, %7, %8, %9, %10"
#define KILN_OPERANDS_32 KILN_OPERANDS_16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define KILN_OPERANDS_48 KILN_OPERANDS_32 ", %19, %20, %21, %22, %23, %24, %25, %26"
#define KILN_OPERANDS_64 KILN_OPERANDS_48 ", %27, %28, %29, %30, %31, %32, %33, %34"
#define KILN_OPERANDS_80 KILN_OPERANDS_64 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define KILN_OPERANDS_96 KILN_OPERANDS_80 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define KILN_OPERANDS_112 KILN_OPERANDS_96 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define KILN_OPERANDS_128 KILN_OPERANDS_112 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define KILN_OPERANDS_144 KILN_OPERANDS_128 ", %67, %68, %69, %70, %71, %72, %73, %74"
#define KILN_OPERANDS_160 KILN_OPERANDS_144 ", %75, %76, %77, %78, %79, %80, %81, %82"
#define KILN_OPERANDS_176 KILN_OPERANDS_160 ", %83, %84, %85, %86, %87, %88, %89, %90"
#define KILN_OPERANDS_192 KILN_OPERANDS_176 ", %91, %92, %93, %94, %95, %96, %97, %98"
#define KILN_OPERANDS_208 KILN_OPERANDS_192 ", %99, %100, %101, %102, %103, %104, %105, %106"
#define KILN_OPERANDS_224 KILN_OPERANDS_208 ", %107, %108, %109, %110, %111, %112, %113, %114"
#define KILN_OPERANDS_240 KILN_OPERANDS_224 ", %115, %116, %117, %118, %119, %120, %121, %122"
#define KILN_OPERANDS_256 KILN_OPERANDS_240 ", %123, %124, %125, %126, %127, %128, %129, %130"
#define KILN_SUMS_16(c) KILN_EIGHT(c, 0)
#define KILN_SUMS_32(c) KILN_SUMS_16(c), KILN_EIGHT(c, 8)
#define KILN_SUMS_48(c) KILN_SUMS_32(c), KILN_EIGHT(c, 16)
#define KILN_SUMS_64(c) KILN_SUMS_48(c), KILN_EIGHT(c, 24)
#define KILN_SUMS_80(c) KILN_SUMS_64(c), KILN_EIGHT(c, 32)
#define KILN_SUMS_96(c) KILN_SUMS_80(c), KILN_EIGHT(c, 40)
#define KILN_SUMS_112(c) KILN_SUMS_96(c), KILN_EIGHT(c, 48)
#define KILN_SUMS_128(c) KILN_SUMS_112(c), KILN_EIGHT(c, 56)
#define KILN_SUMS_144(c) KILN_SUMS_128(c), KILN_EIGHT(c, 64)
#define KILN_SUMS_160(c) KILN_SUMS_144(c), KILN_EIGHT(c, 72)
#define KILN_SUMS_176(c) KILN_SUMS_160(c), KILN_EIGHT(c, 80)
#define KILN_SUMS_192(c) KILN_SUMS_176(c), KILN_EIGHT(c, 88)
#define KILN_SUMS_208(c) KILN_SUMS_192(c), KILN_EIGHT(c, 96)
#define KILN_SUMS_224(c) KILN_SUMS_208(c), KILN_EIGHT(c, 104)
#define KILN_SUMS_240(c) KILN_SUMS_224(c), KILN_EIGHT(c, 112)
#define KILN_SUMS_256(c) KILN_SUMS_240(c), KILN_EIGHT(c, 120)

#define KILN_WGMMA(n, Sum, constraint, form, options)                                     \
  KILN_INLINE static void wgmma(Sum* sums, u64 a, u64 b, u32 accumulate) {                \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %2, 0;\n"                          \
                 "wgmma.mma_async.sync.aligned.m64n" #n form                              \
                 " {" KILN_OPERANDS_##n "}, %0, %1, add" options ";\n}"                   \
                 : "+l"(a), "+l"(b), "+r"(accumulate), KILN_SUMS_##n(constraint));        \
  }

/// `wgmma` starts sums[64 x n] = a b' + (accumulate ? sums : 0), with both in shared memory.
#define KILN_WGMMA_HALF(n, types) KILN_WGMMA(n, f32, "+f", "k16.f32." types, ", 1, 1, 0, 0")
#define KILN_WGMMA_TRANSPOSED(n, types) KILN_WGMMA(n, f32, "+f", "k16.f32." types, ", 1, 1, 0, 1")
#define KILN_WGMMA_TF32(n, types) KILN_WGMMA(n, f32, "+f", "k8.f32." types, ", 1, 1")
#define KILN_WGMMA_FLOAT8(n, types) KILN_WGMMA(n, f32, "+f", "k32.f32." types, ", 1, 1")
#define KILN_WGMMA_INT8(n, types) KILN_WGMMA(n, i32, "+r", "k32.s32." types, "")

#define KILN_AFTER_16 "%11, %12, %13, %14"
#define KILN_AFTER_32 "%19, %20, %21, %22"
#define KILN_AFTER_48 "%27, %28, %29, %30"
#define KILN_AFTER_64 "%35, %36, %37, %38"
#define KILN_AFTER_80 "%43, %44, %45, %46"
#define KILN_AFTER_96 "%51, %52, %53, %54"
#define KILN_AFTER_112 "%59, %60, %61, %62"
#define KILN_AFTER_128 "%67, %68, %69, %70"
#define KILN_AFTER_144 "%75, %76, %77, %78"
#define KILN_AFTER_160 "%83, %84, %85, %86"
#define KILN_AFTER_176 "%91, %92, %93, %94"
#define KILN_AFTER_192 "%99, %100, %101, %102"
#define KILN_AFTER_208 "%107, %108, %109, %110"
#define KILN_AFTER_224 "%115, %116, %117, %118"
#define KILN_AFTER_240 "%123, %124, %125, %126"
#define KILN_AFTER_256 "%131, %132, %133, %134"

#define KILN_WGMMA_FROM_REGISTERS(name, n, form, options)                                 \
  KILN_INLINE static void name(f32* sums, const u32 (&a)[4], u64 b) {                     \
    u32 unused[2] = {};  /* They keep the sums at the numbers that the list gives them. */ \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n form                              \
                 " {" KILN_OPERANDS_##n "}, {" KILN_AFTER_##n "}, %0, 1, 1, 1" options ";" \
                 : "+l"(b), "+r"(unused[0]), "+r"(unused[1]), KILN_SUMS_##n("+f")         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                           \
  }

/// `name` starts sums[64 x n] += a b, with `a` in registers as for `mma`, and `b` not transposed: 16
/// rows of n halves, in panels.
#define KILN_WGMMA_HELD(name, n, types) KILN_WGMMA_FROM_REGISTERS(name, n, "k16.f32." types, ", 1")
/// The same as `wgmma`, for a b', where `b` is n rows.
#define KILN_WGMMA_HELD_BY_ROWS(n, types) KILN_WGMMA_FROM_REGISTERS(wgmma, n, "k16.f32." types, ", 0")
#define KILN_WGMMA_HELD_TF32(name, n, types) KILN_WGMMA_FROM_REGISTERS(name, n, "k8.f32." types, "")
// clang-format on

}  // namespace kiln
