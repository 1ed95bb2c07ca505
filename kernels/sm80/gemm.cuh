// The kernel for Ampere and later: a multistage cp.async pipeline, with fragments double-buffered in registers.
// Hopper runs it too, for f64 and for products so small that a second launch to pack A would show.
#pragma once

#include <cute/arch/copy_sm80.hpp>
#include <utility>

#include "kernels/entries.h"
#include "kernels/sm80/any_layout.cuh"
#include "kernels/sm80/math.cuh"
#include "kernels/sm80/tile_loader.cuh"
#include "kernels/store_fragments.cuh"

namespace gemmserve::kernels::sm80 {

template <DType kType, int kVariant>
// NOLINTNEXTLINE(google-readability-casting,modernize-avoid-c-style-cast): clang takes kType for a cast.
inline constexpr MmaTile kTileOf = MmaTiles(kType)[kVariant];

template <DType kType, typename Math, int kVariant, int kCapacity>
__global__ void __launch_bounds__(kTileOf<kType, kVariant>.warps() * 32, 1)
    Gemm(const __grid_constant__ Table<Task, kCapacity> table) {
  constexpr MmaTile kTile = kTileOf<kType, kVariant>;
  constexpr int kThreads = kTile.warps() * 32;
  constexpr int kPlanes = Planes(kType);
  constexpr int kStageBytes = kTile.stage_bytes(kType);
  constexpr int kBOffset = kTile.a_bytes(kType);
  constexpr int kDown = kTile.warp_rows / 16;
  constexpr int kAcross = kTile.warp_cols / 8;
  constexpr int kLastStep = Math::kSteps - 1;
  using A = std::conditional_t<kTile.any_layout, AnyLayoutA<kType, Math, kTile.rows, kThreads, kDown>,
                               TiledA<kType, Math, kTile.rows, kThreads, kDown>>;
  extern __shared__ __align__(1024) std::byte shared[];

  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Tile tile = TileOf<kTile.gathers()>(task, unit, kTile.rows, kTile.cols);
  const int warp = threadIdx.x / 32;
  const int row = warp % (kTile.rows / kTile.warp_rows) * kTile.warp_rows;
  const int col = warp / (kTile.rows / kTile.warp_rows) * kTile.warp_cols;
  A a(task, tile, row);
  TileLoader<kType, kTile.cols, kThreads> b(task.packed_b, {kType, task.n, task.k}, tile, tile.col, tile.cols);

  // Weights need not wait for the previous kernel. All of their first loads join the first group.
  const int first_stages = min(kTile.stages - 1, tile.blocks);
#pragma unroll 1
  for (int stage = 0; stage < first_stages; ++stage) b.Fetch(shared + stage * kStageBytes + kBOffset);
  if constexpr (kType == DType::kF32) PrefetchColumns(task, tile);
  AwaitPreviousKernel();
  LetNextKernelStart();
#pragma unroll 1
  for (int stage = 0; stage < kTile.stages - 1; ++stage) {
    if (stage < first_stages) a.Fetch(shared + stage * kStageBytes);
    cute::cp_async_fence();
  }

  struct Fragments {
    Math::A a[kDown];
    Math::B b[kAcross];
  } fragments[2][kPlanes];
  float2 next_scales[kDown] = {};
  int reading = 0;
  int writing = (kTile.stages - 1) * kStageBytes;
  auto load_fragments = [&](int step) {
    const std::byte* stage = shared + reading;
    if (step == 0) {
      cute::cp_async_wait<kTileOf<kType, kVariant>.stages - 2>();
      __syncthreads();
      a.BeginBlock(stage, next_scales);
    }
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      Fragments& to = fragments[step % 2][plane];
#pragma unroll
      for (int i = 0; i < kDown; ++i) a.Load(stage, plane, i, step, to.a[i]);
      Math::LoadB(stage + kBOffset + (plane * kTileOf<kType, kVariant>.cols + col) * kBlockBytes, step, to.b);
    }
  };
  auto multiply = [](auto& into, const Fragments& left, const Fragments& right) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int along = 0; along < kAcross; ++along) {
        const int j = i % 2 == 0 ? along : kAcross - 1 - along;  // Turning round reuses a register operand.
        Math::Mma(&into[i][j * 4], left.a[i], right.b[j]);
      }
    }
  };

  typename Math::Sum sums[kDown][kAcross * 4] = {};
  load_fragments(0);
  for (int block = 0; block < tile.blocks; ++block) {
    // For f32, as in the Hopper kernel, each block's products leave the tensor core.
    [[maybe_unused]] float high[kDown][kAcross * 4] = {};
    [[maybe_unused]] float cross[kDown][kAcross * 4] = {};
    [[maybe_unused]] float2 scales[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i) scales[i] = next_scales[i];
#pragma unroll
    for (int step = 0; step <= kLastStep; ++step) {
      if (step < kLastStep) {
        load_fragments(step + 1);
        a.Fetch(shared + writing, step, kLastStep);
        b.Fetch(shared + writing + kBOffset, step, kLastStep);
      } else {
        cute::cp_async_fence();
        writing = reading;
        reading = reading == (kTile.stages - 1) * kStageBytes ? 0 : reading + kStageBytes;
        if (!kTile.any_layout || block + 1 < tile.blocks) load_fragments(0);
      }
      const Fragments(&now)[kPlanes] = fragments[step % 2];
      if constexpr (kType == DType::kF32) {
        multiply(high, now[0], now[0]);
        multiply(cross, now[0], now[1]);
        multiply(cross, now[1], now[0]);
      } else {
        multiply(sums, now[0], now[0]);
      }
    }
    if constexpr (kType == DType::kF32) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        AddScaled(high[i], scales[i], 1, sums[i]);
        AddScaled(cross[i], scales[i], 1 / kLowPlaneScale, sums[i]);
      }
    }
  }

  cute::cp_async_wait<0>();
  __syncthreads();
  StoreFragments<kType, kDown, kAcross>(task, tile, row, col, sums, shared + warp * WarpStagingBytes(kType));
}

template <DType kType, typename Math>
Entry EntryFor(int variant) {
  return []<size_t... kIndex>(int index, std::index_sequence<kIndex...>) {
    const Entry entries[] = {EntryOf(Gemm<kType, Math, kIndex, 1>, Gemm<kType, Math, kIndex, kMaxGroup>)...};
    return entries[index];
  }(variant, std::make_index_sequence<MmaTiles(kType).size()>());
}

}  // namespace gemmserve::kernels::sm80

namespace gemmserve::kernels {

template <DType kType>
Entry MmaEntry(int variant) {
  return sm80::EntryFor<kType, sm80::MathOf<kType>>(variant);
}

}  // namespace gemmserve::kernels
