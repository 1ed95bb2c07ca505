// The fast way out for an aligned, row-major D without C: registers to shared memory, and the TMA from there.
#pragma once

#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/entries.h"
#include "kernels/finish.cuh"

namespace gemmserve::kernels::sm90 {

// Stores one warp's 16 rows of each tile, in boxes of 16 rows x 128 bytes, which the TMA clips at the edges of D. The
// warp's staging takes two boxes. Up to kMostHeld more wait in registers, and leave while the next tile is multiplied.
template <int kCols, int kMostHeld>
class TmaStore {
 public:
  __device__ __forceinline__ TmaStore(const WgmmaParams& params, const Output& output, std::byte* staging)
      : params_(params), output_(output), staging_(staging) {}

  // For a plain output. The warp's rows start at `row` within `tile`. Continue will be called `chances` times before
  // the next Begin or End. With enough of those, the next tile need not wait for the staging to be filled.
  __device__ __forceinline__ void Begin(const Tile& tile, int row, const float (&sums)[kCols / 2], int chances) {
    while (waiting_ > 0) Continue();
    if (row >= tile.rows) return;
    row_ = tile.row + row;
    col_ = tile.col;
    const float alpha = output_.alpha.f32;
    WithElementType<float>(output_.d.type, [&]<typename T>(T) {
      constexpr int kBoxCols = kBlockBytes / sizeof(T);
      constexpr int kBoxes = kCols / kBoxCols;
      constexpr int kFirstHeld = std::max(0, kBoxes - kMostHeld);
      constexpr int kMostAtOnce = std::max(std::min(2, kBoxes), kFirstHeld);
      const int at_once = chances < kMostHeld ? kMostAtOnce : kFirstHeld;
      const int boxes = CeilDiv(tile.cols, kBoxCols);
      waiting_ = kMostHeld > 0 ? max(0, boxes - at_once) : 0;
      next_held_ = at_once - kFirstHeld;
#pragma unroll
      for (int index = 0; index < kBoxes; ++index) {
        const Box box = Pack<T>([&](int i) { return Finish(sums[index * kBoxCols / 2 + i], alpha); });
        if (index >= kFirstHeld) held_[index - kFirstHeld] = box;
        if (index < kMostAtOnce && index < min(at_once, boxes)) Put(box, std::is_same_v<T, float>);
      }
    });
  }

  // A tile's bias, two values of each 64 for each lane. It is fetched before the tile is multiplied.
  struct Bias {
    float2 pairs[kCols / 64];
  };
  __device__ __forceinline__ Bias FetchBias(const Tile& tile) const {
    const int lane = FreshLane();
    const auto* first = reinterpret_cast<const float*>(output_.bias) + tile.col + 2 * lane;
    const int left = output_.bias != nullptr ? tile.cols - 2 * lane : 0;
    Bias bias;
    // Adding 0 is what an absent C does, and turns -0 into 0.
#pragma unroll
    for (int i = 0; i < kCols / 64; ++i)
      bias.pairs[i] = 64 * i < left ? float2{first[64 * i] + 0, first[64 * i + 1] + 0} : float2{};
    return bias;
  }

  // As Begin, with a bias and an activation. Each 64 columns leave while the next are worked out, so nothing waits.
  __device__ __forceinline__ void StoreLayer(const Tile& tile, int row, const float (&sums)[kCols / 2],
                                             const Bias& bias) {
    if (row >= tile.rows) return;
    row_ = tile.row + row;
    col_ = tile.col;
    const float alpha = output_.alpha.f32;
    const int quad_lane = FreshLane() % 4;
#pragma unroll 1
    for (int index = 0; index * 64 < tile.cols; ++index) {
      float values[32];
      WithConstant<kCols / 64>(index, [&]<int kIndex>(std::integral_constant<int, kIndex>) {
#pragma unroll
        for (int i = 0; i < 32; i += 4) {
          const float addends[2] = {__shfl_sync(kWholeWarp, bias.pairs[kIndex].x, i + quad_lane),
                                    __shfl_sync(kWholeWarp, bias.pairs[kIndex].y, i + quad_lane)};
#pragma unroll
          for (int j = 0; j < 4; ++j) values[i + j] = Finish(sums[32 * kIndex + i + j], alpha, addends[j % 2]);
        }
      });
      ActivateAll<32>(output_.activation, values);
      WithElementType<float>(output_.d.type, [&]<typename T>(T) {
        Put(Pack<T>([&](int i) { return values[i]; }), std::is_same_v<T, float>);
        if constexpr (std::is_same_v<T, float>) {
          if (index * 64 + 32 < tile.cols) Put(Pack<T>([&](int i) { return values[16 + i]; }), true);
        }
      });
    }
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

  // `value(i)` is the lane's i-th of the box.
  template <typename T, typename Value>
  static __device__ __forceinline__ Box Pack(Value value) {
    Box box;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        box.words[i] = __float_as_uint(value(i));
      } else {
        box.words[i] = PairOf<T>(value(2 * i), value(2 * i + 1));
      }
    }
    return box;
  }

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
