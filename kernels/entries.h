// The kernels, as handles for cudaLaunchKernelExC. Each takes a Table of the task type named beside it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "kernels/task.h"

namespace gemmserve::kernels {

// Threads in a block of the pack, reduce and copy kernels.
inline constexpr int kHelperThreads = 256;

// Brings `source`, of `rows` x `depth`, into the layout of packed.h.
struct PackTask {
  Strided<const std::byte> source;
  std::byte* packed;
  int rows;
  int depth;
  int rows_per_unit;    // A power of two, at most 32.
  int chunks_per_unit;  // Whole blocks. All of them for f32 weights, whose columns are scaled as a whole.
  int units_per_row;
};
Entry PackEntry(DType type);
Entry PackF32WeightsEntry();

// Rounds `source` to `type`, into a row-major f32 matrix.
struct PlainPackTask {
  Strided<const std::byte> source;
  float* packed;
  int64_t count;
  int cols;
  DType type;
};
Entry PlainPackEntry();  // A thread takes one element.

// Takes a Task whose `a` is the partial sums of `blocks` splits, and finishes their sum. A warp takes 4 x 32 elements.
inline constexpr int kReduceWarpRows = 4;
inline constexpr int kReduceTileRows = kReduceWarpRows * kHelperThreads / 32;
Entry ReduceEntry(DType sum_type);

// Copies `lines` runs of `width` words of `word_bytes` each.
struct CopyTask {
  const std::byte* from;
  std::byte* to;
  int64_t from_pitch;
  int64_t to_pitch;
  int width;
  int lines;
  int word_bytes;
};
inline constexpr int kCopyUnitWords = 4 * kHelperThreads;
Entry CopyEntry();

// A kernel without parameters that does nothing.
const void* EmptyKernel();

// These take a Task. `variant` indexes the lists of tiles.h.
Entry ShallowEntry(int variant);
Entry DotEntry(int variant);
Entry FewRowsEntry(DType type);  // Not for f64.
template <DType kType>
Entry MmaEntry(int variant);
Entry HopperFp64Entry(int variant);  // As MmaEntry<kF64>, with the wider instruction of sm_90.
template <DType kType>
Entry WgmmaEntry(int variant);

// The second parameter of a wgmma kernel.
struct WgmmaParams {
  CUtensorMap a_map;  // Used if the task has no packed_a.
  CUtensorMap d_map;  // Used if tma_store.
  uint64_t b_cache_policy;
  uint64_t d_cache_policy;
  int tile_rows;  // A multiple of 16, at most 128. Each 64 take one consumer warpgroup.
  int cluster;    // With 2, two tiles below each other share their loads of B.
  int stages;
  int blocks_per_stage;
  bool tma_store;
};

}  // namespace gemmserve::kernels
