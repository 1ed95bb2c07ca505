// Short cuts from the accumulators of 16-bit products, for plain outputs. A warp that goes through patches spends most
// of its time on branches, which matters where K is short.
#pragma once

#include "kernels/finish.cuh"
#include "kernels/tiles.h"

namespace gemmserve::kernels {

// Copies a slab of 16 x kCols finished 16-bit values, whose rows are kPatchPitch words apart, to D.
template <int kCols>
__device__ __forceinline__ void CopySlab(const Output& out, int lane, const Tile& at, const uint16_t* slab) {
  constexpr int kPitch = 2 * kPatchPitch;
  if (out.has_aligned_rows && at.cols == kCols) {
    constexpr int kRowLanes = kCols / 8;
    const int row = lane / kRowLanes;
    const int col = lane % kRowLanes * 8;
    uint16_t* to = out.d.At<uint16_t>(at.row + row, at.col + col);
#pragma unroll
    for (int down = 0; down < kPatchRows; down += 32 / kRowLanes, to += 32 / kRowLanes * out.d.row_stride) {
      if (row + down < at.rows)
        *reinterpret_cast<uint4*>(to) = reinterpret_cast<const uint4&>(slab[(row + down) * kPitch + col]);
    }
    return;
  }
  uint16_t values[kCols / 2];
  if (out.d.row_major) {
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) values[i] = slab[i % kPatchRows * kPitch + i / kPatchRows * 32 + lane];
    uint16_t* to = out.d.At<uint16_t>(at.row, int64_t{at.col} + lane);
    const int rows[2] = {lane < at.cols ? at.rows : 0, lane + 32 < at.cols ? at.rows : 0};
#pragma unroll
    for (int row = 0; row < kPatchRows; ++row, Advance(to, out.d.row_stride)) {
#pragma unroll
      for (int half = 0; half < kCols / 32; ++half) {
        if (row < rows[half]) to[half * 32] = values[half * kPatchRows + row];
      }
    }
  } else {
    const int row = lane % kPatchRows;
    const int col = lane / kPatchRows;
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) values[i] = slab[row * kPitch + col + 2 * i];
    uint16_t* to = out.d.At<uint16_t>(int64_t{at.row} + row, int64_t{at.col} + col);
    const int left = row < at.rows ? at.cols - col : 0;
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i, Advance(to, 2 * out.d.col_stride)) {
      if (2 * i < left) *to = values[i];
    }
  }
}

// For a 16-bit D. Values are rounded before they go through shared memory, so twice as many go at once. `at` is the
// warp's part of the tile.
template <int kDown, int kAcross>
__device__ __forceinline__ void StoreSlabs(const Output& out, const Tile& at, const float (&sums)[kDown][kAcross * 4],
                                           std::byte* staging) {
  constexpr int kFragments = std::min(kAcross, 8);
  constexpr int kSlabsAcross = kAcross / kFragments;
  const int lane = FreshLane();
  const float alpha = out.alpha.f32;
  unsigned* const words = reinterpret_cast<unsigned*>(staging) + lane / 4 * kPatchPitch + lane % 4;
#pragma unroll 1
  for (unsigned index = 0; index < kDown * kSlabsAcross; ++index) {
    const Tile slab = PartOf(at, index / kSlabsAcross * kPatchRows, index % kSlabsAcross * kFragments * 8, kPatchRows,
                             kFragments * 8);
    if (slab.rows <= 0) break;
    if (slab.cols <= 0) continue;
    auto put = [&]<typename T>(T) {
      WithConstant<kDown * kSlabsAcross>(index, [&]<int kIndex>(std::integral_constant<int, kIndex>) {
        const float* own = &sums[kIndex / kSlabsAcross][kIndex % kSlabsAcross * kFragments * 4];
#pragma unroll
        for (int i = 0; i < kFragments * 2; ++i) {
          words[i % 2 * 8 * kPatchPitch + i / 2 * 4] =
              PairOf<T>(Finish(own[2 * i], alpha), Finish(own[2 * i + 1], alpha));
        }
      });
    };
    out.d.type == DType::kF16 ? put(__half()) : put(__nv_bfloat16());
    __syncwarp();
    CopySlab<kFragments * 8>(out, lane, slab, reinterpret_cast<const uint16_t*>(staging));
    __syncwarp();
  }
}

// For group maxima, where `at`, the warp's part of the tile, has all of its columns. The four lanes that share a row
// each end with one of four groups.
template <int kDown, int kAcross>
__device__ __forceinline__ void StoreMaxima(const Output& out, const Tile& at,
                                            const float (&sums)[kDown][kAcross * 4]) {
  const int lane = FreshLane();
  const float alpha = out.alpha.f32;
  auto trade = [lane](float first, float second, int bit) {
    const bool keeps_second = (lane & bit) != 0;
    return fmaxf(keeps_second ? second : first, __shfl_xor_sync(kWholeWarp, keeps_second ? first : second, bit));
  };
#pragma unroll
  for (int eighth = 0; eighth < 2 * kDown; ++eighth) {
    const int row = 8 * eighth + lane / 4;
    float* to = out.d.At<float>(int64_t{at.row} + row, at.col / kGroupCols + lane % 4);
    auto of_group = [&](int group) {
      const float* own = &sums[eighth / 2][8 * group + eighth % 2 * 2];
      return fmaxf(fmaxf(Finish(own[0], alpha), Finish(own[1], alpha)),
                   fmaxf(Finish(own[4], alpha), Finish(own[5], alpha)));
    };
#pragma unroll
    for (int group = 0; group < kAcross / 2; group += 4) {
      const float largest =
          trade(trade(of_group(group), of_group(group + 1), 1), trade(of_group(group + 2), of_group(group + 3), 1), 2);
      if (row < at.rows) to[group] = largest;
    }
  }
}

}  // namespace gemmserve::kernels
