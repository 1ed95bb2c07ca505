#include "kernels/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/summation.h"

namespace gemmserve::kernels {

double EstimateClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group) {
  double tiles = 0;
  double work = 0;
  double bytes = 0;
  double a_bytes = 0;
  for (const Problem& p : group) {
    const Summation summation = Summation::Of(p.b.layout);
    const double count = 1.0 * RoundUp(CeilDiv(p.m(), tiling.rows), tiling.cluster) * CeilDiv(p.n(), tiling.cols) * summation.splits;
    const double rows = tiling.kernel == Kernel::kWgmma ? RoundUp(tiling.rows, 64) : tiling.rows;
    const double mma = rows * tiling.cols / 32 * (p.type() == DType::kF32 ? 3 : p.type() == DType::kF64 ? 4 : 1) * (tiling.kernel == Kernel::kWgmma ? 1 : 1.6);
    const double load = (std::min(tiling.rows, p.m()) + 1.0 * tiling.cols / tiling.cluster) * Planes(p.type()) * 128 / 40;
    tiles += count;
    work += count * (summation.blocks_per_split * (std::max({mma, load, 150.0}) + 0.05 * load) + 500 + rows * tiling.cols / 12);
    a_bytes += static_cast<double>(p.a.dense_bytes());
    bytes += static_cast<double>(p.a.dense_bytes() + p.b.layout.bytes() + p.d.dense_bytes());
  }
  const double compute = tiles == 0 ? 0 : std::ceil(tiles / device.sm_count) * work / tiles;
  const double memory = bytes / device.memory_bytes_per_clock;
  return std::max(compute, memory) + 0.1 * std::min(compute, memory) + (tiling.packs_a ? 2500 + 2 * a_bytes / device.memory_bytes_per_clock : 0);
}

}  // namespace gemmserve::kernels
