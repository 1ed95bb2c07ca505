// Products whose B is one column, with FP32 multiply-adds.
//
// Element k of a row goes to chain k % 256, and the chains are added in halves: 128 apart, then 64 apart, and so on.
// Every variant follows that order, however many threads share a row.
#include <utility>

#include "kernels/entries.h"
#include "kernels/plain.cuh"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

template <int kCount>
__device__ __forceinline__ float AddHalves(const float (&sums)[kCount]) {
  if constexpr (kCount == 1) {
    return sums[0];
  } else {
    float halves[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) halves[i] = sums[i] + sums[i + kCount / 2];
    return AddHalves(halves);
  }
}

template <int kRows, int kCapacity>
__global__ void __launch_bounds__(kDotThreads, 2) Dot(const __grid_constant__ Table<Task, kCapacity> table) {
  constexpr int kTeam = kDotThreads / kRows;  // The threads of a row, which each have kRows chains.
  __shared__ float partial[kDotThreads];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Tile tile = task.TileAt(unit, kRows, 1);
  const int row = task.a.row_major ? threadIdx.x / kTeam : threadIdx.x % kRows;
  const int member = task.a.row_major ? threadIdx.x % kTeam : threadIdx.x / kRows;
  const unsigned begin = tile.first_block * BlockDepth(DType::kF32);
  const unsigned end =
      row < tile.rows ? umin(task.k, begin + static_cast<unsigned>(tile.blocks) * BlockDepth(DType::kF32)) : 0;
  if (const unsigned ahead = begin + member * kDotLoads; ahead < end) {
    PrefetchA(task, tile.row + row, ahead);
    PrefetchToL2(task.packed_b + ahead * sizeof(float));
  }
  AwaitPreviousKernel();
  LetNextKernelStart();

  float chains[kRows] = {};
  for (unsigned k = begin + member; k < end; k += kDotLoads * kTeam) {
    float a[kDotLoads];
    float b[kDotLoads];
    Fetch<kTeam>(reinterpret_cast<const float*>(task.packed_b), 1, k, end, b);
    FetchA<kTeam>(task, tile.row + row, k, end, a);
#pragma unroll
    for (int i = 0; i < kDotLoads; ++i) chains[i % kRows] = fmaf(a[i], b[i], chains[i % kRows]);
  }
  partial[row * kTeam + member] = AddHalves(chains);
  __syncthreads();

  constexpr int kLanes = std::min(kTeam, 32);
  if (threadIdx.x >= kRows * kLanes) return;
  float rest[kTeam / kLanes];
#pragma unroll
  for (int i = 0; i < kTeam / kLanes; ++i) rest[i] = partial[threadIdx.x + i * kLanes];
  float sum[1] = {AddHalves(rest)};
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) sum[0] += __shfl_xor_sync(kWholeWarp, sum[0], distance);
  const int done = threadIdx.x / kLanes;
  StoreRun(task, tile, {done, 0, 0, 0, threadIdx.x % kLanes == 0 && done < tile.rows ? 1 : 0}, sum);
}

}  // namespace

Entry DotEntry(int variant) {
  return []<size_t... kIndex>(int index, std::index_sequence<kIndex...>) {
    const Entry entries[] = {EntryOf(Dot<kDotRows[kIndex], 1>, Dot<kDotRows[kIndex], kMaxGroup>)...};
    return entries[index];
  }(variant, std::make_index_sequence<kDotRows.size()>());
}

}  // namespace gemmserve::kernels
