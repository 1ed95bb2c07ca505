// The ring of shared-memory stages between the TMA producers and the wgmma consumers.
#pragma once

#include <cutlass/arch/barrier.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>

#include "kernels/device_math.cuh"
#include "kernels/entries.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels::sm90 {

// A stage is `blocks_per_stage` blocks, each laid out as WgmmaBlockBytes says.
// wgmma always reads 64 rows of A. Where a tile has fewer it reads on into whatever follows, for results that nobody
// stores.
struct Ring {
  cutlass::arch::ClusterTransactionBarrier* full;
  cutlass::arch::ClusterBarrier* empty;
  std::byte* data;
  int a_bytes;
  int plane_bytes;
  int block_bytes;
  int stage_bytes;
  int stages;

  int stage = 0;
  uint32_t phase = 0;

  __device__ __forceinline__ std::byte* stage_data() const { return data + stage * stage_bytes; }
  __device__ __forceinline__ void Advance() {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

// Calls `body(task, tile, look_ahead)` for each tile of this thread block. `look_ahead()` says whether another follows.
// Finding a tile takes hundreds of clocks. With kFindsEarly, which costs registers, `look_ahead` finds the next, and
// `body` must call it once, when it has time to spare.
template <int kCols, bool kFindsEarly = false, typename TaskTable, typename Body>
__device__ __forceinline__ void ForEachTile(const TaskTable& table, const WgmmaParams& params, Body body) {
  const int shift = params.cluster - 1;
  const unsigned step = gridDim.x >> shift;
  const Task* task = nullptr;
  Tile tile;
  auto find = [&](int unit) {
    task = &table.Find(unit);
    tile = task->TileAt(unit, params.tile_rows, kCols, params.cluster, blockIdx.x & shift);
  };
  if (kFindsEarly) find(blockIdx.x >> shift);
  for (unsigned unit = blockIdx.x >> shift; unit < table.units(); unit += step) {
    if (!kFindsEarly) find(unit);
    body(*task, Tile(tile), [&] {
      const bool has_next = unit + step < table.units();
      if (kFindsEarly && has_next) find(unit + step);
      return has_next;
    });
  }
}

// Fills the stages of one tile. `load(destination, block, barrier)` fetches one block of the operand, which brings
// `bytes` to this thread block.
template <typename Load>
__device__ __forceinline__ void Produce(Ring& ring, const WgmmaParams& params, const Tile& tile, int bytes, Load load) {
  for (int first = 0; first < tile.blocks; first += params.blocks_per_stage, ring.Advance()) {
    const int count = min(params.blocks_per_stage, tile.blocks - first);
    ring.empty[ring.stage].wait(ring.phase ^ 1);
    ring.full[ring.stage].arrive_and_expect_tx(count * bytes);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      load(ring.stage_data() + i * ring.block_bytes, tile.first_block + first + i,
           reinterpret_cast<uint64_t*>(&ring.full[ring.stage]));
    }
  }
}

template <DType kType, int kCols, typename TaskTable>
__device__ __forceinline__ void ProduceA(Ring ring, const TaskTable& table, const WgmmaParams& params) {
  if (table.tasks[0].packed_a == nullptr) cute::prefetch_tma_descriptor(&params.a_map);
  AwaitPreviousKernel();
  ForEachTile<kCols>(table, params, [&](const Task& task, const Tile& tile, auto) {
    if (kType != DType::kF32 && task.packed_a == nullptr) {
      const int box_bytes = min(params.tile_rows, task.m) * kBlockBytes;
      Produce(ring, params, tile, box_bytes, [&](std::byte* to, int block, uint64_t* barrier) {
        cute::SM90_TMA_LOAD_2D::copy(&params.a_map, barrier,
                                     static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL), to,
                                     block * BlockDepth(kType), tile.row);
      });
      return;
    }
    const PackedLayout layout{kType, task.m, task.k};
    const int rows = max(tile.rows, 1);
    const int scale_bytes = kType == DType::kF32 ? RoundUp(rows * 4, kChunkBytes) : 0;
    Produce(ring, params, tile, Planes(kType) * rows * kBlockBytes + scale_bytes,
            [&](std::byte* to, int block, uint64_t* barrier) {
              const std::byte* from = task.packed_a + layout.RowOffset(block, tile.row);
#pragma unroll
              for (int plane = 0; plane < Planes(kType);
                   ++plane, from += layout.plane_bytes(), to += ring.plane_bytes) {
                cute::SM90_BULK_COPY_G2S::copy(from, barrier, to, rows * kBlockBytes);
              }
              if constexpr (kType == DType::kF32) {
                cute::SM90_BULK_COPY_G2S::copy(task.packed_a + layout.ScaleOffset(block, tile.row), barrier, to,
                                               scale_bytes);
              }
            });
  });
}

// CuTe's bulk copy has neither multicast nor cache policies.
__device__ __forceinline__ void LoadWeights(const std::byte* from, std::byte* to, int bytes, uint64_t* barrier,
                                            const WgmmaParams& params) {
  const uint32_t address = cute::cast_smem_ptr_to_uint(to);
  const uint32_t signal = cute::cast_smem_ptr_to_uint(barrier);
  if (params.cluster == 1) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(address), "l"(from), "r"(bytes), "r"(signal), "l"(params.b_cache_policy)
        : "memory");
  } else if (bytes > 0) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
        "[%0], [%1], %2, [%3], %4, %5;"
        :
        : "r"(address), "l"(from), "r"(bytes), "r"(signal), "h"(uint16_t{0b11}), "l"(params.b_cache_policy)
        : "memory");
  }
}

// Weights are complete before a product is launched, so their loads need not wait for the previous kernel.
template <DType kType, int kCols, typename TaskTable>
__device__ __forceinline__ void ProduceB(Ring ring, const TaskTable& table, const WgmmaParams& params) {
  const bool shared = params.cluster == 2;
  ForEachTile<kCols>(table, params, [&](const Task& task, const Tile& tile, auto) {
    const int first = shared ? blockIdx.x % 2 * (kCols / 2) : 0;
    const int bytes = min(tile.cols - first, shared ? kCols / 2 : kCols) * kBlockBytes;
    const PackedLayout layout{kType, task.n, task.k};
    Produce(ring, params, tile, Planes(kType) * tile.cols * kBlockBytes,
            [&](std::byte* to, int block, uint64_t* barrier) {
#pragma unroll
              for (int plane = 0; plane < Planes(kType); ++plane) {
                LoadWeights(task.packed_b + layout.RowOffset(block, tile.col + first) + plane * layout.plane_bytes(),
                            to + plane * ring.plane_bytes + ring.a_bytes + first * kBlockBytes, bytes, barrier, params);
              }
            });
  });
  // From here the next kernel's loads keep the memory busy, while this one's last tile ends.
  LetNextKernelStart();
  // The other thread block signals these barriers, so they must outlive its last release.
  for (int i = 0; shared && i < ring.stages; ++i, ring.Advance()) ring.empty[ring.stage].wait(ring.phase ^ 1);
}

// The lanes of each consumer warp that release a stage to their own producers. For f32 each has read scales from it.
constexpr int ReleasingLanes(DType type) { return type == DType::kF32 ? 32 : 1; }

// Calls `multiply(block_address, is_first)` and then `meanwhile()` for each block of a tile, and `lastly()` before the
// last block is waited for. `multiply` issues wgmmas. For f32 it waits for them, and otherwise only for those of the
// block before.
template <DType kType, typename Multiply, typename Meanwhile, typename Lastly>
__device__ __forceinline__ void Consume(Ring& ring, const WgmmaParams& params, const Tile& tile, Multiply multiply,
                                        Meanwhile meanwhile, Lastly lastly) {
  const int lane = FreshLane();
  int held = 0;
  auto release = [&] {
    if (lane < ReleasingLanes(kType)) ring.empty[held].arrive();
    ring.empty[held].arrive(blockIdx.x % 2 ^ 1, lane == 0 && params.cluster == 2);
  };
  int left_in_stage = 0;
  uint32_t address = 0;
  for (int block = 0; block < tile.blocks; ++block) {
    const bool opens_stage = left_in_stage == 0;
    if (opens_stage) {
      if (kType == DType::kF32 && block > 0) release();
      ring.full[ring.stage].wait(ring.phase);
      address = cute::cast_smem_ptr_to_uint(ring.stage_data());
      left_in_stage = params.blocks_per_stage;
    }
    multiply(address, block == 0);
    if (opens_stage) {
      if (kType != DType::kF32 && block > 0) release();
      held = ring.stage;
      ring.Advance();
    }
    meanwhile();
    address += ring.block_bytes;
    --left_in_stage;
  }
  lastly();
  cute::warpgroup_wait<0>();
  release();
}

}  // namespace gemmserve::kernels::sm90
