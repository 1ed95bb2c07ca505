// The fast way out for an aligned, row-major D without C: registers to shared memory, and the TMA from there.
#pragma once

#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/entries.h"
#include "kernels/epilogue.cuh"

namespace gemmserve::kernels::sm90 {

// Stores one warp's 16 rows of each tile, in boxes of 16 rows x 128 bytes, which the TMA clips at the edges of D. The
// warp's staging takes two boxes. Up to kMostHeld more wait in registers, and leave while the next tile is multiplied.
template <int kCols, int kMostHeld>
class TmaStore {
 public:
  __device__ __forceinline__ TmaStore(const WgmmaParams& params, const Output& output, std::byte* staging)
      : params_(params), output_(output), staging_(staging) {}

  // The warp's rows start at `row` within `tile`.
  __device__ __forceinline__ void Begin(const Tile& tile, int row, const float (&sums)[kCols / 2]) {
    while (waiting_ > 0) Continue();
    if (row >= tile.rows) return;
    row_ = tile.row + row;
    col_ = tile.col;
    const float alpha = output_.alpha;
    WithElementType<float>(output_.d.type, [&]<typename T>(T) {
      constexpr int kBoxCols = kBlockBytes / sizeof(T);
      constexpr int kBoxes = kCols / kBoxCols;
      constexpr int kAtOnce = std::max(std::min(2, kBoxes), kBoxes - kMostHeld);
      const int boxes = CeilDiv(tile.cols, kBoxCols);
      waiting_ = kAtOnce < kBoxes ? max(0, boxes - kAtOnce) : 0;
      next_held_ = 0;
#pragma unroll
      for (int index = 0; index < kBoxes; ++index) {
        Box box;
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          const float* from = &sums[index * kBoxCols / 2 + i * 4 / sizeof(T)];
          if constexpr (std::is_same_v<T, float>) {
            box.words[i] = __float_as_uint(Finish(from[0], alpha));
          } else {
            box.words[i] = FinishPair<T>({from[0], from[1]}, alpha);
          }
        }
        if (index >= kAtOnce) {
          held_[index - kAtOnce] = box;
        } else if (index < boxes) {
          Put(box, std::is_same_v<T, float>);
        }
      }
    });
  }

  // Sends the next box that waits, if any.
  __device__ __forceinline__ void Continue() {
    if (waiting_ == 0) return;
#pragma unroll
    for (int index = 0; index < kMostHeld; ++index) {
      if (index == next_held_) Put(held_[index], output_.d.type == DType::kF32);
    }
    ++next_held_;
    --waiting_;
  }

  __device__ __forceinline__ void End() {
    while (waiting_ > 0) Continue();
    cute::tma_store_wait<0>();
  }

 private:
  static constexpr int kBoxBytes = 16 * kBlockBytes;
  static constexpr int kWords = kBoxBytes / 32 / 4;
  // A lane's share, in the order of the accumulators.
  struct Box {
    unsigned words[kWords];
  };

  __device__ __forceinline__ void Put(const Box& box, bool is_f32) {
    const int lane = FreshLane();
    std::byte* buffer = staging_ + buffer_offset_;
    buffer_offset_ ^= kBoxBytes;
    if (lane == 0) cute::tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned* words = &box.words[4 * i];
      if (is_f32) {
        std::byte* to = buffer + lane / 4 * kBlockBytes + SwizzledOffset(lane / 4, 2 * i + lane % 4 / 2) + lane % 2 * 8;
        *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
        *reinterpret_cast<uint2*>(to + 8 * kBlockBytes) = {words[2], words[3]};
      } else {
        std::byte* to = buffer + lane % 16 * kBlockBytes + SwizzledOffset(lane, 2 * i + lane / 16);
        cute::SM90_U32x4_STSM_N::copy(words[0], words[1], words[2], words[3], *reinterpret_cast<cute::uint128_t*>(to));
      }
    }
    cute::tma_store_fence();
    __syncwarp();
    if (lane == 0) {
      // CuTe's store has no cache policy.
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], %4;"
                   :
                   : "l"(&params_.d_map), "r"(col_), "r"(row_), "r"(cute::cast_smem_ptr_to_uint(buffer)),
                     "l"(params_.d_cache_policy)
                   : "memory");
      cute::tma_store_arrive();
    }
    col_ += is_f32 ? kBlockBytes / 4 : kBlockBytes / 2;
  }

  const WgmmaParams& params_;
  const Output& output_;
  std::byte* staging_;
  int buffer_offset_ = 0;
  int row_ = 0;  // Of the next box.
  int col_ = 0;
  int waiting_ = 0;
  int next_held_ = 0;
  Box held_[std::max(kMostHeld, 1)];
};

}  // namespace gemmserve::kernels::sm90
