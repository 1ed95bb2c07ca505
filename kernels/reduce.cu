// Adds up the splits of K, first to last, and finishes the sum. With no splits it is the whole of a product of K = 0.
#include "kernels/entries.h"
#include "kernels/epilogue.cuh"

namespace gemmserve::kernels {
namespace {

template <typename Sum, int kCapacity>
__global__ void __launch_bounds__(kHelperThreads) Reduce(const __grid_constant__ Table<Task, kCapacity> table) {
  __shared__ Sum staging[kHelperThreads / 32][kPatchRows * kPatchCols];
  LetNextKernelStart();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const Tile at = PatchOf(task.TileAt(unit, kReduceTileRows, kPatchCols), warp * kReduceWarpRows, 0, kReduceWarpRows);
  AwaitPreviousKernel();
  if (at.rows <= 0) return;

  Sum sums[kReduceWarpRows] = {};
  const Sum* partial = task.a.template At<Sum>(at.row, at.col + min(lane, at.cols - 1));
#pragma unroll 8
  for (int split = 0; split < task.blocks; ++split, partial += task.m * task.a.row_stride) {
#pragma unroll
    for (int row = 0; row < kReduceWarpRows; ++row) sums[row] += partial[min(row, at.rows - 1) * task.a.row_stride];
  }
  const Patch<Sum> patch{staging[warp]};
#pragma unroll
  for (int row = 0; row < kReduceWarpRows; ++row) patch(row, lane) = sums[row];
  StorePatch(task, at, patch);
}

}  // namespace

Entry ReduceEntry(DType sum_type) {
  if (sum_type == DType::kF64) return EntryOf(Reduce<double, 1>, Reduce<double, kMaxGroup>);
  return EntryOf(Reduce<float, 1>, Reduce<float, kMaxGroup>);
}

}  // namespace gemmserve::kernels
