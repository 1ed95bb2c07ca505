// The Hopper kernel: persistent and warp-specialised. Two producer warps feed a ring of stages through the TMA, one
// with A and one with B, and one or two consumer warpgroups each multiply 64 rows by kCols columns with wgmma.
#pragma once

#include <cute/arch/mma_sm90.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include <utility>

#include "kernels/sm90/pipeline.cuh"
#include "kernels/sm90/tma_store.cuh"
#include "kernels/store_fragments.cuh"

namespace gemmserve::kernels::sm90 {

// sums (+)= A * B for one block, where `a` and `b` are the shared addresses of swizzled, K-major tiles.
template <DType kType, int kCount>
__device__ __forceinline__ void MultiplyBlock(uint32_t a, uint32_t b, float (&sums)[kCount], bool overwrite) {
  using Element = std::conditional_t<kType == DType::kBF16, cute::bfloat16_t, cute::half_t>;
  using Atom = decltype(cute::SM90::GMMA::ss_op_selector<Element, Element, float,
                                                   cute::Shape<cute::_64, cute::Int<2 * kCount>, cute::_16>>());
  auto descriptor = [](uint32_t address) {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint64_t kEightRows = uint64_t{8 * kBlockBytes >> 4} << 32;
    return kSwizzle128 | kEightRows | (address & 0x3ffff) >> 4;
  };
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const auto scale = overwrite && step == 0 ? cute::SM90::GMMA::ScaleOut::Zero : cute::SM90::GMMA::ScaleOut::One;
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      Atom::fma(descriptor(a) + 2 * step, descriptor(b) + 2 * step, sums[kIndex]..., scale);
    }(std::make_index_sequence<kCount>());
  }
}

// Keeps the compiler from moving uses of `sums` across a wait.
template <int kCount>
__device__ __forceinline__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) cute::warpgroup_fence_operand(sum);
}

template <DType kType, int kCount>
__device__ __forceinline__ void SumTile(Ring& ring, const WgmmaParams& params, const Tile& tile, int a_offset,
                                        float (&sums)[kCount]) {
  if constexpr (kType != DType::kF32) {
    Consume<kType>(ring, params, tile, [&](uint32_t block, bool first) {
      cute::warpgroup_arrive();
      MultiplyBlock<kType>(block + a_offset, block + ring.a_bytes, sums, first);
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
    });
    Pin(sums);
  } else {
    // The tensor core truncates as it adds, so high * high leaves it after every block, while the two cross products
    // keep it busy. They are 2^11 times smaller, and can stay.
    float high[kCount] = {};
    float cross[kCount] = {};
#pragma unroll
    for (float& sum : sums) sum = 0;
    Consume<kType>(ring, params, tile, [&](uint32_t block, bool) {
      const uint32_t a = block + a_offset;
      const uint32_t b = block + ring.a_bytes;
      Pin(high);
      cute::warpgroup_arrive();
      MultiplyBlock<kType>(a, b, high, true);
      cute::warpgroup_commit_batch();
      MultiplyBlock<kType>(a, b + ring.plane_bytes, cross, false);
      MultiplyBlock<kType>(a + ring.plane_bytes, b, cross, false);
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      Pin(high);
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += high[i];
    });
    Pin(cross);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = fmaf(cross[i], 1 / kLowPlaneScale, sums[i]);
  }
}

// Wide tiles move registers from the producers to the consumers. Narrow ones keep to 128 for each thread instead, so
// that two thread blocks of one consumer fit an SM.
template <DType kType, int kCols>
inline constexpr bool kTradesRegisters = !WgmmaIsLight(kType, kCols);

template <DType kType, int kCols, int kCapacity>
__global__ void __launch_bounds__(kTradesRegisters<kType, kCols> ? 384 : 512, 1)
    Gemm(const __grid_constant__ Table<Task, kCapacity> table, const __grid_constant__ WgmmaParams params) {
  // The barriers, then the stages, then each consumer warp's staging.
  extern __shared__ __align__(1024) std::byte shared[];
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const int consumer_warps = blockDim.x / 32 - 4;
  Ring ring;
  ring.full = reinterpret_cast<decltype(ring.full)>(shared);
  ring.empty = reinterpret_cast<decltype(ring.empty)>(ring.full + kWgmmaMaxStages);
  ring.data = shared + kWgmmaBarrierBytes;
  ring.stages = params.stages;
  ring.a_bytes = params.tile_rows * kBlockBytes;
  ring.plane_bytes = ring.a_bytes + kCols * kBlockBytes;
  ring.stage_bytes = params.blocks_per_stage * Planes(kType) * ring.plane_bytes;

  LetNextKernelStart();
  if (threadIdx.x < ring.stages) {
    ring.full[threadIdx.x].init(2);
    ring.empty[threadIdx.x].init(consumer_warps * params.cluster);
    cutlass::arch::fence_barrier_init();
  }
  if (params.cluster == 1) {
    __syncthreads();
  } else {
    cute::cluster_sync();
  }

  if (warp < 4) {
    if constexpr (kTradesRegisters<kType, kCols>) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp == 0 && cute::elect_one_sync()) ProduceA<kType, kCols>(ring, table, params);
    if (warp == 1 && cute::elect_one_sync()) ProduceB<kType, kCols>(ring, table, params);
  } else {
    if constexpr (kTradesRegisters<kType, kCols>) cutlass::arch::warpgroup_reg_alloc<232>();
    const int row = (warp - 4) * 16;
    std::byte* staging = ring.data + ring.stages * ring.stage_bytes + (warp - 4) * kWarpStagingBytes;
    int next_box = 0;
    AwaitPreviousKernel();
    ForEachTile<kCols>(table, params, [&](const Task& task, const Tile& tile) {
      float sums[kCols / 2];
      SumTile<kType>(ring, params, tile, row / 64 * 64 * kBlockBytes, sums);
      if constexpr (kType != DType::kF32 && kCols >= 64 && kCapacity == 1) {
        if (params.tma_store) return StoreByTma<kCols>(task, params, tile, row, sums, staging, next_box);
      }
      StoreFragments<kType, 1, kCols / 8>(task, tile, row, 0, sums, staging);
    });
    cute::tma_store_wait<0>();
  }
}

}  // namespace gemmserve::kernels::sm90

namespace gemmserve::kernels {

template <DType kType>
Entry WgmmaEntry(int variant) {
  return []<size_t... kIndex>(int index, std::index_sequence<kIndex...>) {
    const Entry entries[] = {
        EntryOf(sm90::Gemm<kType, kWgmmaWidths[kIndex], 1>, sm90::Gemm<kType, kWgmmaWidths[kIndex], kMaxGroup>)...};
    return entries[index];
  }(variant, std::make_index_sequence<WgmmaWidths(kType).size()>());
}

}  // namespace gemmserve::kernels
