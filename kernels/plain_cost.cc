// These kernels are bound by one thread block's chain of latencies, by the instructions that an SM can issue, by the
// 32-byte sectors that its loads and stores touch, by the L2 as a whole, or by device memory.
#include <algorithm>
#include <cmath>

#include "kernels/cost.h"
#include "kernels/summation.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// That one instruction of a warp touches, if its lanes are `stride` bytes apart.
double Sectors(double lanes, int64_t stride) {
  return 1 + (lanes - 1) * static_cast<double>(std::min<int64_t>(stride, 32)) / 32;
}

struct TileWork {
  double warps;
  double steps;
  double depth;
  double sectors;        // For each step of a warp.
  double trips = 0;      // To memory, one after another.
  double trades = 0;     // Between lanes, in a step.
  double b_sectors = 0;  // For the whole tile.
};

TileWork ShallowWork(const Tiling& tiling, const Problem& problem) {
  const bool down = kShallowTiles[tiling.variant].lanes_down;
  const Layout d = down ? problem.d.layout() : problem.d.layout().Transposed();
  const auto lanes = static_cast<int>(std::min<int64_t>(d.rows, kShallowLanes));
  return {.warps = 1.0 * CeilDiv(lanes, 32),
          .steps = 1.0 * RoundUp(std::min(down ? problem.n() : problem.m(), kShallowTiles[tiling.variant].run), 4),
          .depth = 1.0 * problem.k(),
          .sectors = Sectors(std::min(lanes, 32), d.row_stride * SizeOf(d.type))};
}

TileWork DotWork(const Tiling& tiling, const Problem& problem) {
  const ConstView& a = problem.a;
  const int depth =
      static_cast<int>(std::min<int64_t>(a.cols, int64_t{64} * Summation::Of(problem.b.layout).blocks_per_split));
  const DotTile& tile = kDotTiles[tiling.variant];
  const int team = tile.team();
  const int along = std::min(a.row_major() ? team : tile.rows, 32);  // Lanes on neighbouring elements.
  const int steps = CeilDiv(depth, team);
  return {.warps = kDotThreads / 32.0,
          .steps = 1.0 * RoundUp(steps, tile.is_short ? tile.loads : std::min(8, tile.loads)),
          .depth = tile.is_short ? problem.n() : tile.cols + tile.each + tile.cols * tile.each / 8.0,
          .sectors = tile.each * Sectors(32.0 / along, std::max(a.line_stride(), int64_t{along}) * SizeOf(a.type)) *
                     Sectors(along, SizeOf(a.type)),
          .trips = 1.0 * CeilDiv(steps, tile.loads),
          .trades = a.row_major() ? 0 : tile.each * std::log2(tile.each),
          .b_sectors = std::min(tile.cols, problem.n()) * depth / 8.0};
}

}  // namespace

double EstimatePlainClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                           const PlainCosts& costs) {
  const bool shallow = tiling.kernel == Kernel::kShallow;
  double tiles = 0;
  double latency = 0;
  double busy = 0;
  double sectors = 0;
  double bytes = 0;
  ForSamples(group, [&](const Problem& problem, double weight) {
    const TileWork work = shallow ? ShallowWork(tiling, problem) : DotWork(tiling, problem);
    const double count = weight * CeilDiv(problem.m(), tiling.rows) * CeilDiv(problem.n(), tiling.cols) *
                         std::max(Summation::Of(problem.b.layout).splits, 1);
    tiles += count;
    const double depth = work.depth + costs.trade * work.trades;
    latency += count * (costs.tile + costs.trip * work.trips + work.steps * (costs.step + costs.depth_step * depth));
    sectors += count * (work.warps * work.steps * work.sectors + work.b_sectors);
    const double issue = costs.issue_depth_step * depth;
    busy += count * (costs.issue_tile * tiling.threads / 32 +
                     work.warps * work.steps * Overlapped(issue, costs.sector * work.sectors));
    bytes += weight * static_cast<double>(problem.a.dense_bytes() + problem.d.dense_bytes());
  });
  const double per_sm = std::ceil(tiles / device.sm_count);
  const double on_sm = Overlapped(std::ceil(per_sm / costs.resident) * latency, per_sm * busy) / tiles;
  const double in_l2 = costs.crowded_sector * sectors / device.sm_count;
  return costs.launch + Overlapped(on_sm, Overlapped(in_l2, bytes / device.memory_bytes_per_clock));
}

}  // namespace gemmserve::kernels
