// FP32 with FFMA: for the rows and columns that two f16 planes cannot hold, and for products too small to split.
#pragma once

#include "kernels/epilogue.cuh"

namespace gemmserve::kernels {

__device__ __forceinline__ int PackedExponent(const std::byte* packed, int rows, int depth, int row) {
  return reinterpret_cast<const int*>(packed + PackedLayout{DType::kF32, rows, depth}.exponents_offset())[row];
}

// The eight f32 values of a chunk of both planes.
__device__ __forceinline__ void Unpack(const uint4 (&planes)[2], int exponent, float (&values)[8]) {
  const auto* high = reinterpret_cast<const __half*>(&planes[0]);
  const auto* low = reinterpret_cast<const __half*>(&planes[1]);
  if (exponent == kFullRange) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = __uint_as_float(unsigned{__half_as_ushort(high[i])} << 16 | __half_as_ushort(low[i]));
    }
  } else {
    const float scale = __int_as_float((exponent + 127) << 23);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = fmaf(low[i], 1 / kLowPlaneScale, high[i]) * scale;
  }
}

// Copies kRows x kDepth of A, from (at.row, first), to rows of kPitch floats. What A lacks becomes zero.
template <int kRows, int kDepth, int kPitch>
__device__ __forceinline__ void StageA(const Task& task, const Tile& at, int first, int depth, float* staging) {
  constexpr int kPasses = kDepth / 32;
  const int lane = FreshLane();
  const bool along_k = task.a.row_major;
  const int row = along_k ? 0 : lane % kRows;
  const int k = along_k ? lane : lane / kRows;
  WithElementType<float>(task.a.type, [&]<typename T>(T) {
    T loaded[kPasses][kRows];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int left = depth - pass * 32 - k;
      const int count = row >= at.rows || left <= 0 ? 0 : along_k ? at.rows : CeilDiv(left, 32 / kRows);
      const T* from = task.a.template At<T>(int64_t{at.row} + row, int64_t{first} + pass * 32 + k);
      const int64_t step = along_k ? task.a.row_stride : 32 / kRows * task.a.col_stride;
#pragma unroll
      for (int i = 0; i < kRows; ++i, from += step) loaded[pass][i] = i < count ? *from : T();
    }
    __syncwarp();
    float* to = staging + row * kPitch + k;
#pragma unroll
    for (int i = 0; i < kRows; ++i, to += along_k ? kPitch : 32 / kRows) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) to[pass * 32] = static_cast<float>(loaded[pass][i]);
    }
    __syncwarp();
  });
}

// Gives lane j the sums of column j of `at`, in order of K, for its first kRows rows. `staging` is overwritten.
template <int kRows>
__device__ __forceinline__ void FfmaSums(const Task& task, const Tile& at, float* staging, float (&sums)[kRows]) {
  constexpr int kBlockDepth = BlockDepth(DType::kF32);
  constexpr int kDepth = kRows <= 4 ? kBlockDepth : kBlockDepth / 2;  // As much as the registers hold.
  constexpr int kPitch = kDepth + 4;
  const PackedLayout b{DType::kF32, task.n, task.k};
  const int exponent = PackedExponent(task.packed_b, task.n, task.k, at.col + min(FreshLane(), at.cols - 1));
#pragma unroll
  for (float& sum : sums) sum = 0;

  const unsigned end = umin(task.k, static_cast<unsigned>(at.first_block + at.blocks) * kBlockDepth);
  for (unsigned first = at.first_block * kBlockDepth; first < end; first += kDepth) {
    const int depth = umin(end - first, kDepth);
    const int col = at.col + min(FreshLane(), at.cols - 1);
    const std::byte* block = task.packed_b + b.RowOffset(first / kBlockDepth, col);
    uint4 chunks[kDepth / 8][2];
#pragma unroll
    for (int chunk = 0; chunk < kDepth / 8; ++chunk) {
      const std::byte* from = block + SwizzledOffset(col, first % kBlockDepth / 8 + chunk);
      if (chunk * 8 >= depth) break;
      chunks[chunk][0] = *reinterpret_cast<const uint4*>(from);
      chunks[chunk][1] = *reinterpret_cast<const uint4*>(from + b.plane_bytes());
    }
    StageA<kRows, kDepth, kPitch>(task, at, first, depth, staging);
#pragma unroll
    for (int chunk = 0; chunk < kDepth / 8; ++chunk) {
      if (chunk * 8 >= depth) break;
      float values[8];
      Unpack(chunks[chunk], exponent, values);
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float4 a = *reinterpret_cast<const float4*>(staging + row * kPitch + chunk * 8 + i);
          sums[row] = fmaf(a.y, values[i + 1], fmaf(a.x, values[i], sums[row]));
          sums[row] = fmaf(a.w, values[i + 3], fmaf(a.z, values[i + 2], sums[row]));
        }
      }
    }
  }
  __syncwarp();
}

// Turns a patch of sums of scaled f16 planes into true sums. Whether an element is recomputed with FFMA depends on
// its own row of A and column of B alone.
__device__ __forceinline__ void UnscalePatch(const Task& task, const Tile& at, Patch<float> patch) {
  const int lane = FreshLane();
  const int row_exponent = PackedExponent(task.packed_a, task.m, task.k, at.row + min(lane, at.rows - 1));
  const int col_exponent = PackedExponent(task.packed_b, task.n, task.k, at.col + min(lane, at.cols - 1));
  float sums[kPatchRows];
  unsigned recompute = 0;
  __syncwarp();
#pragma unroll
  for (int row = 0; row < kPatchRows; ++row) {
    // Two factors on the same side of 1, so that nothing overflows or underflows on the way.
    const int exponent = __shfl_sync(kWholeWarp, row_exponent, row) + col_exponent;
    const int half = exponent >> 1;
    sums[row] = patch(row, lane) * __uint_as_float((half + 127U) << 23) * __uint_as_float((exponent - half + 127U) << 23);
    if (exponent > kFullRange / 2) recompute |= 1U << row;
  }
  if (__any_sync(kWholeWarp, recompute != 0)) {
    float exact[kPatchRows];
    FfmaSums(task, at, patch.values, exact);
#pragma unroll
    for (int row = 0; row < kPatchRows; ++row) sums[row] = (recompute >> row & 1) != 0 ? exact[row] : sums[row];
  }
#pragma unroll
  for (int row = 0; row < kPatchRows; ++row) patch(row, lane) = sums[row];
}

}  // namespace gemmserve::kernels
