// From a warp's sums to D. They pass through shared memory in patches of 16 x 32, so that the lanes can run along
// whichever direction of D is contiguous.
#pragma once

#include "kernels/finish.cuh"
#include "kernels/tiles.h"

namespace gemmserve::kernels {

// One warp's WarpStagingBytes of shared memory.
template <typename Sum>
struct Patch {
  Sum* values;

  __device__ __forceinline__ Sum& operator()(int row, int col) const { return values[row * kPatchPitch + col]; }

  // Takes the m16n8 accumulator fragment of columns 8 * index to 8 * index + 7.
  __device__ __forceinline__ void PutFragment(int lane, int index, const Sum* fragment) const {
    using Pair = std::conditional_t<std::is_same_v<Sum, float>, float2, double2>;
    const int col = index * 8 + lane % 4 * 2;
    reinterpret_cast<Pair&>((*this)(lane / 4, col)) = {fragment[0], fragment[1]};
    reinterpret_cast<Pair&>((*this)(lane / 4 + 8, col)) = {fragment[2], fragment[3]};
  }

  // kCount neighbours in a row, from a column that is a multiple of 4.
  template <int kCount>
  __device__ __forceinline__ void Get(int row, int col, Sum (&to)[kCount]) const {
    struct alignas(kChunkBytes) Span {
      Sum values[kCount];
    };
    const Span span = reinterpret_cast<const Span&>((*this)(row, col));
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = span.values[i];
  }
};

// Writes the elements of `patch` that `at` covers. The whole warp calls it, and may refill the patch afterwards.
template <typename Sum>
__device__ __forceinline__ void StorePatch(const Task& task, int lane, const Tile& at, Patch<Sum> patch) {
  constexpr int kPerLane = kPatchRows * kPatchCols / 32;
  const Output& out = task.output;
  __syncwarp();
  Run run;
  Sum values[kPerLane];
  const int row = lane % kPatchRows;
  const int half = lane / kPatchRows;
  if (out.takes_maxima) {
    run = {row, half * kGroupCols, 0, 1, row < at.rows ? at.cols - half * kGroupCols : 0};
    patch.Get(row, run.col, values);
  } else if (out.d.row_major) {
    run = {0, lane, 1, 0, lane < at.cols ? at.rows : 0};
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] = patch(i, lane);
  } else {
    run = {row, half, 0, 2, row < at.rows ? (at.cols - half + 1) >> 1 : 0};
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] = patch(row, half + 2 * i);
  }
  __syncwarp();
  StoreRun(task, at, run, values);
}

}  // namespace gemmserve::kernels
