// The Hopper kernel: persistent and warp-specialised. Two producer warps feed a ring of stages through the TMA, one
// with A and one with B, and one or two consumer warpgroups each multiply 64 rows by kCols columns with wgmma.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "kernels/sm90/pipeline.cuh"
#include "kernels/sm90/tma_store.cuh"
#include "kernels/split.cuh"
#include "kernels/store_fragments.cuh"

namespace gemmserve::kernels::sm90 {

// sums (+)= A * B for step `step` of the four of a block. `a` and `b` are the shared addresses of swizzled, K-major
// tiles.
template <DType kType, int kCount>
__device__ __forceinline__ void MultiplyStep(uint32_t a, uint32_t b, int step, float (&sums)[kCount], bool overwrite) {
  using Element = std::conditional_t<kType == DType::kBF16, cute::bfloat16_t, cute::half_t>;
  using Atom = decltype(cute::SM90::GMMA::ss_op_selector<Element, Element, float,
                                                         cute::Shape<cute::_64, cute::Int<2 * kCount>, cute::_16>>());
  auto descriptor = [](uint32_t address) {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint64_t kEightRows = uint64_t{8 * kBlockBytes >> 4} << 32;
    return kSwizzle128 | kEightRows | (address & 0x3ffff) >> 4;
  };
  const auto scale = overwrite ? cute::SM90::GMMA::ScaleOut::Zero : cute::SM90::GMMA::ScaleOut::One;
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    Atom::fma(descriptor(a) + 2 * step, descriptor(b) + 2 * step, sums[kIndex]..., scale);
  }(std::make_index_sequence<kCount>());
}

template <DType kType, int kCount>
__device__ __forceinline__ void MultiplyBlock(uint32_t a, uint32_t b, float (&sums)[kCount], bool overwrite) {
#pragma unroll
  for (int step = 0; step < 4; ++step) MultiplyStep<kType>(a, b, step, sums, overwrite && step == 0);
}

// Keeps the compiler from moving uses of `sums` across a wait.
template <int kCount>
__device__ __forceinline__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) cute::warpgroup_fence_operand(sum);
}

// `row` is the warp's first within the tile. `meanwhile` and `lastly` are as in Consume.
template <DType kType, int kCount, typename Meanwhile, typename Lastly>
__device__ __forceinline__ void SumTile(Ring& ring, const WgmmaParams& params, const Tile& tile, int row,
                                        float (&sums)[kCount], Meanwhile meanwhile, Lastly lastly) {
  const int a_offset = row / 64 * 64 * kBlockBytes;
  if constexpr (kType != DType::kF32) {
    Consume<kType>(
        ring, params, tile,
        [&](uint32_t block, bool first) {
          cute::warpgroup_arrive();
          MultiplyBlock<kType>(block + a_offset, block + ring.a_bytes, sums, first);
          cute::warpgroup_commit_batch();
          cute::warpgroup_wait<1>();
        },
        meanwhile, lastly);
    Pin(sums);
  } else {
    // The tensor core truncates as it adds, so each block's products leave it: high * high while the two cross products
    // run, and those while the other warpgroup's do.
#pragma unroll
    for (float& sum : sums) sum = 0;
    float high[kCount] = {};
    float cross[kCount] = {};
    Consume<kType>(
        ring, params, tile,
        [&](uint32_t block, bool) {
          const uint32_t a = block + a_offset;
          const uint32_t b = block + ring.a_bytes;
          cute::warpgroup_arrive();
          MultiplyBlock<kType>(a, b, high, true);
          cute::warpgroup_commit_batch();
      // In the order of the mma.sync kernel, whose bits these must be.
#pragma unroll
          for (int step = 0; step < 4; ++step) {
            MultiplyStep<kType>(a, b + ring.plane_bytes, step, cross, step == 0);
            MultiplyStep<kType>(a + ring.plane_bytes, b, step, cross, false);
          }
          cute::warpgroup_commit_batch();
          const auto* of_rows = static_cast<const float*>(__cvta_shared_to_generic(block + 2 * ring.plane_bytes));
          const float2 scales = {of_rows[row + threadIdx.x % 32 / 4], of_rows[row + threadIdx.x % 32 / 4 + 8]};
          cute::warpgroup_wait<1>();
          Pin(high);
          AddScaled(high, scales, 1, sums);
          Pin(sums);
          cute::warpgroup_wait<0>();
          Pin(cross);
          AddScaled(cross, scales, 1 / kLowPlaneScale, sums);
          Pin(sums);
        },
        meanwhile, lastly);
  }
}

// Wide tiles move registers from the producers to the consumers. Narrow ones keep to 128 for each thread instead, so
// that two thread blocks of one consumer fit an SM.
template <DType kType, int kCols>
// NOLINTNEXTLINE(google-readability-casting,modernize-avoid-c-style-cast): clang takes kType for a cast.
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
  ring.block_bytes = WgmmaBlockBytes(kType, params.tile_rows, kCols);
  ring.stage_bytes = params.blocks_per_stage * ring.block_bytes;

  if (threadIdx.x < ring.stages) {
    ring.full[threadIdx.x].init(2);
    ring.empty[threadIdx.x].init(consumer_warps * (ReleasingLanes(kType) + params.cluster - 1));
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
    constexpr bool kHasSpareRegisters = kTradesRegisters<kType, kCols> && kType != DType::kF32;
    const int row = (warp - 4) * 16;
    std::byte* staging = ring.data + ring.stages * ring.stage_bytes + (warp - 4) * WarpStagingBytes(kType);
    AwaitPreviousKernel();
    if constexpr (kType != DType::kF32 && kCols >= 64 && kCapacity == 1) {
      if (params.tma_store && !table.tasks[0].output.is_plain) {
        TmaStore<kCols, 0> store(params, table.tasks[0].output, staging);
        ForEachTile<kCols, kHasSpareRegisters>(table, params, [&](const Task&, const Tile& tile, auto look_ahead) {
          const auto bias = store.FetchBias(tile);
          float sums[kCols / 2];
          SumTile<kType>(ring, params, tile, row, sums, [] {}, look_ahead);
          store.StoreLayer(tile, row, sums, bias);
        });
        return store.End();
      }
      if (params.tma_store) {
        TmaStore<kCols, kHasSpareRegisters ? 4 : 0> store(params, table.tasks[0].output, staging);
        ForEachTile<kCols, kHasSpareRegisters>(table, params, [&](const Task&, const Tile& tile, auto look_ahead) {
          float sums[kCols / 2];
          bool has_next = false;
          SumTile<kType>(ring, params, tile, row, sums, [&] { store.Continue(); }, [&] { has_next = look_ahead(); });
          store.Begin(tile, row, sums, has_next ? tile.blocks : 0);
        });
        return store.End();
      }
    }
    ForEachTile<kCols, kHasSpareRegisters>(table, params, [&](const Task& task, const Tile& tile, auto look_ahead) {
      float sums[1][kCols / 2];
      if constexpr (kType == DType::kF32) PrefetchColumns(task, tile);
      SumTile<kType>(ring, params, tile, row, sums[0], [] {}, look_ahead);
      StoreFragments<kType, 1, kCols / 8>(task, tile, row, 0, sums, staging);
    });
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
