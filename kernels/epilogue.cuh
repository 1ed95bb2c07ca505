// From sums to D, for every kernel: any type, order, alignment and edge.
//
// A warp passes its sums through shared memory in patches of 16 x 32, so that its lanes can run along whichever
// direction of D is contiguous.
#pragma once

#include "kernels/device_math.cuh"
#include "kernels/tiles.h"

namespace gemmserve::kernels {

inline constexpr int kPatchRows = 16;
inline constexpr int kPatchCols = 32;

// The arithmetic of the epilogue. Batch invariance needs every path to round exactly like this.
template <typename Sum>
__device__ __forceinline__ Sum Finish(Sum sum, Sum alpha, Sum beta_c = 0) {
  return fma(alpha, sum, beta_c);
}

// Two finished sums as a pair of 16-bit T.
template <typename T>
__device__ __forceinline__ unsigned FinishPair(float2 sums, float alpha) {
  const float2 finished = {Finish(sums.x, alpha), Finish(sums.y, alpha)};
  return std::is_same_v<T, __half> ? BitsOf(__float22half2_rn(finished)) : BitsOf(__float22bfloat162_rn(finished));
}

// One warp's WarpStagingBytes of shared memory.
template <typename Sum>
struct Patch {
  Sum* values;

  // Swizzled, so that fragments, rows and columns are all free of bank conflicts.
  __device__ __forceinline__ Sum& operator()(int row, int col) const {
    return values[row * kPatchCols + (col ^ ((row & 3) << 3 | (row >> 2) << 1))];
  }

  // Takes the m16n8 accumulator fragment of columns 8 * index to 8 * index + 7.
  __device__ __forceinline__ void PutFragment(int index, const Sum* fragment) const {
    using Pair = std::conditional_t<std::is_same_v<Sum, float>, float2, double2>;
    const int lane = FreshLane();
    const int col = index * 8 + lane % 4 * 2;
    reinterpret_cast<Pair&>((*this)(lane / 4, col)) = {fragment[0], fragment[1]};
    reinterpret_cast<Pair&>((*this)(lane / 4 + 8, col)) = {fragment[2], fragment[3]};
  }
};

// The part of `tile` that starts at (row, col) within it and fits a patch.
__device__ __forceinline__ Tile PatchOf(Tile tile, int row, int col, int rows = kPatchRows) {
  tile.row += row;
  tile.col += col;
  tile.rows = min(tile.rows - row, rows);
  tile.cols = min(tile.cols - col, kPatchCols);
  return tile;
}

// A whole patch without C, for a 16-bit D whose rows are aligned: each lane writes two chunks.
template <typename T>
__device__ __forceinline__ void StoreChunks(const Output& out, int64_t top, int left, Patch<float> patch) {
  const int lane = FreshLane();
  const float alpha = out.alpha;
#pragma unroll
  for (int row = lane / 4, half = 0; half < 2; ++half, row += 8) {
    auto pair = [&](int index) {
      return FinishPair<T>(reinterpret_cast<const float2&>(patch(row, lane % 4 * 8 + 2 * index)), alpha);
    };
    *reinterpret_cast<uint4*>(out.d.At<T>(top + row, left + lane % 4 * 8)) = {pair(0), pair(1), pair(2), pair(3)};
  }
}

// Writes the elements of `patch` that `at` covers. The whole warp calls it, and may refill the patch afterwards.
template <typename Sum>
__device__ __forceinline__ void StorePatch(const Task& task, const Tile& at, Patch<Sum> patch) {
  constexpr int kPerLane = kPatchRows * kPatchCols / 32;
  const Output& out = task.output;
  const int64_t top = int64_t{at.split} * task.m + at.row;
  __syncwarp();
  if constexpr (std::is_same_v<Sum, float>) {
    if (out.whole_chunks && at.rows == kPatchRows && at.cols == kPatchCols) {
      out.d.type == DType::kF16 ? StoreChunks<__half>(out, top, at.col, patch)
                                : StoreChunks<__nv_bfloat16>(out, top, at.col, patch);
      __syncwarp();
      return;
    }
  }
  const int lane = FreshLane();
  const bool across = out.d.row_major;
  const int row = across ? 0 : lane % kPatchRows;
  const int col = across ? lane : lane / kPatchRows;
  const int row_step = across ? 1 : 0;
  const int col_step = across ? 0 : 2;
  const int count = row >= at.rows || col >= at.cols ? 0 : across ? at.rows : (at.cols - col + 1) / 2;

  Sum values[kPerLane];
  if (across) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] = patch(i, col);
  } else {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] = patch(row, col + 2 * i);
  }
  __syncwarp();

  const Sum alpha = out.alpha;
  const Sum beta = out.beta;
  if (out.c.data == nullptr) {
#pragma unroll
    for (Sum& value : values) value = Finish(value, alpha);
  } else {
    WithElementType<Sum>(out.c.type, [&]<typename T>(T) {
      const T* c = out.c.template At<T>(int64_t{at.row} + row, int64_t{at.col} + col);
      const int64_t step = row_step * out.c.row_stride + col_step * out.c.col_stride;
      T addends[kPerLane];
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) addends[i] = i < count ? c[i * step] : T();
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) values[i] = Finish(values[i], alpha, beta * static_cast<Sum>(addends[i]));
    });
  }
  WithElementType<Sum>(out.d.type, [&]<typename T>(T) {
    T* d = out.d.template At<T>(top + row, int64_t{at.col} + col);
    const int64_t step = row_step * out.d.row_stride + col_step * out.d.col_stride;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i, d += step) {
      if (i < count) *d = static_cast<T>(values[i]);
    }
  });
}

}  // namespace gemmserve::kernels
