// An SM runs its tiles either as fast as one tile's chain of latencies allows, times the tiles that fit at once, or as
// fast as its tensor cores and its path to the L2 allow. The L2 as a whole and device memory set two more limits.
//
// The constants describe the kernels, not any shapes. They were fitted to `kernel_bench --tilings` on an H100.
#include "kernels/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/plain_cost.h"
#include "kernels/summation.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// In clocks.
struct KernelCosts {
  double launch;
  double tile;         // Starting one.
  double block;        // The latency of a block of K,
  double fragment;     // and what each of a warp's m16n8 fragments adds to it.
  double patch;        // The latency of storing 16 x 32 elements.
  double slowdown;     // Against the peak rate of the tensor cores.
  double issue_share;  // The part of a tile's latency during which it keeps the SM from other tiles.
};

struct Costs {
  KernelCosts wgmma, wgmma_f32, mma, any_layout, any_layout_f32;
  double tma_patch;
  double slab_patch;
  double column_major_patch;          // In addition.
  double l2_bytes_per_clock;          // Into one SM.
  double crowded_l2_bytes_per_clock;  // Into each, while all load.
  double memory_latency;
  double cluster_launch;
  double cluster_tile;  // Two thread blocks in step wait for each other's stores.
  double pack_launch;
  double pack_passes;  // Over A.
};

constexpr Costs kCosts = {
    .wgmma = {3100, 810, 86, 11, 910, 1.1, 0.43},
    .wgmma_f32 = {4300, 240, 330, 34, 1400, 1, 0.5},
    .mma = {2900, 650, 390, 13, 1700, 1.4, 0.41},
    .any_layout = {1400, 950, 480, 80, 710, 1.7, 0.68},
    .any_layout_f32 = {3400, 870, 670, 170, 380, 1.7, 0.93},
    .tma_patch = 170,
    .slab_patch = 270,
    .column_major_patch = 52,
    .l2_bytes_per_clock = 75,
    .crowded_l2_bytes_per_clock = 41,
    .memory_latency = 2100,
    .cluster_launch = 760,
    .cluster_tile = 2000,
    .pack_launch = 1700,
    .pack_passes = 2.4,
};

// What the model needs of a tiling.
struct Shape {
  const KernelCosts* costs;
  int warp_rows;
  int warp_cols;
  int resident;  // Tiles that an SM works on at once.

  Shape(const Device& device, const Tiling& tiling, DType type) {
    const bool is_f32 = type == DType::kF32;
    if (tiling.kernel == Kernel::kWgmma) {
      *this = {is_f32 ? &kCosts.wgmma_f32 : &kCosts.wgmma, 16, tiling.cols, tiling.thread_blocks_per_sm};
    } else {
      const MmaTile& tile = MmaTiles(type)[tiling.variant];
      const KernelCosts* any_layout = is_f32 ? &kCosts.any_layout_f32 : &kCosts.any_layout;
      const int registers = is_f32 || tile.warp_rows * tile.warp_cols > 512 ? 200 : 128;
      *this = {tile.any_layout ? any_layout : &kCosts.mma, tile.warp_rows, tile.warp_cols,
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

  void Add(const Tiling& tiling, const Shape& shape, const Problem& problem, double weight) {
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
    const double busy = Overlapped(tensor, loaded / kCosts.l2_bytes_per_clock);
    const double chain = costs.block + costs.fragment * shape.warp_rows * shape.warp_cols / 128;
    const double waiting = kCosts.memory_latency / std::max(1, (tiling.stages - 1) * tiling.blocks_per_stage);

    const bool slabs =
        SizeOf(type) == 2 && SizeOf(problem.d.type) == 2 && summation.splits == 1 && shape.warp_cols >= 32;
    const double stored =
        (slabs ? kCosts.slab_patch : costs.patch) + (problem.d.row_major() ? 0 : kCosts.column_major_patch);
    const double patch = tiling.tma_store ? kCosts.tma_patch * static_cast<double>(SizeOf(problem.d.type)) / 2 : stored;
    const double ends =
        costs.tile + (tiling.cluster > 1 ? kCosts.cluster_tile : 0) +
        patch * CeilDiv(std::min(shape.warp_rows, rows), 16) * CeilDiv(std::min(shape.warp_cols, cols), 32);
    const double blocks = summation.blocks_per_split;
    const double stalled_blocks = std::max(0.0, blocks - (tiling.stages - 1) * tiling.blocks_per_stage);
    const double step = Overlapped(chain, busy);
    tiles += count;
    l2_bytes += count * blocks * loaded;
    latency += count * (ends + blocks * step + stalled_blocks * std::max(0.0, waiting - step));
    occupancy += count * (costs.issue_share * ends + blocks * std::max(busy, costs.issue_share * chain));
    a_bytes += weight * static_cast<double>(problem.a.dense_bytes());
    bytes += weight * static_cast<double>(problem.a.dense_bytes() + problem.b.layout.bytes() + problem.d.dense_bytes());
  }
};

}  // namespace

double EstimateClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group) {
  if (group[0].b.layout.form() != Form::kTiled) return EstimatePlainClocks(device, tiling, group);
  const Shape shape(device, tiling, group[0].type());
  Work work;
  ForSamples(group, [&](const Problem& problem, double weight) { work.Add(tiling, shape, problem, weight); });
  const double per_sm = std::ceil(work.tiles / device.sm_count);
  const double on_sm =
      std::max(std::ceil(per_sm / shape.resident) * work.latency, per_sm * work.occupancy) / work.tiles;
  const double in_l2 = work.l2_bytes / device.sm_count / kCosts.crowded_l2_bytes_per_clock;
  const double packing = kCosts.pack_launch + kCosts.pack_passes * work.a_bytes / device.memory_bytes_per_clock;
  return shape.costs->launch + (tiling.cluster > 1 ? kCosts.cluster_launch : 0) + (tiling.packs_a ? packing : 0) +
         Overlapped(on_sm, Overlapped(in_l2, work.bytes / device.memory_bytes_per_clock));
}

}  // namespace gemmserve::kernels
