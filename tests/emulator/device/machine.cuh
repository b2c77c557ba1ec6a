#pragma once

// What a compiled kernel asks of the emulator. Both sides include this, so it uses no library.

namespace kiln_emulator {

struct Dim3 {
  unsigned x, y, z;
};

struct Position {
  Dim3 thread, block, block_size, grid_size;
};

enum class Access { read, write, atomic };

enum class WarpOp {
  sync,
  shuffle,
  shuffle_xor,
  shuffle_up,
  shuffle_down,
  ballot,
  ldmatrix,
  ldmatrix_trans,
  mma_f16,
  mma_bf16,
  mma_tf32,
  mma_bytes,
};

/// One lane's part in an instruction that its warp executes together. Results replace operands.
struct WarpCall {
  WarpOp op;
  unsigned mask;
  unsigned long long value;  ///< What is shuffled or voted.
  int selector, width;       ///< Of a shuffle.
  const void* row;           ///< Of ldmatrix, whose result is `a`.
  unsigned a[4], b[2];
  float c[4];
  bool is_signed[2];  ///< The bytes of `a` and of `b`.
};

struct Votes {
  int yes, no;
};

struct Machine {
  const Position* position;
  void* dynamic_shared;

  /// Returns only if the running thread may make this access.
  void (*check)(const void* address, unsigned long size, unsigned long alignment, Access access);
  void (*trap)();
  Votes (*sync_threads)(bool vote);
  void (*warp_call)(WarpCall* call);

  void (*copy_async)(void* shared, const void* global, bool valid);
  void (*commit_copies)();
  void (*wait_for_copies)(int pending_groups);

  /// Of a node of the graph that is running. False if it is none that kernels may patch.
  bool (*set_parameter)(void* node, unsigned long offset, const void* value, unsigned long size);
  bool (*set_grid)(void* node, Dim3 grid);

  float (*from_f16)(unsigned short bits);
  unsigned short (*to_f16)(float x);
  unsigned short (*to_bf16)(float x);
};

}  // namespace kiln_emulator
