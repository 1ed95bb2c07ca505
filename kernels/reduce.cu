// Adds up the splits of K, first to last, and finishes the sum. With no splits it is the whole of a product of K = 0.
#include "kernels/entries.h"
#include "kernels/epilogue.cuh"

namespace gemmserve::kernels {
namespace {

template <typename Sum, int kCapacity>
__global__ void __launch_bounds__(kHelperThreads, 1) Reduce(const __grid_constant__ Table<Task, kCapacity> table) {
  __shared__ alignas(16) Sum staging[kHelperThreads / 32][kPatchRows * kPatchPitch];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const Tile at =
      PartOf(task.TileAt(unit, kReduceTileRows, kPatchCols), warp * kReduceWarpRows, 0, kReduceWarpRows, kPatchCols);
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (at.rows <= 0) return;

  Sum sums[kReduceWarpRows] = {};
  const Sum* partial = task.a.template At<Sum>(at.row, at.col + min(lane, at.cols - 1));
  constexpr int kInFlight = 64 / sizeof(Sum);
  for (int first = 0; first < task.blocks; first += kInFlight) {
    Sum loaded[kInFlight][kReduceWarpRows];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, partial += task.m * task.a.row_stride) {
#pragma unroll
      for (int row = 0; row < kReduceWarpRows; ++row) {
        loaded[i][row] = first + i < task.blocks && row < at.rows ? partial[row * task.a.row_stride] : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kReduceWarpRows; ++i)
      sums[i % kReduceWarpRows] += loaded[i / kReduceWarpRows][i % kReduceWarpRows];
  }
  const Patch<Sum> patch{staging[warp]};
#pragma unroll
  for (int row = 0; row < kReduceWarpRows; ++row) patch(row, lane) = sums[row];
  StorePatch(task, lane, at, patch);
}

}  // namespace

Entry ReduceEntry(DType sum_type) {
  if (sum_type == DType::kF64) return EntryOf(Reduce<double, 1>, Reduce<double, kMaxGroup>);
  return EntryOf(Reduce<float, 1>, Reduce<float, kMaxGroup>);
}

}  // namespace gemmserve::kernels
