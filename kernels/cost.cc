// An SM runs its tiles either as fast as one tile's chain of latencies allows, times the tiles that fit at once, or as
// fast as its tensor cores and its path to the L2 allow. The L2 as a whole and device memory set two more limits.
#include "kernels/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/summation.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// What the model needs of a tiling.
struct Shape {
  const KernelCosts* costs;
  int warp_rows;
  int warp_cols;
  int resident;  // Tiles that an SM works on at once.

  Shape(const Device& device, const Tiling& tiling, DType type, const CostModel& model) {
    const bool is_f32 = type == DType::kF32;
    if (tiling.kernel == Kernel::kWgmma) {
      *this = {is_f32 ? &model.wgmma_f32 : &model.wgmma, 16, tiling.cols, tiling.thread_blocks_per_sm};
    } else {
      const MmaTile& tile = MmaTiles(type)[tiling.variant];
      const KernelCosts* any_layout = is_f32 ? &model.any_layout_f32 : &model.any_layout;
      const int registers = is_f32 || tile.warp_rows * tile.warp_cols > 512 ? 200 : 128;
      *this = {tile.any_layout ? any_layout : &model.mma, tile.warp_rows, tile.warp_cols,
               std::max(1, std::min(device.shared_bytes / tiling.shared_bytes, 65536 / registers / tiling.threads))};
    }
  }
  Shape(const KernelCosts* costs, int warp_rows, int warp_cols, int resident)
      : costs(costs), warp_rows(warp_rows), warp_cols(warp_cols), resident(resident) {}
};

// Sums over the problems of a group.
struct Work {
  double tiles = 0;
  double latency = 0;
  double occupancy = 0;
  double bytes = 0;
  double a_bytes = 0;
  double l2_bytes = 0;
  int most_splits = 1;

  void Add(const SharedCosts& shared, const Tiling& tiling, const Shape& shape, const Problem& problem, double weight) {
    const KernelCosts& costs = *shape.costs;
    const DType type = problem.type();
    const Summation summation = Summation::Of(problem.b.layout);
    const double count = weight * RoundUp(CeilDiv(problem.m(), tiling.rows), tiling.cluster) *
                         CeilDiv(problem.n(), tiling.cols) * std::max(summation.splits, 1);
    const int rows = std::min(tiling.rows, problem.m());
    const int cols = std::min(tiling.cols, problem.n());

    // One block of K. An SM does 2048 multiply-adds of 16 bits in a clock, and 128 of f64.
    const int multiplied_rows = tiling.kernel == Kernel::kWgmma ? RoundUp(tiling.rows, 64) : tiling.rows;
    const double passes = type == DType::kF32 ? 3 : type == DType::kF64 ? 4 : 1;
    const double tensor = costs.slowdown * passes * multiplied_rows * tiling.cols / 32;
    const double loaded = Planes(type) * (rows + 1.0 * cols / tiling.cluster) * kBlockBytes;
    const double busy = Overlapped(tensor, loaded / shared.l2_bytes_per_clock);
    const double chain = costs.block + costs.fragment * shape.warp_rows * shape.warp_cols / 128;
    const double waiting = shared.memory_latency / std::max(1, (tiling.stages - 1) * tiling.blocks_per_stage);

    const bool slabs =
        SizeOf(type) == 2 && SizeOf(problem.d.type) == 2 && summation.splits == 1 && shape.warp_cols >= 32;
    const double stored =
        (slabs ? shared.slab_patch : costs.patch) + (problem.d.row_major() ? 0 : shared.column_major_patch);
    const double patch = tiling.tma_store ? shared.tma_patch * static_cast<double>(SizeOf(problem.d.type)) / 2 : stored;
    const double ends =
        costs.tile + (tiling.cluster > 1 ? shared.cluster_tile : 0) +
        patch * CeilDiv(std::min(shape.warp_rows, rows), 16) * CeilDiv(std::min(shape.warp_cols, cols), 32);
    const double blocks = summation.blocks_per_split;
    const double stalled_blocks = std::max(0.0, blocks - (tiling.stages - 1) * tiling.blocks_per_stage);
    const double step = Overlapped(chain, busy);
    tiles += count;
    most_splits = std::max(most_splits, summation.splits);
    l2_bytes += count * blocks * loaded;
    latency += count * (ends + blocks * step + stalled_blocks * std::max(0.0, waiting - step));
    occupancy += count * (costs.issue_share * ends + blocks * std::max(busy, costs.issue_share * chain));
    a_bytes += weight * static_cast<double>(problem.a.dense_bytes());
    bytes += weight * static_cast<double>(problem.a.dense_bytes() + problem.b.layout.bytes() + problem.d.dense_bytes());
  }
};

}  // namespace

double EstimateClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                      const CostModel& model) {
  const DType type = group[0].type();
  if (tiling.kernel == Kernel::kShallow) return EstimatePlainClocks(device, tiling, group, model.shallow);
  if (tiling.kernel == Kernel::kDot) {
    return EstimatePlainClocks(device, tiling, group, kDotTiles[tiling.variant].is_short ? model.short_dot : model.dot);
  }
  if (tiling.kernel == Kernel::kFewRows) {
    return EstimateFewRowsClocks(device, tiling, group, type == DType::kF32 ? model.few_rows_f32 : model.few_rows);
  }
  const SharedCosts& shared = model.shared;
  const Shape shape(device, tiling, type, model);
  Work work;
  ForSamples(group, [&](const Problem& problem, double weight) { work.Add(shared, tiling, shape, problem, weight); });
  const double per_sm = std::ceil(work.tiles / device.sm_count);
  const double on_sm =
      std::max(std::ceil(per_sm / shape.resident) * work.latency, per_sm * work.occupancy) / work.tiles;
  const double in_l2 = work.l2_bytes / device.sm_count / shared.crowded_l2_bytes_per_clock;
  const double packing = shared.pack_launch + shared.pack_passes * work.a_bytes / device.memory_bytes_per_clock;
  const double reducing = work.most_splits > 1 ? model.reduce.launch + model.reduce.split * work.most_splits : 0;
  return shape.costs->launch + reducing + (tiling.cluster > 1 ? shared.cluster_launch : 0) +
         (tiling.packs_a ? packing : 0) +
         Overlapped(on_sm, Overlapped(in_l2, work.bytes / device.memory_bytes_per_clock));
}

}  // namespace gemmserve::kernels
