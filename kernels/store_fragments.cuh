// Hands the accumulators of mma.sync or wgmma, which share one layout, to the epilogue.
#pragma once

#include "kernels/epilogue.cuh"
#include "kernels/full_range.cuh"
#include "kernels/slabs.cuh"

namespace gemmserve::kernels {

// Writes a warp's accumulators: kDown x kAcross m16n8 fragments, the first at (row, col) within `tile`.
template <DType kType, int kDown, int kAcross, typename Sum>
__device__ __forceinline__ void StoreFragments(const Task& task, const Tile& tile, int row, int col,
                                               const Sum (&sums)[kDown][kAcross * 4], std::byte* staging) {
  constexpr int kPatchesAcross = CeilDiv(kAcross, 4);
  const Output& out = task.output;
  const Tile own = PartOf(tile, row, col, kDown * 16, kAcross * 8);
  if constexpr (SizeOf(kType) == 2 && kAcross >= 4) {
    if (out.is_plain && SizeOf(out.d.type) == 2) return StoreSlabs<kDown, kAcross>(out, own, sums, staging);
  }
  if constexpr (SizeOf(kType) == 2 && kAcross >= 8) {
    if (out.is_plain && out.takes_maxima && own.cols == kAcross * 8) return StoreMaxima<kDown, kAcross>(out, own, sums);
  }
  const Patch<Sum> patch{reinterpret_cast<Sum*>(staging)};
  const int lane = FreshLane();
  // A real loop keeps one copy of the code below.
#pragma unroll 1
  for (unsigned index = 0; index < kDown * kPatchesAcross; ++index) {
    const Tile at =
        PartOf(own, index / kPatchesAcross * kPatchRows, index % kPatchesAcross * kPatchCols, kPatchRows, kPatchCols);
    if (at.rows <= 0) break;
    if (at.cols <= 0) continue;
    WithConstant<kDown * kPatchesAcross>(index, [&]<int kIndex>(std::integral_constant<int, kIndex>) {
#pragma unroll
      for (int i = 0; i < min(kAcross, 4); ++i) {
        patch.PutFragment(lane, i, &sums[kIndex / kPatchesAcross][(kIndex % kPatchesAcross * 4 + i) * 4]);
      }
      // Branches that end alike would be merged, and their sums copied first.
      asm volatile("// %0" : : "n"(kIndex) : "memory");
    });
    if constexpr (kType == DType::kF32) UnscalePatch(task, at, patch);
    StorePatch(task, lane, at, patch);
  }
}

}  // namespace gemmserve::kernels
