// FP32 with FFMA: for the rows and columns that two f16 planes cannot hold.
#pragma once

#include "kernels/epilogue.cuh"

namespace gemmserve::kernels {

__device__ __forceinline__ const ColumnScale* ColumnsOf(const Task& task, const Tile& at) {
  return reinterpret_cast<const ColumnScale*>(task.packed_b +
                                              PackedLayout{DType::kF32, task.n, task.k}.scales_offset()) +
         at.col;
}

// Of the column of `at` that this lane has.
__device__ __forceinline__ ColumnScale LaneColumn(const Task& task, const Tile& at) {
  return ColumnsOf(task, at)[min(FreshLane(), at.cols - 1)];
}

// So that the epilogue need not wait for memory.
__device__ __forceinline__ void PrefetchColumns(const Task& task, const Tile& tile) {
  PrefetchToL2(ColumnsOf(task, tile) + min(FreshLane() * 4, tile.cols - 1));
}

// The eight f32 values of a chunk of both planes, which starts at depth `first`.
__device__ __forceinline__ void Unpack(const uint4 (&planes)[2], const ColumnScale& column, int first,
                                       float (&values)[8]) {
  const auto* high = reinterpret_cast<const __half*>(&planes[0]);
  const auto* low = reinterpret_cast<const __half*>(&planes[1]);
  if (isnan(column.scale)) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = __uint_as_float(unsigned{__half_as_ushort(high[i])} << 16 | __half_as_ushort(low[i]));
    }
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] =
          first + i == column.outlier_depth ? column.outlier : fmaf(low[i], 1 / kLowPlaneScale, high[i]) * column.scale;
    }
  }
}

// A lane's FFMA sums advance this far at a time, through rows of A in shared memory that are kFfmaPitch floats apart.
inline constexpr int kFfmaDepth = 32;
inline constexpr int kFfmaPitch = kFfmaDepth + 4;

// Copies kRows x kFfmaDepth of A, from (at.row, first). What A lacks becomes zero.
template <int kRows>
__device__ __forceinline__ void StageA(const Task& task, const Tile& at, int first, int depth, float* staging) {
  const int lane = FreshLane();
  const bool along_k = task.a.row_major;
  const int row = along_k ? 0 : lane % kRows;
  const int k = along_k ? lane : lane / kRows;
  const int count = row >= at.rows || k >= depth ? 0 : along_k ? at.rows : CeilDiv(depth - k, kFfmaDepth / kRows);
  WithElementType<float>(task.a.type, [&]<typename T>(T) {
    const T* from = task.a.template At<T>(int64_t{at.row} + row, int64_t{first} + k);
    const int64_t step = along_k ? task.a.row_stride : kFfmaDepth / kRows * task.a.col_stride;
    T loaded[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i, from += step) loaded[i] = i < count ? *from : T();
    __syncwarp();
    float* to = staging + row * kFfmaPitch + k;
#pragma unroll
    for (int i = 0; i < kRows; ++i, to += along_k ? kFfmaPitch : kFfmaDepth / kRows)
      *to = static_cast<float>(loaded[i]);
    __syncwarp();
  });
}

// Gives lane j the sums of column j of `at`, in order of K, for its first kRows rows. A goes through `staging`.
template <int kRows>
__device__ __forceinline__ void FfmaSums(const Task& task, const Tile& at, float* staging, float (&sums)[kRows]) {
  constexpr int kBlockDepth = BlockDepth(DType::kF32);
  const PackedLayout b{DType::kF32, task.n, task.k};
  const ColumnScale column = LaneColumn(task, at);
#pragma unroll
  for (float& sum : sums) sum = 0;

  const unsigned end = umin(task.k, static_cast<unsigned>(at.first_block + at.blocks) * kBlockDepth);
  for (unsigned first = at.first_block * kBlockDepth; first < end; first += kFfmaDepth) {
    const int depth = umin(end - first, kFfmaDepth);
    const int col = at.col + min(FreshLane(), at.cols - 1);
    const std::byte* block = task.packed_b + b.RowOffset(first / kBlockDepth, col);
    uint4 chunks[kFfmaDepth / 8][2];
#pragma unroll
    for (int chunk = 0; chunk < kFfmaDepth / 8; ++chunk) {
      const std::byte* from = block + SwizzledOffset(col, first % kBlockDepth / 8 + chunk);
      if (chunk * 8 >= depth) break;
      chunks[chunk][0] = *reinterpret_cast<const uint4*>(from);
      chunks[chunk][1] = *reinterpret_cast<const uint4*>(from + b.plane_bytes());
    }
    StageA<kRows>(task, at, first, depth, staging);
#pragma unroll
    for (int chunk = 0; chunk < kFfmaDepth / 8; ++chunk) {
      if (chunk * 8 >= depth) break;
      float values[8];
      Unpack(chunks[chunk], column, first + chunk * 8, values);
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        if (chunk * 8 + i >= depth) break;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float4 a = *reinterpret_cast<const float4*>(staging + row * kFfmaPitch + chunk * 8 + i);
          sums[row] = fmaf(a.y, values[i + 1], fmaf(a.x, values[i], sums[row]));
          sums[row] = fmaf(a.w, values[i + 3], fmaf(a.z, values[i + 2], sums[row]));
        }
      }
    }
  }
  __syncwarp();
}

// Turns a patch of sums, which still lack the scale of B, into true sums. Whether an element is computed again with
// FFMA depends on its own row of A and column of B alone. Only the first kRows rows of the patch need exist.
template <int kRows = kPatchRows>
__device__ __forceinline__ void UnscalePatch(const Task& task, const Tile& at, Patch<float> patch) {
  const int lane = FreshLane();
  const ColumnScale column = LaneColumn(task, at);
  float sums[kRows];
  unsigned again = 0;
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    sums[row] = patch(row, lane) * column.scale;
    if (isnan(sums[row])) again |= 1U << row;
  }
  again &= lane < at.cols ? (1U << at.rows) - 1 : 0;
  if (column.outlier_depth >= 0 &&
      static_cast<unsigned>(column.outlier_depth / BlockDepth(DType::kF32) - at.first_block) < at.blocks) {
    WithElementType<float>(task.a.type, [&]<typename T>(T) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        sums[row] = fmaf(*task.a.template At<T>(at.row + min(row, at.rows - 1), column.outlier_depth), column.outlier,
                         sums[row]);
      }
    });
  }
  if (__any_sync(kWholeWarp, again != 0)) {
    float exact[kRows];
    FfmaSums(task, at, patch.values, exact);
#pragma unroll
    for (int row = 0; row < kRows; ++row) sums[row] = (again >> row & 1) != 0 ? exact[row] : sums[row];
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) patch(row, lane) = sums[row];
}

}  // namespace gemmserve::kernels
