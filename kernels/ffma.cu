// f32 products whose K is at most kFfmaDepth, in one launch, straight from A.
#include "kernels/entries.h"
#include "kernels/full_range.cuh"

namespace gemmserve::kernels {
namespace {

template <int kRows, int kCols, int kCapacity>
__global__ void __launch_bounds__(kFfmaWarps * 32, 3) Ffma(const __grid_constant__ Table<Task, kCapacity> table) {
  __shared__ alignas(16) float staging[kFfmaWarps][kRows * kFfmaPitch];
  __shared__ float patches[kFfmaWarps][kPatchRows * kPatchCols];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const Tile tile = task.TileAt(unit, kFfmaWarps * kRows, kCols);
  const Tile first = PatchOf(tile, warp * kRows, 0, kRows);
  if (first.rows > 0) {
    PrefetchToL2(task.a.data + (first.row + min(lane, first.rows - 1)) * task.a.row_stride * SizeOf(task.a.type));
    PrefetchToL2(task.a.data +
                 (first.row * task.a.row_stride + min(lane, task.k - 1) * task.a.col_stride) * SizeOf(task.a.type));
    PrefetchColumns(task, tile);
    for (int i = lane; i < 2 * tile.cols; i += 32) {
      const int plane = i % 2;
      const int col = tile.col + i / 2;
      PrefetchToL2(task.packed_b + (int64_t{plane} * task.n + col) * kBlockBytes + SwizzledOffset(col, 0));
    }
  }
  AwaitPreviousKernel();
  LetNextKernelStart();
  for (int col = 0; col < tile.cols && first.rows > 0; col += kPatchCols) {
    const Tile at = PatchOf(tile, warp * kRows, col, kRows);
    float sums[kRows];
    FfmaSums(task, at, staging[warp], sums, col > 0);
    const Patch<float> patch{patches[warp]};
#pragma unroll
    for (int row = 0; row < kRows; ++row) patch(row, lane) = sums[row];
    StorePatch(task, at, patch);
  }
}

template <int kVariant>
Entry EntryFor() {
  constexpr FfmaTile kTile = kFfmaTiles[kVariant];
  return EntryOf(Ffma<kTile.warp_rows, kTile.cols, 1>, Ffma<kTile.warp_rows, kTile.cols, kMaxGroup>);
}

}  // namespace

Entry FfmaEntry(int variant) {
  const std::array<Entry, kFfmaTiles.size()> entries = {EntryFor<0>(), EntryFor<1>(), EntryFor<2>()};
  return entries[variant];
}

}  // namespace gemmserve::kernels
