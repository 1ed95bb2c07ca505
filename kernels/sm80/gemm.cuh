// The kernel for Ampere and later: a multistage cp.async pipeline, with fragments double-buffered in registers.
// Hopper runs it too, for f64 and for products so small that a second launch to pack A would show.
#pragma once

#include <cute/arch/copy_sm80.hpp>
#include <utility>

#include "kernels/entries.h"
#include "kernels/sm80/loaders.cuh"
#include "kernels/sm80/math.cuh"
#include "kernels/store_fragments.cuh"

namespace gemmserve::kernels::sm80 {

template <DType kType, int kVariant>
inline constexpr MmaTile kTileOf = MmaTiles(kType)[kVariant];

template <DType kType, typename Math, int kVariant, int kCapacity>
__global__ void __launch_bounds__(kTileOf<kType, kVariant>.warps() * 32, 1)
    Gemm(const __grid_constant__ Table<Task, kCapacity> table) {
  constexpr MmaTile kTile = kTileOf<kType, kVariant>;
  constexpr int kThreads = kTile.warps() * 32;
  constexpr int kPlanes = Planes(kType);
  constexpr int kPlaneBytes = kTile.plane_bytes();
  constexpr int kStageBytes = kPlanes * kPlaneBytes;
  constexpr int kBOffset = kPlaneBytes - kTile.cols * kBlockBytes;
  constexpr int kDown = kTile.warp_rows / 16;
  constexpr int kAcross = kTile.warp_cols / 8;
  constexpr int kCount = kDown * kAcross * 4;
  // Each plane's loads are spread over the steps before the one that waits.
  constexpr int kParts = kPlanes == 1 ? Math::kSteps - 1 : 1;
  using ALoader =
      std::conditional_t<kTile.any_layout, AnyLayoutLoader<kTile.rows, kThreads>, TileLoader<kTile.rows, kThreads>>;
  extern __shared__ __align__(1024) std::byte shared[];

  LetNextKernelStart();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Tile tile = task.TileAt(unit, kTile.rows, kTile.cols);
  const int warp = threadIdx.x / 32;
  const int row = warp % (kTile.rows / kTile.warp_rows) * kTile.warp_rows;
  const int col = warp / (kTile.rows / kTile.warp_rows) * kTile.warp_cols;
  ALoader a_loader(task, tile, kType);
  TileLoader<kTile.cols, kThreads> b_loader(task.packed_b, {kType, task.n, task.k}, tile.first_block, tile.col,
                                            tile.cols);

  // Weights need not wait for the previous kernel. All of their first loads join the first group.
  const int first_stages = min(kTile.stages - 1, tile.blocks);
  for (int i = 0; i < first_stages * kPlanes; ++i) b_loader.Fetch(shared + i * kPlaneBytes + kBOffset);
  AwaitPreviousKernel();
#pragma unroll 1
  for (int stage = 0; stage < kTile.stages - 1; ++stage) {
    for (int i = 0; i < kPlanes && stage < first_stages; ++i) a_loader.Fetch(shared + (stage * kPlanes + i) * kPlaneBytes);
    cute::cp_async_fence();
  }

  struct Fragments {
    typename Math::A a[kDown];
    typename Math::B b[kAcross];
  } fragments[2][kPlanes];
  int reading = 0;
  int writing = (kTile.stages - 1) * kStageBytes;
  auto await_stage = [] {
    cute::cp_async_wait<kTileOf<kType, kVariant>.stages - 2>();
    __syncthreads();
  };
  auto load_fragments = [&](int step) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const std::byte* from = shared + reading + plane * kPlaneBytes;
      Fragments& to = fragments[step % 2][plane];
#pragma unroll
      for (int i = 0; i < kDown; ++i) a_loader.template LoadFragment<Math>(from, row + 16 * i, step, to.a[i]);
      Math::LoadB(from + kBOffset + col * kBlockBytes, step, to.b);
    }
  };
  auto multiply = [](auto& into, const Fragments& left, const Fragments& right) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int along = 0; along < kAcross; ++along) {
        const int j = i % 2 == 0 ? along : kAcross - 1 - along;  // Turning round reuses a register operand.
        Math::Mma(&into[(i * kAcross + j) * 4], left.a[i], right.b[j]);
      }
    }
  };

  typename Math::Sum sums[kCount] = {};
  // For f32, as in the Hopper kernel: high * high leaves the truncating tensor core after every block.
  [[maybe_unused]] float cross[kCount] = {};
  await_stage();
  load_fragments(0);
  for (int block = 0; block < tile.blocks; ++block) {
    [[maybe_unused]] float high[kCount] = {};
#pragma unroll
    for (int step = 0; step < Math::kSteps; ++step) {
      if (step == Math::kSteps - 1) {
        cute::cp_async_fence();
        await_stage();
        writing = reading;
        reading = reading == (kTile.stages - 1) * kStageBytes ? 0 : reading + kStageBytes;
      }
      load_fragments((step + 1) % Math::kSteps);
      if (step < kPlanes * kParts && block + kTile.stages - 1 < tile.blocks) {
        std::byte* to = shared + writing + step / kParts * kPlaneBytes;
        a_loader.Fetch(to, step % kParts, kParts);
        b_loader.Fetch(to + kBOffset, step % kParts, kParts);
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
      for (int i = 0; i < kCount; ++i) sums[i] += high[i];
    }
  }
  if constexpr (kType == DType::kF32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = fmaf(cross[i], 1 / kLowPlaneScale, sums[i]);
  }

  __syncthreads();
  StoreFragments<kType, kDown, kAcross>(task, tile, row, col, sums, shared + warp * kWarpStagingBytes);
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
