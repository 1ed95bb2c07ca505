// Hands the accumulators of mma.sync or wgmma, which share one layout, to the epilogue.
#pragma once

#include "kernels/epilogue.cuh"
#include "kernels/full_range.cuh"

namespace gemmserve::kernels {

// Writes a warp's accumulators: kDown x kAcross m16n8 fragments, the first at (row, col) within `tile`.
template <DType kType, int kDown, int kAcross, typename Sum>
__device__ __forceinline__ void StoreFragments(const Task& task, const Tile& tile, int row, int col,
                                               const Sum (&sums)[kDown][kAcross * 4], std::byte* staging) {
  constexpr int kPatchesAcross = CeilDiv(kAcross, 4);
  const Patch<Sum> patch{reinterpret_cast<Sum*>(staging)};
  // A real loop keeps one copy of the code below, so registers are picked by comparing with every index.
#pragma unroll 1
  for (int index = 0; index < kDown * kPatchesAcross; ++index) {
    Tile at = PatchOf(tile, row + index / kPatchesAcross * kPatchRows, col + index % kPatchesAcross * kPatchCols);
    at.cols = min(at.cols, kAcross * 8);
    if (at.rows <= 0 || at.cols <= 0) continue;
#pragma unroll
    for (int candidate = 0; candidate < kDown * kPatchesAcross; ++candidate) {
      if (candidate != index) continue;
#pragma unroll
      for (int i = 0; i < min(kAcross, 4); ++i) {
        patch.PutFragment(i, &sums[candidate / kPatchesAcross][(candidate % kPatchesAcross * 4 + i) * 4]);
      }
    }
    if constexpr (kType == DType::kF32) UnscalePatch(task, at, patch);
    StorePatch(task, at, patch);
  }
}

}  // namespace gemmserve::kernels
