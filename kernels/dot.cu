// Products whose B is a few columns, with FP32 multiply-adds.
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

template <int kVariant, int kCapacity>
__global__ void __launch_bounds__(kDotThreads, 2) Dot(const __grid_constant__ Table<Task, kCapacity> table) {
  constexpr int kRows = kDotTiles[kVariant].rows;
  constexpr int kCols = kDotTiles[kVariant].cols;
  constexpr int kLoads = kDotTiles[kVariant].loads;
  constexpr int kEach = kDotTiles[kVariant].each;
  constexpr int kTeam = kDotTiles[kVariant].team();
  constexpr int kTeams = kDotThreads / kTeam;  // A thread has this many chains of each of its sums.
  static_assert(kEach == 1 || kEach == kRows, "lanes that trade elements must be neighbours in one team");
  extern __shared__ __align__(1024) std::byte shared[];
  auto* const partial = reinterpret_cast<float (*)[kRows * kTeam]>(shared);  // For each column.
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Tile tile = task.TileAt(unit, kRows, kCols);
  const int row = (task.a.row_major ? threadIdx.x / kTeam : threadIdx.x % kTeams) * kEach;
  const int member = task.a.row_major ? threadIdx.x % kTeam : threadIdx.x / kTeams;
  const unsigned begin = tile.first_block * BlockDepth(DType::kF32);
  const unsigned end =
      row < tile.rows ? umin(task.k, begin + static_cast<unsigned>(tile.blocks) * BlockDepth(DType::kF32)) : 0;
  // Columns that B lacks repeat its last.
  auto column = [&](int col) {
    return reinterpret_cast<const float*>(task.packed_b) + int64_t{task.k} * (tile.col + min(col, tile.cols - 1));
  };
  if (const unsigned ahead = begin + member * 32; ahead < end) {
    PrefetchA(task, tile.row + row, ahead);
    // Only once, since prefetches of one line queue up in the L2.
    for (int col = 0; col < kCols && tile.row + row == 0; ++col) PrefetchToL2(column(col) + ahead);
  }
  AwaitPreviousKernel();
  LetNextKernelStart();

  unsigned k = begin + member;
  auto fetch_a = [&](int left, auto& a) {
    if (task.a.row_major) {
      FetchA<kTeam, true, kEach>(task, tile.row + row, k, left, a);
    } else {
      FetchA<kTeam, false, kEach>(task, tile.row + row, k, left, a);
    }
  };
  if constexpr (kDotTiles[kVariant].is_short) {
    float a[kTeams];
    fetch_a(end - k, a);
#pragma unroll 1
    for (int col = 0; col < tile.cols; ++col) {
      float chains[kTeams];
      Fetch<kTeam, true>(column(col), 1, k, end - k, chains);
#pragma unroll
      for (int i = 0; i < kTeams; ++i) chains[i] = fmaf(a[i], chains[i], 0);
      partial[col][row * kTeam + member] = AddHalves(chains);
    }
  } else {
    float chains[kEach][kCols][kTeams] = {};
    auto add = [&]<int kCount>(std::integral_constant<int, kCount>, int left) {
      float a[kEach * kCount];
      float b[kCols][kCount];
#pragma unroll
      for (int col = 0; col < kCols; ++col) Fetch<kTeam, true>(column(col), 1, k, left, b[col]);
      fetch_a(left, a);
#pragma unroll
      for (int i = 0; i < kEach * kCount; ++i) {
#pragma unroll
        for (int col = 0; col < kCols; ++col) {
          float& chain = chains[i / kCount][col][i % kCount % kTeams];
          chain = fmaf(a[i], b[col][i % kCount], chain);
        }
      }
    };
    // Checking a load against the end costs more than the load, so only the last ones are, and few of those if that
    // will do.
    constexpr int kFew = std::min(8, kLoads);
    constexpr unsigned kInStep = kEach > 1 ? 31 : 0;  // Lanes that trade elements take the same branches.
    for (; (k | kInStep) + (kLoads - 1) * kTeam < end; k += kLoads * kTeam)
      add(std::integral_constant<int, kLoads>(), kLoads * kTeam);
    if ((k & ~kInStep) + kFew * kTeam < end) {
      if constexpr (kLoads > kFew) add(std::integral_constant<int, kLoads>(), end - k);
    } else if ((k & ~kInStep) < end) {
      add(std::integral_constant<int, kFew>(), end - k);
    }
#pragma unroll
    for (int i = 0; i < kEach * kCols; ++i) {
      partial[i % kCols][(row + i / kCols) * kTeam + member] = AddHalves(chains[i / kCols][i % kCols]);
    }
  }
  __syncthreads();

  constexpr int kLanes = std::min(kTeam, 32);
  if (threadIdx.x >= kRows * kLanes) return;
  const int done = threadIdx.x / kLanes;
  float sums[kCols];
#pragma unroll
  for (int col = 0; col < kCols; ++col) {
    float rest[kTeam / kLanes];
#pragma unroll
    for (int i = 0; i < kTeam / kLanes; ++i) rest[i] = partial[col][done * kTeam + threadIdx.x % kLanes + i * kLanes];
    sums[col] = AddHalves(rest);
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      sums[col] += __shfl_xor_sync(kWholeWarp, sums[col], distance);
  }
  StoreRun(task, tile, {done, 0, 0, 1, threadIdx.x % kLanes == 0 && done < tile.rows ? tile.cols : 0}, sums);
}

}  // namespace

Entry DotEntry(int variant) {
  return []<size_t... kIndex>(int index, std::index_sequence<kIndex...>) {
    const Entry entries[] = {EntryOf(Dot<kIndex, 1>, Dot<kIndex, kMaxGroup>)...};
    return entries[index];
  }(variant, std::make_index_sequence<kDotTiles.size()>());
}

}  // namespace gemmserve::kernels
