// The fast way out for an aligned, row-major D without C: registers to shared memory, and the TMA from there.
#pragma once

#include <bit>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/entries.h"
#include "kernels/epilogue.cuh"

namespace gemmserve::kernels::sm90 {

// Stores a warp's 16 rows, which start at `row` within `tile`, in boxes of 16 rows x 128 bytes. Two boxes fit in
// `staging`; `next_box` says which is next, from tile to tile. The TMA clips at the edges of D.
template <int kCols>
__device__ __forceinline__ void StoreByTma(const Task& task, const WgmmaParams& params, const Tile& tile, int row,
                                           const float (&sums)[kCols / 2], std::byte* staging, int& next_box) {
  if (row >= tile.rows) return;
  const int lane = threadIdx.x % 32;
  const float alpha = task.output.alpha;
  WithElementType<float>(task.output.d.type, [&]<typename T>(T) {
    constexpr int kBoxCols = kBlockBytes / sizeof(T);
#pragma unroll
    for (int col = 0; col < kCols; col += kBoxCols) {
      if (col >= tile.cols) break;
      std::byte* box = staging + next_box * (kWarpStagingBytes / 2);
      next_box ^= 1;
      auto pair = [&](int index) {
        return float2{Finish(sums[col / 2 + 2 * index], alpha), Finish(sums[col / 2 + 2 * index + 1], alpha)};
      };
      if (lane == 0) cute::tma_store_wait<1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (std::is_same_v<T, float>) {
          std::byte* to = box + lane / 4 * kBlockBytes + SwizzledOffset(lane / 4, 2 * i + lane % 4 / 2) + lane % 2 * 8;
          *reinterpret_cast<float2*>(to) = pair(2 * i);
          *reinterpret_cast<float2*>(to + 8 * kBlockBytes) = pair(2 * i + 1);
        } else {
          auto rounded = [&](int index) {
            if constexpr (std::is_same_v<T, __half>) {
              return std::bit_cast<uint32_t>(__half2_raw(__float22half2_rn(pair(4 * i + index))));
            } else {
              return std::bit_cast<uint32_t>(__nv_bfloat162_raw(__float22bfloat162_rn(pair(4 * i + index))));
            }
          };
          std::byte* to = box + lane % 16 * kBlockBytes + SwizzledOffset(lane, 2 * i + lane / 16);
          cute::SM90_U32x4_STSM_N::copy(rounded(0), rounded(1), rounded(2), rounded(3),
                                        *reinterpret_cast<cute::uint128_t*>(to));
        }
      }
      cute::tma_store_fence();
      __syncwarp();
      if (lane == 0) {
        cute::SM90_TMA_STORE_2D::copy(&params.d_map, box, tile.col + col, tile.row + row);
        cute::tma_store_arrive();
      }
    }
  });
}

}  // namespace gemmserve::kernels::sm90
