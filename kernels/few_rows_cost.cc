// A thread block of the few-rows kernel goes through its steps one after another, so their times add up.
#include <algorithm>
#include <bit>

#include "kernels/cost.h"
#include "kernels/summation.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {

double EstimateFewRowsClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                             const FewRowsCosts& costs) {
  const DType type = group[0].type();
  const int fragments = CeilDiv(tiling.cols, 8);
  double tiles = 0;
  double latency = 0;
  double bytes = 0;
  ForSamples(group, [&](const Problem& problem, double weight) {
    const Summation summation = Summation::Of(problem.b.layout);
    const double blocks = problem.b.layout.blocks();
    const double chunks = blocks * kBlockChunks * std::bit_ceil<unsigned>(std::min(tiling.rows, problem.m()));
    const bool whole_chunks = HasAlignedRows(problem.a) && problem.k() % 8 == 0;
    const int chains = type == DType::kF32 ? 1 : CeilDiv(summation.splits * fragments, FewRowsTile::kThreads / 32);
    const double count = weight * CeilDiv(problem.m(), tiling.rows) * CeilDiv(problem.n(), tiling.cols);
    tiles += count;
    latency += count * (costs.tile + chunks * (costs.chunk + (whole_chunks ? 0 : costs.strided_chunk)) +
                        costs.fragment * blocks * fragments + costs.block * chains * summation.blocks_per_split +
                        costs.split * summation.splits);
    bytes += weight * static_cast<double>(problem.b.layout.bytes());
  });
  const double per_sm = std::ceil(tiles / device.sm_count);
  // Registers allow two thread blocks on an SM, or one for f32.
  const bool in_pairs = type != DType::kF32 && 2 * tiling.shared_bytes <= device.shared_bytes;
  const double rounds = in_pairs ? std::ceil(per_sm / 2) + costs.neighbour * std::floor(per_sm / 2) : per_sm;
  return costs.launch + costs.crowd * std::min(1.0, tiles / device.sm_count) +
         Overlapped(rounds * latency / tiles, bytes / device.memory_bytes_per_clock);
}

}  // namespace gemmserve::kernels
