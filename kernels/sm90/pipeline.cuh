// The ring of shared-memory stages between the TMA producers and the wgmma consumers.
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cutlass/arch/barrier.h>

#include "kernels/device_math.cuh"
#include "kernels/entries.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels::sm90 {

// A stage is `blocks_per_stage` blocks, a block is one or two planes, and a plane is a tile of A and then one of B.
// wgmma always reads 64 rows of A. Where a tile has fewer it reads on into whatever follows, for results that nobody
// stores.
struct Ring {
  cutlass::arch::ClusterTransactionBarrier* full;
  cutlass::arch::ClusterBarrier* empty;
  std::byte* data;
  int a_bytes;
  int plane_bytes;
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

// Calls `body(task, tile)` for each tile of this thread block.
template <int kCols, typename TaskTable, typename Body>
__device__ __forceinline__ void ForEachTile(const TaskTable& table, const WgmmaParams& params, Body body) {
  const int shift = params.cluster - 1;
  for (unsigned next = blockIdx.x >> shift; next < table.units(); next += gridDim.x >> shift) {
    int unit = next;
    const Task& task = table.Find(unit);
    body(task, task.TileAt(unit, params.tile_rows, kCols, params.cluster, blockIdx.x & shift));
  }
}

// Fills the stages of one tile. `load(destination, index, barrier)` fetches plane number `index` of the operand, which
// brings `bytes` to this thread block.
template <DType kType, typename Load>
__device__ __forceinline__ void Produce(Ring& ring, const WgmmaParams& params, const Tile& tile, int bytes, Load load) {
  const int planes = tile.blocks * Planes(kType);
  const int per_stage = params.blocks_per_stage * Planes(kType);
  for (int first = 0; first < planes; first += per_stage, ring.Advance()) {
    const int count = min(per_stage, planes - first);
    ring.empty[ring.stage].wait(ring.phase ^ 1);
    ring.full[ring.stage].arrive_and_expect_tx(count * bytes);
    for (int i = 0; i < count; ++i) {
      load(ring.stage_data() + i * ring.plane_bytes, tile.first_block * Planes(kType) + first + i,
           reinterpret_cast<uint64_t*>(&ring.full[ring.stage]));
    }
  }
}

template <DType kType, int kCols, typename TaskTable>
__device__ __forceinline__ void ProduceA(Ring ring, const TaskTable& table, const WgmmaParams& params) {
  if (table.tasks[0].packed_a == nullptr) cute::prefetch_tma_descriptor(&params.a_map);
  AwaitPreviousKernel();
  ForEachTile<kCols>(table, params, [&](const Task& task, const Tile& tile) {
    if (task.packed_a == nullptr) {
      const int box_bytes = min(params.tile_rows, task.m) * kBlockBytes;
      Produce<kType>(ring, params, tile, box_bytes, [&](std::byte* to, int index, uint64_t* barrier) {
        cute::SM90_TMA_LOAD_2D::copy(&params.a_map, barrier, uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL), to,
                                     index * BlockDepth(kType), tile.row);
      });
    } else {
      const int bytes = max(tile.rows, 1) * kBlockBytes;
      Produce<kType>(ring, params, tile, bytes, [&](std::byte* to, int index, uint64_t* barrier) {
        cute::SM90_BULK_COPY_G2S::copy(task.packed_a + (int64_t{index} * task.m + tile.row) * kBlockBytes, barrier, to,
                                       bytes);
      });
    }
  });
}

// Weights are complete before a product is launched, so their loads need not wait for the previous kernel.
// CuTe's bulk copy has neither multicast nor cache policies.
template <DType kType, int kCols, typename TaskTable>
__device__ __forceinline__ void ProduceB(Ring ring, const TaskTable& table, const WgmmaParams& params) {
  const bool shared = params.cluster == 2;
  ForEachTile<kCols>(table, params, [&](const Task& task, const Tile& tile) {
    const int first = shared ? blockIdx.x % 2 * (kCols / 2) : 0;
    const int bytes = min(tile.cols - first, shared ? kCols / 2 : kCols) * kBlockBytes;
    Produce<kType>(ring, params, tile, tile.cols * kBlockBytes, [&](std::byte* plane, int index, uint64_t* barrier) {
      const std::byte* from = task.packed_b + (int64_t{index} * task.n + tile.col + first) * kBlockBytes;
      const uint32_t to = cute::cast_smem_ptr_to_uint(plane + ring.a_bytes + first * kBlockBytes);
      const uint32_t signal = cute::cast_smem_ptr_to_uint(barrier);
      if (!shared) {
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
            :
            : "r"(to), "l"(from), "r"(bytes), "r"(signal), "l"(params.b_cache_policy)
            : "memory");
      } else if (bytes > 0) {
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
            " [%0], [%1], %2, [%3], %4;"
            :
            : "r"(to), "l"(from), "r"(bytes), "r"(signal), "h"(uint16_t{0b11})
            : "memory");
      }
    });
  });
  // The other thread block signals these barriers, so they must outlive its last release.
  for (int i = 0; shared && i < ring.stages; ++i, ring.Advance()) ring.empty[ring.stage].wait(ring.phase ^ 1);
}

// Calls `multiply(block_address, is_first)` for each block of a tile. It issues wgmmas, and returns once those of the
// previous block have finished.
template <DType kType, typename Multiply>
__device__ __forceinline__ void Consume(Ring& ring, const WgmmaParams& params, const Tile& tile, Multiply multiply) {
  const int lane = FreshLane();
  auto release = [&](int stage) { ring.empty[stage].arrive(lane, lane < params.cluster); };
  int held = 0;
  int left_in_stage = 0;
  uint32_t address = 0;
  for (int block = 0; block < tile.blocks; ++block) {
    const bool opens_stage = left_in_stage == 0;
    if (opens_stage) {
      ring.full[ring.stage].wait(ring.phase);
      address = cute::cast_smem_ptr_to_uint(ring.stage_data());
      left_in_stage = params.blocks_per_stage;
    }
    multiply(address, block == 0);
    if (opens_stage) {
      if (block > 0) release(held);
      held = ring.stage;
      ring.Advance();
    }
    address += Planes(kType) * ring.plane_bytes;
    --left_in_stage;
  }
  cute::warpgroup_wait<0>();
  release(held);
}

}  // namespace gemmserve::kernels::sm90
