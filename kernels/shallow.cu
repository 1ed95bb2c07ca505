// Products whose K is a few elements, in one launch, with FP32 multiply-adds in order of K.
//
// Each thread keeps a column of B in registers and runs down rows of A, which are in shared memory. Or, with the lanes
// down the tile, it keeps a row of A and runs along columns of B.
#include <utility>

#include "kernels/entries.h"
#include "kernels/plain.cuh"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// K is at most kDepth.
template <int kVariant, int kDepth>
__device__ __forceinline__ void MultiplyTile(const Task& task, const Tile& tile,
                                             float (*staged)[kShallowTiles[kVariant].run]) {
  constexpr ShallowTile kTile = kShallowTiles[kVariant];
  constexpr int kAtOnce = std::min(kTile.run, kGroupCols);
  constexpr int kStagingStep = kShallowLanes / kTile.run;
  constexpr int kStagingLoads = CeilDiv(kDepth, kStagingStep);
  const int lane = threadIdx.x;
  const int length = kTile.lanes_down ? tile.cols : tile.rows;
  const int own_depth = lane < (kTile.lanes_down ? tile.rows : tile.cols) ? task.k : 0;
  const int place = threadIdx.x % kTile.run;
  const int first = threadIdx.x / kTile.run;
  const int shared_depth = place < length ? task.k : 0;

  const float* b = reinterpret_cast<const float*>(task.packed_b) + tile.col;
  float own[kDepth];
  float shared[kStagingLoads];
  if constexpr (kTile.lanes_down) {
    Fetch<kStagingStep>(b + place, task.n, first, shared_depth - first, shared);
    if (own_depth > 0) PrefetchA(task, tile.row + lane, lane % own_depth);
  } else {
    Fetch<1>(b + lane, task.n, 0, own_depth, own);
    if (first < shared_depth) PrefetchA(task, tile.row + place, first);
  }
  AwaitPreviousKernel();
  LetNextKernelStart();
  if constexpr (kTile.lanes_down) {
    FetchA<1>(task, tile.row + lane, 0, own_depth, own);
  } else {
    FetchA<kStagingStep>(task, tile.row + place, first, shared_depth - first, shared);
  }
#pragma unroll
  for (int i = 0; i < kStagingLoads; ++i) staged[first + i * kStagingStep][place] = shared[i];
  __syncthreads();
  if (own_depth == 0) return;

#pragma unroll 1
  for (int start = 0; start < length; start += kAtOnce) {
    float sums[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      if (k >= task.k) break;
#pragma unroll
      for (int i = 0; i < kAtOnce; i += 4) {
        const float4 other = reinterpret_cast<const float4&>(staged[k][start + i]);
        sums[i] = fmaf(own[k], other.x, sums[i]);
        sums[i + 1] = fmaf(own[k], other.y, sums[i + 1]);
        sums[i + 2] = fmaf(own[k], other.z, sums[i + 2]);
        sums[i + 3] = fmaf(own[k], other.w, sums[i + 3]);
      }
    }
    StoreRun(task, tile,
             kTile.lanes_down ? Run{lane, start, 0, 1, length - start} : Run{start, lane, 1, 0, length - start}, sums);
  }
}

template <int kVariant, int kCapacity>
__global__ void __launch_bounds__(kShallowLanes, 4) Shallow(const __grid_constant__ Table<Task, kCapacity> table) {
  constexpr ShallowTile kTile = kShallowTiles[kVariant];
  __shared__ alignas(16) float staged[kMostShallowDepth][kTile.run];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Tile tile = TileOf<kTile.gathers()>(task, unit, kTile.rows(), kTile.cols());
  // These products take little more than a launch, so even loads that are skipped would show.
  if (task.k <= kMostShallowDepth / 4) {
    MultiplyTile<kVariant, kMostShallowDepth / 4>(task, tile, staged);
  } else {
    MultiplyTile<kVariant, kMostShallowDepth>(task, tile, staged);
  }
}

}  // namespace

Entry ShallowEntry(int variant) {
  return []<size_t... kIndex>(int index, std::index_sequence<kIndex...>) {
    const Entry entries[] = {EntryOf(Shallow<kIndex, 1>, Shallow<kIndex, kMaxGroup>)...};
    return entries[index];
  }(variant, std::make_index_sequence<kShallowTiles.size()>());
}

}  // namespace gemmserve::kernels
