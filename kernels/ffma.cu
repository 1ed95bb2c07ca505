// Small f32 products in one launch, straight from A.
#include "kernels/entries.h"
#include "kernels/full_range.cuh"

namespace gemmserve::kernels {
namespace {

template <int kRows, int kCapacity>
__global__ void __launch_bounds__(kFfmaWarps * 32) Ffma(const __grid_constant__ Table<Task, kCapacity> table) {
  __shared__ alignas(16) float staging[kFfmaWarps][kWarpStagingBytes / sizeof(float)];
  LetNextKernelStart();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const int warp = threadIdx.x / 32;
  const Tile at = PatchOf(task.TileAt(unit, kFfmaWarps * kRows, kPatchCols), warp * kRows, 0, kRows);
  AwaitPreviousKernel();
  if (at.rows <= 0) return;

  float sums[kRows];
  FfmaSums(task, at, staging[warp], sums);
  const Patch<float> patch{staging[warp]};
#pragma unroll
  for (int row = 0; row < kRows; ++row) patch(row, threadIdx.x % 32) = sums[row];
  StorePatch(task, at, patch);
}

template <int kVariant>
Entry EntryFor() {
  return EntryOf(Ffma<kFfmaWarpRows[kVariant], 1>, Ffma<kFfmaWarpRows[kVariant], kMaxGroup>);
}

}  // namespace

Entry FfmaEntry(int variant) { return variant == 0 ? EntryFor<0>() : EntryFor<1>(); }

}  // namespace gemmserve::kernels
